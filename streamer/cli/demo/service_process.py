"""Runs `streamer run` as a child process with a temporary state directory."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

from streamer.cli.progress_display import ProgressDisplay
from streamer.client.http_client import HttpClient
from streamer.errors import StreamerError
from streamer.service.storage.state_store import StateStore
from streamer.settings.address import split_address
from streamer.settings.client_settings import ClientSettings
from streamer.settings.http_settings import HttpSettings


@contextmanager
def run_temporary_service(settings: Mapping[str, object], listen: str | None) -> Iterator[str]:
    """Yield the service's URL once it is ready. Its log is printed until then."""
    address = _resolve_address(listen)
    url = f"http://{address}"
    # The user's STREAMER_* variables could direct the demo's orders to a real state or broker.
    env = {name: value for name, value in os.environ.items() if not name.startswith("STREAMER_")}
    with TemporaryDirectory(prefix="streamer-demo-") as state_directory:
        with StateStore(Path(state_directory)) as store:
            generation = store.metadata.generation
        values = {**settings, "listen": address, "state": state_directory, "log_format": "json"}
        env |= {f"STREAMER_{name.upper()}": str(value) for name, value in values.items()}
        command = [sys.executable, "-m", "streamer", "run"]
        with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
            try:
                _wait_until_ready(process, url, generation)
                yield url
            finally:
                process.kill()


def _resolve_address(listen: str | None) -> str:
    """Return `listen` with port 0 resolved; for None, the default address or else a free port."""
    address = HttpSettings(listen=listen or HttpSettings.listen).listen
    host, port = split_address(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate_port in (port,) if listen else (port, 0):
        with (
            suppress(OSError),
            socket.create_server((host, candidate_port), family=family) as probe,
        ):
            return f"{address.rpartition(':')[0]}:{probe.getsockname()[1]}"
    raise StreamerError(f"cannot listen on {address}; choose another address with --listen")


def _wait_until_ready(process: subprocess.Popen[str], url: str, generation: str) -> None:
    ready_event = Event()
    with (
        ProgressDisplay("Starting the service") as progress,
        HttpClient(ClientSettings(url=url)) as client,
    ):
        log_thread = Thread(
            target=_forward_log, args=(process.stderr, progress, ready_event), daemon=True
        )
        log_thread.start()
        while process.poll() is None:
            with suppress(StreamerError):
                status = client.request_json("GET", "/v1/status", timeout=5)
                # Another service may have bound the port first, and must not receive the orders.
                if status.get("generation") == generation and not status["problem"]:
                    ready_event.set()
                    return
            time.sleep(0.1)
        log_thread.join()
    raise StreamerError(f"the service exited with code {process.returncode} during start-up")


def _forward_log(lines: Iterable[str], progress: ProgressDisplay, ready_event: Event) -> None:
    """Print `lines` until `ready_event` is set, then discard them so that the pipe cannot fill."""
    for line in lines:
        if not ready_event.is_set():
            is_json = line.startswith("{")
            progress.print_message(json.loads(line)["message"] if is_json else line.rstrip())
