"""A basket's tags: its group and its owner, which events give in fields that settings name."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import blake2b
from types import NoneType
from typing import Any, NamedTuple

import msgspec

from streamer.errors import InvalidEvent
from streamer.model.attributes import format_scalar
from streamer.model.text import normalize_item

RESERVED_FIELDS = ("op", "id", "items", "attributes", "time")
NO_TAG = 0
"""The group code, or the owner hash, of a basket that has none."""
WHOLE_DECIMAL = r"^(-?[0-9]+)\.0+$"
"""An export writes 900 as "900.0" if the column has blanks. Both are one tag."""
_WHOLE_DECIMAL = re.compile(WHOLE_DECIMAL)
_SHARED_FIELDS = ("item", "label", "category", "available", "owner")
"""Fields that `Event` already declares, and that a basket event does not use."""


class TagFields(NamedTuple):
    """The settings `group_by` and `owner_field`."""

    group: str | None = None
    owner: str | None = None

    @property
    def attributes(self) -> tuple[str, str]:
        """The attributes of an `extend_event_type` event that have the group and the owner."""
        group = self.group if self.group in _SHARED_FIELDS else "group_value"
        owner = self.owner if self.owner in _SHARED_FIELDS else "owner_value"
        return group, owner

    def extend_event_type[Base: type](self, event_type: Base) -> Base:
        """Return a subclass of `event_type` that also decodes and encodes these fields."""
        extended: Base = _extend_event_type(event_type, self)
        return extended

    def set_values(self, event: object, group: object, owner: object) -> None:
        for name, attribute, value in zip(self, self.attributes, (group, owner), strict=True):
            if name and value is not None:
                setattr(event, attribute, value)

    def get_values(self, events: Sequence[object]) -> tuple[list[Any], list[Any]]:
        """Return each event's unparsed group and owner; an empty list for a field that is unset.

        The fields may also be among an event's `attributes`, as they are columns of a table.
        """
        groups, owners = (
            [getattr(event, attribute, None) for event in events] if name else []
            for name, attribute in zip(self, self.attributes, strict=True)
        )
        for position, event in enumerate(events):
            if isinstance(attributes := getattr(event, "attributes", None), Mapping):
                for name, values in zip(self, (groups, owners), strict=True):
                    if name and name in attributes and values[position] in (None, msgspec.UNSET):
                        values[position] = attributes[name]
        return groups, owners


NO_TAG_FIELDS = TagFields()


@cache
def _extend_event_type(event_type: type, tag_fields: TagFields) -> Any:
    fields = [
        (attribute, Any, msgspec.field(default=None, name=name))
        for name, attribute in zip(tag_fields, tag_fields.attributes, strict=True)
        if name and name not in _SHARED_FIELDS
    ]
    if not fields:
        return event_type
    return msgspec.defstruct(event_type.__name__, fields, bases=(event_type,))


def normalize_tag(value: object) -> str | None:
    """Return the text that `value` has as a table cell, or None if it is missing or blank.

    Raises TypeError or ValueError if it is not a scalar, or cannot be encoded.
    """
    if value is msgspec.UNSET:
        return None
    text = value if isinstance(value, str) else format_scalar(value)
    return _WHOLE_DECIMAL.sub(r"\1", normalize_item(text)).encode().decode() or None


def normalize_tags(values: Sequence[Any], field: str) -> list[str | None]:
    """Apply `normalize_tag` to the `field` of each event. Raises InvalidEvent."""
    texts: list[str | None] = []
    # Each distinct value is normalized once, unless types that compare equal (1, True) are mixed.
    is_plain = set(map(type, values)) <= {str, int, NoneType}
    try:
        texts.extend(map(cache(normalize_tag) if is_plain else normalize_tag, values))
    except TypeError, ValueError, OverflowError:
        raise InvalidEvent(len(texts), field, "must be text, a number, a boolean or null") from None
    return texts


def hash_owner(owner: str, key: bytes) -> int:
    """Return a positive int64 for a normalized tag. The hash is stored, so it must not change."""
    return int.from_bytes(blake2b(owner.encode(), digest_size=8, key=key).digest()) >> 1 or 1
