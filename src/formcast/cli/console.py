"""What the command says, and the statuses that it exits with."""

import json
import sys
from collections.abc import Iterable
from enum import IntEnum
from typing import Any

from formcast.errors import FormcastError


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


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    return f"{', '.join(repr(name) for name in names if name):.300}"
