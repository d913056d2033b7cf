"""Writes rules as JSON from their arrays, because a `Rule` object costs more than mining it.

The output equals msgspec's for a list of `Rule`. That library still formats the items and floats.
"""

import msgspec
import numpy as np

from streamer.engine.results.rule_list import Rules
from streamer.engine.rules.itemset_index import ANTECEDENT
from streamer.engine.runtime.arrays import (
    PADDING,
    Int32Array,
    Int32Matrix,
    Int64Array,
    UInt8Array,
    join_byte_strings,
)
from streamer.engine.runtime.intrinsics import copy_word
from streamer.engine.runtime.jit import inline_kernel, monomorphic_kernel, uint64
from streamer.model.format_v1 import Rule

_ID, _ANTECEDENT, _CONSEQUENT, _FIRST_COUNT = range(4)  # Indexes of the fields of `Rule`.
_FIRST_MEASURE, _FIELD_COUNT = _FIRST_COUNT + 4, len(Rule.__struct_fields__)
_ID_DIGITS, _MAX_COUNT_DIGITS = 32, 10
_COMMA, _ZERO, _CLOSE_ARRAY, _CLOSE_OBJECT = b",0]}"
# The text before each field's value, from the end of the previous value.
_AFFIXES = [("{", '"'), ('",', "["), ("],", "["), ("],", "")] + [(",", "")] * (_FIELD_COUNT - 4)
_PREFIXES = join_byte_strings(
    [
        f'{before}"{name}":{after}'.encode()
        for name, (before, after) in zip(Rule.__struct_encode_fields__, _AFFIXES, strict=True)
    ]
)

type _Strings = tuple[Int64Array, UInt8Array]


def encode_rules(rules: Rules) -> msgspec.Raw:
    if not len(rules):
        return msgspec.Raw(b"[]")
    index = rules.itemset_index
    items = index.item_labels.json_strings
    sides = index.decode_itemsets(rules.rule_nodes[:, ANTECEDENT:].ravel())
    measures = msgspec.json.encode(np.stack(rules.compute_rule_measures(), axis=1).ravel().tolist())
    ids = rules.keys.astype("<u8", copy=False).tobytes().hex().encode()
    text = np.frombuffer(bytearray().join([ids, measures, bytes(PADDING)]), np.uint8)
    item_bytes = int((np.diff(items[0]) + 1).take(sides[1]).sum())
    fixed_bytes = len(_PREFIXES[1]) + 4 * _MAX_COUNT_DIGITS
    output = np.empty(len(rules) * fixed_bytes + len(text) + item_bytes, np.uint8)
    size = _write_rules(_PREFIXES, items, sides, np.ascontiguousarray(rules.counts), text, output)
    return msgspec.Raw(output[:size].data)


@inline_kernel
def _copy_bytes(source: UInt8Array, start: int, stop: int, output: UInt8Array, end: int) -> int:
    """Append `source[start:stop]` to `output`. Reads and writes up to PADDING further bytes."""
    for offset in range(0, stop - start, 8):
        copy_word(source, start + offset, output, end + offset)
    return end + stop - start


@inline_kernel
def _write_integer(value: int, output: UInt8Array, end: int) -> int:
    digit_count, limit = 1, 10
    while value >= limit:
        digit_count, limit = digit_count + 1, limit * 10
    remainder = uint64(value)
    for index in range(digit_count - 1, -1, -1):
        output[uint64(end + index)] = uint64(_ZERO) + remainder % uint64(10)
        remainder //= uint64(10)
    return end + digit_count


@monomorphic_kernel
def _write_rules(
    prefixes: _Strings, items: _Strings, sides: tuple[Int64Array, Int32Array], counts: Int32Matrix,
    text: UInt8Array, output: UInt8Array,
) -> int:  # fmt: skip
    """Write the JSON array to `output`, and return its size.

    `sides` has each rule's antecedent ranks, then its consequent ranks. `text` has all ids, then
    one JSON array of all measures.
    """
    (prefix_offsets, prefix_bytes), (item_offsets, item_bytes) = prefixes, items
    side_offsets, ranks = sides
    measure_start = len(counts) * _ID_DIGITS
    output[0], end = text[measure_start], 1
    for rule in range(len(counts)):
        for field in range(_FIELD_COUNT):
            start, stop = prefix_offsets[field], prefix_offsets[field + 1]
            end = _copy_bytes(prefix_bytes, start, stop, output, end)
            if field == _ID:
                end = _copy_bytes(text, rule * _ID_DIGITS, (rule + 1) * _ID_DIGITS, output, end)
            elif field <= _CONSEQUENT:
                side = 2 * rule + field - _ANTECEDENT
                for position in range(side_offsets[side], side_offsets[side + 1]):
                    rank = uint64(ranks[uint64(position)])
                    start, stop = item_offsets[rank], item_offsets[rank + uint64(1)]
                    end = _copy_bytes(item_bytes, start, stop, output, end) + 1
                    output[uint64(end - 1)] = _COMMA
                end -= 1
            elif field < _FIRST_MEASURE:
                end = _write_integer(counts[rule, field - _FIRST_COUNT] + 0, output, end)
            else:
                stop = measure_start + 2
                while text[uint64(stop)] != _COMMA and text[uint64(stop)] != _CLOSE_ARRAY:
                    stop += 1
                end, measure_start = _copy_bytes(text, measure_start + 1, stop, output, end), stop
        output[uint64(end)], output[uint64(end + 1)] = _CLOSE_OBJECT, _COMMA
        end += 2
    output[end - 1] = _CLOSE_ARRAY
    return end
