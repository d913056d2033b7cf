"""JMESPath expressions from the settings, with errors that never quote a message.

This is the only module that uses jmespath's private API: the AST, `Lexer`, `TreeInterpreter` and
`FUNCTION_TABLE`. The public API can neither inspect an expression nor reuse an interpreter.
tests/ingest/records/test_expressions.py fails if any of them changes.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions
from jmespath.lexer import Lexer
from jmespath.visitor import TreeInterpreter

from streamer.errors import InvalidEvent, InvalidSetting

_ROOT_NODE_TYPES = ("current", "identity")
# Only the first child of these nodes receives the node's own input.
_CHAINED_NODE_TYPES = (
    *("subexpression", "index_expression", "pipe", "flatten"),
    *("projection", "filter_projection", "value_projection"),
)


class Comparison(NamedTuple):
    """The evaluated operands of a comparator."""

    left: Any
    right: Any
    is_ordering: bool
    has_text_literal: bool


type OperandCoercion = Callable[[Comparison], tuple[Any, Any]]


class _CoercingInterpreter(TreeInterpreter):  # type: ignore[misc]
    def __init__(self, coerce_operands: OperandCoercion) -> None:
        super().__init__()
        self._coerce_operands = coerce_operands

    def visit_comparator(self, node: dict[str, Any], value: Any) -> Any:
        children = node["children"]
        left, right = (self.visit(child, value) for child in children)
        has_text_literal = any(
            child["type"] == "literal" and type(child["value"]) is str for child in children
        )
        is_ordering = node["value"] not in ("eq", "ne")
        operands = self._coerce_operands(Comparison(left, right, is_ordering, has_text_literal))
        literals = [{"type": "literal", "value": operand} for operand in operands]
        return super().visit_comparator(node | {"children": literals}, value)

    def visit_function_expression(self, node: dict[str, Any], value: Any) -> Any:
        """`contains` on a list is a comparison with each element."""
        if node["value"] == "contains" and len(node["children"]) == 2:
            subject, search = node["children"]
            # The columns of a whole row, as in values(@), have unrelated types.
            is_whole_row = any(n["type"] in _ROOT_NODE_TYPES for n in _iterate_root_nodes(subject))
            if not is_whole_row and type(elements := self.visit(subject, value)) is list:
                pairs = ([{"type": "literal", "value": e}, search] for e in elements)
                return any(
                    self.visit_comparator({"value": "eq", "children": p}, value) for p in pairs
                )
        return super().visit_function_expression(node, value)


class Expression:
    """The compiled value of the setting `name`. Raises InvalidSetting if `text` is invalid."""

    def __init__(
        self, name: str, text: str, coerce_operands: OperandCoercion | None = None
    ) -> None:
        try:
            self._ast = jmespath.compile(text).parsed
        except (JMESPathError, RecursionError) as error:
            raise InvalidSetting(f"{name} is not a JMESPath expression: {error}") from None
        nodes = _iterate_nodes(self._ast)
        calls = {node["value"] for node in nodes if node["type"] == "function_expression"}
        if unknown := calls - Functions.FUNCTION_TABLE.keys():
            raise InvalidSetting(f"{name} calls {min(unknown)}(), which is not a JMESPath function")
        _reject_misquoted_literals(name, text)
        self._name = name
        # `search` would create an interpreter per call.
        self._visit = (
            _CoercingInterpreter(coerce_operands) if coerce_operands else TreeInterpreter()
        ).visit

    def __call__(self, message: Any) -> Any:
        try:
            return self._visit(self._ast, message)
        except InvalidEvent:
            raise
        except ValueError, TypeError, ArithmeticError:
            cause = f"the JMESPath expression for {self._name} received a value of the wrong type"
            raise InvalidEvent(0, self._name, f"cannot be evaluated: {cause}") from None

    def is_true(self, message: Any) -> bool:
        """Apply JMESPath truthiness: null, false and empty values are false, but 0 is true."""
        value = self(message)
        return bool(value) or type(value) in (int, float)

    def get_root_fields(self) -> list[str]:
        """Return the fields that the expression reads from the message itself, by name."""
        nodes = _iterate_root_nodes(self._ast)
        return sorted({node["value"] for node in nodes if node["type"] == "field"})

    def reads_whole_root(self) -> bool:
        """Return whether the result may depend on more than `get_root_fields`."""
        nodes = _iterate_root_nodes(self._ast)
        return any(node["type"] in _ROOT_NODE_TYPES for node in nodes)


def _reject_misquoted_literals(name: str, text: str) -> None:
    """Reject comparisons with "text", true or false: JMESPath parses them as field names."""
    for previous, token in pairwise(Lexer().tokenize(text)):
        value = token["value"]
        if previous["type"] not in ("eq", "ne"):
            continue
        if token["type"] == "quoted_identifier":
            raise InvalidSetting(
                f'{name} compares with "{value}", which is a field name: '
                f"write '{value}' for a string, or @.\"{value}\" for the field"
            )
        if token["type"] == "unquoted_identifier" and value in ("true", "false"):
            raise InvalidSetting(f"{name} compares with a field named {value}: write `{value}`")


def _iterate_nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):  # The children of a slice node are integers or None.
        yield tree
        for child in tree["children"]:
            yield from _iterate_nodes(child)


def _iterate_root_nodes(node: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the nodes whose input is the whole message."""
    yield node
    children = node["children"]
    if node["type"] in _CHAINED_NODE_TYPES:
        is_explicit_root = node["type"] == "subexpression" and children[0]["type"] == "current"
        children = [children[1] if is_explicit_root else children[0]]
    if node["type"] != "expref":
        for child in children:
            yield from _iterate_root_nodes(child)
