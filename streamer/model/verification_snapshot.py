"""The body of `/v1/verify`: the data that a client needs to verify the rules at one seq."""

from typing import Any, Self

import msgspec
import numpy as np

from streamer.model.basket_table import BasketTable
from streamer.model.format_v1 import Rule


class VerificationSnapshot(msgspec.Struct, kw_only=True):
    """The window's baskets without their ids, the mining settings, and the resulting rules.

    Basket b contains `items[code]` for each code in `codes[offsets[b]:offsets[b + 1]]`; `offsets`
    are little-endian int64 and `codes` int32. `published` lists the rule ids sent to subscribers.
    """

    generation: str
    seq: int
    baskets: int
    min_count: int
    limited: bool
    settings: dict[str, Any]
    items: list[str]
    offsets: bytes
    codes: bytes
    rules: list[Rule]
    published: list[str]

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return msgspec.msgpack.decode(data, type=cls)

    def to_basket_table(self) -> BasketTable:
        offsets = np.frombuffer(self.offsets, "<i8").astype(np.int64)
        return BasketTable(offsets, np.frombuffer(self.codes, "<i4").astype(np.int32), self.items)
