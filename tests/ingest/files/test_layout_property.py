"""Random baskets in every layout are read correctly, or rejected with advice that works."""

import csv
import io
import json
import os
import random
from collections import Counter

import pytest

from tests.support.file_advice import read_with_advice

SEED_COUNT = int(os.environ.get("LAYOUT_SEEDS", "12"))
ALPHABETS = [
    "abcdefghiklmoprstuv",
    "абвгдежзиклмнопрст",
    "αβγδεζηθικλμνξπρστ",
    "茶米面油盐糖奶蛋肉鱼果菜酒",
]
MARKS = [
    ("1", "0"),
    ("1.0", ""),
    ("TRUE", "FALSE"),
    ("Y", "N"),
    ("t", "?"),
    ("x", ""),
    ("Ya", "Tidak"),
    ("VRAI", "FAUX"),
    ("是", "否"),
    ("✓", ""),
    ("+", "-"),
]


class Shop:
    """Random baskets, with random words for the items and for the column names."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self._alphabet, self._words = rng.choice(ALPHABETS), set()
        item_count = rng.choice([6, 12, 40])
        if rng.random() < 0.3:
            self.items = list(map(str, rng.sample(range(10_000, 99_999), item_count)))
        else:
            self.items = self.make_words(item_count)
        weights = [1 / (rank + 2) for rank in range(item_count)]
        self.baskets = [
            list(dict.fromkeys(rng.choices(self.items, weights, k=rng.randint(1, 5))))
            for _ in range(rng.choice([8, 30, 200]))
        ]

    def make_words(self, count):
        words = []
        while len(words) < count:
            word = "".join(self.rng.choices(self._alphabet, k=self.rng.randint(3, 6)))
            if word not in self._words:
                self._words.add(word)
                words.append(word)
        return words

    def make_ids(self):
        pattern, start = self.rng.choice([("{}", 0), ("{}", 1), ("{}", 500), ("T{:04}", 1)])
        return [pattern.format(start + n) for n in range(len(self.baskets))]

    def add_index(self, header, rows):
        """Prepend an id column half of the time, named or not."""
        if self.rng.random() < 0.5:
            return header, rows
        name = self.rng.choice(["", *self.make_words(1)])
        rows = [[row_id, *row] for row_id, row in zip(self.make_ids(), rows, strict=True)]
        return header and [name, *header], rows


def make_basket_rows(shop):
    rng, width = shop.rng, max(map(len, shop.baskets))
    padding = rng.choice([None, "", "NA"])
    rows = [row + [padding] * (width - len(row)) * (padding is not None) for row in shop.baskets]
    prefix = rng.choice(["", "V", f"{shop.make_words(1)[0]} "])
    numbered = [f"{prefix}{number + bool(prefix)}" for number in range(width)]
    header = rng.choice([None, None, numbered, shop.make_words(1), shop.make_words(width)])
    return *shop.add_index(header, rows), shop.baskets


def make_order_lines(shop):
    rng = shop.rng
    extras = rng.sample(["date", "quantity", "price"], rng.randint(0, 3))
    roles = ["key", *rng.sample(["item", *extras], 1 + len(extras))]
    header = shop.make_words(len(roles)) if rng.random() < 0.7 else None
    is_key_repeated, rows = not header or rng.random() < 0.8, []
    for number, (key, basket) in enumerate(zip(shop.make_ids(), shop.baskets, strict=True)):
        for position, item in enumerate(basket):
            cells = {
                "key": key if is_key_repeated or position == 0 else "",
                "item": item,
                "date": f"2026-01-{1 + number // 9:02}",
                "quantity": rng.choice("1112"),
                "price": f"{1 + shop.items.index(item)}.50",
            }
            rows.append([cells[role] for role in roles])
    return header, rows, shop.baskets


def make_onehot(shop):
    present, absent = shop.rng.choice(MARKS)
    rows = [[present if item in row else absent for item in shop.items] for row in shop.baskets]
    return *shop.add_index(shop.items, rows), shop.baskets


def make_counts(shop):
    absent = shop.rng.choice(["0", ""])
    rows = [
        [shop.rng.choice("11235") if item in basket else absent for item in shop.items]
        for basket in shop.baskets
    ]
    return *shop.add_index(shop.items, rows), shop.baskets


def make_list_cells(shop):
    rng = shop.rng
    format_cell = rng.choice([repr, json.dumps, ", ".join, "/".join, " + ".join, "、".join])
    rows = [[format_cell(basket)] for basket in shop.baskets]
    header = shop.make_words(1) if rng.random() < 0.7 else None
    return *shop.add_index(header, rows), shop.baskets


def make_attributes(shop):
    rng = shop.rng
    header = shop.make_words(rng.randint(4, 7))
    shared_values = shop.make_words(3) if rng.random() < 0.5 else None
    domains = [shared_values or shop.make_words(rng.randint(2, 4)) for _ in header]
    rows = [list(map(rng.choice, domains)) for _ in shop.baskets]
    baskets = [[f"{name}={value}" for name, value in zip(header, row, strict=True)] for row in rows]
    return *shop.add_index(header, rows), baskets


@pytest.mark.parametrize("seed", range(SEED_COUNT))
@pytest.mark.parametrize(
    "make_table",
    [
        make_basket_rows,
        make_order_lines,
        make_onehot,
        make_counts,
        make_list_cells,
        make_attributes,
    ],
)
def test_random_table_without_flags_is_read_correctly_or_after_advice(write_file, make_table, seed):
    shop = Shop(f"{make_table.__name__} {seed}")
    header, rows, baskets = make_table(shop)
    text = io.StringIO()
    quoting = shop.rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=shop.rng.choice(",;\t|"), quoting=quoting)
    writer.writerows([header, *rows] if header else rows)

    readings = read_with_advice(write_file(text.getvalue()))

    actual = [Counter(map(frozenset, reading)) for reading in readings]
    assert Counter(map(frozenset, baskets)) in actual, text.getvalue()[:600]


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_random_cells_are_read_or_rejected_as_invalid_input(write_file, seed):
    rng = random.Random(seed)
    cells = ["", "", "1", "0", "2", "-3", "1.0", "x", "Y", "T", "NA", "-", "id", "a b", "a/b", "7:"]
    cells += ["[1", "2]", "['a']", "{}", "2026-01-01", "V1", "V2", "--", "茶", "²", '"']
    for _ in range(10):
        values, width = rng.sample(cells, rng.randint(1, 6)), rng.randint(1, 5)
        rows = [
            rng.choices(values, k=rng.choice([width, width, width, rng.randint(0, 6)]))
            for _ in range(rng.choice([1, 2, 3, 5, 25]))
        ]
        delimiter = rng.choice(", ;")
        path = write_file("".join(delimiter.join(row) + "\n" for row in rows), "a.txt")
        # A suggestion was tried on the whole of so short a file, so following it cannot fail.
        readings = read_with_advice(path)
        assert len(readings) < 2 or all(map(any, readings))
