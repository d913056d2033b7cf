"""Settings for decoding input messages."""

import dataclasses
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from streamer.errors import InvalidSetting
from streamer.settings.fields import (
    NAMES,
    TEXT,
    SettingGroup,
    SettingType,
    declare_setting,
    make_choice_type,
    make_integer_type,
    reject_unknown_names,
)
from streamer.settings.loader import build_settings

MAPPING_FIELDS = (
    "each",
    "where",
    "op",
    "id",
    "items",
    "attributes",
    "lines",
    "event_id",
    "time",
    "group",
    "owner",
)
_JOIN_SETTINGS = ("orders_topic", "orders_id", "orders_time", "orders_where")


def _parse_columns(value: Any) -> tuple[str, ...]:
    names = tuple(map(str, NAMES.parse(value)))
    if not names:
        raise ValueError
    return names


def _parse_mapping(value: Any) -> dict[str, str]:
    """Parse a TOML table, or an inline table in a flag or environment variable."""
    if isinstance(value, str):
        value = tomllib.loads(f"mapping = {value}")["mapping"]
    if not isinstance(value, Mapping):
        raise TypeError
    # Unknown keys are often settings placed after [mapping]; `_validate_mapping` reports them.
    return {
        name: TEXT.parse(text) if name in MAPPING_FIELDS else text for name, text in value.items()
    }


COLUMNS = SettingType("comma-separated column names", _parse_columns, "COLUMN[,COLUMN]")
COLUMN = dataclasses.replace(TEXT, allowed_values="a column name", metavar="COLUMN")
_EXPRESSION = dataclasses.replace(TEXT, allowed_values="a JMESPath expression", metavar="JMESPATH")
_MAPPING = SettingType(
    'a table of JMESPath expressions such as {id="ref", items="skus"}', _parse_mapping, "TABLE"
)


@dataclass(frozen=True, kw_only=True)
class ColumnSettings(SettingGroup):
    """The columns of an order-lines table, in a file or a database."""

    basket: tuple[str, ...] | None = declare_setting(
        None, COLUMNS, "Columns that identify the order."
    )
    item: str | None = declare_setting(None, COLUMN, "Column that identifies the item.")
    quantity: str | None = declare_setting(
        None, COLUMN, "Quantity column, in which returns are negative; none ignores quantities."
    )
    time: str | None = declare_setting(None, COLUMN, "Column of the order time.")
    where: str | None = declare_setting(
        None, _EXPRESSION, "Filter that selects the table rows or mapped messages to keep."
    )


@dataclass(frozen=True, kw_only=True)
class InputSettings(ColumnSettings):
    """The format of the records on the input topic."""

    input: str | None = declare_setting(
        None,
        make_choice_type("events", "debezium", "mapping"),
        "Format of Kafka input records. Default: mapping if [mapping] is set, otherwise events.",
    )
    row_key: tuple[str, ...] | None = declare_setting(
        None, COLUMNS, "Primary key columns, for Debezium records that have no key."
    )
    orders_topic: str | None = declare_setting(
        None, TEXT, "Debezium topic of the orders table, which is joined with the order lines."
    )
    orders_id: tuple[str, ...] | None = declare_setting(
        None, COLUMNS, "Columns of the orders table that basket refers to."
    )
    orders_time: str | None = declare_setting(
        None, COLUMN, "Column of the orders table that has the order time."
    )
    orders_where: str | None = declare_setting(
        None, _EXPRESSION, "Filter that selects the rows of the orders table to keep."
    )
    mapping: Mapping[str, str] | None = declare_setting(
        None, _MAPPING, "Expressions that extract an event's id, items, time and op from a message."
    )
    max_depth: int = declare_setting(64, make_integer_type(8, 200), "Maximum nesting depth.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.input is None:
            object.__setattr__(self, "input", "events" if self.mapping is None else "mapping")
        if self.input == "debezium" and not (self.basket and self.item):
            raise InvalidSetting('input = "debezium" requires the basket and item column names')
        if self.input == "events" and self.where:
            raise InvalidSetting(
                'where requires input = "debezium" or a [mapping]: to filter a file, '
                "pass --where to the command that reads it"
            )
        self._validate_join()
        if self.input == "mapping":
            self._validate_mapping(self.mapping or {})
        elif self.mapping is not None:
            raise InvalidSetting(f'a [mapping] cannot be used with input = "{self.input}"')

    def _validate_join(self) -> None:
        if not self.orders_topic:
            if name := next((name for name in _JOIN_SETTINGS if getattr(self, name)), None):
                raise InvalidSetting(f"{name} requires orders_topic")
        elif self.input != "debezium":
            raise InvalidSetting('orders_topic requires input = "debezium"')
        elif len(self.orders_id or ()) != len(self.basket or ()):
            raise InvalidSetting("orders_topic requires orders_id, with as many columns as basket")
        elif self.time and self.orders_time:
            raise InvalidSetting("time and orders_time are both set: an order has one time")

    def _validate_mapping(self, mapping: Mapping[str, str]) -> None:
        try:
            reject_unknown_names(mapping, MAPPING_FIELDS)
        except InvalidSetting as error:
            raise InvalidSetting(
                f"in [mapping]: {error} (other settings must precede the [mapping] line)"
            ) from None
        if "id" not in mapping or len(mapping.keys() & {"items", "attributes", "lines"}) != 1:
            raise InvalidSetting(
                "[mapping] requires expressions for id and for one of items, attributes and lines"
            )
        if "event_id" in mapping and "lines" not in mapping:
            raise InvalidSetting("in [mapping]: event_id requires lines")
        if self.where and "where" in mapping:
            raise InvalidSetting("where is set both in [mapping] and at the top level")

    def get_input_config(self) -> dict[str, Any]:
        """Return the settings on which stored baskets depend, as JSON values."""
        names = {
            "debezium": ("basket", "item", "quantity", "time", "where", "row_key", *_JOIN_SETTINGS),
            "mapping": ("mapping", "where"),
        }.get(str(self.input), ())
        values = {name: getattr(self, name) for name in ("input", *names)}
        return {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in values.items()
            if value is not None
        }


def get_input_format(values: Mapping[str, Any]) -> str:
    """Return `input` for a command that reads files, where `where` may select a table's rows."""
    return str(build_settings(InputSettings, {**values, "where": None}).input)
