"""What the command says, and the statuses that it exits with."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from formcast.errors import BudgetError, FormcastError
from formcast.files.remarks import log


class Status(IntEnum):
    DONE = 0
    ERROR = 1
    ROWS_FAILED = 3
    INTERRUPTED = 130


def tell(message: str) -> None:
    """A remark for the person, kept apart from the results."""
    print(f"formcast: {message}", file=sys.stderr, flush=True)


def worded(error: FormcastError) -> str:
    """The error's message, with the command's options in the place of the library's."""
    if not isinstance(error, BudgetError):
        return str(error)
    message = str(error).replace('on_limit="close"', "--on-limit close")
    return re.sub(r"\bmax_tokens\b=?", lambda it: "--max-tokens" + " " * ("=" in it[0]), message)


@contextmanager
def telling_remarks() -> Iterator[None]:
    """Shows what the readers of files log, in the same way as the command's own remarks."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("formcast: %(message)s"))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
