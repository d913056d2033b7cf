"""Normalization, escaping and formatting of text."""

import re
import unicodedata
from collections.abc import Sequence

ABSENT_PREFIX = "not:"
KEY_SEPARATOR = "|"
NO_BREAK_SPACES = " *(?:[\u00a0\u2007\u202f] *)+"
"""A pattern for spaces that include a no-break space, which web pages and spreadsheets insert."""
_NO_BREAK_SPACES = re.compile(f"(?<! ){NO_BREAK_SPACES}")  # The lookbehind keeps it linear.
_ACCENT_TRANSLATION = {
    **dict.fromkeys(range(0x300, 0x370), ""),  # The combining diacritical marks.
    **dict(zip(map(ord, "øłđħı"), "oldhi", strict=True)),  # These have no decomposition.
}


def normalize_item(item: str | int) -> str:
    """Return the canonical text of `item`. Items are equal if their canonical texts are."""
    text = str(item).strip()
    return text if text.isascii() else unicodedata.normalize("NFC", _NO_BREAK_SPACES.sub(" ", text))


def fold_text(text: str) -> str:
    """Return `text` without case and accents, as searches compare it."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    return unicodedata.normalize("NFC", decomposed.translate(_ACCENT_TRANSLATION))


def join_key(parts: Sequence[str]) -> str:
    """Return the id of a composite key, as the file reader builds it, or "" if a part is empty."""
    escaped = (p.replace("\\", "\\\\").replace(KEY_SEPARATOR, "\\" + KEY_SEPARATOR) for p in parts)
    return KEY_SEPARATOR.join(escaped) if all(parts) else ""


def escape_unprintable(name: object) -> str:
    """Return `name` with control characters escaped, to prevent terminal and log injection."""
    text = str(name)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
