"""GET /v1/rules?format=csv, streamed in chunks so that the text is never in memory at once."""

from codecs import BOM_UTF8
from collections.abc import Iterator

import polars as pl
from starlette.responses import StreamingResponse

from streamer.engine.results.rule_list import Rules
from streamer.model.format_v1 import Rule
from streamer.model.item_columns import ItemFormatter, format_csv, join_items
from streamer.service.committed_view import CommittedView
from streamer.service.http.endpoint import CSV_TYPE, RequestContext

_CHUNK_SIZE = 16384
_SIDES = ["antecedent", "consequent"]


def create_csv_response(
    view: CommittedView, context: RequestContext, rules: Rules
) -> StreamingResponse:
    headers = {"Content-Disposition": 'attachment; filename="rules.csv"'}
    return StreamingResponse(_encode_chunks(view, context, rules), 200, headers, CSV_TYPE)


def _encode_chunks(view: CommittedView, context: RequestContext, rules: Rules) -> Iterator[bytes]:
    labels = view.result.catalog.get_labels(rules.itemset_index.item_labels.texts)
    item_formatter, label_formatter = ItemFormatter({}), ItemFormatter(labels)
    yield BOM_UTF8  # Without it, Excel decodes the file in a legacy code page.
    for start in range(0, max(len(rules), 1), _CHUNK_SIZE):
        frame = rules[start : start + _CHUNK_SIZE].to_polars()
        if not context.query.measures:
            frame = frame.select(Rule.__struct_fields__)
        sides = frame.select(_SIDES)
        text = join_items(sides, item_formatter)
        if labels:
            text = text.hstack(
                join_items(sides, label_formatter).select(pl.all().name.suffix("_label"))
            )
        if context.group:
            text = text.select(pl.lit(context.group).alias("group"), pl.all())
        frame = text.hstack(frame.select(pl.exclude("id", *_SIDES), "id"))
        frame = frame.with_columns(min_count=view.result.min_count, seq=view.seq)
        yield format_csv(
            frame, [name for name in text.columns if name != "group"], include_header=not start
        )
