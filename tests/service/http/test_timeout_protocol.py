"""Fails if uvicorn changes the private API that `TimeoutHttpProtocol` relies on."""

import asyncio
import inspect
import re
from pathlib import Path

import pytest
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

import streamer
from streamer.service.http.timeout_protocol import TimeoutHttpProtocol

OVERRIDE_NAMES = [name for name in vars(TimeoutHttpProtocol) if not name.startswith("_")]


@pytest.mark.parametrize("name", OVERRIDE_NAMES)
def test_protocol_override_matches_uvicorn_method(name):
    override, original = vars(TimeoutHttpProtocol)[name], vars(HttpToolsProtocol)[name]
    assert list(inspect.signature(override).parameters) == list(
        inspect.signature(original).parameters
    )


def test_protocol_inherited_members_exist():
    async def check_members():
        protocol = TimeoutHttpProtocol(
            client_timeout=1,
            config=uvicorn.Config(lambda scope, receive, send: None, log_config=None),
            server_state=ServerState(),
            app_state={},
        )
        assert protocol.loop is asyncio.get_running_loop()
        assert protocol.transport is None
        assert len(inspect.signature(protocol.send_400_response).parameters) == 1

    asyncio.run(check_members())


def test_uvicorn_submodules_are_imported_only_by_timeout_protocol():
    importers = [
        path.name
        for path in Path(streamer.__file__).parent.rglob("*.py")
        if re.search(r"(from|import) uvicorn\.", path.read_text())
    ]
    assert importers == ["timeout_protocol.py"]
