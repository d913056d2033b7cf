"""Wraps a real SQLite connection to inject I/O errors and crashes around its statements."""

import shutil
import sqlite3
from collections import Counter


class SimulatedCrash(BaseException):
    """Simulates SIGKILL. Not an Exception, so that the service cannot catch it."""


class FaultyDisk:
    def __init__(self, random):
        self.random = random
        self.fault_probability = 0
        self.directory = self.crash_image = None
        self.faults = Counter()
        self._remaining_failures = 0

    def wrap(self, connection):
        connection.execute("PRAGMA synchronous = OFF")  # A process crash loses no written page.
        self._remaining_failures = 0
        return _FaultyConnection(connection, self)

    def _should_inject_fault(self, fault_point):
        is_rare_point = "VACUUM" in fault_point
        return self.random.random() < self.fault_probability * (10 if is_rare_point else 1)

    def maybe_crash(self, fault_point):
        if self._should_inject_fault(fault_point):
            self.faults[f"crash {fault_point}"] += 1
            # Copy the files now, before a `finally` block can modify them.
            self.crash_image = self.directory.with_name(f"state-{self.faults.total()}")
            shutil.copytree(self.directory, self.crash_image)
            raise SimulatedCrash

    def maybe_fail(self, fault_point):
        if not self._remaining_failures and self._should_inject_fault(fault_point):
            self._remaining_failures = self.random.choice([1, 1, 3])
        if self._remaining_failures:
            self._remaining_failures -= 1
            self.faults[f"failure {fault_point}"] += 1
            raise sqlite3.OperationalError("database or disk is full")


class _FaultyConnection:
    def __init__(self, connection, disk):
        self._connection, self._disk = connection, disk
        self.rollback, self.close = connection.rollback, connection.close

    def __getattr__(self, method):
        def execute_statement(statement, *parameters):
            verb = statement.split()[0]
            if verb == "SELECT":
                return getattr(self._connection, method)(statement, *parameters)
            self._disk.maybe_crash(f"before {verb}")
            self._disk.maybe_fail(f"before {verb}")
            cursor = getattr(self._connection, method)(statement, *parameters)
            if verb == "COMMIT":
                self._disk.maybe_crash("after COMMIT")
                self._disk.maybe_fail("after COMMIT")  # Stored, but reported as failed.
            return cursor

        return execute_statement
