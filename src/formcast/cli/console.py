"""Results go to standard output, and all else to standard error."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from enum import IntEnum
from typing import Any, TextIO

from formcast.errors import BudgetError, FormcastError
from formcast.files.json_lines import json_line
from formcast.files.remarks import log

stdout: ContextVar[TextIO] = ContextVar("stdout")
"""The real standard output, while a command runs."""


class Status(IntEnum):
    DONE = 0
    ERROR = 1
    ROWS_FAILED = 3
    INTERRUPTED = 130


@contextmanager
def command_streams() -> Iterator[None]:
    """Goes around a command. It shows what the readers of files log, as `tell` would.

    A `--type` is the user's own code, which may print from any thread. So `sys.stdout` is pointed
    at standard error, and only `show` and a job's log write to the real one.
    """
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("formcast: %(message)s"))
    log.addHandler(handler)
    stdout.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        log.removeHandler(handler)


def show(result: str) -> None:
    print(result, file=stdout.get(), flush=True)


def show_json(result: Any) -> None:
    """As one line of UTF-8, whatever the locale."""
    stdout.get().buffer.write(json_line(result))
    stdout.get().buffer.flush()


def tell(message: str) -> None:
    """A remark for the user, which is no result."""
    print(f"formcast: {message}", file=sys.stderr, flush=True)


def message_of(error: FormcastError) -> str:
    """The error's message, with the command's options in the place of the library's."""
    if not isinstance(error, BudgetError):
        return str(error)
    message = str(error).replace('on_limit="close"', "--on-limit close")
    return re.sub(r"\bmax_tokens\b=?", lambda it: "--max-tokens" + " " * ("=" in it[0]), message)
