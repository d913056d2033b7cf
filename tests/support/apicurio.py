"""A real schema registry, run by scripts/schema-registry."""

import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support.broker import find_free_ports
from tests.support.processes import wait_until

SCRIPT_PATH = Path(__file__).parents[2] / "scripts" / "schema-registry"


@contextmanager
def run_apicurio():
    """Yield the URL of its Confluent-compatible API."""
    subprocess.run([SCRIPT_PATH, "--fetch"], check=True)
    port = find_free_ports(2)[0]
    url = f"http://127.0.0.1:{port}/apis/ccompat/v7"

    def is_ready():
        assert process.poll() is None, "the schema registry exited"
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/subjects", trust_env=False).is_success

    with subprocess.Popen([SCRIPT_PATH, "--port", str(port)]) as process:
        try:
            wait_until(is_ready, 180)
            yield url
        finally:
            process.kill()
