"""Opens a file, a pipe or gzip as bytes that can be read twice, and turns them into text."""

import gzip
import io
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import IO, Any

from formcast.files.encoding import detect_encoding
from formcast.files.errors import FileError
from formcast.files.remarks import log

HEAD_LINES = 200
"""How many lines tell a file's layout."""
_BLOCK = 1 << 20
_UNDECODED = re.compile("[\udc80-\udcff]")
_ADVICE = "Save it as UTF-8 text or as .xlsx, or name its encoding, as in --encoding cp1250"


class InputFile:
    def __init__(self, name: str, data: IO[bytes], encoding: str | None) -> None:
        self.name = name
        self.suffix = PurePath(name.lower().removesuffix(".gz")).suffix
        self.data = data
        self.magic = _magic(data)
        """The first four bytes."""
        self._given = encoding
        self._stamp = self._current_stamp()

    def lines(self, longest: int = -1) -> Iterator[str]:
        """Each line with its "\\n", or in pieces if it is over `longest` characters long."""
        number, encoding = 1, self._encoding
        try:
            with io.TextIOWrapper(self._reopened(), encoding, "surrogateescape") as text:
                for line in iter(partial(text.readline, longest), ""):
                    if _UNDECODED.search(line):
                        raise UnicodeError
                    # Databases pad a field with NULs, joined files have a byte-order mark in the
                    # middle, and those of DOS end in Ctrl-Z.
                    line = line.replace("\0", "")
                    yield line.removeprefix("\ufeff").replace("\x1a\n", "\n").rstrip("\x1a")
                    number += line.endswith("\n")
        except UnicodeError:
            raise FileError(f"{self.name}, line {number}: not {encoding} text. {_ADVICE}") from None
        except LookupError:
            raise FileError(f"--encoding {encoding} is unknown: try utf-8 or cp1252") from None

    def ensure_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise FileError(f"{self.name} changed while it was being read: work on a copy")

    @cached_property
    def _encoding(self) -> str:
        if self._given:
            return self._given
        with self._reopened() as data:
            encoding = detect_encoding(data)
        if not encoding.startswith("utf"):
            with io.TextIOWrapper(self._reopened(), encoding, "replace") as text:
                words = (word for line in text for word in line.split() if not word.isascii())
                word = next(words, "")
            log.warning(
                f"{self.name} is read as {encoding}. If {word!r:.40} is wrong, give --encoding"
            )
        return encoding

    def _reopened(self) -> IO[bytes]:
        """The bytes from their start. Closing them leaves the file open."""
        descriptor = self.data.fileno()
        os.lseek(descriptor, 0, os.SEEK_SET)
        return open(descriptor, "rb", closefd=False)

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self.data.fileno())
        return status.st_size, status.st_mtime_ns


@contextmanager
def open_input(
    path: Path, encoding: str | None = None, max_bytes: int | None = None
) -> Iterator[InputFile]:
    """The file at `path`; "-" is standard input. A pipe or gzip is cut off past `max_bytes`."""
    is_stdin = str(path) == "-"
    name = "standard input" if is_stdin else str(path)
    with ExitStack() as stack:

        def copied(source: Any) -> IO[bytes]:
            copy = stack.enter_context(tempfile.TemporaryFile())
            while (max_bytes is None or copy.tell() <= max_bytes) and (
                block := source.read(_BLOCK)
            ):
                copy.write(block)
            copy.flush()
            return copy

        try:
            data: IO[bytes] = sys.stdin.buffer if is_stdin else stack.enter_context(path.open("rb"))
            data = data if data.seekable() else copied(data)
            if _magic(data).startswith(b"\x1f\x8b"):
                data = copied(gzip.GzipFile(fileobj=data, mode="rb"))
        except (EOFError, OSError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise FileError(f"cannot read {name}: {cause}") from None
        yield InputFile(name, data, encoding)


def _magic(data: IO[bytes]) -> bytes:
    data.seek(0)
    start = data.read(4)
    data.seek(0)
    return start
