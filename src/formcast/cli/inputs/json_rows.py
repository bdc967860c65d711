"""Reads JSON Lines, a JSON array, or JSON values one after another, a little at a time."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, TextIO

from formcast.cli.console import FileError
from formcast.cli.inputs.row import InputRow, unreadable
from formcast.cli.inputs.template import Template

_BLOCK = 1 << 16
_LONGEST_VALUE = 1 << 24
_SPACE = re.compile(r"\s*")


def _finite(text: str) -> float | None:
    """NaN and Infinity, which data frames write for a missing value, are not JSON."""
    return number if math.isfinite(number := float(text)) else None


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)


def is_line_by_line(head: list[str]) -> bool:
    """Whether the file that starts with these lines has one value to a line."""
    lines = [line for line in head if not _is_blank(line)]
    if lines and lines[0].lstrip().startswith("["):
        return False
    if lines and lines[0].rstrip().endswith("}") and lines[0].count("{") == lines[0].count("}"):
        return True
    # An indented file has lines that close a value; one bad row in JSON Lines is cut short.
    return not any(line.lstrip().startswith("}") or line.strip() == "{" for line in lines)


def line_rows(lines: Iterable[str], template: Template) -> Iterator[InputRow]:
    for number, line in enumerate(lines, 1):
        if _is_blank(line):
            continue
        try:
            value = _DECODER.decode(line.strip().strip("\ufeff").removesuffix(","))
        except (RecursionError, ValueError) as error:
            yield unreadable(number, line, f"not JSON: {getattr(error, 'msg', error)}")
        else:
            yield from _row(value, template)


def streamed_rows(name: str, text: TextIO, template: Template) -> Iterator[InputRow]:
    stream = _Stream(name, text)
    in_array = stream.take("[")
    while not (stream.take("]") if in_array else stream.ended()):
        yield from _row(stream.value(), template)
        if not stream.take(",") and in_array and stream.peek() != "]":
            stream.fail("a , or ] is missing")
    if not stream.ended():
        stream.fail("more follows the array; give one array, or an object on each line")


def holds_columns(cells: dict[str, Any]) -> bool:
    """Whether an object is a table stored by columns: in lists, or in objects by row label."""
    columns = list(cells.values())
    if all(isinstance(column, list) for column in columns):
        return len({len(column) for column in columns}) == 1
    if not all(isinstance(c, dict) and c and c.keys() == columns[0].keys() for c in columns):
        return False
    return len(columns) > 1 or all(label.isdigit() for label in columns[0])


def _is_blank(line: str) -> bool:
    """Whether a line is empty, a comment, or the fence around text copied from Markdown."""
    return not line.strip(" \t\n\xa0\ufeff\x1a") or line.lstrip().startswith(("#", "//", "```"))


def _row(value: Any, template: Template) -> Iterator[InputRow]:
    """The value as a row, unless it is empty."""
    if value in (None, "", {}):
        return
    if isinstance(value, dict):
        yield InputRow(value)
    elif isinstance(value, str) and len(template.columns) == 1:
        yield InputRow({template.columns[0]: value})
    else:
        yield InputRow({"value": value}, "the row is not a JSON object")


class _Stream:
    """A place in a long JSON text, of which only the part near that place is held."""

    def __init__(self, name: str, text: TextIO) -> None:
        self._name = name
        self._text = text
        self._held = ""
        self._at = 0
        self._lines_before = 0

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            space = _SPACE.match(self._held, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._held) or not self._read_more():
                return self._held[self._at : self._at + 1]

    def ended(self) -> bool:
        return self.peek() in ("", "\x1a")

    def take(self, char: str) -> bool:
        found = self.peek() == char
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._held, self._at)
            except json.JSONDecodeError as error:
                if len(self._held) > _LONGEST_VALUE or not self._read_more():
                    self._at = error.pos
                    self.fail(error.msg.removesuffix(" at"))
            except (RecursionError, ValueError) as error:
                self.fail(str(error))
            else:
                # A number at the very end of what is held may go on.
                if end < len(self._held) - 2 or not self._read_more():
                    self._at = end
                    return value

    def fail(self, cause: str) -> NoReturn:
        line = self._lines_before + self._held.count("\n", 0, self._at) + 1
        raise FileError(f"{self._name}, line {line}: not valid JSON: {cause}")

    def _read_more(self) -> bool:
        more = self._text.read(max(_BLOCK, len(self._held) - self._at))
        if more:
            self._lines_before += self._held.count("\n", 0, self._at)
            self._held, self._at = self._held[self._at :] + more, 0
        return bool(more)
