"""Query string structs. Their annotations define both validation and the OpenAPI parameters."""

from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, inspect
from starlette.datastructures import QueryParams

from streamer.engine.rules.measures import MEASURES
from streamer.errors import InvalidInput
from streamer.model.text import normalize_item
from streamer.service.http.responses import add_doc
from streamer.settings.fields import BOOLEAN, make_fraction_type
from streamer.settings.mining_settings import RuleSettings

_MAX_INT32 = 2**31 - 1
Ratio = Annotated[float, Meta(ge=0, le=1)]
Length = Annotated[int, Meta(ge=1, le=_MAX_INT32)]
Limit = Annotated[int, Meta(ge=0, le=10_000)]
Offset = Annotated[int, Meta(ge=0, le=_MAX_INT32), add_doc("Entries to skip.")]
Category = Annotated[str, Meta(min_length=1), add_doc("Only items of this category.")]
Name = Annotated[str, Meta(min_length=1)]
ItemSearch = Annotated[str, add_doc("Substring of an item or label, ignoring case and accents.")]
ListLength = Annotated[int, Meta(ge=1, le=1000)]
Items = tuple[Annotated[str, Meta(min_length=1)], ...]
# A single value is split at commas; repeated values are not.
SplitItems = Annotated[Items, Meta(extra={"separator": ","})]
RuleSortKey = Literal[*MEASURES, "count", "id"]  # type: ignore[valid-type]


class Query(Struct):
    """No parameters."""


class GroupQuery(Query):
    group: Annotated[Name, add_doc("Only this group's baskets. Needs group_by.")] | UnsetType = (
        UNSET
    )


class GroupListQuery(Query):
    search: Annotated[str, add_doc("Substring of a group, ignoring case and accents.")] = ""
    limit: Annotated[Limit, add_doc("Maximum number of entries.")] = 10_000
    offset: Offset = 0


class CompareQuery(Query):
    group: Annotated[Name, add_doc("The group of side a. Required.")] | UnsetType = UNSET
    against: Annotated[Name, add_doc("The group of side b. Default: the rest.")] | UnsetType = UNSET
    alpha: Annotated[Ratio, add_doc("Accepted probability of any false difference.")] = 0.01
    limit: Annotated[Limit, add_doc("Maximum number of entries.")] = 100
    offset: Offset = 0


class ItemQuery(GroupQuery):
    item: Annotated[Items, add_doc("An item that must be present. Repeatable.")] = ()


class UpdateQuery(ItemQuery):
    include: Annotated[
        tuple[Literal["catalog", "related"], ...],
        Meta(extra={"separator": ","}),
        add_doc("A table to receive beside the rules. Repeatable."),
    ] = ()


class ItemSearchQuery(GroupQuery):
    search: ItemSearch = ""
    category: Category | UnsetType = UNSET
    limit: Annotated[Limit, add_doc("Maximum number of entries.")] = 100
    offset: Offset = 0


class PageQuery(ItemQuery):
    offset: Offset = 0
    order: Annotated[
        Literal["desc", "asc"] | UnsetType, add_doc("Default: desc, or asc for p_value and id.")
    ] = UNSET


class ItemsetQuery(PageQuery):
    limit: Annotated[Limit, add_doc("Maximum number of entries.")] = 100
    kind: Annotated[Literal["frequent", "closed", "maximal"], add_doc("Itemset kind.")] = "frequent"
    sort: Annotated[Literal["count", "support", "length"], add_doc("Sort key.")] = "count"


class RuleQuery(PageQuery):
    limit: (
        Annotated[Limit, add_doc("Maximum number of rules. Default: 100, or all in CSV.")]
        | UnsetType
    ) = UNSET
    sort: Annotated[RuleSortKey, add_doc("Sort key.")] = "lift"
    search: ItemSearch | UnsetType = UNSET
    format: Annotated[Literal["json", "csv"], add_doc("The response's format.")] = "json"
    antecedent_item: Annotated[Items, add_doc("An item in the antecedent. Repeatable.")] = ()
    consequent_item: Annotated[Items, add_doc("An item in the consequent. Repeatable.")] = ()
    measures: Annotated[bool, add_doc("Include all measures in each rule.")] = False
    min_support: Annotated[Ratio, add_doc("Minimum support.")] | UnsetType = UNSET
    min_length: Annotated[Length, add_doc("Minimum items on both sides.")] | UnsetType = UNSET
    max_length: Annotated[Length, add_doc("Maximum items on both sides.")] | UnsetType = UNSET
    min_confidence: Annotated[Ratio, add_doc("Minimum confidence.")] | UnsetType = UNSET
    min_lift: Annotated[float, Meta(ge=0, le=10**9), add_doc("Minimum lift.")] | UnsetType = UNSET
    min_interest: Annotated[Ratio, add_doc("Minimum absolute interest.")] | UnsetType = UNSET
    max_p_value: Annotated[Ratio, add_doc("Maximum one-sided Fisher p-value.")] | UnsetType = UNSET
    max_consequent: Annotated[Length, add_doc("Maximum consequent length.")] | UnsetType = UNSET
    antecedents: Annotated[SplitItems, add_doc("Allowed antecedent items.")] | UnsetType = UNSET
    consequents: Annotated[SplitItems, add_doc("Allowed consequent items.")] | UnsetType = UNSET
    prune_redundant: Annotated[
        bool | UnsetType, add_doc("Omit a rule if a smaller antecedent is at least as confident.")
    ] = UNSET
    prune_insignificant: Annotated[
        bool | UnsetType, add_doc("Omit a rule if an antecedent item has no significant effect.")
    ] = UNSET

    def get_end_index(self) -> int | None:
        """Return the index after the page's last rule, or None if the page has no limit."""
        if self.limit is not UNSET:
            return self.offset + self.limit
        return None if self.format == "csv" else self.offset + 100

    def get_setting_filters(self) -> dict[str, Any]:
        """Return the given parameters that are also fields of `RuleSettings`."""
        values = {name: getattr(self, name, UNSET) for name in RuleSettings.get_names()}
        return {name: value for name, value in values.items() if value is not UNSET}


