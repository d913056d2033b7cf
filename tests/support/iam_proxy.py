"""A TLS proxy that adds the AWS_MSK_IAM mechanism, which Apache Kafka lacks, to a real broker.

It answers the two SASL requests itself, verifies the signature with botocore's signer, and forwards
all other requests.
"""

import asyncio
import json
import struct
import threading
from contextlib import contextmanager, suppress

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from kafka.protocol.sasl import (
    SaslAuthenticateRequest,
    SaslAuthenticateResponse,
    SaslHandshakeResponse,
)

_HANDSHAKE, _API_VERSIONS, _AUTHENTICATE = 17, 18, 36
_AUTHENTICATION_FAILED = 58


def _is_signature_valid(payload, credentials, region):
    parameters = {
        "Action": "kafka-cluster:Connect",
        "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
        "X-Amz-Credential": f"{credentials.access_key}/{payload['x-amz-date'][:8]}/{region}"
        "/kafka-cluster/aws4_request",
        "X-Amz-Date": payload["x-amz-date"],
        "X-Amz-Expires": payload["x-amz-expires"],
        "X-Amz-Security-Token": credentials.token,
        "X-Amz-SignedHeaders": "host",
    }
    request = AWSRequest("GET", "https://127.0.0.1/", params=parameters)
    request.context["timestamp"] = payload["x-amz-date"]
    signer = SigV4QueryAuth(credentials, "kafka-cluster", region)
    text = signer.string_to_sign(request, signer.canonical_request(request))
    return signer.signature(text, request) == payload["x-amz-signature"]


async def _read_frame(reader):
    size = await reader.readexactly(4)
    return size + await reader.readexactly(int.from_bytes(size))


async def _copy_stream(reader, writer):
    with suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()


@contextmanager
def run_iam_proxy(port, broker_port, tls_context, credentials, region):
    async def handle_connection(reader, writer):
        broker_reader, broker_writer = await asyncio.open_connection("127.0.0.1", broker_port)
        copy_task = asyncio.create_task(_copy_stream(broker_reader, writer))
        is_authenticated = False
        with suppress(OSError, EOFError):
            while True:
                frame = await _read_frame(reader)
                api_key, version, correlation_id = struct.unpack_from(">hhi", frame, 4)
                if api_key == _HANDSHAKE:
                    response = SaslHandshakeResponse[version](0, ["AWS_MSK_IAM"])
                elif api_key == _AUTHENTICATE:
                    request = SaslAuthenticateRequest[version].decode(frame[4:], header=True)
                    payload = json.loads(request.auth_bytes)
                    is_authenticated = _is_signature_valid(payload, credentials, region)
                    code = 0 if is_authenticated else _AUTHENTICATION_FAILED
                    response = SaslAuthenticateResponse[version](
                        error_code=code, error_message=None, auth_bytes=b"{}"
                    )
                elif is_authenticated or api_key == _API_VERSIONS:
                    broker_writer.write(frame)
                    continue
                else:
                    break
                response.with_header(correlation_id=correlation_id)
                writer.write(response.encode(header=True, framed=True))
        broker_writer.close()
        await copy_task

    is_listening, stop_event = threading.Event(), threading.Event()

    async def serve_connections():
        server = await asyncio.start_server(handle_connection, "127.0.0.1", port, ssl=tls_context)
        is_listening.set()
        await asyncio.to_thread(stop_event.wait)
        server.close()
        server.abort_clients()

    thread = threading.Thread(target=asyncio.run, args=(serve_connections(),))
    thread.start()
    try:
        assert is_listening.wait(10)
        yield
    finally:
        stop_event.set()
        thread.join()
