"""Random catalog events, and the catalog that they must produce."""

import msgspec

from tests.support import oracle

FIELD_NAMES = "item", "label", "category", "available"


def make_upsert(item, **fields):
    return {"op": "upsert_item", "item": item, **fields}


def generate_catalog_event(random, items):
    if random.random() < 0.2:
        return {"op": "delete_item", "item": random.choice(items)}
    choices = {
        "label": ["Tea", "Jam", None],
        "category": ["Bakery", "Drinks", None],
        "available": [True, True, False],
    }
    fields = {name: random.choice(choices[name]) for name in choices if random.random() < 0.6}
    return make_upsert(random.choice(items), **fields)


def apply_catalog_events(catalog, events):
    """Apply the catalog events to `catalog`, a dict of dicts, and return the other events."""
    for event in events:
        if event.get("op") == "delete_item":
            catalog.pop(event["item"], None)
        elif event.get("op") == "upsert_item":
            entry = catalog.get(event["item"], {"label": None, "category": None, "available": True})
            catalog[event["item"]] = entry | {
                name: event[name] for name in FIELD_NAMES if name in event
            }
    return [event for event in events if event.get("op") not in ("upsert_item", "delete_item")]


class WindowWithCatalog(oracle.Window):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.catalog = {}

    def apply(self, events, *arguments, **keywords):
        return super().apply(apply_catalog_events(self.catalog, events), *arguments, **keywords)


def catalog_to_dicts(catalog):
    return {item: msgspec.to_builtins(entry) for item, entry in catalog.items()}
