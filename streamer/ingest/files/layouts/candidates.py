"""Lists the settings under which an ambiguous table might be read, the likeliest first.

These are guesses from the structure of the sample. `add_advice` tries each before it is shown.
"""

from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from itertools import chain, takewhile
from operator import itemgetter

from streamer.ingest.files.cell_lists import (
    are_bracketed,
    find_separator,
    split_cells,
)
from streamer.ingest.files.column_names import get_named_columns
from streamer.ingest.files.errors import Hint
from streamer.ingest.files.formats.table import Row, Table
from streamer.ingest.files.layouts.basket_evidence import ID_PREFIX, MISSING_MARKS, RowSample
from streamer.ingest.files.layouts.column_sample import (
    MAX_INSPECTED_COLUMNS,
    MAX_LINE_COLUMNS,
    MIN_STATISTICAL_ROWS,
    NEARLY_ALL,
    ColumnSample,
    get_true_fraction,
    is_number,
)
from streamer.ingest.files.layouts.header import MAX_TITLE_ROWS, Header, number_rows
from streamer.ingest.files.layouts.line_roles import LineRoles, rank_line_roles
from streamer.settings.file_settings import FileSettings

_MAX_SKIP_CANDIDATES = 3


class Rank(IntEnum):
    """The order of the hints. The more specific a layout's evidence is, the earlier it comes."""

    TEXT, ONEHOT, BASKETS, LINES, CELLS, ATTRIBUTES, POSSIBLE, UNLIKELY = range(8)


type RankedHint = tuple[Rank, Hint]


def list_candidates(table: Table, header: Header, settings: FileSettings) -> list[Hint]:
    """Return the hints that the sample supports, without the settings that are already set."""
    sample = RowSample.from_cells(header.sample, None, table.delimiter)
    if sample.has_split_lists and table.delimiter and not settings.delimiter:
        return [Hint(delimiter="tab"), Hint(layout="baskets")]  # A list is then one cell.
    is_header_known = table.has_schema or settings.header is not None or header.names_a_typed_column
    readings = [] if header.resembles_data and not is_header_known else [(Hint(), header)]
    if not is_header_known:
        readings.append((Hint(header=False), Header.from_positions(table, settings)))
    likely, *others = (
        sorted(
            (
                (rank, Hint(base | hint))
                for rank, hint in _list_table_hints(table, reading, settings)
            ),
            key=itemgetter(0),
        )
        for base, reading in readings
    )
    ranked = [
        *_list_text_hints(table, header),
        *likely,
        *_list_basket_hints(table, header, settings),
    ]
    ranked.sort(key=itemgetter(0))
    hints = [hint for rank, hint in ranked if rank < Rank.POSSIBLE] or [hint for _, hint in ranked]
    hints += [hint for rank, hint in ranked if rank == Rank.POSSIBLE]
    # The first row may be data after all, and the doubt about baskets a false alarm.
    hints += [hint for other in others for rank, hint in other[:1] if rank < Rank.POSSIBLE]
    if not (table.has_schema or header.names_a_typed_column):
        hints.append(Hint(layout="baskets", header=False))
    defaults = FileSettings()
    return [
        Hint({k: v for k, v in hint.items() if getattr(settings, k) == getattr(defaults, k)})
        for hint in hints
    ]


def _list_text_hints(table: Table, header: Header) -> Iterator[RankedHint]:
    """Suggest another delimiter that most rows contain, and a mark for missing numbers."""
    rows = list(map("".join, header.sample))
    for delimiter in ":;," if table.delimiter else ():
        if delimiter != table.delimiter and get_true_fraction(delimiter in r for r in rows) > 0.5:
            # After an id, as in `T1: tea, jam`, a colon is the main delimiter.
            is_after_id = all(ID_PREFIX.match(row) for row in rows) and delimiter == ":"
            if is_after_id or (delimiter != ":" and header.resembles_data):
                yield Rank.TEXT if is_after_id else Rank.POSSIBLE, Hint(delimiter=delimiter)
    texts = {v for column in header.columns[1:] for v in column.distinct_values if not is_number(v)}
    if len(texts) == 1 and (mark := texts.pop()).casefold() in MISSING_MARKS:
        yield Rank.TEXT, Hint(missing=mark)


