"""A private CA and a certificate for 127.0.0.1, as plain `openssl` commands create them."""

import ssl
import subprocess
from pathlib import Path
from typing import NamedTuple


class Certificates(NamedTuple):
    ca: Path
    cert: Path
    key: Path
    key_and_cert: Path


def create_certificates(directory):
    """The CA has no key usage extension, so OpenSSL's strict mode rejects it."""
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 2"
    for arguments in (
        "-subj /CN=ca -out ca.pem -keyout ca-key.pem",
        "-subj /CN=broker -out cert.pem -keyout key.pem -CA ca.pem -CAkey ca-key.pem "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        command = f"{request} {arguments}".split()
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    paths = Certificates(*(directory / f"{name}.pem" for name in ("ca", "cert", "key", "both")))
    paths.key_and_cert.write_text(paths.key.read_text() + paths.cert.read_text())
    return paths


def create_server_context(certificates, requires_client_certificate=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.key_and_cert)
    if requires_client_certificate:
        context.load_verify_locations(certificates.ca)
        context.verify_mode = ssl.CERT_REQUIRED
    return context
