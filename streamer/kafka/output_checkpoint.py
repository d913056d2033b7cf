"""Reads the OutputCheckpoint record that ends each transaction on the progress topic."""

from streamer.kafka.consumer_client import ConsumerClient
from streamer.kafka.errors import KafkaRejectedError
from streamer.kafka.record_batches import Record
from streamer.model.format_v1 import OutputCheckpoint
from streamer.model.messages import decode_message

CHECKPOINT_KEY = b"progress"


def read_last_checkpoint(consumer: ConsumerClient, topic: str, end: int) -> OutputCheckpoint | None:
    """Return the last record before offset `end`. Searches backwards, as the log may be long."""
    partition = (topic, 0)
    log_start = consumer.get_start_offsets([partition])[partition]
    range_length = 16
    while end > log_start:
        start = max(log_start, end - range_length)
        if records := list(consumer.read_range(partition, start, end)):
            return decode_output_record(records[-1], OutputCheckpoint)
        end, range_length = start, range_length * 8
    return None


def decode_output_record[Message](record: Record, message_type: type[Message]) -> Message:
    """Raise KafkaRejectedError if the value of `record` is not a `message_type`."""
    try:
        return decode_message(record.value or b"", message_type)
    except ValueError:
        message = f"offset {record.offset} of topic {record.topic} was not written by streamer"
        raise KafkaRejectedError(f"{message}; check the name setting", "foreign_record") from None
