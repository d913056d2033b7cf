"""Incremental strategies (negative border, FUP, FUP2, UWEP) and their planner."""
