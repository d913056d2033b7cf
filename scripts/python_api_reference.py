"""Write docs/python-api.md from the signatures and docstrings of the public API."""

import inspect
import re
from annotationlib import Format, get_annotations
from pathlib import Path

import streamer
from streamer.client.replica import ReplicaDelta
from streamer.client.subscription import Subscription
from streamer.engine.results.border_view import NegativeBorder
from streamer.engine.results.item_search import CountedItem
from streamer.engine.results.itemsets import Itemsets
from streamer.engine.results.rule_list import Rules
from streamer.engine.results.threshold_preview import ThresholdPreview
from streamer.engine.results.update import RuleIds
from streamer.engine.window.window_delta import SkippedCounts
from streamer.evaluation.accuracy import Evaluation
from streamer.model.format_v1 import CatalogItem, MiningStats
from streamer.model.recommendation import Recommendation, Recommendations
from streamer.model.rule_differences import Comparison, RuleCounts, RuleDifference

OUTPUT_PATH = Path(__file__).resolve().parents[1] / "docs" / "python-api.md"
# The public objects by section, each with the space-separated names of its public members.
# They are listed because some members without an underscore are only for the service.
SECTIONS = {
    "Mining": {
        streamer.mine: "",
        streamer.Miner: (
            "settings catalog apply configure save load view groups itemsets border rules count "
            "items related recommend"
        ),
        streamer.Update: "added changed removed skipped",
    },
    "Results": {
        streamer.Result: (
            "itemsets border rules count items related recommend supporting preview advice "
            "groups select_group exclude_group select_period"
        ),
        Rules: "sorted containing matching where find measure to_pandas to_polars",
        streamer.Rule: "",
        RuleIds: "",
        Itemsets: "to_pandas to_polars",
        NegativeBorder: "to_pandas to_polars",
        Recommendations: "",
        Recommendation: "",
        CatalogItem: "",
        CountedItem: "",
        ThresholdPreview: "",
        SkippedCounts: "",
        MiningStats: "",
    },
    "Evaluating": {streamer.evaluate: "", Evaluation: ""},
    "Comparing": {streamer.compare: "", Comparison: "", RuleDifference: "", RuleCounts: ""},
    "Subscribing": {
        streamer.subscribe: "",
        Subscription: "problem catalog rules related recommend wait close",
        ReplicaDelta: "",
    },
    "Exceptions": {
        streamer.StreamerError: "",
        streamer.InvalidSetting: "",
        streamer.InvalidInput: "",
        streamer.InvalidEvent: "",
        streamer.BudgetExceeded: "",
    },
}
INTRODUCTION = """\
<!-- Generated from the docstrings by `python -m scripts.python_api_reference`. Do not edit. -->

# Python API

[Library](library.md) and [Subscribing](subscribing.md) have examples, and [Settings](settings.md)
lists the keywords. Import the names that start with `streamer.` from that package; the other
classes are return types. `Item` is `str | int`. Members that are not listed here are internal.
"""
MAX_SIGNATURE_WIDTH = 80  # Excluding the return annotation.


def render_docstring(api_object):
    """Convert the Google-style docstring of `api_object` to Markdown."""
    text = inspect.cleandoc(api_object.__doc__ or "")
    return re.sub(r"^(\w+):\n((?: {4}.*\n?)+)", _render_docstring_section, text, flags=re.M).strip()


def _render_docstring_section(match):
    title, body = match.groups()
    if title == "Returns":
        return f"**Returns:** {' '.join(body.split())}\n"
    entries = (" ".join(entry.split()) for entry in re.split(r"\n(?= {4}\S)", body))
    bullets = (re.sub(r"^([\w*]+): ", r"- `\1`: ", entry) for entry in entries)
    return f"**{'Parameters' if title == 'Args' else title}:**\n\n" + "\n".join(bullets) + "\n"


def _render_signature(name, function):
    # String annotations need no evaluation, which fails for a type imported under TYPE_CHECKING.
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        value for key, value in signature.parameters.items() if key not in ("self", "cls")
    ]
    signature = signature.replace(parameters=parameters)
    if function.__name__ == "__init__":
        signature = signature.replace(return_annotation=signature.empty)
    width = MAX_SIGNATURE_WIDTH - len(name)
    return _render_code(name + signature.format(max_width=width, quote_annotation_strings=False))


def _render_code(code):
    return f"```text\n{code}\n```"


def _render_member(owner, name):
    member = inspect.getattr_static(owner, name)
    member = member.__func__ if isinstance(member, classmethod) else member
    if inspect.isfunction(member):
        declaration = _render_signature(name, member)
    else:
        getter = member.fget if isinstance(member, property) else member.func
        return_type = get_annotations(getter, format=Format.STRING)["return"]
        declaration = _render_code(f"{name}: {return_type}")
    return [f"#### `{owner.__name__}.{name}`", declaration, render_docstring(member)]


def _render_object(api_object, member_names):
    name = api_object.__name__
    blocks = [f"### `{'streamer.' if name in streamer.__all__ else ''}{name}`"]
    if inspect.isfunction(api_object):
        blocks.append(_render_signature(name, api_object))
    elif api_object is streamer.Miner:  # The only class that users instantiate.
        blocks.append(_render_signature(name, api_object.__init__))
    elif issubclass(api_object, Exception):
        base_names = ", ".join(base.__name__ for base in api_object.__bases__)
        blocks.append(_render_code(f"class {name}({base_names})"))
    else:
        annotations = get_annotations(api_object, format=Format.STRING)
        fields = [f"{key}: {value}" for key, value in annotations.items() if key[0] != "_"]
        if fields:
            blocks.append(_render_code("\n".join(fields)))
    blocks.append(render_docstring(api_object))
    for member_name in member_names.split():
        blocks += _render_member(api_object, member_name)
    return blocks


def render_reference():
    blocks = [INTRODUCTION.strip()]
    for title, api_objects in SECTIONS.items():
        blocks.append(f"## {title}")
        for api_object, member_names in api_objects.items():
            blocks += _render_object(api_object, member_names)
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), encoding="utf-8")
