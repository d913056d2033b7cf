"""Files as tools really save them. Each gives its baskets, at once or with the first advice."""

import bz2
import io
import lzma
import zipfile
from compression import zstd

import pytest

from tests.support.file_advice import parse_advice, read_sets, read_with_advice

# Figs, rum and oats in every notation. Single characters stand for them in `expected`.
NAMES = {"f": "figs", "r": "rum", "o": "oats"}
FOUR_BASKETS = "fr fro o rf"
ARFF = """% A shop.
@RELATION 'corner shop'
@attribute 'figs' { t}
@attribute rum {t} % Dark, or {white}.
@Attribute "oats" {'t'}

@data
t,t,?
t, t, t
?,?,'t' % A comment.
t,t,?
"""


def parse_baskets(text):
    return [{NAMES[letter] for letter in word} for word in text.split()]


def format_onehot(present, absent, delimiter=","):
    rows = [[*NAMES.values()]]
    rows += [[present if k in row else absent for k in NAMES] for row in FOUR_BASKETS.split()]
    return "".join(delimiter.join(row) + "\n" for row in rows)


CASES = {
    "arff": ARFF,
    "onehot in french": format_onehot("VRAI", "FAUX", ";"),
    "onehot t and ?": format_onehot("t", "?"),
    "onehot x and blank": format_onehot("x", ""),
    "onehot y and n": format_onehot("Y", "N"),
    "pandas index": ",0,1,2\n0,figs,rum,\n1,figs,rum,oats\n2,oats,,\n3,rum,figs,\n",
    "r row names": ",cart\n1,figs,rum\n2,figs,rum,oats\n3,oats\n4,rum,figs\n",
    "one-word header": "cart\nfigs,rum\nfigs,rum,oats\noats\nrum,figs\n",
    "r padding": 'V1,V2,V3\n"figs","rum",NA\nfigs,rum,oats\noats,NA,NA\nrum,figs,NA\n',
    "padding in another language": "figs,rum,k.A.\nfigs,rum,oats\noats,k.A.,k.A.\nrum,figs,k.A.\n",
    "python lists": "no,cart\n"
    + "".join(f'{n},"{sorted(b)}"\n' for n, b in enumerate(parse_baskets(FOUR_BASKETS))),
    "numpy arrays": "no,cart\n1,['figs' 'rum']\n2,['figs' 'rum' 'oats']\n3,['oats']\n"
    "4,['rum' 'figs']\n",
    "unquoted lists": "".join(f"{sorted(basket)}\n" for basket in parse_baskets(FOUR_BASKETS)),
    "sql arrays": "no;cart\n1;{figs,rum}\n2;{figs,rum,oats}\n3;{oats}\n4;{rum,figs}\n",
    "joined cells": 'no,cart\n1,"figs, rum"\n2,"figs, rum, oats"\n3,oats\n4,"rum, figs"\n',
    "quoted rows": '"figs,rum"\n"figs,rum,oats"\n"oats"\n"rum,figs"\n',
    "total row": 'no,cart,n\n1,"figs,rum",2\n'
    '2,"figs,rum,oats",3\n3,oats,1\n4,"rum,figs",2\n"","",8\n',
    "margins": "nr,figs,rum,oats,All\n1,1,1,0,2\n2,1,1,1,3\n3,0,0,1,1\n4,1,1,0,2\nAll,3,3,2,8\n",
    "counts with NA": "nr,figs,rum,oats\n1,1,2,NA\n2,1,1,1\n3,NA,NA,3\n4,1,1,NA\n",
    "braces": "{figs,rum}\n{figs,rum,oats}\n{oats}\n{rum,figs}\n",
    "id and colon": "T1: figs, rum\nT2: figs, rum, oats\nT3: oats\nT4: rum, figs\n",
    "trailing semicolons": '"figs,rum";;\n"figs,rum,oats";;\n"oats";;\n"rum,figs";;\n',
    "spaces in a cell": "no,cart\n1,figs rum\n2,figs rum oats\n3,oats\n4,rum figs\n",
    "item count": "Size,P1,P2,P3\n2,figs,rum,\n3,figs,rum,oats\n1,oats,,\n2,rum,figs,\n",
    "counts": "nr,figs,rum,oats\n1,1,2,0\n2,1,1,1\n3,0,0,1\n4,1,1,0\n",
    "bulk counts": "nr,figs,rum,oats\n1,6,2,0\n2,12,1,1\n3,0,0,1\n4,6,1,0\n",
    "unclosed quote in header": ',join(x, by = ",")\n1,figs,rum\n2,figs,rum,oats\n3,oats\n'
    "4,rum,figs\n",
}
LINES = [(1, "figs"), (1, "rum"), (2, "figs"), (2, "rum"), (2, "oats"), (3, "oats")]
LINES += [(4, "rum"), (4, "figs")]
FIRST_LINES = {0, 2, 5, 6}
CASES |= {
    "sql client": "no,name\n--,----\n" + "".join(f"{key},{item}\n" for key, item in LINES),
    "date first": "".join(f"2026-03-0{1 + key // 3},{key},{item}\n" for key, item in LINES),
    "negative discount": "bon,barang,potongan,jumlah\n"
    + "".join(f"B{key},{item},{-250 * (item == 'oats')},1\n" for key, item in LINES),
    "continuation rows": "Order,Day,Article,Units\n"
    + "".join(
        (f"{key},2026-03-0{key}" if n in FIRST_LINES else ",") + f",{item},1\n"
        for n, (key, item) in enumerate(LINES)
    ),
    "shop export": "Name,Created at,Lineitem quantity,Lineitem name,Id,Receipt Number\n"
    + "".join(
        f"#{key},2026-03-0{key} 10:00:00 +0000,1,{item},{700 + key if n in FIRST_LINES else ''},\n"
        for n, (key, item) in enumerate(LINES)
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_saved_file_gives_its_baskets_directly_or_with_first_advice(write_file, name):
    assert read_with_advice(write_file(CASES[name]))[0] == parse_baskets(FOUR_BASKETS)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("".join(f"{'ab'[n % 2]},{'cde'[n % 3]},{'fg'[n % 5 > 1]}\n" for n in range(90)), "a.csv"),
        ("figs,rum,2026-01-01\nrum,2026-01-02\nfigs,2026-01-02\n", "a.csv"),
        ("figs,rum,1200\nrum,300\nfigs,oats,rum,1200\n", "a.csv"),
        ("figs + rum\nrum + oats + figs\nrum\n", "a.txt"),
    ],
)
def test_rows_with_fields_or_separators_are_not_read_as_baskets(
    write_file, get_error, content, name
):
    assert "add --" in get_error(write_file(content, name))


