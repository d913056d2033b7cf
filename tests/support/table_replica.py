"""Replicates a published table from its server-sent events, as the documentation describes."""

from tests.support.http_service import parse_events


def apply_table_message(records, message):
    if message["snapshot"]:
        records.clear()
    for item in message["removed"]:
        records.pop(item, None)
    records |= {record["item"]: record for record in message["changed"]}


def apply_table_events(records, chunks):
    """Apply the events in `chunks` to `records`, by item. Return their messages."""
    messages = [message for *_, message in parse_events(b"".join(chunks).decode().split("\n"))]
    for message in messages:
        apply_table_message(records, message)
    return messages
