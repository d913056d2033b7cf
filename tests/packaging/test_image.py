"""The Dockerfile's commands. Its health check runs against real processes, without a container."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from streamer.healthcheck import find_listen_addresses
from tests.support.processes import STREAMER_COMMAND, find_free_port, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the image runs on Linux")

DOCKERFILE = (Path(__file__).parents[2] / "config" / "Dockerfile").read_text()


def run_health_check(pid):
    """Run the image's HEALTHCHECK command, with `pid` instead of the container's process 1."""
    command = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.M)[1])
    assert (command[0], command[-1]) == ("python", "1")
    return subprocess.run(
        [sys.executable, *command[1:-1], str(pid)], capture_output=True, text=True, timeout=60
    )


@pytest.fixture(scope="module")
def tls_settings(tmp_path_factory):
    """A self-signed certificate for a host name that is not this machine's."""
    directory = tmp_path_factory.mktemp("tls")
    cert_file, key_file = directory / "cert.pem", directory / "key.pem"
    openssl_command = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=rules.example"
    subprocess.run(
        [*openssl_command.split(), "-out", cert_file, "-keyout", key_file],
        check=True,
        capture_output=True,
    )
    return {"tls_cert": str(cert_file), "tls_key": str(key_file)}


@pytest.fixture
def start_service(tmp_path):
    """Start `streamer run` with `settings` given through `source`, and wait until it is ready."""
    log_file = tmp_path / "service.log"

    def start_service(source, settings, prefix=()):
        arguments, environment = ["run", "--state", tmp_path / "state"], dict(os.environ)
        if source == "flags":
            arguments += [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        elif source == "environment":
            environment |= {f"STREAMER_{name.upper()}": value for name, value in settings.items()}
        else:
            lines = [f"{name} = {json.dumps(value)}\n" for name, value in settings.items()]
            (tmp_path / "streamer.toml").write_text("".join(lines))
            arguments += ["--config", tmp_path / "streamer.toml"]
        with log_file.open("w") as log:
            process = subprocess.Popen(
                [*prefix, *STREAMER_COMMAND, *arguments],
                env=environment,
                stderr=log,
                process_group=0,
            )
        cleanup.callback(process.wait)
        cleanup.callback(os.killpg, process.pid, signal.SIGKILL)
        wait_until(lambda: "ready at" in log_file.read_text() or process.poll() is not None, 300)
        assert process.poll() is None, log_file.read_text()
        return process

    with ExitStack() as cleanup:
        yield start_service


@pytest.mark.parametrize("source", ["flags", "environment", "config file"])
def test_health_check_with_tls_and_another_port_succeeds(
    start_service, tls_settings, tmp_path, source
):
    settings = {"listen": f"127.0.0.1:{find_free_port()}", "token": "test-token", **tls_settings}
    process = start_service(source, settings)
    log_before = (tmp_path / "service.log").read_text()
    result = run_health_check(process.pid)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "service.log").read_text() == log_before


def test_health_check_under_an_init_process_succeeds(start_service):
    process = start_service(
        "flags", {"listen": "127.0.0.1:0"}, prefix=("sh", "-c", '"$@"; :', "sh")
    )
    result = run_health_check(process.pid)
    assert result.returncode == 0, result.stderr


def test_health_check_ignores_the_listener_of_another_process(start_service):
    start_service("flags", {"listen": "127.0.0.1:0"})
    with subprocess.Popen(
        ["sh", "-c", "read line", "streamer"], stdin=subprocess.PIPE
    ) as idle_process:
        result = run_health_check(idle_process.pid)
    assert result.returncode == 1
    assert "is listening" in result.stderr


@pytest.mark.parametrize(
    ("family", "bound_host", "expected_host"),
    [
        (socket.AF_INET, "0.0.0.0", "127.0.0.1"),
        (socket.AF_INET, "127.0.0.2", "127.0.0.2"),
        (socket.AF_INET6, "::", "::1"),
        (socket.AF_INET6, "::1", "::1"),
    ],
)
def test_find_listen_addresses_returns_a_connectable_host(family, bound_host, expected_host):
    try:
        listener = socket.create_server((bound_host, 0), family=family)
    except OSError as error:
        pytest.skip(f"cannot listen on {bound_host}: {error}")
    with listener:
        assert (expected_host, listener.getsockname()[1]) in find_listen_addresses(os.getpid())


UNLOADED_SERVICE = """
import pathlib, sys
from streamer.service.service import Service
from streamer.settings.service_settings import ServiceSettings, build_miner_settings
from streamer.service.storage.state_store import StateStore
from streamer.service.http.server import HttpServer
from streamer.settings.http_settings import HttpSettings

store = StateStore(pathlib.Path(sys.argv[1]))
service = Service(store, ServiceSettings(), build_miner_settings({}), {})
HttpServer(service, HttpSettings(listen="127.0.0.1:0")).start()
print("listening", flush=True)
sys.stdin.read()
"""


def test_health_check_before_the_state_is_loaded_fails(tmp_path):
    command = [sys.executable, "-c", UNLOADED_SERVICE, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"listening\n"
        result = run_health_check(process.pid)
    assert result.returncode == 1
    assert "returned 503" in result.stderr


def test_dockerfile_installs_with_constraints():
    assert re.search(r"^COPY .*\bconstraints\.txt .*/source/$", DOCKERFILE, re.M)
    [install_command] = re.findall(r"pip install .*", DOCKERFILE)
    assert "--constraint /source/constraints.txt" in install_command