def test_onehot_with_two_usual_marks_for_present_requires_present(get_error):
    message = get_error(format_onehot("T", "Y"), layout="onehot")
    assert parse_advice(message) == [{"present": "Y"}, {"present": "T"}]


def test_integers_padded_as_floats_are_one_item(load_baskets):
    assert load_baskets("11,12.0\n11,\n12,11.0\n") == [{"11", "12"}, {"11"}, {"11", "12"}]


def test_attribute_table_gives_column_value_items(write_file):
    content = "class,cap,gill\na,b,a\nb,c,\na,a,c\n"
    expected = [
        {"class=a", "cap=b", "gill=a"},
        {"class=b", "cap=c"},
        {"class=a", "cap=a", "gill=c"},
    ]
    assert expected in read_with_advice(write_file(content))


def test_attribute_table_whose_first_row_recurs_requires_header_setting(get_error):
    message = get_error("a,b,a\nb,b,c\na,a,a\n", layout="attributes")
    assert parse_advice(message) == [{"header": False}, {"header": True}]


def test_series_of_integer_lists_gives_integers_as_items(write_file):
    content = '0\n"[7, 8]"\n[9]\n"[np.int64(8), 7.0, nan]"\n'
    assert read_with_advice(write_file(content))[0] == [{"7", "8"}, {"9"}, {"7", "8"}]


def test_no_break_space_equals_space(load_baskets):
    content = "no,name\n1,dark rum\n1,dark\xa0 rum\n1,dark\u202frum\n1,dark  rum\n"
    assert load_baskets(content, basket="no", item="name") == [{"dark rum", "dark  rum"}]


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis", "utf-16"])
def test_other_encoding_is_rejected_without_guess_and_read_when_named(
    get_error, load_baskets, encoding
):
    content = "注文,商品\n1,茶\n1,米\n".encode(encoding)
    assert get_error(content).endswith("with --encoding")
    assert load_baskets(content, encoding=encoding, basket="注文", item="商品") == [{"茶", "米"}]


def test_advice_shows_first_basket_and_omits_readings_without_baskets(get_error):
    message = get_error("no,name,change\n1,figs,-5\n1,rum,-2\n", basket="no", item="name")
    assert message.endswith(
        "add --quantity none\n    First basket: figs, rum (1 basket in the sample)"
    )
    assert parse_advice(message) == [{"quantity": "none"}]


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"basket": "note", "item": "name"}, "2 rows with a blank note skipped"),
        ({"basket": "no", "item": "name", "where": "no == `2`"}, "2 rows not matching where"),
        ({"skip_rows": 3}, "no row after"),
    ],
)
def test_rows_that_give_no_basket_are_an_error(write_file, get_error, settings, expected_message):
    path = write_file("no,name,note\n1,figs,\n1,rum,\n")
    assert expected_message in get_error(path, **settings)
    with pytest.raises(ValueError, match=expected_message):
        read_sets(path, **settings)


def test_joined_cells_read_as_order_lines_are_rejected(get_error):
    message = get_error(CASES["joined cells"], basket="no", item="cart")
    assert parse_advice(message) == [{"split": ","}, {"layout": "lines"}]


def test_arff_with_several_values_gives_column_value_items(load_baskets):
    header = "@relation r\n@attribute size {low,'very high'}\n@attribute n real\n"
    header += "@attribute figs {t}\n@data\n"
    expected = [{"size=very high", "n=2", "figs"}, {"size=low", "n=0"}]
    assert load_baskets(header + "'very high',2,t\nlow,0,?\n") == expected
    assert load_baskets(header + "{0 'very high', 1 2, 2 t}\n{}\n") == expected


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("t,t\n", "line 12 has 2 values for 3 attributes"),
        ("{3 t}\n", "line 12 is not a valid sparse"),
        ("t,t,'t\n", "line 12 has a quote that is not closed"),
    ],
)
def test_invalid_arff_row_reports_its_line(get_error, text, expected_message):
    assert expected_message in get_error(ARFF + text)


def make_zip(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize(
    "compress",
    [
        bz2.compress,
        lzma.compress,
        zstd.compress,
        lambda data: make_zip({"d/": "", "d/a.arff": data, "__MACOSX/d/._a.arff": "\0"}),
    ],
)
def test_compressed_file_gives_same_events_as_plain_file(load_events, compress):
    assert load_events(compress(ARFF.encode())) == load_events(ARFF)


def test_zip_with_several_files_suggests_those_with_baskets(write_file):
    path = write_file(make_zip({"empty.txt": "", "lines.csv": CASES["date first"]}), "a.zip")
    assert read_with_advice(path)[0] == parse_baskets(FOUR_BASKETS)
