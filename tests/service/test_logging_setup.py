import json
import logging

from streamer.service.logging_setup import _Formatter

MESSAGE = "tea\n\x1b[2Jerror forged"


def format_message(as_json):
    record = logging.makeLogRecord({"msg": "%s", "args": (MESSAGE,), "levelname": "INFO"})
    return _Formatter(as_json).format(record)


def test_text_formatter_escapes_control_characters():
    assert format_message(as_json=False).endswith(r"info    tea\n\x1b[2Jerror forged")


def test_json_formatter_escapes_control_characters():
    line = format_message(as_json=True)
    assert line.isprintable(), line
    assert json.loads(line)["message"] == MESSAGE