class RankingQuery(GroupQuery):
    exclude: Annotated[Items, add_doc("An item to omit. Repeatable.")] = ()
    category: Category | UnsetType = UNSET
    fallback: Annotated[bool, add_doc("Complete a short list with best sellers.")] = False


class RelatedQuery(RankingQuery):
    item: Annotated[str, Meta(min_length=1), add_doc("The item. Required.")] | UnsetType = UNSET
    k: Annotated[ListLength, add_doc("Maximum number of related items.")] = 10


class RecommendQuery(RankingQuery):
    item: Annotated[Items, add_doc("An item in the cart. Repeatable.")] = ()
    k: Annotated[ListLength, add_doc("Maximum number of recommendations.")] = 5
    fill: Annotated[bool, add_doc("Append related items if the rules give fewer than k.")] = True


class ExplanationQuery(GroupQuery):
    limit: Annotated[Limit, add_doc("Maximum number of basket ids in each list.")] = 20


class ChangeQuery(Query):
    limit: Annotated[int, Meta(ge=0, le=100), add_doc("Maximum number of rules in each list.")] = 20


def parse_query(query_type: type[Query], parameters: QueryParams) -> Query:
    """Raise InvalidInput for an invalid, unknown or repeated parameter.

    Ignoring an unknown or repeated one would return the result of a different query.
    """
    field_types, values = _get_field_types(query_type), {}
    for name in parameters:
        if name not in field_types:
            known_names = ", ".join(field_types) or "none"
            raise InvalidInput(f"unknown parameter {name!r}; this endpoint accepts {known_names}")
        field_type, texts = field_types[name], parameters.getlist(name)
        if len(texts) > 1 and not isinstance(field_type.type, inspect.VarTupleType):
            raise InvalidInput(f"parameter {name} is given {len(texts)} times; expected once")
        try:
            values[name] = _parse_value(field_type, texts)
            msgspec.convert({name: values[name]}, query_type)
        except ValueError, ArithmeticError:
            raise InvalidInput(
                f"invalid parameter {name}={', '.join(map(repr, texts))}: "
                f"expected {_describe_type(field_type.type)}"
            ) from None
    return query_type(**values)


@cache
def _get_field_types(query_type: type[Query]) -> dict[str, Any]:
    """Map each field name to an `inspect.Metadata`, as every field has a description."""
    struct_type: Any = inspect.type_info(query_type)
    return {field.name: field.type for field in struct_type.fields}


def _parse_value(field_type: inspect.Metadata, texts: list[str]) -> Any:
    """Convert text to the field's Python type. msgspec then checks the constraints."""
    match field_type.type:
        case inspect.VarTupleType():
            if field_type.extra and len(texts) == 1:
                texts = texts[0].split(field_type.extra["separator"])
            return tuple(dict.fromkeys(map(normalize_item, texts)))
        case inspect.IntType():
            return int(texts[0])
        case inspect.FloatType(ge=int(low), le=int(high)):
            # Lossless: the threshold parser maps a float and its simplest fraction to each other.
            return float(make_fraction_type(low, high).parse(texts[0]))
        case inspect.BoolType():
            return BOOLEAN.parse(texts[0])
        case inspect.LiteralType():
            return texts[0].lower()
    return normalize_item(texts[0])


def _describe_type(value_type: inspect.Type) -> str:
    match value_type:
        case inspect.IntType(ge=low, le=high):
            return f"an integer from {low:,} to {high:,}"
        case inspect.FloatType(ge=low, le=high):
            return f"a number from {low:,} to {high:,}"
        case inspect.BoolType():
            return "true or false"
        case inspect.LiteralType(values=choices) | inspect.VarTupleType(
            inspect.LiteralType(values=choices)
        ):
            return "one of " + ", ".join(map(str, choices))
        case inspect.StrType():
            return "non-empty text"
    return "non-empty item names"
