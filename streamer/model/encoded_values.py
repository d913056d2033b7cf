"""A sequence that stays MessagePack until it is read, so that storing it creates no objects."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec


class EncodedValues(Sequence[Any]):
    def __init__(self, values: bytes, count: int) -> None:
        """`values` is the concatenation of `count` MessagePack values."""
        self.encoded, self._count = b"\xdd" + count.to_bytes(4) + values, count

    @cached_property
    def decoded(self) -> list[Any]:
        return msgspec.msgpack.decode(self.encoded, type=list)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        return self.decoded[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.decoded)


def to_encodable(values: Sequence[Any]) -> Any:
    return msgspec.Raw(values.encoded) if isinstance(values, EncodedValues) else values
