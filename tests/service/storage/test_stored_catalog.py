import json

import pytest

from streamer.model.format_v1 import CatalogItem
from streamer.service.storage.state_store import StateStore
from tests.support.catalog_oracle import make_upsert
from tests.support.file_fixtures import invoke_cli
from tests.support.stepped_service import open_service

EXPECTED_CATALOG = {"007": CatalogItem("007", "Tea", "Drinks", False)}


@pytest.fixture
def catalog_state(tmp_path):
    with open_service(tmp_path / "catalog") as service:
        service.post_events([make_upsert("007", label="Tea", category="Drinks"), make_upsert(7)])
    with open_service(tmp_path / "catalog") as service:
        service.post_events([make_upsert("007", available=False), {"op": "delete_item", "item": 7}])
    return tmp_path / "catalog"


def load_catalog(state_directory):
    with StateStore(state_directory) as store:
        return dict(store.load_catalog())


def test_catalog_survives_backup_and_restore(catalog_state, tmp_path):
    invoke_cli("backup", tmp_path / "shop.backup", "--state", catalog_state)
    invoke_cli("restore", tmp_path / "shop.backup", "--state", tmp_path / "restored")
    assert load_catalog(tmp_path / "restored") == EXPECTED_CATALOG


@pytest.mark.parametrize("flags", [(), ("--keep-baskets",)])
def test_catalog_survives_reset(catalog_state, flags):
    invoke_cli("reset", "--state", catalog_state, *flags)
    assert load_catalog(catalog_state) == EXPECTED_CATALOG


def test_catalog_change_publishes_empty_update_and_repeat_publishes_none(tmp_path):
    with open_service(tmp_path / "state") as service:
        receipts = [service.post_events([make_upsert("tea", label="Tea")]) for _ in range(2)]
        assert [receipt.seq for receipt in receipts] == [1, 1]
        [update] = service.update_buffer.get_updates_since(service.committed_view.generation, 0)
        message = json.loads(update.body)
        assert message["added"] == message["changed"] == message["removed"] == []
        assert b"Tea" not in update.body
