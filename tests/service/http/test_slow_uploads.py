import asyncio
import gzip
import json
from contextlib import ExitStack

import pytest
from starlette.exceptions import HTTPException

from streamer.service.errors import ServiceUnavailableError
from streamer.service.http.upload_spool import UploadSpool
from tests.support.http_service import get_json, make_pair_events, open_socket, read_response
from tests.support.process_memory import MIB, get_peak_rss_bytes, requires_procfs
from tests.support.processes import ServiceProcess

MAX_REQUEST_BYTES = 16 * MIB


def create_request(name, encoding):
    body = json.dumps(make_pair_events(name)).encode().rjust(MAX_REQUEST_BYTES - 4096)
    headers = "POST /v1/events HTTP/1.1\r\nHost: localhost\r\n"
    if encoding == "gzip":
        headers += "Content-Encoding: gzip\r\n"
        body = gzip.compress(body, compresslevel=0)
    if encoding == "chunked":
        headers += "Transfer-Encoding: chunked\r\n"
        body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    else:
        headers += f"Content-Length: {len(body)}\r\n"
    return f"{headers}\r\n".encode() + body


@requires_procfs
@pytest.mark.parametrize("encoding", ["identity", "chunked", "gzip"])
def test_events_nearly_complete_uploads_block_no_write_and_use_bounded_memory(tmp_path, encoding):
    with ServiceProcess(tmp_path / "state") as service, ExitStack() as stack:
        baseline_bytes = get_peak_rss_bytes(service)
        uploads = []
        for index in range(12):
            request = create_request(f"slow-{index}", encoding)
            connection = stack.enter_context(open_socket(service))
            connection.sendall(request[:-8])
            uploads.append((connection, request[-8:]))
            assert service.post_events(make_pair_events(f"small-{index}"))["accepted"] == 2
        assert get_peak_rss_bytes(service) - baseline_bytes < 32 * MIB

        large_body = json.dumps(make_pair_events("large")).ljust(MAX_REQUEST_BYTES)
        assert service.http.post("/v1/events", content=large_body).status_code == 200
        for index, (connection, remainder) in enumerate(uploads):
            connection.sendall(remainder)
            assert read_response(connection).status == 200
            assert get_json(service, "/v1/count", item=f"slow-{index}-a")["count"] == 2
        assert "Traceback" not in service.read_log()


def test_spool_exhausted_budgets_reject_only_incomplete_bodies_until_released(tmp_path):
    async def run_scenario():
        spool = UploadSpool(tmp_path, MAX_REQUEST_BYTES)
        spool.memory_budget.free_bytes, spool.disk_budget.free_bytes = 4, 6
        with spool.open_upload() as on_disk, spool.open_upload() as in_memory:
            await on_disk.append_chunk(b"abc")
            await on_disk.append_chunk(b"def")
            await in_memory.append_chunk(b"1234")
            with spool.open_upload() as rejected, pytest.raises(HTTPException, match="429"):
                await rejected.append_chunk(b"x")
            with spool.open_upload() as complete:
                assert await complete.read_body(b"complete") == b"complete"
            assert await on_disk.read_body(b"g") == b"abcdefg"
            assert await in_memory.read_body(b"5") == b"12345"
            assert list(tmp_path.iterdir()) == []
        assert (spool.memory_budget.free_bytes, spool.disk_budget.free_bytes) == (4, 6)

    asyncio.run(run_scenario())


def test_spool_file_error_raises_unavailable(tmp_path):
    spool = UploadSpool(tmp_path / "missing", MAX_REQUEST_BYTES)
    with (
        spool.open_upload() as upload,
        pytest.raises(ServiceUnavailableError, match="No such file"),
    ):
        asyncio.run(upload.append_chunk(bytes(2 * MIB)))
