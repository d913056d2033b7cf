"""format-1.db is a state written by the first release. It must always open. Never regenerate it."""

import json
import shutil
from pathlib import Path

from tests.support.stepped_service import StubSource, get_baskets, make_orders, open_service


class RecordingSource(StubSource):
    def load_state(self, read_namespace):
        self.values = read_namespace("adapter")


def test_database_in_format_1_opens_and_accepts_events(tmp_path):
    shutil.copyfile(Path(__file__).with_name("format-1.db"), tmp_path / "state.db")
    source, input_config = RecordingSource(), {"input": "events"}
    with open_service(
        tmp_path, window="30d", min_count=2, source=source, input_config=input_config
    ) as service:
        assert get_baskets(service) == {
            "o-1": {"jam", "milk", "tea"},
            "o-2": {"jam", "tea"},
            "7": {"café", "12"},
            "empty": set(),
            "late": {"tea"},
        }
        assert service.committed_view.generation == "b6b340abfaa4da7d"
        assert source.values == {"o-1": b"rows", 7: b"seven", b"\xff": b"bytes"}
        assert service.post_events(make_orders(5), "first", b"digest").seq == 1

        unpublished, *later_entries = service.outbox.read_entries(1)
        assert (unpublished.seq, unpublished.rejects) == (2, [b'{"offset":3}'])
        # The rules keep their ids and stay in the published log, so none is published again.
        assert not any(json.loads(entry.update)["added"] for entry in later_entries)
        assert {
            str(rule): rule.id for rule in service.committed_view.result.get_published_rules()
        } == {
            "tea → jam": "a594894e6dcf6e68cbd5c0e37b0060d6",
            "jam → tea": "eb5bd5d511f6b0a15e7e852a98b0508d",
        }

        service.now += 10**8
        service.post_events(make_orders(1, start=9, time="2027-02-01"))
        assert get_baskets(service).keys() == {"late", "o-9"}
