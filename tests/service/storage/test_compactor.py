import random
import sqlite3
from contextlib import closing

from tests.support.stepped_service import (
    find_stored_strings,
    get_baskets,
    make_orders,
    open_service,
)

SENSITIVE_EVENTS = [
    {"id": "alice-17", "items": ["p", "insulin"]},
    {"id": "kept", "items": ["p", "statins"]},
]
DELETION_EVENTS = [
    {"op": "delete", "id": "alice-17"},
    {"op": "remove", "id": "kept", "items": ["statins"]},
]
SENSITIVE_STRINGS = {"alice-17", "insulin", "statins"}


def post_and_delete(service):
    service.post_events(SENSITIVE_EVENTS + make_orders(2000, start=1000), key="for alice-17")
    service.post_events(DELETION_EVENTS)
    assert find_stored_strings(service.store.directory, SENSITIVE_STRINGS) == SENSITIVE_STRINGS


def test_erasure_removes_deleted_data_from_all_files_within_erase_after(state_directory):
    with open_service(state_directory, erase_after="60s", min_count=1) as service:
        post_and_delete(service)
        service.advance_clock(59)
        assert find_stored_strings(state_directory, SENSITIVE_STRINGS) == set()
        assert not service.get_status()["erasure_overdue"]
        expected_baskets = get_baskets(service)
    with open_service(state_directory) as service:
        assert get_baskets(service) == expected_baskets


def test_erasure_is_not_postponed_by_restarts(state_directory):
    with open_service(state_directory, erase_after="60s") as service:
        post_and_delete(service)
    for restart_index in range(6):
        with open_service(state_directory, erase_after="60s") as service:
            service.now += 10 * restart_index
            service.advance_clock(9)
    assert find_stored_strings(state_directory, SENSITIVE_STRINGS) == set()


def test_erasure_on_clean_stop_is_immediate(state_directory):
    with open_service(state_directory) as service:
        post_and_delete(service)
        service.write_queue.close()
        service.run_writer()
    assert find_stored_strings(state_directory, SENSITIVE_STRINGS) == set()


def test_erasure_blocked_by_reader_is_reported_and_retried(state_directory, caplog):
    with open_service(state_directory, erase_after="10s") as service:
        post_and_delete(service)
        with closing(sqlite3.connect(state_directory / "state.db", isolation_level=None)) as reader:
            reader.execute("BEGIN").execute("SELECT * FROM head").fetchall()
            service.advance_clock(11)
            assert service.get_status()["erasure_overdue"]
            assert "erasure is postponed" in caplog.text
            assert service.post_events(make_orders(1)).accepted == 1
        service.advance_clock(2)
        assert find_stored_strings(state_directory, SENSITIVE_STRINGS) == set()
        assert not service.get_status()["erasure_overdue"]


def measure_state_bytes(service):
    service.store.database.checkpoint_wal()
    return service.store.get_size_bytes()


def test_state_size_with_sliding_window_stays_bounded(tmp_path):
    sizes = []
    with open_service(tmp_path, window=2000, erase_after="30d") as service:
        for batch_index in range(100):
            service.post_events(
                make_orders(1000, items=["p", f"item {batch_index}"], start=1000 * batch_index)
            )
            service.advance_clock(1)
            sizes.append(measure_state_bytes(service))
    assert max(sizes) < 4 * sizes[1]


def test_state_size_after_random_deletes_shrinks(tmp_path):
    with open_service(tmp_path, erase_after="30d") as service:
        for start in range(0, 60_000, 2000):
            service.post_events(make_orders(2000, start=start))
        initial_bytes = measure_state_bytes(service)
        deleted_indexes = random.Random(0).sample(range(60_000), 57_000)
        service.post_events([{"op": "delete", "id": f"o-{index}"} for index in deleted_indexes])
        service.advance_clock(5)
        assert measure_state_bytes(service) < initial_bytes / 5
        expected_baskets = get_baskets(service)
    with open_service(tmp_path) as service:
        assert get_baskets(service) == expected_baskets


def test_compaction_merges_small_blocks(tmp_path):
    with open_service(tmp_path) as service:
        for index in range(200):
            service.post_events(make_orders(1, start=index))
            service.advance_clock(1)
        assert service.store.database.fetch_rows("SELECT count(*) FROM blocks")[0][0] < 32
    with open_service(tmp_path) as service:
        assert len(get_baskets(service)) == 200
