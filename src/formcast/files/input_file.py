"""Opens a file, a pipe or gzip as bytes that can be read twice, and turns them into text."""

import gzip
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path, PurePath
from typing import IO, Any

from formcast.files.errors import FileError
from formcast.files.messages import log

HEAD_LINES = 200
"""How many lines tell a file's layout."""
_BLOCK = 1 << 16
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_ADVICE = "Save it as UTF-8 text or as .xlsx, or name its encoding, as in --encoding cp1250"


class InputFile:
    def __init__(self, name: str, data: IO[bytes], encoding: str | None) -> None:
        self.name = name
        self.suffix = PurePath(name.lower().removesuffix(".gz")).suffix
        self.data = data
        self.magic = _magic(data)
        self._given = encoding
        self._stamp = self._current_stamp()

    def lines(self, longest: int = -1) -> Iterator[str]:
        """Each line with its "\\n", or in pieces if it is over `longest` characters long."""
        number, encoding = 1, self._encoding
        try:
            with self._text(encoding) as text:
                for line in iter(partial(text.readline, longest), ""):
                    if _UNDECODED.search(line):
                        raise UnicodeError
                    # Joined files have a byte-order mark in the middle, and DOS's end in Ctrl-Z.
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
        with self._text("utf-8") as text:
            blocks = iter(partial(text.read, _BLOCK), "")
            block = next((b for b in blocks if not b.isascii() or "\0" in b), "")
        first = re.search("[^\x01-\x7f]", block)
        if not (first and _UNDECODED.match(first[0])):
            return "utf-8"
        from charset_normalizer import from_bytes

        # Old code pages cannot be told apart in a few words, so only the commonest is on offer.
        # It is judged by the lines with accents, which those of plain ASCII would drown.
        lines = [line for line in block.split("\n") if "\0" in block or not line.isascii()]
        sample = "\n".join(lines).encode(errors="surrogateescape")[:_BLOCK]
        found = from_bytes(
            sample, cp_isolation=_WIDE if "\0" in block else ["cp1252"], threshold=1
        ).best()
        if found is None:
            raise FileError(f"{self.name} is not UTF-8, and its encoding is unclear. {_ADVICE}")
        if found.encoding == "cp1252":
            word = re.findall(r"\w*[^\0-\x7f]\S*", str(found))[0]
            log.warning(
                f"{self.name} is read as Windows-1252. If {word!r:.40} is wrong, give --encoding"
            )
        return found.encoding

    def _text(self, encoding: str) -> IO[str]:
        descriptor = self.data.fileno()
        os.lseek(descriptor, 0, os.SEEK_SET)
        return open(descriptor, encoding=encoding, errors="surrogateescape", closefd=False)

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self.data.fileno())
        return status.st_size, status.st_mtime_ns


@contextmanager
def open_input(path: Path, encoding: str | None = None) -> Iterator[InputFile]:
    """The file at `path`; "-" is standard input."""
    is_stdin = str(path) == "-"
    name = "standard input" if is_stdin else str(path)
    with ExitStack() as stack:

        def copied(source: Any) -> IO[bytes]:
            copy = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source, copy)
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
