import random

import msgspec
import pytest

from streamer import mine
from streamer.engine.results.rule_json import encode_rules

ITEMS = [7, "tea", 'a "b", c]', "crème\\", "x" * 100, "\u2028\x01"]


@pytest.mark.parametrize("basket_count", [1, 9, 120_000])
def test_encode_rules_equals_library_encoding(basket_count):
    rng = random.Random(basket_count)
    baskets = [rng.sample(ITEMS, rng.randrange(2, 6)) for _ in range(basket_count)]
    rules = mine(baskets, min_count=1, min_confidence=0).rules()
    assert len(rules) > 1
    for selected in (rules, rules[:1], rules[:0]):
        assert bytes(encode_rules(selected)) == msgspec.json.encode(list(selected))
