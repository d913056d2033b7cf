"""Decompresses a record batch in chunks, since a small batch can expand to gigabytes."""

import gzip
import io
from collections.abc import Callable, Iterator
from functools import partial

import lz4.frame  # type: ignore[import-untyped]
import snappy  # type: ignore[import-untyped]
import zstandard
from kafka.errors import UnsupportedCodecError

# The compression codes of the record batch format.
_CODEC_NONE, _CODEC_GZIP, _CODEC_SNAPPY, _CODEC_LZ4, _CODEC_ZSTD = range(5)
_CHUNK_BYTES = 2**16
_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16


def decompress_chunks(codec: int, payload: bytes) -> Iterator[bytes]:
    """Yield the decompressed `payload` in non-empty chunks."""
    if codec not in _DECODERS:
        raise UnsupportedCodecError(f"unknown compression codec {codec}")
    return filter(None, _DECODERS[codec](payload))


def _decode_gzip(payload: bytes) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=io.BytesIO(payload)) as stream:
        yield from iter(partial(stream.read, _CHUNK_BYTES), b"")


def _decode_snappy(payload: bytes) -> Iterator[bytes]:
    """A snappy block cannot be decoded in parts, but it expands by a factor of 22 at most."""
    if not payload.startswith(_XERIAL_MAGIC):
        yield snappy.decompress(payload)
        return
    stream = io.BytesIO(payload)
    stream.seek(_XERIAL_HEADER_BYTES)
    while length_prefix := stream.read(4):
        yield snappy.decompress(stream.read(int.from_bytes(length_prefix)))


def _decode_lz4(payload: bytes) -> Iterator[bytes]:
    context = lz4.frame.create_decompression_context()
    remaining = memoryview(payload)
    while True:
        chunk, read_count, _ = lz4.frame.decompress_chunk(context, remaining, _CHUNK_BYTES)
        yield chunk
        remaining = remaining[read_count:]
        if not remaining and len(chunk) < _CHUNK_BYTES:
            return


def _decode_zstd(payload: bytes) -> Iterator[bytes]:
    with zstandard.ZstdDecompressor().stream_reader(payload, read_across_frames=True) as stream:
        yield from iter(partial(stream.read, _CHUNK_BYTES), b"")


_DECODERS: dict[int, Callable[[bytes], Iterator[bytes]]] = {
    _CODEC_NONE: lambda payload: iter([payload]),
    _CODEC_GZIP: _decode_gzip,
    _CODEC_SNAPPY: _decode_snappy,
    _CODEC_LZ4: _decode_lz4,
    _CODEC_ZSTD: _decode_zstd,
}
