import json
import random
from collections import Counter
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter

from streamer.errors import InvalidInput
from streamer.ingest.files.reader import read_baskets, read_chunks
from streamer.model.timestamps import to_microseconds
from streamer.settings.file_settings import FileSettings

COLUMNS = {"basket": "Order", "item": "Item"}
QUANTITY_COLUMNS = COLUMNS | {"quantity": "Qty"}
ROWS = [
    ("1", "007", 1),
    ("2", "NA", 2),
    ("1", "7", 1),
    ("3", "jam", 1),
    ("2", "tea", 1),
    ("3", "jam", -1),
    ("2", "NA", -1),
    ("2", "tea", -1),
]
EXPECTED_BASKETS = [{"007", "7"}, {"NA"}]
CSV_TEXT = "Order,Item,Qty\n" + "".join(
    f"{order},{item},{quantity}\n" for order, item, quantity in ROWS
)
FRAME = pl.DataFrame(ROWS, ["Order", "Item", "Qty"], orient="row")


@pytest.mark.parametrize(
    "content",
    [
        CSV_TEXT,
        "\ufeff" + CSV_TEXT.replace(",", ";").replace("\n", "\r\n"),
        CSV_TEXT.replace(",", "\t"),
        CSV_TEXT.replace(",", " , "),
        CSV_TEXT.replace("\n", ",\n\n,,,\n"),
        "Sales, May\nExported: today\n\n" + CSV_TEXT,
        CSV_TEXT.replace("Order,Item,Qty", "ORDER,item ,q_t_y"),
        CSV_TEXT.replace("3,jam,1\n", "3,jam,1\nOrder,Item,Qty\n"),
        CSV_TEXT.replace(",NA,", ', "NA",'),
        CSV_TEXT.replace("-1", "(1)"),
        CSV_TEXT.replace("-1", "1-"),
        CSV_TEXT.replace("-1", "−1.0"),
        CSV_TEXT.replace("-1", '"-1,0"'),
        FRAME.write_ndjson(),
        json.dumps(FRAME.to_dicts(), indent=2),
    ],
)
def test_order_lines_in_any_text_variant_return_same_baskets(load_baskets, report_lines, content):
    assert load_baskets(content, **QUANTITY_COLUMNS) == EXPECTED_BASKETS
    assert "skipped" not in report_lines[0]


def test_order_lines_with_space_delimiter_need_flag_only_in_csv(
    load_baskets, get_error, write_file
):
    content = CSV_TEXT.replace(",", "  ")
    assert load_baskets(write_file(content, "a.txt"), **QUANTITY_COLUMNS) == EXPECTED_BASKETS
    assert "--delimiter space" in get_error(write_file(content, "a.csv"), **QUANTITY_COLUMNS)


def test_parquet_integral_float_keys_become_integer_ids(load_events, tmp_path):
    frame = FRAME.with_columns(pl.col("Order").cast(pl.Float64))
    frame.write_parquet(path := tmp_path / "a.parquet")
    inserts = [event for event in load_events(path, **QUANTITY_COLUMNS) if event.op == "insert"]
    assert [(event.id, set(event.items)) for event in inserts] == [
        *zip("12", EXPECTED_BASKETS, strict=True)
    ]


def test_json_large_integer_ids_keep_every_digit(load_events):
    rows = [{"Order": 900719925474099301 + n, "Item": item} for n, item in enumerate((7, "x"))]
    actual_events = load_events("\n".join(map(json.dumps, rows)), **COLUMNS)
    assert [(event.id, event.items) for event in actual_events] == [
        ("900719925474099301", ["7"]),
        ("900719925474099302", ["x"]),
    ]


def test_workbook_with_one_matching_sheet_selects_it(load_events, get_error, tmp_path):
    def write_workbook(*names):
        with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
            book.add_worksheet("Notes").write(0, 0, "Read me")
            for sheet in map(book.add_worksheet, names):
                sheet.write(0, 0, "Sales")
                sheet.write_row(2, 0, ["order", "item", "when"])
                sheet.write_row(3, 0, [1001, "007"])
                sheet.write(3, 2, datetime(2026, 1, 2, 9), book.add_format({"num_format": 22}))
                sheet.write_row(4, 0, [1001, 7])
        return path

    [event] = load_events(write_workbook("May"), **COLUMNS, time="when")
    assert (event.id, event.items) == ("1001", ["007", "7"])
    assert event.time == "2026-01-02T09:00:00"
    assert "--sheet must select one of Notes, May, June" in get_error(
        write_workbook("May", "June"), **COLUMNS
    )
    assert load_events(write_workbook("May", "June"), **COLUMNS, time="when", sheet="june") == [
        event
    ]


