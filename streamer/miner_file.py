"""Saves the state of a `Miner` to a file, and reads it back.

As in the service's store, the file has the baskets and not the itemsets, which are mined again.
"""

import dataclasses
import os
import tempfile
import zlib
from datetime import timedelta
from fractions import Fraction
from pathlib import Path
from typing import Any

import msgspec

from streamer.errors import InvalidInput
from streamer.model.format_v1 import SavedMiner
from streamer.settings.fields import format_duration_setting
from streamer.settings.mining_settings import IncrementalSettings

_MAGIC = b"streamer miner\n"
_FORMAT_VERSION = 1


def encode_settings(settings: IncrementalSettings) -> dict[str, Any]:
    """Return every setting as a plain value, so that a later default cannot change it."""
    values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    for name, value in values.items():
        if isinstance(value, Fraction):
            values[name] = float(value)
        elif isinstance(value, timedelta):
            values[name] = format_duration_setting(value)
    return {name: value for name, value in values.items() if value is not None}


def write_miner_file(path: Path, state: SavedMiner) -> None:
    """Replace `path` atomically, with a file that only its owner can read."""
    data = msgspec.msgpack.encode(state)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete_on_close=False) as file:
        file.writelines((_MAGIC, bytes([_FORMAT_VERSION]), zlib.crc32(data).to_bytes(4), data))
        file.flush()
        os.fsync(file.fileno())
        Path(file.name).replace(path)


def read_miner_file(path: Path) -> SavedMiner:
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise InvalidInput(f"{path} was not written by Miner.save")
        version, checksum, data = int.from_bytes(file.read(1)), file.read(4), file.read()
    if version > _FORMAT_VERSION:
        raise InvalidInput(f"{path} has format {version}, which needs a later release of streamer")
    if zlib.crc32(data).to_bytes(4) != checksum or not data:
        raise InvalidInput(f"{path} is truncated or corrupt: it fails its checksum")
    return msgspec.msgpack.decode(data, type=SavedMiner)
