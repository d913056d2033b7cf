"""The composition root of `streamer run`: start and stop order, and signal handling."""

import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from prometheus_client import disable_created_metrics

from streamer.errors import StreamerError
from streamer.service.http.server import HttpServer
from streamer.service.logging_setup import configure_logging
from streamer.service.service import Service
from streamer.service.settings_compatibility import (
    RETENTION_SETTINGS,
    TAG_SETTINGS,
    format_setting_changes,
    serialize_settings,
)
from streamer.service.status_reporter import format_view_summary
from streamer.service.storage.state_store import StateStore
from streamer.settings.http_settings import HttpSettings
from streamer.settings.input_settings import InputSettings
from streamer.settings.kafka_settings import KafkaSettings
from streamer.settings.loader import build_settings
from streamer.settings.mining_settings import IncrementalSettings
from streamer.settings.service_settings import ServiceSettings, build_miner_settings

log = logging.getLogger(__name__)

type SettingValues = Mapping[str, Any]


class _SignalFlags:
    """Handlers only set flags. A stop before readiness, or a second one, exits like a crash."""

    def __init__(self) -> None:
        self.is_ready = self.stop_requested = self.reload_requested = False
        signal.signal(signal.SIGTERM, self._handle_stop)
        signal.signal(signal.SIGINT, self._handle_stop)
        signal.signal(signal.SIGHUP, self._handle_reload)

    def _handle_stop(self, *_: object) -> None:
        if self.stop_requested or not self.is_ready:
            os._exit(int(self.stop_requested))
        self.stop_requested = True

    def _handle_reload(self, *_: object) -> None:
        self.reload_requested = True


def run_daemon(read_settings: Callable[[], SettingValues], confirmed: bool) -> None:
    """Run on the main thread until SIGTERM or SIGINT. SIGHUP calls `read_settings` again."""
    values = read_settings()
    service_settings = build_settings(ServiceSettings, values)
    input_settings = build_settings(InputSettings, values)
    http_settings = build_settings(HttpSettings, values)
    kafka_settings = build_settings(KafkaSettings, values)
    miner_settings = build_miner_settings(values)
    directory = service_settings.get_state_directory()
    signals = _SignalFlags()
    disable_created_metrics()  # type: ignore[no-untyped-call]

    # The stack unwinds in the order of a clean stop: Kafka, the writer, HTTP, the store.
    with configure_logging(service_settings), ExitStack() as stack:
        store = StateStore(
            directory,
            max_outbox=service_settings.max_outbox,
            max_idempotency_keys=service_settings.idempotency_keys,
        )
        stack.enter_context(store)
        service = Service(
            store, service_settings, miner_settings, input_settings.get_input_config()
        )
        connector = None
        if kafka_settings.kafka:
            from streamer.service.kafka.connector import KafkaConnector

            connector = KafkaConnector(service, kafka_settings, input_settings, confirmed)
        server = HttpServer(service, http_settings, input_settings.max_depth)
        stack.callback(server.stop)
        server.start()

        _load_service(service, confirmed)
        writer_thread = threading.Thread(target=service.run_writer, name="writer")
        writer_thread.start()
        stack.callback(writer_thread.join)
        stack.callback(service.write_queue.close)
        if service_settings.publish_related:
            refresher_thread = threading.Thread(
                target=service.run_related_refresher, name="related refresher"
            )
            refresher_thread.start()
            stack.callback(refresher_thread.join)
            stack.callback(service.stopping.set)
        if connector:
            connector.start()
            stack.callback(connector.stop)
        stack.callback(service.stopping.set)

        signals.is_ready = True
        has_logged_ready = False
        while True:
            if not has_logged_ready and not service.problem:
                summary = format_view_summary(service.last_committed_view)
                log.info("ready at %s with %s", server.url, summary)
                has_logged_ready = True
            if signals.stop_requested or service.stopping.wait(0.1):
                break
            if signals.reload_requested:
                signals.reload_requested = False
                _reload_settings(service, values, read_settings)
        log.info("stopping")
        stack.close()
        if service.failure:
            raise service.failure
        log.info("stopped with %s", format_view_summary(service.last_committed_view))


def _load_service(service: Service, confirmed: bool) -> None:
    from streamer.service.kernel_compilation import load_kernels

    load_kernels(service.settings)
    service.load_state(confirmed)
    gc.freeze()  # Objects loaded so far are permanent, so collections can skip them.
    # The writer releases the GIL in every kernel and SQL statement, and must reacquire it soon.
    sys.setswitchinterval(0.001)


def _reload_settings(
    service: Service, initial_values: SettingValues, read_settings: Callable[[], SettingValues]
) -> None:
    """Apply the mining settings, except those that drop or reinterpret baskets."""
    try:
        values = read_settings()
        fixed_names = (*RETENTION_SETTINGS, *TAG_SETTINGS)
        fixed = {name: getattr(service.settings, name) for name in fixed_names}
        settings = build_miner_settings(values).with_changes(fixed)
        reloadable_names = set(IncrementalSettings.get_names()) - fixed.keys()
        names = {*values, *initial_values} - reloadable_names
        if restart_names := sorted(
            name for name in names if values.get(name) != initial_values.get(name)
        ):
            log.warning("a change of %s requires a restart", ", ".join(restart_names))
        if settings == service.settings:
            log.info("reloaded: no mining setting has changed")
            return
        changes = format_setting_changes(
            serialize_settings(service.settings), serialize_settings(settings)
        )
        service.submit_job(lambda context: context.apply_settings(settings)).result()
        log.info("reloaded: %s; now %s", changes, format_view_summary(service.last_committed_view))
    except StreamerError as error:
        log.error("reload failed; the settings are unchanged: %s", error)
