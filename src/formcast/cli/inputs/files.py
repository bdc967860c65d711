"""Text files as people save them: in any common encoding, with or without a byte-order mark."""

import codecs
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from formcast import limits
from formcast.cli.console import FileError, tell
from formcast.errors import LimitError, OptionError

_BLOCK = 1 << 16
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a spreadsheet workbook or a zip archive: save or unpack it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook: save it as CSV",
    b"\x1f\x8b": "compressed: unpack it first",
    b"PAR1": "a Parquet file: save it as CSV or JSON Lines",
    b"%PDF-": "a PDF: extract its text first",
}
_NOT_WESTERN = re.compile(
    rb"[\x81-\x84\x86-\x90\x9a\x9b\x9d-\x9f\xa4-\xa6\xa8\xac\xaf\xb3\xb8\xb9\xd0\xd5\xde\xf0\xfe]"
    rb"|[\xc0-\xff]{3}|[\xc2-\xdf][\x80-\x90\xa1-\xba]|[\xe2\xef][\x80-\xbf]{2}"
)
"""Bytes that are rare in Windows-1252, but common in UTF-8 and in other old code pages."""


class TextFile:
    """An open file that can be read from its start again and again."""

    def __init__(self, name: str, data: BinaryIO, encoding: str | None) -> None:
        self.name = name
        self._data = data
        self._stamp = self._current_stamp()
        self._encoding = self._settle_encoding(encoding)

    @contextmanager
    def reading(self) -> Iterator[TextIO]:
        """The text from its start, without the byte-order mark, and with "\\n" for line ends."""
        self._data.seek(0)
        text = io.TextIOWrapper(self._data, self._encoding)
        try:
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        finally:
            if not self._data.closed:
                text.detach()

    def ensure_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise FileError(f"{self.name} changed while it was being read: work on a copy")

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._data.fileno())
        return status.st_size, status.st_mtime_ns

    def _settle_encoding(self, given: str | None) -> str:
        head = next(self._blocks(), b"")
        for magic, kind in _NOT_TEXT.items():
            if head.startswith(magic):
                raise FileError(f"{self.name} is {kind}")
        marked = next((name for mark, name in _MARKS if head.startswith(mark)), None)
        encoding = given or marked or _wide_encoding(head) or "utf-8"
        line = self._undecodable_line(encoding)
        if line is None:
            return encoding
        if encoding == "utf-8" and not (given or marked) and self._looks_western():
            tell(f"{self.name} is not UTF-8, so it is read as Windows-1252; see --encoding")
            return "cp1252"
        raise FileError(
            f"{self.name}, line {line}: the encoding is not {encoding.upper()}. Save the file as "
            "UTF-8, or name its encoding, as in --encoding cp1252 (Western) or cp1250 (Central "
            "European)"
        )

    def _undecodable_line(self, encoding: str) -> int | None:
        try:
            "".encode(encoding)
            decoder = codecs.getincrementaldecoder(encoding)()
        except LookupError:
            raise OptionError(f"--encoding {encoding} is unknown: try utf-8 or cp1252") from None
        line = 1
        try:
            for block in self._blocks():
                text = decoder.decode(block)
                if "\0" in text:
                    line += text.count("\n", 0, text.index("\0"))
                    raise FileError(f"{self.name}, line {line}: a NUL byte; is this a text file?")
                line += text.count("\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            return line + error.object.count(b"\n", 0, error.start)
        except UnicodeError:
            return line
        return None

    def _looks_western(self) -> bool:
        return not any(b"\0" in block or _NOT_WESTERN.search(block) for block in self._blocks())

    def _blocks(self) -> Iterator[bytes]:
        self._data.seek(0)
        return iter(lambda: self._data.read(_BLOCK), b"")


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextFile]:
    """The file at `path`; "-" is standard input."""
    is_stdin = str(path) == "-"
    with ExitStack() as stack:
        try:
            data: BinaryIO = sys.stdin.buffer if is_stdin else stack.enter_context(path.open("rb"))
            if not data.seekable():
                pipe, data = data, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, data)
                data.flush()
            file = TextFile("standard input" if is_stdin else str(path), data, encoding)
        except OSError as error:
            raise FileError(f"cannot read {path}: {error.strerror}") from None
        yield file


def without_end_mark(lines: Iterable[str]) -> Iterator[str]:
    """The lines, less the Ctrl-Z with which DOS programs end a file."""
    for line in lines:
        yield line.replace("\x1a\n", "\n").rstrip("\x1a")


def read_source(path: Path) -> str:
    """All of a schema or grammar."""
    with open_text(path) as file, file.reading() as text:
        source = text.read(limits.MAX_SOURCE_BYTES + 1)
    if len(source) > limits.MAX_SOURCE_BYTES:
        raise LimitError(f"{path} is over {limits.MAX_SOURCE_BYTES:,} bytes long")
    if not source.strip():
        raise FileError(f"{path} is empty")
    return source


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32 without a mark, told by the zeros in its first, ASCII, characters."""
    zeros = tuple(byte == 0 for byte in head[:4])
    return {
        (False, True, False, True): "utf-16-le",
        (True, False, True, False): "utf-16-be",
        (False, True, True, True): "utf-32-le",
        (True, True, True, False): "utf-32-be",
    }.get(zeros)  # type: ignore[arg-type]
