"""Parses cells that contain several items: list literals, and items joined by a separator."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import msgspec

_LIST_START = re.compile(r"\[\s*[\d'\"]|[{(]\s*['\"]")
_BRACKETED = re.compile(r"\[.*\]|\{.*\}", re.DOTALL)
_SPACE_BETWEEN_STRINGS = re.compile(r"(?<=\S['\"])\s+(?=['\"])")
_PUNCTUATION = re.compile(r"[^\w\s\[\]{}()'\"]+")
_JSON_DECODER = msgspec.json.Decoder(list[str | int | None])
_MISSING_NAMES = ("None", "nan", "NaN", "null")
_LIST_DELIMITERS = (",", ";", "|", "\t", "，", "、", "；", "،")  # noqa: RUF001


def has_list_literal(cells: Sequence[str]) -> bool:
    """Return whether one of `cells` opens a list literal that it or a later cell closes."""
    return any(map(_LIST_START.match, cells)) and any(cell[-1] in "]})" for cell in cells)


def parse_list_literal(text: str) -> list[str | None] | None:
    """Parse a JSON array, or the `repr` of a Python collection. Return None if `text` is blank."""
    if not text:
        return None
    # Without these characters, swapping the quotes gives JSON, which decodes 20 times faster.
    json_text = text if '"' in text or "\\" in text else text.replace("'", '"')
    with suppress(msgspec.DecodeError):
        return [None if item is None else str(item) for item in _JSON_DECODER.decode(json_text)]
    try:
        with warnings.catch_warnings(action="ignore"):  # Invalid escape sequences.
            # NumPy prints no commas, and Python would concatenate the adjacent strings.
            node = ast.parse(_SPACE_BETWEEN_STRINGS.sub(",", text), mode="eval").body
    except SyntaxError, RecursionError, MemoryError:
        raise ValueError("is not a list literal") from None
    if not isinstance(node := _unwrap_call(node), ast.List | ast.Tuple | ast.Set):
        raise ValueError("is not a list literal")
    return list(map(_convert_element, node.elts))


def _unwrap_call(node: ast.expr) -> ast.expr:
    """Return the argument of `frozenset({...})` or `np.int64(7)`."""
    return node.args[0] if isinstance(node, ast.Call) and len(node.args) == 1 else node


def _convert_element(node: ast.expr) -> str | None:
    if ast.unparse(node := _unwrap_call(node)) in _MISSING_NAMES:
        return None
    value = node.value if isinstance(node, ast.Constant) else None
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if type(value) not in (str, int):
        raise ValueError("is not a list of strings or integers")
    return str(value)


def are_list_literals(values: Sequence[str]) -> bool:
    """Return whether most of `values` are list literals. Any others then fail in parsing."""
    literal_count = 0
    for value in values:
        with suppress(ValueError):
            literal_count += (
                value.endswith(("]", "}", ")")) and parse_list_literal(value) is not None
            )
    return 2 * literal_count > len(values)


def are_bracketed(values: Sequence[str]) -> bool:
    """Return whether all `values` are like `{tea,jam}`, as SQL and Spark print arrays."""
    return bool(values) and all(map(_BRACKETED.fullmatch, values))


def split_cells(row: list[str], separator: str | None) -> list[str]:
    return [part.strip() for cell in row for part in cell.split(separator)] if separator else row


def find_separator(values: Sequence[str], *, allow_space: bool = False) -> str | None:
    """Return the punctuation that joins items in `values`, or None if they look like single items.

    Names contain punctuation too, but their parts keep their positions. Joined items do not.
    """
    counts = Counter[str](mark for value in values for mark in set(_PUNCTUATION.findall(value)))
    for separator, count in counts.most_common(3) + [(" ", 0)] * allow_space:
        rows = [[part.strip("[]{} ") for part in value.split(separator)] for value in values]
        positions = {(index, part) for row in rows for index, part in enumerate(row)}
        position_counts = Counter(part for _, part in positions)
        moving_count = sum(any(position_counts[part] > 1 for part in row) for row in rows)
        is_usual = separator in _LIST_DELIMITERS and 4 * count > len(rows)
        is_spaced = 4 * sum(f" {separator} " in value for value in values) > len(rows)
        if is_usual or 2 * moving_count > len(rows) or (is_spaced and moving_count):
            return separator
    return None
