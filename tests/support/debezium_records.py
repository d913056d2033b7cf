"""Builds Debezium change records for a table of order lines."""

from tests.support.adapter_pipeline import make_record

DEBEZIUM_SETTINGS = {"input": "debezium", "basket": "order_id", "item": "sku", "quantity": "qty"}


def make_row(id, order_id, sku, qty=1, **extra_columns):
    return {"id": id, "order_id": order_id, "sku": sku, "qty": qty, **extra_columns}


def make_change(op, id, after=None, *, wrapped=False, flat=False):
    key = {"id": id}
    zeroed_row = make_row(id, 0, "", 0)  # `before` with PostgreSQL's default replica identity.
    if flat:
        value = (after or zeroed_row) | {"__deleted": "false" if after else "true"}
    else:
        value = {"before": None if after else zeroed_row, "after": after, "source": {}, "op": op}
    if wrapped:
        key, value = ({"schema": {"type": "struct"}, "payload": part} for part in (key, value))
    return make_record(None if op == "tombstone" else value, key)


def make_upsert(*cells, op="c", **extra_columns):
    return make_change(op, cells[0], make_row(*cells, **extra_columns))


def get_stored_order_ids(pipeline):
    return {key for key in pipeline.source_state if not key.startswith(" ")}
