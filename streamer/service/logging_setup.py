"""Configures logging to standard error, as text or JSON."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from streamer.errors import StreamerError
from streamer.model.text import escape_unprintable
from streamer.settings.service_settings import ServiceSettings

log = logging.getLogger(__name__)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        traceback_text = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            line = {"time": time, "level": level, "logger": record.name, "message": message}
            return json.dumps(line | ({"traceback": traceback_text} if traceback_text else {}))
        lines = [f"{time[:19]}Z {level:7} {message}", *traceback_text.splitlines()]
        return "\n".join(map(escape_unprintable, lines))


@contextmanager
def configure_logging(settings: ServiceSettings) -> Iterator[None]:
    """`log_level` applies to streamer's loggers. Libraries log at warning and above."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=settings.log_format == "json"))
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.getLogger("streamer").setLevel(level)
    logging.captureWarnings(True)
    try:
        yield
    except Exception as error:
        if settings.log_format != "json":
            raise
        # Log the fatal error as JSON too, so that a log collector can parse it.
        log.error("%s", error, exc_info=not isinstance(error, StreamerError))
        raise SystemExit(1) from None
