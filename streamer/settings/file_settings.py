"""Settings for reading input files."""

from dataclasses import dataclass
from typing import Any

from streamer.settings.fields import (
    BOOLEAN,
    TEXT,
    SettingType,
    declare_setting,
    make_choice_type,
    make_integer_type,
)
from streamer.settings.input_settings import COLUMN, COLUMNS, ColumnSettings
from streamer.settings.mining_settings import TagSettings

SPACE_DELIMITER = " "
DELIMITER_NAMES = {
    "\t": "tab",
    ";": "semicolon",
    ",": "comma",
    "|": "bar",
    SPACE_DELIMITER: "space",
}


def _parse_separator(value: Any) -> str:
    aliases = {name: delimiter for delimiter, name in DELIMITER_NAMES.items()} | {r"\t": "\t"}
    separator: str = TEXT.parse(aliases.get(value, value))
    return separator


def _parse_delimiter(value: Any) -> str:
    delimiter = _parse_separator(value)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ValueError
    return delimiter


def _parse_encoding(value: Any) -> str:
    try:
        "a".encode(value)
    except LookupError:
        raise ValueError from None
    return str(value)


_DELIMITER = SettingType(
    "one character, or tab, space, comma, semicolon or bar", _parse_delimiter, "CHAR"
)
_SEPARATOR = SettingType(
    "any text, or tab, space, comma, semicolon or bar", _parse_separator, "TEXT"
)
_MARK = SettingType("a string", str.strip, "TEXT")
_ENCODING = SettingType("an encoding such as utf-8, utf-16 or cp1252", _parse_encoding, "CODEC")


@dataclass(frozen=True, kw_only=True)
class FileSettings(TagSettings, ColumnSettings):
    """The format and layout of files and data frames."""

    label: str | None = declare_setting(None, COLUMN, "Column of display names for the items.")
    layout: str = declare_setting(
        "auto",
        make_choice_type("auto", "baskets", "lines", "onehot", "attributes", "events"),
        "Data layout: a basket per row, an order line per row, a column per item or per attribute.",
    )
    delimiter: str | None = declare_setting(
        None, _DELIMITER, "Field delimiter of a text file. Default: detected."
    )
    split: str | None = declare_setting(
        None, _SEPARATOR, "Separator between items within one cell."
    )
    present: str | None = declare_setting(
        None, TEXT, "The mark for a present item in a one-hot table, if it is not a usual one."
    )
    missing: str | None = declare_setting(
        None, _MARK, "Text that stands for a blank cell, such as NA. If empty, no text does."
    )
    ignore_columns: tuple[str, ...] | None = declare_setting(
        None, COLUMNS, "Columns that are not items."
    )
    fill_down: bool | None = declare_setting(
        None, BOOLEAN, "Whether a row with a blank key continues the order above it."
    )
    header: bool | None = declare_setting(
        None,
        BOOLEAN,
        "Whether there is a header row. Without one, columns are named 1, 2, 3, etc.",
    )
    skip_rows: int | None = declare_setting(
        None, make_integer_type(0, 900), "Number of leading rows to skip."
    )
    sheet: str | None = declare_setting(None, TEXT, "Name of the worksheet to read.")
    member: str | None = declare_setting(None, TEXT, "Name of the file to read in a zip archive.")
    encoding: str = declare_setting("utf-8-sig", _ENCODING, "Character encoding of a text file.")
    decimal: str | None = declare_setting(
        None, make_choice_type("point", "comma"), "Decimal separator of the quantity column."
    )
    time_format: str | None = declare_setting(
        None, TEXT, "strptime format of the time column, such as '%d/%m/%Y %H:%M'."
    )
    id_prefix: str | None = declare_setting(
        None, TEXT, "Prefix of generated basket ids, PREFIX:LINE. Default: a hash of the file."
    )


# The flags of the commands that send events, and those of `streamer mine`.
EVENT_FLAGS = tuple(name for name in FileSettings.get_names() if name != "label")
MINE_FLAGS = tuple(name for name in FileSettings.get_names() if name != "id_prefix")
