"""Encodes snapshots outside the malloc heap, so that freeing one always lowers the RSS.

glibc serves blocks of up to 32 MiB from its heap once it has freed one. Snapshots with overlapping
lifetimes then fragment the heap, and the process retains nearly twice the bytes in use.
"""

from collections import deque
from itertools import batched
from mmap import MAP_PRIVATE, mmap
from weakref import WeakKeyDictionary

from streamer.model.format_v1 import SnapshotMessage
from streamer.model.messages import encode_message
from streamer.service.committed_view import CommittedView
from streamer.service.http.responses import get_common_fields

_BLOCK_RULES = 1024
_snapshots: WeakKeyDictionary[CommittedView, mmap] = WeakKeyDictionary()


def get_encoded_snapshot(view: CommittedView) -> mmap:
    """Return the JSON `SnapshotMessage` of `view`, cached for the lifetime of `view`."""
    if view not in _snapshots:
        _snapshots[view] = _encode_snapshot(view)
    return _snapshots[view]


def _encode_snapshot(view: CommittedView) -> mmap:
    """Each block of rules is unmapped once copied, so the peak is about the result's size."""
    prefix = encode_message(SnapshotMessage(**get_common_fields(view), rules=[]))[: -len(b"]}")]
    blocks: deque[mmap] = deque()
    for rules in batched(view.result.get_published_rules(), _BLOCK_RULES, strict=False):
        data = (b"," if blocks else b"") + encode_message(rules)[1:-1]
        blocks.append(mmap(-1, len(data), MAP_PRIVATE))
        blocks[-1].write(data)
    body = mmap(-1, len(prefix) + sum(map(len, blocks)) + len(b"]}"), MAP_PRIVATE)
    body.write(prefix)
    while blocks:
        body.write(blocks.popleft())
    body.write(b"]}")
    return body
