"""Generation, measures and selection of rules, and their changes per batch.

Notation: of `n` baskets, `a` contain a rule's antecedent, `c` its consequent and `z` both.

`rule_nodes` is an int32 array with one row per rule and the tree node ids in columns ITEMSET,
ANTECEDENT and CONSEQUENT. An array of rule counts is int32 with (z, a, c) in the same columns and
`n` in BASKET_COUNT_COLUMN.
"""
