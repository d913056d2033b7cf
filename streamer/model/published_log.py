"""The stored form of the last published rules: their keys and counts, without item names.

The log is a sequence of records. A later record for a key replaces an earlier one, and a record
with a basket count of 0 removes the rule.
"""

import numpy as np
from numpy.typing import NDArray

LOG_RECORD_DTYPE = np.dtype([("key", "<u8", 2), ("counts", "<i4", 4)])
_BASKET_COUNT_COLUMN = 3  # After the counts of the itemset, the antecedent and the consequent.


def encode_log_records(keys: NDArray[np.uint64], counts: NDArray[np.integer] | int) -> bytes:
    records = np.empty(len(keys), LOG_RECORD_DTYPE)
    records["key"], records["counts"] = keys, counts
    return records.tobytes()


def format_rule_ids(keys: NDArray[np.uint64]) -> list[str]:
    return keys.astype("<u8", copy=False).tobytes().hex(" ", 16).split()


def get_published_rule_ids(data: bytes) -> list[str]:
    """Return the ids of the rules that remain after replaying the log `data`."""
    records = np.frombuffer(data, LOG_RECORD_DTYPE)
    counts = records["counts"][:, _BASKET_COUNT_COLUMN].tolist()
    basket_counts = dict(zip(format_rule_ids(records["key"]), counts, strict=True))
    return [rule_id for rule_id, basket_count in basket_counts.items() if basket_count]
