import gzip
import subprocess
import sys

import polars as pl
import pytest

EXPECTED_BASKETS = [{"whole milk", "tea", "007"}, {"tea", "NA"}, {"7"}]


@pytest.mark.parametrize(
    "content",
    [
        "whole milk,tea,007\ntea,NA\n7\n",
        "whole milk,tea,007\ntea,NA,\n7,,\n,,\n",
        "whole milk;tea;007\r\ntea;NA\r\n\r\n7",
        "whole milk\ttea\t007\rtea\tNA\r  \r7\r",
        "\ufeffwhole milk|tea|007\ntea|NA\n7\n",
        '"whole milk", "tea", "007"\n"tea","NA",""\n"7"\n',
        "whole milk , tea ,007,tea\ntea\0,NA\n7\n",
        "sep=;\nwhole milk;tea;007\ntea;NA\n7\n",
        "Item 1,Item 2,Item 3\nwhole milk,tea,007\ntea,NA,\n7,,\n",
        '["whole milk","tea","007"]\n\n["tea","NA",null]\n[7]\n',
        '[\n ["whole milk","tea","007"],\n ["tea","NA"],\n [7]\n]',
    ],
)
def test_read_baskets_from_any_text_variant_returns_same_baskets(load_baskets, content):
    assert load_baskets(content) == EXPECTED_BASKETS
    assert load_baskets(gzip.compress(content.encode())) == EXPECTED_BASKETS


def test_fimi_lines_split_at_any_whitespace_run(load_baskets, write_file, report_lines):
    assert load_baskets(write_file("1 2  3 \n\n 2\t3\n", "a.dat")) == [{"1", "2", "3"}, {"2", "3"}]
    assert report_lines[0].endswith("a.dat: space-separated text, one basket per row")


def test_spmf_item_directives_apply_at_any_position(load_baskets, write_file):
    text = "@CONVERTED_FROM_TEXT\n@ITEM=1=tea, green\n# note\n1 2\n@ITEM=2=jam\n% note\n2 3\n"
    assert load_baskets(write_file(text, "a.txt")) == [{"tea, green", "jam"}, {"jam", "3"}]


def test_spmf_with_many_directives_before_first_basket_resolves_names(load_baskets, write_file):
    text = "".join(f"@ITEM={n}=n{n}\n" for n in range(2000)) + "1 1999\n"
    assert load_baskets(write_file(text, "a.txt")) == [{"n1", "n1999"}]


def test_spmf_detection_with_hashtags_keeps_them_as_items(load_baskets, write_file):
    assert load_baskets(write_file("#a @b\nc #a\n", "a.txt")) == [{"#a", "@b"}, {"c", "#a"}]


def test_csv_quoted_cells_preserve_delimiters_and_newlines(load_baskets):
    assert load_baskets('"a,b",c\nc,"d\ne",5" nail\n') == [{"a,b", "c"}, {"c", "d\ne", '5" nail'}]


def test_read_baskets_with_nfc_and_nfd_text_merges_items(load_baskets):
    assert load_baskets("cre\u0300me,a\ncr\xe8me\n") == [{"crème", "a"}, {"crème"}]


