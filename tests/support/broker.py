"""A real broker, run by scripts/kafka, that a test can kill and restart."""

import os
import random
import signal
import socket
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

from streamer.kafka.admin_client import AdminClient
from streamer.kafka.errors import KafkaUnavailableError
from streamer.settings.kafka_settings import ClusterSettings

SCRIPT_PATH = Path(__file__).parents[2] / "scripts" / "kafka"


def find_free_ports(port_count):
    """Return consecutive ports below the ephemeral range, so that they stay free in a restart."""
    while True:
        first_port = random.SystemRandom().randrange(20_000, 32_000)
        with suppress(OSError):
            for port in range(first_port, first_port + port_count):
                socket.create_server(("127.0.0.1", port)).close()
            return range(first_port, first_port + port_count)


class Broker:
    """`properties` are lines of server.properties. The controller listens on `port + 1`."""

    def __init__(self, directory, port=None, properties=(), cluster_id=None):
        self._directory = Path(directory)
        self._directory.mkdir(parents=True, exist_ok=True)
        self.data_directory = self._directory / "data"
        port = port or find_free_ports(2)[0]
        self.address = f"127.0.0.1:{port}"
        self._command = [SCRIPT_PATH, "--port", str(port), "--data", self.data_directory]
        self._command += ["--cluster-id", cluster_id] if cluster_id else []
        for line in properties:
            self._command += ["--set", line]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        subprocess.run([SCRIPT_PATH, "--fetch"], check=True)
        log_path = self._directory / "broker.log"
        with log_path.open("a") as log_file:
            self._process = subprocess.Popen(
                self._command,
                stdout=log_file,
                stderr=log_file,
                env=os.environ | {"TMPDIR": str(self._directory)},
                start_new_session=True,
            )
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with (
                suppress(KafkaUnavailableError),
                closing(AdminClient(ClusterSettings(kafka=self.address))),
            ):
                return
            time.sleep(0.2)
        self.kill()
        raise RuntimeError(f"the broker did not start:\n{log_path.read_text()[-3000:]}")

    def kill(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
