"""The record keys of the groups topic, whose values are `SnapshotMessage`s or their parts.

No group starts with a space, so only a group's first part has its name as the key.
"""

PROGRESS_KEY = b" progress"
"""Its value describes a group without baskets, at the seq as of which every group is current."""


def encode_group_key(group: str, part: int) -> bytes:
    return (group if part == 1 else f" {part} {group}").encode()


def decode_group_key(key: bytes) -> tuple[str, int] | None:
    """Return the group and the part number, or None for any other key."""
    text = key.decode(errors="replace")
    if not text.startswith(" "):
        return text, 1
    number, _, group = text[1:].partition(" ")
    return (group, int(number)) if number.isdecimal() else None
