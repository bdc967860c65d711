"""Reads CSV and TSV. The template's columns tell which line is the header, and what separates."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import TextIO

from formcast.cli.console import FileError
from formcast.cli.row import Row, unreadable
from formcast.cli.template import Template, folded

HEAD_LINES = 200
"""How far down the header may be."""

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\0"
_LONGEST_CELL = 1 << 22


@dataclass(frozen=True, slots=True)
class Header:
    names: tuple[str, ...]
    separator: str
    lines: int
    """How many lines it and all above it take."""


def find_header(head: Sequence[str], template: Template) -> Header | None:
    """The first record among the file's first lines that has all of the template's columns."""
    found = [header for header in _candidates(head) if not template.missing_from(header.names)]
    if not found:
        return None
    first = min(found, key=lambda header: (header.lines, -_width(header), -len(header.names)))
    if _width(first) > 1:
        return first
    # A title such as "Tickets" may stand just above a header that has a column of that name.
    for header in found:
        below = next((line for line in head[header.lines :] if line.strip()), "")
        is_table = len(_split(below, header.separator)) == len(header.names)
        if _width(header) > 1 and header.lines <= first.lines + 3 and is_table:
            return header
    return first if len(first.names) > 1 else Header(first.names, _NO_SEPARATOR, first.lines)


def missing_columns(name: str, head: Sequence[str], template: Template) -> FileError:
    """The error for a table with no header that fits."""
    nearest = max(
        _candidates(head[:20]),
        key=lambda h: (-len(template.missing_from(h.names)), _width(h) > 1, -h.lines, _width(h)),
    )
    return FileError(
        f"{name} has no column {', '.join(map(repr, template.missing_from(nearest.names)))}. "
        f"Line {nearest.lines} has {', '.join(map(repr, filter(None, nearest.names))):.300}: "
        "name those in the template, or add a header"
    )


def table_rows(name: str, text: TextIO, header: Header, template: Template) -> Iterator[Row]:
    names = _distinct(name, header.names, template)
    lines = islice(enumerate(text, 1), header.lines, None)
    for number, source, cells in _records(lines, header):
        if cells is None:
            yield unreadable(number, source, "a quote is out of place, or is never closed")
        elif any(cells[len(names) :]):
            cause = f"{len(cells)} cells under {len(names)} columns; is a cell missing its quotes?"
            yield unreadable(number, source, cause)
        elif any(cells) and not _is_furniture(cells, header):
            filled = zip_longest(names, header.names, cells[: len(names)], fillvalue="")
            yield Row({key: cell for key, written, cell in filled if written or cell})


def _candidates(head: Sequence[str]) -> Iterator[Header]:
    csv.field_size_limit(_LONGEST_CELL)
    hint = re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE) if head else None
    for separator in hint[1] if hint else _SEPARATORS:
        reader = csv.reader(head, delimiter=separator, skipinitialspace=separator != " ")
        try:
            for cells in reader:
                if any(names := _tidied(cells)):
                    yield Header(tuple(names), separator, reader.line_num)
        except csv.Error:
            continue


def _width(header: Header) -> int:
    return sum(map(bool, header.names))


def _is_furniture(cells: list[str], header: Header) -> bool:
    """Whether this is the header again, as where exports were joined, or a Markdown fence."""
    return cells == ["```"] or (_width(header) > 1 and tuple(cells) == header.names)


def _distinct(name: str, written: Sequence[str], template: Template) -> list[str]:
    """A name of its own for each column."""
    used = {folded(column) for column in template.columns}
    counts: Counter[str] = Counter()
    names = []
    for place, column in enumerate(written, 1):
        counts[column] += 1
        if column and counts[column] > 1 and folded(column) in used:
            raise FileError(f"{name} has two columns named {column!r}: rename one")
        is_own = column and counts[column] == 1
        names.append(column if is_own else f"{column or 'column'} ({place})")
    return names


def _records(
    lines: Iterator[tuple[int, str]], header: Header
) -> Iterator[tuple[int, str, list[str] | None]]:
    """Each record's first line number, text and cells. A stray quote spoils only its own line."""
    waiting: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while line := (waiting.popleft() if waiting else next(lines, None)):
            taken.append(line)
            yield line[1]

    while True:
        try:
            for cells in _reader(feed(), header.separator):
                yield taken[0][0], "".join(line for _, line in taken), _tidied(cells)
                taken.clear()
            return
        except csv.Error:
            number, line = taken[0]
            waiting.extendleft(reversed(taken[1:]))
            taken.clear()
            yield number, line, _mended(line, header)


def _mended(line: str, header: Header) -> list[str] | None:
    """The cells of a line that breaks CSV's rules on quotes in one of the common ways."""
    separator = header.separator
    unpadded = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line)
    readings = [_split(unpadded, separator), _split(line.replace('\\"', '""'), separator)]
    if separator == "\t" or line.count('"') % 2 == 0:
        # Tab-separated and hand-written files often use a quote as an ordinary character.
        readings.append(_tidied(line.split(separator)))
    return next((cells for cells in readings if len(cells) == len(header.names)), None)


def _split(line: str, separator: str) -> list[str]:
    try:
        return _tidied(next(_reader([line], separator)))
    except csv.Error:
        return []


def _reader(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=True)


def _tidied(cells: Iterable[str]) -> list[str]:
    return [cell.strip().removeprefix("\ufeff") for cell in cells]
