"""Orders changes by their position in the database's log, as partitions do not preserve it."""

from typing import Any

import msgspec

from streamer.model.format_v1 import SourcePosition

# Log offsets restart after a failover or a restore, and timestamps are inexact over short spans.
_MAX_CLOCK_ERROR_MS = 600_000
_UNKNOWN = -1


class Source(msgspec.Struct, gc=False):
    """The fields of a change event's `source` that are used."""

    connector: Any = None
    table: Any = None
    collection: Any = None
    ts_ms: Any = None
    lsn: Any = None
    file: Any = None
    pos: Any = None

    def get_position(self) -> SourcePosition | None:
        offset, time_ms = self.lsn, self.ts_ms
        if type(offset) is not int and type(self.pos) is int and type(self.file) is str:
            file_number = self.file.rpartition(".")[2]  # MySQL's binlog.000001.
            if file_number.isdecimal() and len(file_number) < 10:
                offset = (int(file_number) << 36) + self.pos
        if type(offset) is not int or not 0 <= offset < 2**63:
            offset = _UNKNOWN
        if type(time_ms) is not int or not 0 <= time_ms < 2**63:
            time_ms = _UNKNOWN
        return None if offset == time_ms == _UNKNOWN else (offset, time_ms)


def is_before(position: SourcePosition | None, other: SourcePosition | None) -> bool:
    """Return whether both positions are known, and `position` is the earlier.

    A TRUNCATE locks its table, so log offsets order it exactly against the table's row changes.
    """
    if position is None or other is None:
        return False
    (offset, time_ms), (other_offset, other_time_ms) = position, other
    if _UNKNOWN in (offset, other_offset) or abs(time_ms - other_time_ms) > _MAX_CLOCK_ERROR_MS:
        return time_ms < other_time_ms
    return offset < other_offset
