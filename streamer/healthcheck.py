"""The container's health check: `python -m streamer.healthcheck PID`. Linux only.

A health check does not see the service's flags, and the config file may have changed since the
start. So the address is read from /proc instead of the settings.
"""

import socket
import ssl
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

import click

_PROC = Path("/proc")
_TCP_LISTEN = "0A"
_TIMEOUT_SECONDS = 10
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def find_service_pids(root_pid: int) -> Iterator[int]:
    """Yield the streamer processes among `root_pid`, which may be an init, and its descendants."""
    child_pids = defaultdict(list)
    for stat_file in _PROC.glob("[0-9]*/stat"):
        with suppress(OSError):  # The process has exited.
            parent_pid = int(stat_file.read_bytes().rpartition(b")")[2].split()[1])
            child_pids[parent_pid].append(int(stat_file.parent.name))
    pending_pids = [root_pid]
    while pending_pids:
        pid = pending_pids.pop()
        pending_pids += child_pids[pid]
        with suppress(OSError):
            if b"streamer" in (_PROC / f"{pid}/cmdline").read_bytes():
                yield pid


def find_listen_addresses(pid: int) -> Iterator[tuple[str, int]]:
    """Yield a host and port to connect to for each listening TCP socket of process `pid`."""
    link_targets = set()
    for link in _PROC.glob(f"{pid}/fd/*"):
        with suppress(OSError):  # The descriptor was closed.
            link_targets.add(str(link.readlink()))
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        with suppress(OSError):  # There is no tcp6 table when IPv6 is disabled.
            for row in (_PROC / f"{pid}/net/{table}").read_text().splitlines()[1:]:
                columns = row.split()
                local_address, state, inode = columns[1], columns[3], columns[9]
                if state == _TCP_LISTEN and f"socket:[{inode}]" in link_targets:
                    yield _parse_address(local_address, family)


def _parse_address(text: str, family: socket.AddressFamily) -> tuple[str, int]:
    """Parse hexadecimal HOST:PORT, where HOST is 32-bit words in native byte order."""
    host_hex, port_hex = text.split(":")
    words = struct.iter_unpack(">I", bytes.fromhex(host_hex))
    host = socket.inet_ntop(family, b"".join(struct.pack("=I", word) for [word] in words))
    return _LOOPBACK_BY_WILDCARD.get(host, host), int(port_hex, 16)


def request_readiness(host: str, port: int) -> int:
    """Return the status code of /readyz, requested over HTTP or, if that fails, HTTPS."""
    try:
        return _get_status_code(HTTPConnection(host, port, _TIMEOUT_SECONDS))
    except ConnectionError, HTTPException:
        # The socket is known to be the service's and no credential is sent. The certificate is
        # not verified, because it names the public host.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        connection = HTTPSConnection(host, port, timeout=_TIMEOUT_SECONDS, context=context)
        return _get_status_code(connection)


def _get_status_code(connection: HTTPConnection) -> int:
    with closing(connection):
        connection.request("GET", "/readyz")
        return connection.getresponse().status


@click.command()
@click.argument("pid", type=click.IntRange(1))
def check_health(pid: int) -> None:
    """Exit with 0 if the service in process PID, or in a descendant, is ready; else with 1."""
    error_message = f"no streamer process under PID {pid} is listening"
    for service_pid in find_service_pids(pid):
        for host, port in find_listen_addresses(service_pid):
            try:
                status_code = request_readiness(host, port)
            except (OSError, HTTPException) as error:
                error_message = f"cannot request /readyz on {host} port {port}: {error}"
                continue
            if status_code == HTTPStatus.OK:
                return
            error_message = f"/readyz on {host} port {port} returned {status_code}"
    raise click.ClickException(error_message)


if __name__ == "__main__":
    check_health()