@pytest.mark.parametrize("name", ["Qty", "Units sold qty", "Määrä"])
@pytest.mark.parametrize("negative_text", ["-1", "(1)"])
def test_negative_value_without_quantity_setting_is_rejected(
    get_error, load_baskets, name, negative_text
):
    content = CSV_TEXT.replace("Qty", name).replace("-1", negative_text)
    message = get_error(content, **COLUMNS)
    assert f"row 7 has {negative_text} in column {name}" in message
    assert "--quantity none" in message
    assert load_baskets(content, **COLUMNS, quantity="none") == [
        {"007", "7"},
        {"NA", "tea"},
        {"jam"},
    ]


def test_quantities_are_summed_across_files_raw_items_and_fractions(load_baskets, write_file):
    purchases_path = write_file(
        "Order,Item,Qty\n1,cr\xe8me,1\n1,rice,0.1\n1,rice,0.2\n1,tea,1\n1,bag,0\n", "a.csv"
    )
    returns_path = write_file("Qty;Item;Order\n-1; cre\u0300me;1\n-0,3;rice; 1\n", "b.csv")
    assert load_baskets(purchases_path, returns_path, **QUANTITY_COLUMNS) == [{"tea"}]


def test_quantity_with_ambiguous_separator_requires_decimal(load_baskets, get_error):
    content = "Order;Item;Qty\n1;tea;1.200\n1;tea;-5\n"
    assert "row 2, column Qty: '1.200' has an ambiguous decimal separator" in get_error(
        content, **QUANTITY_COLUMNS
    )
    assert load_baskets(content, **QUANTITY_COLUMNS, decimal="comma") == [{"tea"}]
    with pytest.raises(InvalidInput, match="no item has a positive net quantity"):
        load_baskets(content, **QUANTITY_COLUMNS, decimal="point")


def test_summary_with_blank_cells_reports_row_counts(load_baskets, report_lines):
    content = "Order,Item,Qty\n1,tea,\n,jam,1\n ,jam,1\n2,,1\n"
    assert load_baskets(content, **QUANTITY_COLUMNS, fill_down=False) == [{"tea"}]
    for note in (
        "2 rows with a blank Order skipped",
        "1 row with a blank Item",
        "Qty counted as 1",
    ):
        assert note in report_lines[0]


def test_composite_key_escapes_separator(load_events):
    content = "Shop,Till,Item\na,1,tea\na|b,c,jam\na,b|c,rye\na,1,jam\na,,egg\n"
    actual_events = load_events(content, basket="Shop,Till", item="Item")
    assert [event.id for event in actual_events] == ["a|1", r"a\|b|c", r"a|b\|c"]


def test_columns_by_number_require_header_setting(load_baskets, get_error):
    column_numbers = {"basket": "1", "item": "2"}
    assert load_baskets("1,2\n1,3\n", **column_numbers, header=False) == [{"2", "3"}]
    assert "--no-header" in get_error("1,2\n1,3\n", **column_numbers)


def test_csv_unbalanced_quote_is_part_of_item(load_baskets):
    assert load_baskets('Order,Item\n1,5" nail\n1,"a,b"\n2,c\n', **COLUMNS) == [
        {'5" nail', "a,b"},
        {"c"},
    ]


