"""A number of bytes that concurrent requests share. For the event loop's thread only."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from streamer.service.http.bounded_executor import make_busy_error


@dataclass
class ByteBudget:
    free_bytes: int

    @contextmanager
    def create_reservation(self) -> Iterator[Reservation]:
        reservation = Reservation(self)
        try:
            yield reservation
        finally:
            reservation.release()


class Reservation:
    """One request's share of a budget."""

    def __init__(self, budget: ByteBudget) -> None:
        self._budget = budget
        self._size = 0

    def try_acquire(self, size: int) -> bool:
        if size > self._budget.free_bytes:
            return False
        self._budget.free_bytes -= size
        self._size += size
        return True

    def acquire(self, size: int) -> None:
        """Raises a 429 error if the budget has fewer than `size` bytes free."""
        if not self.try_acquire(size):
            raise make_busy_error(
                f"the buffer for request bodies has fewer than {size:,} bytes free"
            )

    def release(self) -> None:
        self._budget.free_bytes += self._size
        self._size = 0
