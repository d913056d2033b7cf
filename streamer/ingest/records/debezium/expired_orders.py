"""The ids of orders whose rows were discarded, so that a later row cannot start a partial basket.

Each id takes 8 bytes, as a hash. Changes since the last `commit_batch` can be rolled back.
"""

from bisect import bisect_left
from collections.abc import Mapping
from hashlib import blake2b

import numpy as np

EXPIRED_KEY_PREFIX = " expired "
"""Followed by a chunk index. No order id starts with a space."""
_HASH_BYTES = 8
_CHUNK_BYTES = 4096
_MAX_UNSORTED_COUNT = 2**16


def _hash_id(order_id: str) -> bytes:
    return blake2b(order_id.encode(), digest_size=_HASH_BYTES).digest()


def _sort_hashes(hashes: bytes) -> np.ndarray:
    return np.sort(np.frombuffer(hashes, "<u8").astype(np.uint64))


class ExpiredOrderSet:
    _sorted: np.ndarray
    _unsorted: set[bytes]
    _chunk_count: int
    _last_chunk: bytes

    def __init__(self, chunks: Mapping[str, bytes]) -> None:
        self._pending: dict[bytes, None] = {}
        self._is_clear_pending = False
        self._load_chunks(chunks)

    def __contains__(self, order_id: str) -> bool:
        if not (self._pending or self._chunk_count):
            return False
        digest = _hash_id(order_id)
        if digest in self._pending:
            return True
        if self._is_clear_pending:
            return False
        number = int.from_bytes(digest, "little")
        index = bisect_left(self._sorted.data, number)
        return digest in self._unsorted or number in self._sorted.data[index : index + 1]

    def add(self, order_id: str) -> None:
        self._pending[_hash_id(order_id)] = None

    def clear(self) -> None:
        self._pending, self._is_clear_pending = {}, True

    def roll_back(self) -> None:
        self._pending, self._is_clear_pending = {}, False

    def commit_batch(self) -> dict[str, bytes | None]:
        """Return each changed chunk by key, or None if deleted."""
        changes: dict[str, bytes | None] = {}
        if self._is_clear_pending:
            changes = {f"{EXPIRED_KEY_PREFIX}{index}": None for index in range(self._chunk_count)}
            self._load_chunks({})
        if self._pending:
            data = self._last_chunk + b"".join(self._pending)
            self._chunk_count = max(self._chunk_count - 1, 0)
            for start in range(0, len(data), _CHUNK_BYTES):
                self._last_chunk = data[start : start + _CHUNK_BYTES]
                changes[f"{EXPIRED_KEY_PREFIX}{self._chunk_count}"] = self._last_chunk
                self._chunk_count += 1
            self._unsorted.update(self._pending)
        if len(self._unsorted) > _MAX_UNSORTED_COUNT:
            hashes, self._unsorted = _sort_hashes(b"".join(self._unsorted)), set()
            self._sorted = np.insert(self._sorted, self._sorted.searchsorted(hashes), hashes)
        self.roll_back()
        return changes

    def _load_chunks(self, chunks: Mapping[str, bytes]) -> None:
        self._sorted = _sort_hashes(b"".join(chunks.values()))
        self._unsorted = set()
        self._chunk_count = len(chunks)
        self._last_chunk = chunks.get(f"{EXPIRED_KEY_PREFIX}{len(chunks) - 1}", b"")
