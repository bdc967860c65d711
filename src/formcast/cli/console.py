"""What the command says, and the statuses that it exits with."""

import json
import sys
from enum import IntEnum
from typing import Any

from formcast.errors import FormcastError, OutputError


class Status(IntEnum):
    DONE = 0
    ERROR = 1
    ROWS_FAILED = 3
    INTERRUPTED = 130


class FileError(FormcastError):
    """A file cannot be read or written."""


def tell(message: str) -> None:
    """A remark for the person, kept apart from the results."""
    print(f"formcast: {message}", file=sys.stderr, flush=True)


def json_line(value: Any) -> bytes:
    """`value` as one line of JSON in UTF-8, for any reader's idea of a line."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    # A lone surrogate has no UTF-8, and its backslash escape is also its JSON escape.
    return f"{text}\n".encode(errors="backslashreplace")


def jsonable(value: Any) -> Any:
    """An instance of any output type as dicts, lists, strings and numbers."""
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(value, inf_nan_mode="null", fallback=str)
    except ValueError as error:
        raise OutputError(f"the value cannot be written as JSON: {error}") from error


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
