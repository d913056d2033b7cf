"""The errors with which the service rejects a request."""

from streamer.errors import StreamerError


class OverloadedError(StreamerError):
    """A queue is full. Nothing was applied."""

    retry_after = 1


class ServiceUnavailableError(StreamerError):
    """The service is starting, stopping, or cannot write its state."""

    retry_after = 1


class IdempotencyKeyReusedError(StreamerError):
    """An idempotency key was reused with a different request body."""
