"""Finds and decodes the compacted topics that are keyed by item."""

import logging
from typing import Any

from streamer.kafka.admin_client import AdminClient, Topic
from streamer.kafka.errors import KafkaRejectedError
from streamer.kafka.output_checkpoint import decode_output_record
from streamer.kafka.record_batches import Record
from streamer.model.table_records import TABLE_MESSAGE_TYPES

log = logging.getLogger(__name__)


class TableTopic:
    """The topic of the table `table_name`, which exists only once that table has been used."""

    def __init__(self, admin: AdminClient, table_name: str, name: str) -> None:
        self._admin, self.table_name, self.name = admin, table_name, name
        self.partition = (name, 0)
        self._has_warned = False

    def find_topic(self) -> Topic | None:
        """Return None if the topic is missing or denied: an unused table must need no ACL."""
        try:
            return self._admin.describe_topic(self.name)
        except KafkaRejectedError as error:
            if error.kind != "TopicAuthorizationFailedError":
                raise
            self.log_ignored(error)
            return None

    def decode_record(self, record: Record) -> Any:
        """Return the value, or None for a tombstone. Raises KafkaRejectedError if it is foreign."""
        if record.value is None:
            return None
        return decode_output_record(record, TABLE_MESSAGE_TYPES[self.table_name].record_type)

    def log_ignored(self, error: KafkaRejectedError) -> None:
        if not self._has_warned:
            log.warning("topic %s is not read: %s", self.name, error)
        self._has_warned = True
