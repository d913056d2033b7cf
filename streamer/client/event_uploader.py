"""Sends events over HTTP, applying each exactly once despite overload and outages."""

import secrets
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from streamer.client.http_client import HttpClient, HttpStatusError
from streamer.client.retries import RetryPolicy
from streamer.errors import InvalidInput
from streamer.model.events import CATALOG_OP_NAMES, Event
from streamer.model.messages import encode_message
from streamer.model.tags import TagFields


class EventUploader:
    """One request is in flight at a time, so events keep their order."""

    def __init__(self, client: HttpClient, retry_timeout_seconds: float) -> None:
        self._client = client
        self._retry_policy = RetryPolicy(retry_timeout_seconds)
        self.accepted_count = 0
        self.expired_count = 0
        self.seq: int | None = None

    def fetch_tag_fields(self) -> TagFields:
        """Return the service's `group_by` and `owner_field`."""
        for attempt in self._retry_policy:
            with attempt:
                settings = self._client.request_json("GET", "/v1/status")["settings"]
                self._retry_policy.record_success()
        names = settings.get("group_by"), settings.get("owner_field")
        return TagFields(*(None if name == "none" else name for name in names))

    def send_events(self, events: Sequence[Event]) -> None:
        """Return once the service has committed `events`. An oversized request is split in two."""
        try:
            # JSON, unlike MessagePack, can encode an integer of any size.
            receipt = self._post_events(encode_message(events))
        except HttpStatusError as error:
            if error.status_code == HTTPStatus.CONTENT_TOO_LARGE and len(events) > 1:
                self.send_events(events[: len(events) // 2])
                self.send_events(events[len(events) // 2 :])
                return
            if (index := error.body.get("position")) is None:
                raise
            key_name = "item" if events[index].op in CATALOG_OP_NAMES else "id"
            raise InvalidInput(
                f"the service rejected event {self.accepted_count + index + 1:,} "
                f"({key_name} {events[index].get_key()[:80]}), field {error.body['field']}. "
                f"Its response, which counts from 0 within the request: {error.body['error']}"
            ) from None
        self.accepted_count += len(events)
        self.expired_count += receipt["expired"]
        self.seq = receipt["seq"]

    def _post_events(self, body: bytes) -> dict[str, Any]:
        # Random, not a digest: the same events sent again later must be applied again.
        headers = {"Content-Type": "application/json", "Idempotency-Key": secrets.token_hex(16)}
        for attempt in self._retry_policy:
            with attempt:
                receipt = self._client.request_json(
                    "POST", "/v1/events", content=body, headers=headers
                )
                self._retry_policy.record_success()
        return receipt
