"""Fixtures that read files. Each file argument is a path, or content to write to `data.csv`."""

import pytest

from streamer.errors import InvalidInput
from streamer.ingest.files.reader import read_baskets, read_events
from streamer.settings.file_settings import FileSettings
from tests.support import file_fixtures

write_file = file_fixtures.write_file


@pytest.fixture
def report_lines():
    """The summary lines that `load_baskets` and `load_events` have reported."""
    return []


@pytest.fixture
def load_baskets(write_file, report_lines):
    """Return a function that reads files as a list of item sets."""

    def load_baskets(*files, **settings):
        paths = [write_file(file) if isinstance(file, str | bytes) else file for file in files]
        return list(map(set, read_baskets(paths, FileSettings(**settings), report_lines.append)))

    return load_baskets


@pytest.fixture
def load_events(write_file, report_lines):
    """Return a function that reads files as a list of events."""

    def load_events(*files, **settings):
        paths = [write_file(file) if isinstance(file, str | bytes) else file for file in files]
        file_events = read_events(paths, FileSettings(**settings), report_lines.append)
        events = [event for batch in file_events.iterate_batches(2) for event in batch]
        assert len(file_events) == len(events)
        return events

    return load_events


@pytest.fixture
def get_error(load_events):
    """Return a function that expects files to be rejected, and returns the error message."""

    def get_error(*files, **settings):
        with pytest.raises(InvalidInput) as error_info:
            load_events(*files, **settings)
        return str(error_info.value)

    return get_error
