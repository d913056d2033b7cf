"""A worker logs a failure once, identifying it by its kind and not by its message."""

from streamer.kafka.errors import KafkaUnavailableError
from streamer.service.kafka import reconnecting_worker


class FailingWorker(reconnecting_worker.ReconnectingWorker):
    """Each session raises the next of `errors`, or connects if that is None."""

    def __init__(self, errors):
        super().__init__("worker", None, None)
        self._errors = list(errors)

    def _run_session(self):
        error = self._errors.pop(0)
        if not self._errors:
            self._stop_event.set()
        if error:
            raise error
        self._mark_connected("connected")


def test_worker_repeated_error_kind_is_logged_once_until_reconnect(monkeypatch):
    warnings = []
    monkeypatch.setattr(reconnecting_worker, "_RETRY_DELAY_SECONDS", 0)
    monkeypatch.setattr(
        reconnecting_worker.log, "warning", lambda *args, **_: warnings.append(args[1])
    )
    worker = FailingWorker(
        [
            KafkaUnavailableError("offset 1", "fetch_timeout"),
            KafkaUnavailableError("offset 2", "fetch_timeout"),
            KafkaUnavailableError("offset 2", "disconnected"),
            None,
            KafkaUnavailableError("offset 3", "disconnected"),
            KafkaUnavailableError("offset 4", "disconnected"),
        ]
    )
    worker._run_sessions()
    assert warnings == ["offset 1", "offset 2", "offset 3"]
    assert worker.problem == "offset 4"
