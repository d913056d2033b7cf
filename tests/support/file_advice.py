"""Reads a file as a user would: with no flags, then with those that the error suggests."""

import re
import shlex

from streamer.errors import InvalidInput
from streamer.ingest.files.reader import read_baskets
from streamer.settings.file_settings import FileSettings


def parse_advice(message):
    """Return the settings of each suggestion in an error `message`, in order."""
    suggestions = []
    for flags in re.findall(r"^  [\w ]+: add (.*)$", message, re.MULTILINE):
        settings, words = {}, shlex.split(flags)
        while words:
            name = words.pop(0).removeprefix("--").replace("-", "_")
            if name.removeprefix("no_") in ("header", "fill_down"):
                settings[name.removeprefix("no_")] = not name.startswith("no_")
            else:
                settings[name] = words.pop(0)
        suggestions.append(settings)
    return suggestions


def read_sets(path, **settings):
    return list(map(set, read_baskets([path], FileSettings(**settings))))


def read_with_advice(path, **settings):
    """Return the one reading of `path`, or if it is rejected, that of each suggestion."""
    try:
        return [read_sets(path, **settings)]
    except InvalidInput as error:
        suggestions = parse_advice(str(error))
    return [read_sets(path, **settings | suggestion) for suggestion in suggestions]
