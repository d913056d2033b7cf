import json
import random

import pytest

from streamer.model.format_v1 import Rule, UpdateMessage
from streamer.model.messages import decode_message, encode_message, encode_parts, join_parts


def make_rule(number, item="p"):
    return Rule(f"{number:032x}", (item,), ("q",), 2, 2, 2, 3, 2 / 3, 1.0, 1.5, 1 / 3)


def make_update(**lists):
    return UpdateMessage(generation="g", seq=4, baskets=3, min_count=2, limited=False, **lists)


def test_encode_message_writes_strict_json_and_keeps_empty_lists():
    assert (
        encode_message({"lift": float("inf"), "zhang": float("nan")})
        == b'{"lift":null,"zhang":null}'
    )
    assert json.loads(encode_message(make_update(added=[], changed=[], removed=[]))) == {
        **{"generation": "g", "seq": 4, "baskets": 3, "min_count": 2, "limited": False},
        **{"added": [], "changed": [], "removed": []},
    }


@pytest.mark.parametrize("format", ["json", "msgpack"])
@pytest.mark.parametrize("max_bytes", [900, 1501, 20_000, 10**6])
def test_encode_parts_fit_max_bytes_and_join_to_original(format, max_bytes):
    rng = random.Random(max_bytes)
    rules = [make_rule(number, "é" * rng.randint(1, 200)) for number in range(300)]
    message = make_update(
        added=rules[:200], changed=rules[200:], removed=[rule.id for rule in rules]
    )
    encoded_parts = encode_parts(message, max_bytes, format)
    parts = [decode_message(encoded, UpdateMessage) for encoded in encoded_parts]
    assert max(map(len, encoded_parts)) <= max_bytes
    assert join_parts(parts) == message
    numbers = [(n + 1, len(parts)) for n in range(len(parts))] if parts[1:] else [(None, None)]
    assert [(part.part, part.parts) for part in parts] == numbers
