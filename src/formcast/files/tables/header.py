"""Finds the header of a text table or a sheet, and names the cells below it.

The header is the widest line that has the columns asked for. So with `text`, it is `id,text` and
not a title `Text` above that.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import takewhile, zip_longest
from typing import NamedTuple

from formcast.files.errors import FileError
from formcast.files.remarks import listed, log
from formcast.files.tables.row import InputRow, missing, unreadable


class Record(NamedTuple):
    """A line of a table, or several where a cell has line breaks."""

    number: int
    """That of its first line, from 1."""
    cells: list[str]
    text: str = ""
    error: str | None = None
    doubt: str | None = None
    faults: Mapping[int, str] = {}
    """By place, why a cell could not be read."""

    @property
    def width(self) -> int:
        """The number of cells, less the empty ones at the end."""
        return max((place for place, cell in enumerate(self.cells, 1) if cell), default=0)


def header_candidates(
    head: list[Record], columns: Sequence[str], given: int | None
) -> list[Record]:
    """The records that have all of `columns` and are not data, widest first; or line `given`."""
    found = (
        record
        for place, record in enumerate(head)
        if not missing(columns, record.cells)
        and (record.number == given if given else not _is_data(record, head[:place], columns))
    )
    return sorted(found, key=lambda record: -record.width)


def _is_data(record: Record, above: list[Record], columns: Sequence[str]) -> bool:
    """Whether it goes on from the lines above, as "3,text" does in a table of channels."""
    peers = list(takewhile(lambda upper: upper.width >= record.width, reversed(above)))
    is_prose = bool(above and above[-1].width) and f", {columns[0]}" in record.text
    return is_prose or len(peers) > (0 if any(map(str.isdigit, record.cells)) else 2)


def header_of(name: str, head: list[Record], columns: Sequence[str], given: int | None) -> Record:
    """The header, with a remark wherever another line could be meant."""
    if not (found := header_candidates(head, columns, given)):
        raise FileError(f"{name} {_why_no_header(head, columns, given)}, or see --header-row")
    header = found[0]
    for column in header.cells:
        if column and header.cells.count(column) > 1 and not missing([column], columns):
            raise FileError(f"{name} has two columns named {column!r}: rename one")
    if not given and any(record.width or record.error for record in head[: head.index(header)]):
        log.warning(
            f"{name}: line {header.number} is the header, so the lines above it are skipped"
        )
    for other in [r for r in found if r.number > header.number and not _repeats(r, header)][:1]:
        log.warning(
            f"{name}: line {other.number} is read as a row; if it is the header, give --header-row"
        )
    return header


def _why_no_header(head: list[Record], columns: Sequence[str], given: int | None) -> str:
    """For an error. It shows the line near the top that is most like a header."""
    numbers = [given] if given else sorted({record.number for record in head if record.width})[:5]
    near = [record for record in head if record.number in numbers and record.width]
    if not near:
        return "has no rows, or none where its header should be: add them"
    best = min(near, key=lambda record: (len(missing(columns, record.cells)), -record.width))
    if not (absent := listed(missing(columns, best.cells))):
        return f"has the columns only on line {best.number}, which looks like a row: add a header"
    return f"has no column {absent}. Line {best.number} has {listed(best.cells)}: name one of those"


def _repeats(record: Record, header: Record) -> bool:
    """Whether it is the header again, as where exports were joined."""
    return record.cells == header.cells and sum(map(bool, header.cells)) > 1


def table_rows(records: Iterable[Record], header: Record) -> Iterator[InputRow]:
    name_of = cache(partial(_column_name, header.cells))
    for record in records:
        if record.error:
            yield unreadable(record.number, record.text, record.error)
        elif record.width and not _repeats(record, header):
            pairs = enumerate(zip_longest(header.cells, record.cells, fillvalue=""))
            cells = {name_of(place): cell for place, (name, cell) in pairs if name or cell}
            faults = {name_of(place): why for place, why in record.faults.items()}
            yield InputRow(cells, doubt=record.doubt, faults=faults)


def _column_name(written: list[str], place: int) -> str:
    """A name of its own, also for a column that has none or another's."""
    name = "".join(written[place : place + 1])
    if not name or name in written[:place]:
        name = f"{name or 'column'} ({place + 1})"
        while name in written:
            name += "'"
    return name