def _list_table_hints(table: Table, header: Header, settings: FileSettings) -> Iterator[RankedHint]:
    columns = header.columns[:MAX_INSPECTED_COLUMNS]
    scalars = [column for column in columns if column.index not in table.list_columns]
    keys = [header.columns[header.find_column(n)] for n in get_named_columns(settings.basket)]
    sample = RowSample(header.sample)
    has_fields = sample.is_rectangular or sample.has_gaps() or not sample.is_mixed
    hints = [(Rank.ONEHOT, hint) for hint in _list_onehot_hints(header, sample)]
    roles = rank_line_roles(header, scalars, keys[0] if keys else None)
    hints += _list_line_hints(header, roles, has_fields)
    has_orders = any(rank <= Rank.LINES for rank, _ in hints)
    hints += [(Rank.CELLS, hint) for hint in _list_cell_hints(table, header, sample, has_orders)]
    yield from hints
    is_full = all(len(row) == len(header.names) for row in header.sample)
    if (has_fields or is_full) and len(columns) > 1:
        ids = [c.index for c in scalars[:1] if c.is_unique and c.is_dense and header.names[c.index]]
        is_only_reading = has_fields and all(rank == Rank.UNLIKELY for rank, _ in hints)
        rank = Rank.ATTRIBUTES if is_only_reading else Rank.POSSIBLE
        yield rank, Hint(layout="attributes", **_make_ignore_hint(header, ids))


def _list_line_hints(
    header: Header, roles: list[LineRoles], has_fields: bool
) -> Iterator[RankedHint]:
    dates = [column.index for column in header.columns[:MAX_INSPECTED_COLUMNS] if column.has_dates]
    for role in roles:
        is_quantity = role.item is not roles[0].item and role.item.has_small_counts
        is_other_field = is_quantity or role.key.is_grouped < roles[0].key.is_grouped
        rank = Rank.LINES if has_fields and role.is_likely and not is_other_field else Rank.UNLIKELY
        if role is roles[0] and has_fields and len(header.names) <= MAX_LINE_COLUMNS:
            rank = min(rank, Rank.POSSIBLE)
        item = header.format_references([role.item.index])
        yield rank, Hint(basket=header.format_references([role.key.index]), item=item)
        if (
            role is roles[0]
            and has_fields
            and dates
            and _has_several_days(header, role.key, dates[0])
        ):
            # A customer's purchases on one day are an order.
            key = header.format_references([role.key.index, dates[0]])
            yield min(rank, Rank.POSSIBLE), Hint(basket=key, item=item)


def _has_several_days(header: Header, key: ColumnSample, date_index: int) -> bool:
    width = max(key.index, date_index)
    days = {(row[key.index], row[date_index][:10]) for row in header.sample if len(row) > width}
    # A few orders have a later line, such as a return.
    return NEARLY_ALL * len({day for day in days if all(day)}) > len(key.distinct_values)


def _list_cell_hints(
    table: Table, header: Header, sample: RowSample, has_orders: bool
) -> Iterator[Hint]:
    """Suggest each column whose cells contain several items. Names in orders have spaces."""
    for column in header.columns[:MAX_INSPECTED_COLUMNS]:
        hint = Hint(item=header.format_references([column.index]))
        if column.index in table.list_columns or column.has_list_literals:
            yield hint
        elif column.is_text and (
            separator := find_separator(column.values, allow_space=not has_orders)
        ):
            is_plain_row = sample.has_one_cell and not are_bracketed(column.values)
            yield Hint({} if is_plain_row else hint, split=separator)