@pytest.mark.parametrize(
    "content", ["p q\n" * 7 + "r\n" * 93, "p,q\n" * 4, "1 2\n1 3\n2 3\n3 4\n", "I1,I2\nI2,I4\n"]
)
def test_layout_detection_with_small_regular_file_chooses_baskets(
    load_baskets, write_file, content
):
    assert len(load_baskets(write_file(content, "a.txt"))) == content.count("\n")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("Order ID,SKU,Qty\n1,tea,2\n", "--basket 'Order ID' --item SKU"),
        ("Sales\n\nInvoice;Product\nA;tea\nA;jam\n", "Columns found: Invoice, Product"),
        ("Bestellung,Artikel\n1,Tee\n1,Brot\n", "Columns found: Bestellung, Artikel"),
        ("wer,was\nann,tea\nbob,jam\nann,jam\n", "Columns found: wer, was"),
        ("order item\n1 tea\n1 jam\n", "--basket order --item item"),
        ("order,item,gift,paid\n1,tea,1,0\n1,jam,0,1\n", "--basket order --item item"),
        ("A1,tea,2026-01-02\nA2,jam,2026-01-03\n", "--no-header --basket 1 --item 2"),
        ("1,tea\n2,jam\n1,jam\n", "column 1 contains numbers"),
        ("A,tea\nA,jam\nB,tea\nC,jam\n", "column 1 shares no value"),
        ("".join(f"{n // 3} {n % 7}\n" for n in range(90)), "column 1 repeats in runs"),
        ("".join(f"T{n},tea{',jam' * (n % 2)}\n" for n in range(30)), "--ignore-columns 1"),
        ("".join(f"O{n % 31},S{n % 7}\n" for n in range(90)), "--no-header --basket 1 --item 2"),
        ('{"o":1,"i":"tea","tags":["new"]}', "Columns found: o, i, tags"),
        ("1,0,1\n0,1,1\n", "--no-header --layout onehot"),
        ("a,b,c\n-,-,-\n1,0,1\n0,0,1\n", "may be a header"),
        ("Sales in May\n\ntea,jam\ntea\n", "--skip-rows"),
        ('"tea,jam"\n"tea,rye"\n', "--split ,"),
        ("a b\nb c\na c\nb d\nc d\n1,5 b\n", "add --delimiter space"),
        ("1 -1 2 3 -1 -2\n", "SPMF sequences"),
        ("1 2:9:4 5\n", "SPMF utilities"),
    ],
)
def test_layout_detection_with_ambiguous_file_suggests_flags(
    get_error, write_file, content, expected_message
):
    assert expected_message in get_error(write_file(content, "export.txt"))


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("a,b\ntea,jam\ntea\n", {"layout": "baskets", "header": True}),
        ("1,tea,jam\n2,tea\n", {"layout": "baskets", "header": False, "basket": "1"}),
        ("Sales in May\n\ntea,jam\ntea\n", {"skip_rows": 1}),
        ('"tea,jam"\n"tea"\n', {"layout": "baskets", "split": ","}),
        ('"tea,jam"\n"tea"\n', {"split": ","}),
        ('id,cart\n1,"tea, jam"\n2,tea\n', {"item": "cart", "split": ","}),
        ("tea:jam\ntea\n", {"delimiter": ":"}),
        ("tea,jam\ntea\n".encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_read_baskets_with_explicit_settings_resolves_ambiguity(load_baskets, content, settings):
    assert load_baskets(content, **settings) == [{"tea", "jam"}, {"tea"}]


def test_list_column_with_empty_list_gives_empty_basket(load_baskets, tmp_path):
    pl.DataFrame({"n": [1, 2], "cart": [[7, 8], []]}).write_parquet(path := tmp_path / "a[1].bin")
    assert load_baskets(path) == load_baskets(path, basket="n", item="cart") == [{"7", "8"}, set()]


def test_generated_id_is_content_hash_and_line_number(load_events, write_file):
    first, second = load_events("a,b\n\nb\n")
    prefix = first.id.removesuffix(":1")
    assert second.id == f"{prefix}:3"
    assert load_events(write_file(gzip.compress(b"a,b\n\nb\n"), "copy.gz"))[0].id == first.id
    assert not load_events("a,b\n\na\n")[0].id.startswith(prefix)


def test_generated_id_prefix_matches_stored_format_1(load_events):
    assert [event.id for event in load_events("a,b\n")] == ["5be08c9684a1:1"]


def test_read_baskets_from_several_files_skips_duplicate_file(
    load_baskets, load_events, write_file, report_lines
):
    first_path, second_path, copy_path = (
        write_file("p,q\n", "a.csv"),
        write_file("r\n", "b.csv"),
        write_file("p,q\n", "c.csv"),
    )
    assert load_baskets(first_path, second_path, copy_path) == [{"p", "q"}, {"r"}]
    assert report_lines[0] == f"{copy_path}: duplicate of {first_path}, skipped"
    assert [event.id for event in load_events(first_path, second_path, id_prefix="may")] == [
        "may:1",
        "may.2:1",
    ]


@pytest.mark.parametrize("content", ["", "\n \n", ",,\n", "[]"])
def test_read_baskets_from_empty_file_returns_no_baskets(load_baskets, report_lines, content):
    assert load_baskets(content) == []
    assert report_lines[0].endswith("empty")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("crème,a\n".encode("cp1252"), "--encoding"),
        (gzip.compress(b"a,b\n" * 1000, mtime=0)[:-9], "cannot be read"),
        (b"PAR1 and no more", "cannot be read"),
        (b"PK\x03\x04 and no more", "is not a zip file"),
        (b"\xd0\xcf\x11\xe0 and no more", "is not a workbook"),
        (b"\x28\xb5\x2f\xfd....", "Zstandard"),
        ('a,b\na,"b\na,c\n', "row 2 is not valid CSV"),
        ('["a"]\n["b", 1.5]\n', "line 2"),
        ('["a"]\n"ab"\n', "line 2"),
    ],
)
def test_read_events_from_corrupt_file_reports_name_and_cause(get_error, content, expected_message):
    message = get_error(content)
    assert "data.csv: " in message
    assert expected_message in message


def test_read_events_from_missing_file_or_directory_is_rejected(get_error, tmp_path):
    assert "No such file" in get_error(tmp_path / "absent.csv")
    assert "directory" in get_error(tmp_path)


def test_read_events_does_not_import_numba(write_file):
    script = (
        "import sys; from streamer.ingest.files.reader import read_events, FileSettings;"
        "assert len(read_events(sys.argv[1:], FileSettings())) == 6;"
        "assert 'numba' not in sys.modules"
    )
    table_path = write_file("tea,jam\ntea,jam\ntea,jam,rye\ntea\nrye\n")
    event_path = write_file('{"op":"delete","id":1}', "a.jsonl")
    subprocess.run([sys.executable, "-c", script, table_path, event_path], check=True)
