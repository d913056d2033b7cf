"""Steps a service's related refresher, and compares its published tables with the oracle."""

from streamer.service.http.table_events import TableCursor
from tests.support.catalog_oracle import FIELD_NAMES
from tests.support.recommendation_oracle import find_related
from tests.support.table_replica import apply_table_events

LIST_LENGTH = 3
COUNT_NAMES = "count", "antecedent_count", "consequent_count", "baskets"


def summarize_record(record, count_names=COUNT_NAMES):
    return [
        (rule["consequent"][0], tuple(rule[name] for name in count_names))
        for rule in record["related"]
    ]


class TableSubscriber:
    """Keeps its replicas across restarts of the service, as a subscriber that reconnects does."""

    def __init__(self):
        self.catalog, self.related = {}, {}
        self._lists_by_seq, self._records = {}, []

    def connect(self, service):
        self._service = service
        self._catalog_cursor = TableCursor(service.catalog_table)
        self._related_cursor = TableCursor(service.related_table)

    def refresh_chunk(self):
        """Refresh and receive some lists, none of which may be a repeat. Return whether any ran."""
        has_refreshed = self._service.related_refresher.refresh_chunk()
        previous = dict(self.related)
        for message in apply_table_events(self.related, self._related_cursor.encode_next_event()):
            self._records += message["changed"]
            assert previous.keys() >= set(message["removed"])
            for record in message["changed"]:
                if not message["snapshot"] and record["item"] in previous:
                    old, new = (
                        summarize_record(version, COUNT_NAMES[:3])
                        for version in (previous[record["item"]], record)
                    )
                    assert old != new, "an unchanged list was sent"
        return has_refreshed

    def record_expected_lists(self, baskets, items, catalog, min_count):
        """Call whenever the arguments describe the committed view."""
        available = [item for item in items if catalog.get(item, {}).get("available", True)]
        self._lists_by_seq[self._service.committed_view.seq] = {
            item: entries
            for item in items
            if (entries := find_related(baskets, item, min_count, None, available)[:LIST_LENGTH])
        }

    def check_tables(self, expected_catalog):
        """With `tolerance` 0, only N may be outdated once the refresher is idle."""
        while self.refresh_chunk():
            pass
        expected = self._lists_by_seq[self._service.committed_view.seq]
        assert {
            item: summarize_record(record, COUNT_NAMES[:3]) for item, record in self.related.items()
        } == {
            item: [(other, counts[:3]) for other, counts in entries]
            for item, entries in expected.items()
        }
        for record in self._records:
            if record["seq"] in self._lists_by_seq:
                lists = self._lists_by_seq[record["seq"]]
                assert summarize_record(record) == lists[record["item"]], "not exact at its seq"
        self._records.clear()
        apply_table_events(self.catalog, self._catalog_cursor.encode_next_event())
        assert {
            item: {name: record[name] for name in FIELD_NAMES}
            for item, record in self.catalog.items()
        } == expected_catalog
