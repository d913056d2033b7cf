"""Input errors that suggest settings, rendered as command-line flags or as keyword arguments."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from string.templatelib import Interpolation, Template, convert

import polars as pl

from streamer.errors import InvalidInput


class Hint(dict[str, str | bool | None]):
    """Suggested values by setting name. A value of None refers to the setting itself."""


class FileInputError(InvalidInput):
    """An error whose argument is a template string. `str()` renders its hints as flags.

    The template may interpolate a `Hint`, a list of alternatives, a template or another such error.
    """

    def __str__(self) -> str:
        return format_message(self, as_keywords=False)


class AmbiguousInput(FileInputError):
    """The input has several readings. Each of `candidates` may select one, the likeliest first.

    `add_advice` tries the candidates, and adds those that work to the message.
    """

    def __init__(self, reason: Template, candidates: Sequence[Hint] = ()) -> None:
        super().__init__(reason)
        self.candidates = candidates


def format_message(part: object, *, as_keywords: bool) -> str:
    """Render an error or a part of its template, with hints as keyword arguments or as flags."""
    match part:
        case Hint() if as_keywords:
            return ", ".join(k if v is None else f"{k}={v!r}" for k, v in part.items())
        case Hint():
            return " ".join(_format_flag(k.replace("_", "-"), v) for k, v in part.items())
        case FileInputError(args=(value,)) | Interpolation(value, _, None, ""):
            return format_message(value, as_keywords=as_keywords)
        case Interpolation(value, _, conversion, format_spec):
            return format(convert(value, conversion), format_spec)
        case Template() | list():
            separator = " or " if isinstance(part, list) else ""
            return separator.join(format_message(child, as_keywords=as_keywords) for child in part)
    return str(part)


def _format_flag(name: str, value: str | bool | None) -> str:
    flag = f"--no-{name}" if value is False else f"--{name}"
    return f"{flag} {shlex.quote(value)}" if isinstance(value, str) else flag


@contextmanager
def prefix_errors(input_name: str) -> Iterator[None]:
    """Re-raise input and Polars errors with `input_name` as the prefix of their message."""
    try:
        yield
    except InvalidInput as error:
        raise FileInputError(t"{input_name}: {error}") from None
    except pl.exceptions.PolarsError as error:
        raise InvalidInput(f"{input_name}: cannot be read: {str(error).splitlines()[0]}") from None
