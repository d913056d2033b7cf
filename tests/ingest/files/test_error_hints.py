import pickle

import pytest

from streamer.errors import InvalidInput
from streamer.ingest.files.errors import FileInputError, Hint, format_message, prefix_errors


@pytest.mark.parametrize(
    ("hint", "flags", "keywords"),
    [
        (Hint(item=None), "--item", "item"),
        (Hint(time_format="%d %b"), "--time-format '%d %b'", "time_format='%d %b'"),
        (Hint(header=False, basket="1"), "--no-header --basket 1", "header=False, basket='1'"),
        ([Hint(header=True), Hint(split=",")], "--header or --split ,", "header=True or split=','"),
    ],
)
def test_format_message_renders_hint_as_flags_or_keywords(hint, flags, keywords):
    error = FileInputError(t"row {1200:,} has {'--x'!r}: add {hint}")
    assert str(error) == f"row 1,200 has '--x': add {flags}"
    assert format_message(error, as_keywords=True) == f"row 1,200 has '--x': add {keywords}"


def test_prefix_errors_preserves_hints_through_pickling():
    with pytest.raises(InvalidInput) as error_info, prefix_errors("a.csv"):
        raise FileInputError(t"add {Hint(layout='onehot')}")
    error = pickle.loads(pickle.dumps(error_info.value))
    assert str(error) == "a.csv: add --layout onehot"
    assert format_message(error, as_keywords=True) == "a.csv: add layout='onehot'"
