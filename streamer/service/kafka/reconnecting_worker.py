"""Base class of the threads that run a Kafka session and restart it after a failure."""

import logging
import shlex
import threading
from abc import ABC, abstractmethod

from streamer.errors import StreamerError
from streamer.kafka.errors import KafkaRejectedError, KafkaUnavailableError, LogMismatchError
from streamer.service.errors import ServiceUnavailableError
from streamer.service.service import Service
from streamer.settings.kafka_settings import KafkaSettings

log = logging.getLogger(__name__)

_RETRY_DELAY_SECONDS = 0.5


class ReconnectingWorker(ABC):
    """Every session starts from the stored state, so recovery and startup share one code path."""

    def __init__(self, name: str, service: Service, settings: KafkaSettings) -> None:
        self._service = service
        self._settings = settings
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_sessions, name=name, daemon=True)
        self._error_kind: str | None = None
        self.has_connected = threading.Event()
        self.has_tried_to_connect = False
        self.problem: str | None = "connecting"
        """Why the worker is not connected, for display only. None while it is connected."""

    def start(self) -> None:
        self._thread.start()

    def stop(self, timeout_seconds: float) -> None:
        """Signal the thread, and join it if it is connected. Correctness needs no clean exit."""
        self._stop_event.set()
        if self._thread.is_alive() and self.problem is None:
            self._thread.join(timeout_seconds)

    @abstractmethod
    def _run_session(self) -> None:
        """Connect, call `_mark_connected`, and run until `_stop_event` is set or a call fails."""

    def _mark_connected(self, log_message: str) -> None:
        if self.problem is not None:
            log.info("%s", log_message)
        self.problem = self._error_kind = None
        self.has_tried_to_connect = True
        self.has_connected.set()

    def _run_sessions(self) -> None:
        while not self._stop_event.is_set():
            try:
                self._run_session()
            except LogMismatchError as error:
                self._service.report_failure(self._add_recovery_commands(error))
                return
            except ServiceUnavailableError:
                pass  # The service reports its own write failures.
            except Exception as error:
                if isinstance(error, KafkaRejectedError) and not self.has_connected.is_set():
                    self._service.report_failure(error)
                    return
                self._record_error(error)
            self._stop_event.wait(_RETRY_DELAY_SECONDS)

    def _record_error(self, error: Exception) -> None:
        """Update `problem`, and log `error` unless the previous one was of the same kind."""
        kind = error.kind if isinstance(error, KafkaUnavailableError) else type(error).__name__
        is_expected = isinstance(error, StreamerError)
        problem = str(error) if is_expected else f"the Kafka client failed: {kind}"
        if kind != self._error_kind:
            name = self._thread.name
            log.warning("%s; the %s is retrying", problem, name, exc_info=not is_expected)
        self.problem, self._error_kind = problem, kind
        self.has_tried_to_connect = True

    def _add_recovery_commands(self, error: LogMismatchError) -> StreamerError:
        command = f"streamer reset --state {shlex.quote(str(self._service.store.directory))}"
        return StreamerError(
            f"{error}.\n"
            "To keep the stored baskets and resume with the current topics, run:\n"
            f"    {command} --keep-baskets\n"
            "To drop the stored baskets and rebuild them from the input topic, run:\n"
            f"    {command}"
        )