@pytest.mark.parametrize(
    ("content", "settings", "expected_message"),
    [
        (
            CSV_TEXT,
            {"basket": "Invoice", "item": "Item"},
            "'Invoice'. Columns found: Order, Item, Qty",
        ),
        (CSV_TEXT, {"item": "Item"}, "both --basket and --item"),
        (CSV_TEXT, {"basket": "Order"}, "add --item"),
        (CSV_TEXT, {"basket": "Item", "item": "Item"}, "both the basket and the item"),
        ("Order,Item,Item\n1,a,b\n", COLUMNS, "2 columns named 'Item'"),
        ("Order,Item,Note\n1,a,x\n1,tea, green,x\n", COLUMNS, "row 3 has more than 3 cells"),
        (CSV_TEXT + "4,tea,two\n", QUANTITY_COLUMNS, "row 10, column Qty: 'two' is not a number"),
        (CSV_TEXT + "4,tea,nan\n", QUANTITY_COLUMNS, "'nan' is not a number"),
        ('{"Order":1,"Item":"a"}\n{"Order":1,"Item":{"a":1}}\n', COLUMNS, "line 2"),
    ],
)
def test_invalid_order_lines_report_cause(get_error, content, settings, expected_message):
    assert expected_message in get_error(content, **settings)


def test_read_events_sorts_orders_by_earliest_time(load_events):
    content = (
        "Order,Item,When\nd,x,\nc,x,2026-01-03\nb,x,2026-01-04T00:00:00+02:00\n"
        "b,y,1767312000\na,x,1971-01-01 00:00\n"
    )
    actual_events = load_events(content, **COLUMNS, time="When")
    times = ["1971-01-01", "2026-01-02", "2026-01-03", None]
    assert [event.id for event in actual_events] == list("abcd")
    assert [to_microseconds(event.time) for event in actual_events] == list(
        map(to_microseconds, times)
    )


def test_non_iso_time_requires_time_format_and_suggests_matches(load_events, get_error):
    content = "Order,Item,Day,Hour\n1,x,1/2/2026,9:30\n"
    time_settings = COLUMNS | {"time": "Day,Hour"}
    assert "'%d/%m/%Y %H:%M' or --time-format '%m/%d/%Y %H:%M'" in get_error(
        content, **time_settings
    )
    [event] = load_events(content, **time_settings, time_format="%d/%m/%Y %H:%M")
    assert event.time == "2026-02-01T09:30:00"
    assert "does not match time_format" in get_error(
        content, **time_settings, time_format="%d.%m.%Y"
    )
    assert "serial date" in get_error("Order,Item,Day\n1,x,46024.39583\n", **COLUMNS, time="Day")


def test_labels_use_most_frequent_value_and_stay_unique(write_file):
    content = "Order,Item,Name\n1,a,Tea\n2,a,damaged\n3,a,Tea\n1,b,Jam\n1,c,Jam\n1,d,\n"
    table = read_baskets([write_file(content)], FileSettings(**COLUMNS, label="Name"))
    assert table.labels == {"a": "Tea", "b": "Jam (b)", "c": "Jam (c)", "d": "d"}


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_read_baskets_and_read_chunks_match_summed_quantities(write_file, is_shuffled):
    rng = random.Random(1)
    items = ["a", "b,c", 'd"', "e\nf", "g"]
    rows = [(n // 5, rng.choice(items), rng.randint(-1, 2)) for n in range(2000)]
    if is_shuffled:
        rng.shuffle(rows)
    net_quantities = Counter()
    for order, item, quantity in rows:
        net_quantities[order, item] += quantity
    orders = [
        frozenset(item for item in items if net_quantities[order, item] > 0) for order in range(400)
    ]
    expected = Counter(filter(None, orders))

    path = write_file(pl.DataFrame(rows, FRAME.columns, orient="row").write_csv())
    assert (
        Counter(map(frozenset, read_baskets([path], FileSettings(**QUANTITY_COLUMNS)))) == expected
    )
    chunks = list(read_chunks([path], FileSettings(**QUANTITY_COLUMNS), chunk_bytes=2000))
    assert Counter(frozenset(basket) for chunk in chunks for basket in chunk) == expected
    assert max(map(len, chunks)) < 60


def test_read_chunks_of_basket_rows_are_bounded_and_ordered(write_file):
    path = write_file("".join(f"{n} {n + 1}\n" for n in range(1000)), "a.dat")
    chunks = list(read_chunks([path], FileSettings(layout="baskets"), chunk_bytes=500))
    assert [basket for chunk in chunks for basket in chunk] == [
        [str(n), str(n + 1)] for n in range(1000)
    ]
    assert max(len(chunk.items) for chunk in chunks) < 150
