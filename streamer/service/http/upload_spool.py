"""Storage for request bodies that are still arriving: a small buffer, then a temporary file."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from streamer.service.errors import ServiceUnavailableError
from streamer.service.http.bounded_executor import BoundedExecutor
from streamer.service.http.byte_budget import ByteBudget

_MAX_BUFFER_BYTES = 2**20  # For one upload.
_MAX_MEMORY_BYTES = 2**24  # For all of them.
_MAX_DISK_BYTES = 2**30


class UploadSpool:
    """`directory` should be on disk. The system's temporary one may be in memory or read-only."""

    def __init__(self, directory: Path, max_request_bytes: int) -> None:
        self.directory = directory
        self.memory_budget = ByteBudget(_MAX_MEMORY_BYTES)
        self.disk_budget = ByteBudget(max(_MAX_DISK_BYTES, 2 * max_request_bytes))
        self.executor = BoundedExecutor(thread_count=1)

    @contextmanager
    def open_upload(self) -> Iterator[Upload]:
        with ExitStack() as resources:
            yield Upload(self, resources)


class Upload:
    """The received part of a body. It moves from `_buffer` to `_file` when over a memory limit."""

    def __init__(self, spool: UploadSpool, resources: ExitStack) -> None:
        self.size = 0
        self._spool = spool
        self._memory = resources.enter_context(spool.memory_budget.create_reservation())
        self._disk = resources.enter_context(spool.disk_budget.create_reservation())
        self._buffer = bytearray()
        self._file: BinaryIO | None = None
        resources.callback(self._close_file)

    async def append_chunk(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._buffer += chunk
        if self._file or self.size > _MAX_BUFFER_BYTES or not self._memory.try_acquire(len(chunk)):
            self._disk.acquire(len(self._buffer))
            await self._run_file_operation(self._flush_buffer)
            self._memory.release()

    async def read_body(self, last_chunk: bytes) -> bytes:
        """The whole body. `last_chunk` is not spooled, so a body of one chunk needs no budget."""
        prefix = await self._run_file_operation(self._read_file) if self._file else self._buffer
        return b"".join([prefix, last_chunk])

    async def _run_file_operation[Result](self, operation: Callable[[], Result]) -> Result:
        try:
            return await self._spool.executor.run(operation)
        except OSError as error:
            raise ServiceUnavailableError(
                f"cannot buffer the request body on disk: {error.strerror}"
            ) from None

    def _flush_buffer(self) -> None:
        # The file has no name, so a crash leaves nothing behind.
        self._file = self._file or tempfile.TemporaryFile(dir=self._spool.directory)  # noqa: SIM115
        self._file.write(self._buffer)
        self._file.flush()
        self._buffer = bytearray()

    def _read_file(self) -> bytes:
        assert self._file
        self._file.seek(0)
        return self._file.read()

    def _close_file(self) -> None:
        if self._file:
            with suppress(OSError):  # After a failed write, closing repeats the flush.
                self._file.close()
