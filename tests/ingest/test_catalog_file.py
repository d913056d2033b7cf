import msgspec
import polars as pl
import pytest

from streamer import InvalidInput
from streamer.ingest.catalog_file import read_catalog
from streamer.settings.file_settings import FileSettings
from tests.support.catalog_oracle import make_upsert
from tests.support.file_fixtures import invoke_cli

EXPECTED_EVENTS = [
    make_upsert("007", label="Tea, loose", category="Drinks", available=True),
    make_upsert("NA", label="Jam", available=False),
]
FRAME = pl.DataFrame(
    {
        "item": ["007", "NA"],
        "label": ["Tea, loose", "Jam"],
        "category": ["Drinks", None],
        "available": [True, False],
    }
)


def read_events(path, columns=(), **settings):
    events = read_catalog(str(path), FileSettings(**settings), dict(columns), lambda _: None)
    return [msgspec.to_builtins(event) for batch in events.iterate_batches(9) for event in batch]


def read_text(tmp_path, text, columns=(), **settings):
    (tmp_path / "products.csv").write_text(text)
    return read_events(tmp_path / "products.csv", columns, **settings)


@pytest.mark.parametrize("format", ["csv", "parquet", "ndjson", "json", "excel"])
def test_read_catalog_every_format_gives_same_events(tmp_path, format):
    path = tmp_path / f"products.{'xlsx' if format == 'excel' else format}"
    getattr(FRAME, f"write_{format}")(path)
    assert read_events(path) == EXPECTED_EVENTS


def test_read_catalog_detects_columns_below_title(tmp_path):
    text = "Products\n\nID;SKU;Name;Description;Department;Stock\n1;007;Tea, loose;x;Drinks;1.200\n"
    assert read_text(tmp_path, text + ";;;;;\n2;NA;Jam;y; ;-2\n") == EXPECTED_EVENTS


def test_read_catalog_options_and_settings_override_detection(tmp_path):
    text = "item,Nr,Text,name,category,Lager\n1,007,Tea,x,y,in stock\n2,8,Jam,x,y,\n"
    columns = {"label": "Text", "category": "none", "available": "Lager"}
    assert read_text(tmp_path, text, columns, item="Nr") == [
        make_upsert("007", label="Tea", available=True),
        make_upsert("8", label="Jam"),
    ]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("Nr,label\n1,Tea\n", "no column of items: add --catalog-column item=COLUMN"),
        ("item,Text\n1,Tea\n", "no column for label, category or available"),
        ("item,name,title\n1,a,b\n", "label may be any of name, title"),
        ("item,label\n1,Tea\n,Jam\n", "row 3, column item: is blank"),
        ("item,available\n1,true\n2,soon\n", "row 3, column available: 'soon' is not true/false"),
        ('{"op": "delete_item", "item": 1}\n', "contains events, not a table"),
        ('{"item": 1, "category": ["a"]}\n', "column 'category' contains lists"),
    ],
)
def test_read_catalog_uncertain_table_names_cause(tmp_path, text, expected_message):
    with pytest.raises(InvalidInput, match=f"products.csv: .*{expected_message}"):
        read_text(tmp_path, text)


@pytest.mark.parametrize(
    ("flags", "exit_code", "expected_message"),
    [
        (("--basket", "Order"), 1, "basket applies to FILES"),
        (("--item", "Code"), 1, "no column named 'Code'"),
        (("--catalog-column", "price=Price"), 1, "unknown field 'price'"),
        (("--catalog-column", "label"), 2, "is not FIELD=COLUMN"),
    ],
)
def test_feed_catalog_unusable_flag_is_an_error(tmp_path, flags, exit_code, expected_message):
    FRAME.write_csv(tmp_path / "products.csv")
    result = invoke_cli("feed", "--catalog", tmp_path / "products.csv", *flags, exit_code=exit_code)
    assert expected_message in result.stderr