def _list_onehot_hints(header: Header, sample: RowSample) -> Iterator[Hint]:
    """Suggest one-hot if most columns are counts, or have only the two most frequent values."""
    columns = [column for column in header.columns if column.values]
    counts = Counter(chain(*(column.values for column in columns)))
    marks = {mark for mark, count in counts.most_common(2) if count > 1}
    flag_count = sum(column.distinct_values <= marks for column in columns)
    has_gaps = sample.get_gap_fraction() > 1 - NEARLY_ALL
    count_columns = [c for c in columns if c.is_numeric and (c.has_zero or has_gaps)]
    is_coded = marks == {"1", "2"} and not count_columns  # As counts, all would be present.
    if 2 * max(flag_count, len(count_columns)) > len(columns) > 1 and not is_coded:
        yield Hint(layout="onehot")
    if 2 * flag_count > len(columns) > 1 and not marks <= {"0", "1"}:
        # Baskets are sparse, so the rarer mark is likelier, unless the rows are too few to tell.
        cells = [cell for row in header.sample for cell in row if cell in marks]
        is_large = len(header.sample) >= MIN_STATISTICAL_ROWS
        for mark in sorted(dict.fromkeys(cells), key=lambda mark: is_large * counts[mark]):
            yield Hint(layout="onehot", present=mark)


def _list_basket_hints(
    table: Table, header: Header, settings: FileSettings
) -> Iterator[RankedHint]:
    """Suggest baskets after any leading rows and columns that are not items."""
    for start_hint, start in _list_basket_starts(table, header, settings):
        sample = RowSample(start.sample).remove_padding()
        columns = start.columns[:MAX_INSPECTED_COLUMNS]
        fields = [c.index for c in takewhile(sample.find_column_role, columns[:-1])]
        for count in sorted({0, min(len(fields), 1), len(fields)}, reverse=True):
            hint = Hint(layout="baskets", **start_hint, **_make_ignore_hint(start, fields[:count]))
            if count and not table.has_schema and settings.header is None:
                hint["header"] = False
            rows = [row[count:] for row in start.sample]
            rest = RowSample.from_cells(rows, settings.split).remove_padding()
            is_likely = (rest.is_mixed and count < 2) or not rest.is_rectangular
            is_likely = is_likely and not rest.find_doubt(may_have_header=False)
            is_likely |= start_hint.get("header") is True
            yield Rank.BASKETS if is_likely else Rank.UNLIKELY, hint


def _list_basket_starts(
    table: Table, header: Header, settings: FileSettings
) -> Iterator[tuple[Hint, Header]]:
    """Yield each plausible first row of baskets, as a hint and the resulting header."""
    if table.has_schema or settings.header is not None:
        yield Hint(), header
        return
    pairs = zip(header.names, header.columns, strict=True)
    if RowSample(header.sample).has_gaps() and all(c.distinct_values <= {n} for n, c in pairs):
        yield Hint(header=True), Header.from_row(table, header.skip_rows)
    rows = [(n, split_cells(row, settings.split)) for n, row in number_rows(table, settings)]
    row_counts = Counter(chain(*(set(row) for _, row in rows)))

    def is_preamble(numbered_row: tuple[int, Row]) -> bool:
        number, row = numbered_row
        is_header = number <= header.skip_rows and (
            header.names_a_typed_column or header.is_numbered
        )
        return is_header or not row[0] or all(row_counts[cell] == 1 for cell in row if cell)

    skips = [number for number, _ in takewhile(is_preamble, rows[:-1][:MAX_TITLE_ROWS])]
    if header.names_a_typed_column:
        skips = [header.skip_rows]
    elif len(rows) >= MIN_STATISTICAL_ROWS:  # Then few baskets have only unique items.
        skips.reverse()
    for skip_rows in skips[:_MAX_SKIP_CANDIDATES]:
        hint = Hint(skip_rows=str(skip_rows))
        yield hint, Header.from_positions(table, settings.with_changes(hint))
    if not header.names_a_typed_column:
        yield Hint(header=False), Header.from_positions(table, settings)


def _make_ignore_hint(header: Header, indexes: list[int]) -> Hint:
    return Hint(ignore_columns=header.format_references(indexes)) if indexes else Hint()
