"""Runs `streamer` commands and the service as subprocesses."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time

import httpx

STREAMER_COMMAND = [sys.executable, "-m", "streamer"]


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=30):
    """Poll `condition` and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.05)
    return value


def run_streamer(*arguments, **options):
    """Run one command to completion and capture its output."""
    command = [*STREAMER_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


class ServiceProcess:
    """A `streamer run` subprocess. `prefix` is a wrapper command, such as prlimit."""

    def __init__(self, state_directory, *flags, env=None, prefix=()):
        self.state = state_directory
        self.flags = flags
        self.env = env or {}
        self.prefix = prefix
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.process = None
        self._log_file = tempfile.TemporaryFile("a+b")  # noqa: SIM115

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        if self.process:
            self.kill()
        print(self.read_log(), file=sys.stderr)
        self.http.close()

    def start(self, *flags, wait=True):
        """Start on the same state and port. `flags`, if any, replace the earlier ones."""
        self.flags = flags or self.flags
        command = ["run", "--state", self.state, "--listen", f"127.0.0.1:{self.port}", *self.flags]
        self.process = subprocess.Popen(
            [*self.prefix, *STREAMER_COMMAND, *map(str, command)],
            stderr=self._log_file,
            env=os.environ | self.env,
        )
        if wait:
            self.wait_until_ready()
        return self

    def wait_until_ready(self):
        wait_until(self._is_ready, timeout_seconds=300)

    def _is_ready(self):
        assert self.process.poll() is None, f"the service exited:\n{self.read_log()}"
        try:
            return self.http.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def post_events(self, events, **options):
        response = self.http.post("/v1/events", json=events, **options)
        assert response.status_code == 200, response.text
        return response.json()

    def get_status(self):
        return self.http.get("/v1/status").raise_for_status().json()

    def read_log(self):
        """Return the standard error output of all starts so far."""
        descriptor = self._log_file.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def send_signal(self, signal_number):
        self.process.send_signal(signal_number)

    def wait(self, timeout_seconds=120):
        return self.process.wait(timeout_seconds)

    def stop(self):
        self.send_signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.process.kill()
        self.wait()
