"""The settings `where`, `ignore_columns`, `fill_down` and `missing`."""

import pytest

from streamer.ingest.files.reader import read_chunks
from streamer.settings.file_settings import FileSettings
from tests.support.file_advice import parse_advice
from tests.support.file_fixtures import invoke_cli, parse_jsonl

LINES = """No,Item,Country,Units,Day,Is gift
1,figs,France,2,2026-01-09,TRUE
1,rum,France,10,2026-01-09,FALSE
2,oats,Spain,3,2026-02-01,FALSE
3,rum,,1.5,2026-02-02,
"""
COLUMNS = {"basket": "No", "item": "Item"}


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("Country == 'France'", [{"figs", "rum"}]),
        ("country != 'France'", [{"oats"}, {"rum"}]),
        ("Country == `null`", [{"rum"}]),
        ("Units > `2`", [{"rum"}, {"oats"}]),
        ("!contains([`2`, `10`], Units)", [{"oats"}, {"rum"}]),
        ("Units > No", [{"figs", "rum"}, {"oats"}]),
        ("No == `2` || No == '3'", [{"oats"}, {"rum"}]),
        ("Day >= '2026-02-01' && starts_with(Item, 'o')", [{"oats"}]),
        ('"Is gift" == `true`', [{"figs"}]),
    ],
)
def test_where_selects_order_lines(load_baskets, where, expected):
    assert load_baskets(LINES, **COLUMNS, where=where) == expected


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("shop,a,b\nx,figs,rum\ny,oats,\n", {"layout": "baskets", "header": True}),
        ("shop,figs,rum\nx,1,1\ny,0,1\n", {"layout": "onehot", "ignore_columns": "shop"}),
        ('shop,cart\nx,"figs,rum"\ny,oats\n', {"item": "cart", "split": ","}),
        ('{"shop":"x","cart":["figs","rum"]}\n{"shop":"y","cart":["oats"]}\n', {}),
    ],
)
def test_where_selects_rows_in_any_layout(load_baskets, content, settings):
    assert load_baskets(content, **settings, where="shop == 'x'") == [{"figs", "rum"}]


@pytest.mark.parametrize(
    ("content", "where", "expected_message"),
    [
        (LINES, "Region == 'EU'", "no column named 'Region'"),
        (LINES, "Country > `1`", "compares 'France' with a number"),
        ('{"id":1,"items":["figs"]}', "id == `1`", "not events"),
    ],
)
def test_where_that_cannot_apply_is_rejected(get_error, content, where, expected_message):
    settings = COLUMNS if content is LINES else {}
    assert expected_message in get_error(content, **settings, where=where)


@pytest.mark.parametrize(
    "command", [("mine", "--show", "frequent"), ("replay", "--show", "events")]
)
def test_where_in_config_applies_to_commands(write_file, command):
    config = "basket = 'No'\nitem = 'Item'\nwhere = \"Country == 'Spain'\"\n"
    flags = ("--format", "jsonl") if command[0] == "mine" else ()
    result = invoke_cli(
        *command, *flags, write_file(LINES), "--config", write_file(config, "shop.toml")
    )
    assert [record["items"] for record in parse_jsonl(result)] == [["oats"]]


def test_ignore_columns_drops_attributes(load_baskets):
    baskets = load_baskets(LINES, layout="attributes", ignore_columns="no,Units,Day,is_gift")
    assert baskets[2:] == [{"Item=oats", "Country=Spain"}, {"Item=rum"}]


def test_missing_applies_to_attributes_and_onehot(load_baskets):
    content = "a,b\n1,NA\nNA,1\n"
    assert load_baskets(content, layout="attributes", missing="NA") == [{"a=1"}, {"b=1"}]
    assert load_baskets(content, missing="NA") == [{"a"}, {"b"}]


def test_fill_down_continues_orders_across_blocks(write_file):
    lines = [f"{n // 7 if n % 7 == 0 else ''},item {n % 7}\n" for n in range(700)]
    path = write_file("No,Item\n" + "".join(lines))
    chunks = read_chunks([path], FileSettings(**COLUMNS, fill_down=True), chunk_bytes=500)
    assert [len(basket) for chunk in chunks for basket in chunk] == [7] * 100


def test_where_on_field_of_first_line_requires_fill_down(get_error, load_baskets):
    content = "No,Item,Status\n1,figs,paid\n1,rum,\n2,oats,\n3,rum,void\n3,figs,\n"
    settings = COLUMNS | {"where": "Status == 'paid'"}
    assert parse_advice(get_error(content, **settings))[0] == {"fill_down": True}
    assert load_baskets(content, **settings, fill_down=True) == [{"figs", "rum"}]
