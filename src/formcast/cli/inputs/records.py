"""Splits separated text into records, also where it breaks CSV's rules on quotes."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeAlias

_LONGEST_CELL = 1 << 22
_LONGEST_BROKEN_CELL = 200
"""In lines."""

_Reading: TypeAlias = tuple[list[str], list[str] | None]
"""A record's lines, and its cells if they are known."""


class Record(NamedTuple):
    number: int
    """That of its first line, from 1."""
    lines: Sequence[str]
    cells: list[str] | None
    """`None` if its quotes leave no sure way to split it."""

    @property
    def last(self) -> int:
        return self.number + len(self.lines) - 1


@dataclass(frozen=True, slots=True)
class Layout:
    """How a table's rows are written."""

    separator: str
    columns: int
    spaced: bool
    """Whether a space follows the separator."""

    def are_rows(self, lines: Sequence[str]) -> bool:
        """Whether the lines of one record look more like a row each."""
        first, others = lines[0], [line for line in lines[1:] if line.strip()]
        alike = sum(self.is_like(line, first) for line in others)
        return self.is_like(first, first) and 2 * alike > len(others)

    def is_like(self, line: str, row: str) -> bool:
        """Whether `line` could start a row of the kind that `row` starts, and is not prose."""
        if self.columns == 1:
            return False
        key, _, rest = line.partition(self.separator)
        counts = (len(loosely(line, self.separator)), line.count(self.separator) + 1)
        return (
            (self.columns in counts or rest.startswith('"'))
            and (self.spaced or not is_spaced(line, self.separator))
            and _has_digit(key) == _has_digit(row.partition(self.separator)[0])
        )


def records(lines: Iterable[str], layout: Layout, start: int = 1) -> Iterator[Record]:
    """A stray quote spoils only its own record."""
    return _split(lines, layout.separator, start, partial(_mended, layout))


def loose_records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    """For a table of unknown layout: each line of a broken record stands alone."""
    return _split(lines, separator, 1, lambda _, taken: (taken[:1], loosely(taken[0], separator)))


def loosely(line: str, separator: str) -> list[str]:
    """The cells of one line, whatever its quotes."""
    return _cells([line], separator, strict=False) or []


def is_spaced(line: str, separator: str) -> bool:
    """Whether the first separator is written as punctuation is, with a space after it."""
    rest = line.partition(separator)[2]
    return separator in ",;" and rest.startswith(" ")


class _Lines:
    """Lines that can be read again and again, until they are dropped."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._unread = iter(lines)
        self._held: deque[str] = deque()

    def __iter__(self) -> Iterator[str]:
        yield from self._held
        for line in self._unread:
            self._held.append(line)
            yield line

    def has_more(self) -> bool:
        return next(iter(self), None) is not None

    def drop(self, count: int) -> None:
        for _ in range(count):
            self._held.popleft()


def _split(
    lines: Iterable[str],
    separator: str,
    start: int,
    if_broken: Callable[[_Lines, list[str]], _Reading],
) -> Iterator[Record]:
    source = _Lines(lines)
    while source.has_more():
        taken, cells = _record(source, separator)
        if cells is None:
            taken, cells = if_broken(source, taken)
        yield Record(start, taken, cells)
        source.drop(len(taken))
        start += len(taken)


def _record(source: Iterable[str], separator: str, mend: Callable[[str], str] = str) -> _Reading:
    """The next record's lines, as far as CSV's rules take it, and its cells if it keeps them."""
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in source:
            taken.append(line)
            yield mend(line)

    return taken, _cells(feed(), separator, strict=True)


def _mended(layout: Layout, source: _Lines, taken: list[str]) -> _Reading:
    """A record that breaks the rules, with its cells if it does so in one of the common ways."""
    separator = layout.separator
    padding = re.compile(rf'" +(?={re.escape(separator)}|$)')
    mends: list[Callable[[str], str]] = [
        lambda line: padding.sub('"', line),
        lambda line: line.replace('\\"', '""'),
        lambda line: padding.sub('"', line.replace('\\"', '""')),
    ]
    for mend in mends:
        if any(mend(line) != line for line in taken):
            lines, cells = _record(source, separator, mend)
            if cells and len(cells) == layout.columns and not layout.are_rows(lines):
                return lines, cells
    lines = _broken_lines(source, layout)
    # Tab-separated and hand-written files often use a quote as an ordinary character.
    if len(lines) == 1 and (separator == "\t" or lines[0].count('"') % 2 == 0):
        cells = _tidied(lines[0].split(separator))
        if len(cells) == layout.columns:
            return lines, cells
    return lines, None


def _broken_lines(source: _Lines, layout: Layout) -> list[str]:
    """The first line; and if a quote closes a cell before the next row, all up to that quote."""
    separator = re.escape(layout.separator)
    closing = re.compile(rf'" *(?:{separator}|$)')
    first, *others = islice(source, _LONGEST_BROKEN_CELL)
    end, quotes = 0, first.count('"')
    for place, line in enumerate(others, 1):
        if layout.is_like(line, first) or (line.startswith('"') and (end or quotes % 2 == 0)):
            break
        quotes += line.count('"')
        if closing.search(line):
            end = place
            if quotes % 2 == 0:
                break
    # Without a separator, nothing but the count of quotes tells a row from a part of one.
    if layout.columns == 1 and (first.count('"') % 2 == 0 or quotes % 2):
        end = 0
    return [first, *others[:end]]


def _cells(lines: Iterable[str], separator: str, *, strict: bool) -> list[str] | None:
    csv.field_size_limit(_LONGEST_CELL)
    skip = separator != " "
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=skip, strict=strict)
    try:
        return _tidied(next(reader))
    except csv.Error:
        return None


def _tidied(cells: Iterable[str]) -> list[str]:
    return [cell.strip().removeprefix("\ufeff") for cell in cells]


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))
