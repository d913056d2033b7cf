"""Kafka errors, classified by the recovery that they require."""

from streamer.errors import StreamerError


class KafkaUnavailableError(StreamerError):
    """A retryable failure. The client that raised it must be closed and replaced.

    `kind` identifies the cause. Unlike the message, it is equal across repeats of one failure.
    """

    def __init__(self, message: str, kind: str = "unknown") -> None:
        super().__init__(message)
        self.kind = kind


class KafkaRejectedError(KafkaUnavailableError):
    """The cluster is reachable, and the likely cause is misconfiguration, not an outage."""


class LogMismatchError(StreamerError):
    """The topics do not match the stored state, so resuming would lose or duplicate records."""
