import tracemalloc
import weakref

import pytest

from streamer.model.format_v1 import SnapshotMessage
from streamer.model.messages import encode_message
from streamer.service.http.responses import get_common_fields
from streamer.service.http.snapshot_encoding import get_encoded_snapshot
from tests.support.stepped_service import make_orders, open_service


@pytest.mark.parametrize(("item_count", "rule_count"), [(1, 0), (2, 2), (7, 1932)])
def test_snapshot_any_block_count_equals_single_encoding(tmp_path, item_count, rule_count):
    with open_service(tmp_path / "state", min_count=2) as service:
        service.post_events(make_orders(2, [f'é"{index}' for index in range(item_count)]))
        view = service.committed_view
    rules = list(view.result.get_published_rules())
    assert len(rules) == rule_count
    expected = encode_message(SnapshotMessage(**get_common_fields(view), rules=rules))
    assert get_encoded_snapshot(view)[:] == expected


def test_snapshot_is_shared_off_heap_and_freed_with_its_view(tmp_path):
    with open_service(tmp_path / "state", min_count=2) as service:
        service.post_events(make_orders(2, range(9)))
        tracemalloc.start()
        try:
            body = get_encoded_snapshot(service.committed_view)
            assert tracemalloc.get_traced_memory()[0] < len(body) / 4
        finally:
            tracemalloc.stop()
        assert get_encoded_snapshot(service.committed_view) is body
        reference = weakref.ref(body)
        del body
        service.post_events(make_orders(1, start=2))
        assert reference() is None
