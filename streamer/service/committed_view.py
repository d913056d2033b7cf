"""The window as of one committed update, for readers on any thread."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamer.engine.results.result import Result


@dataclass(frozen=True, eq=False)
class CommittedView:
    """Immutable, so a reader never waits for the writer. Hashed by identity, as a cache key."""

    generation: str
    seq: int
    result: Result

    def select_group(self, group: str, *, hide_small: bool = False) -> CommittedView:
        """Return the view of one group, which is mined on this thread unless it is cached."""
        select = self.result.select_visible_group if hide_small else self.result.select_group
        return CommittedView(self.generation, self.seq, select(group))
