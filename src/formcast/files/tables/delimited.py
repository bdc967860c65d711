"""CSV, TSV and Markdown tables. A stray quote spoils only its own row."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, takewhile, tee

from formcast.files.input_file import HEAD_LINES, InputFile
from formcast.files.tables.header import Record, header_candidates, header_of, table_rows
from formcast.files.tables.row import InputRow

_LONGEST_CELL = 1 << 22
_FRAME = re.compile(r"[\s|:+-]*(---|:-|-:)[\s|:+-]*|(\|-+)+\|\s*|\(\d+ rows?\)\s*")
"""What Markdown or a database's shell draws around a table."""


class TextTable:
    """Tries each separator, and keeps the one that splits the earliest header."""

    def __init__(self, file: InputFile, columns: Sequence[str], header_row: int | None) -> None:
        self._file, self._columns, self._given = file, columns, header_row
        lines = list(islice(file.lines(_LONGEST_CELL), HEAD_LINES + (header_row or 0)))
        hint = re.match(r'(?i)"?sep=([^"\n])"?\s*$', "".join(lines[:1]))
        heads = {s: list(_Dialect(s).records(lines)) for s in (hint[1] if hint else ",;\t|")}
        found = [
            (h, s) for s in heads for h in header_candidates(heads[s], columns, header_row)[:1]
        ]
        found.sort(key=lambda pair: (len(pair[0].cells) == 1, pair[0].number, -pair[0].width))
        self._header, self._separator = found[0] if found else (Record(0, []), "")
        self._head = heads.get(self._separator) or [*chain(*heads.values())]

    def looks_like_table(self) -> bool:
        """Whether most lines below the header have as many cells as it has. Prose does not."""
        width, number = len(self._header.cells), self._header.number
        below = [len(r.cells) for r in self._head if r.number > number and r.width]
        return width > 1 and 2 * below.count(width) > len(below)

    def reader(self) -> Callable[[], Iterator[InputRow]]:
        header = header_of(self._file.name, self._head, self._columns, self._given)
        width, last = len(header.cells), header.number + header.text.rstrip("\n").count("\n")
        # A single column has no separator, so its commas are text.
        split = _Dialect(self._separator if width > 1 else "\0", width, ", " in header.text).records
        return lambda: table_rows(split(islice(self._file.lines(), last, None), last + 1), header)


@dataclass(frozen=True, slots=True)
class _Dialect:
    separator: str
    width: int = 0
    """The number of columns, or 0 while the header is not known."""
    spaced: bool = False
    """Whether the header has a space after its commas, so that rows may have one too."""

    def records(self, lines: Iterable[str], number: int = 1) -> Iterator[Record]:
        while True:
            # Each way of reading looks ahead on its own copy, so a failed one uses no lines up.
            lines, strictly, leniently = tee(lines, 3)
            cells, count = self._split(strictly)
            cells, count = self._salvage(leniently) if cells is None else (cells, count)
            if not (taken := list(islice(lines, count))):
                return
            yield self._record(number, cells, taken)
            number += count

    def _split(self, lines: Iterable[str]) -> tuple[list[str] | None, int]:
        """The next record's cells, if it keeps the rules of CSV, and how many lines it takes."""
        csv.field_size_limit(_LONGEST_CELL)
        skip = self.separator != " "
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=skip, strict=True)
        try:
            return next(reader, []), reader.line_num
        except csv.Error:
            return None, 1

    def _salvage(self, lines: Iterator[str]) -> tuple[list[str] | None, int]:
        """Reads \\" and spaces after a closing quote, or else takes quotes as plain characters."""
        first, *rest = ahead = list(islice(lines, HEAD_LINES))
        padding = re.compile(rf'" +(?={re.escape(self.separator)}|$)')
        cells, count = self._split(padding.sub('"', line.replace('\\"', '""')) for line in ahead)
        if cells and self.width in (0, len(cells)) and not self._are_rows(ahead[:count]):
            return cells, count
        # A broken cell of several lines goes on to the last quote before the next row.
        others = takewhile(lambda line: not self._is_a_row(line), rest)
        count = max((at for at, line in enumerate(others, 2) if '"' in line), default=1)
        cells = first.split(self.separator)
        is_plain = count == 1 and (self.separator == "\t" or first.count('"') % 2 == 0)
        return (cells if is_plain and len(cells) == self.width else None), count

    def _record(self, number: int, cells: list[str] | None, lines: list[str]) -> Record:
        text, last = "".join(lines), number + len(lines) - 1
        if cells is None:
            end = f", in the row that ends on line {last}" * (last > number)
            return Record(number, [], text, f"a quote is out of place, or is never closed{end}")
        if text.strip() == "```" or (self.separator == "|" and _FRAME.fullmatch(text)):
            return Record(number, [])
        record = Record(number, [cell.strip() for cell in cells], text)
        # In Markdown, a cell too many would take the place of the right border.
        if 0 < self.width < record.width + (text.startswith("|") and len(cells) > self.width):
            cause = f"{len(cells)} cells under {self.width} columns; is a cell missing its quotes?"
            return Record(number, [], text, cause)
        doubt = f"quotes make one row of lines {number} to {last}, which look like a row each"
        return record._replace(doubt=doubt) if self._are_rows(lines) else record

    def _are_rows(self, lines: list[str]) -> bool:
        return self.width > 1 and len(lines) > 1 and all(map(self._is_a_row, lines))

    def _is_a_row(self, line: str) -> bool:
        """Whether a line could start a row, rather than go on with the prose of a cell."""
        rest = line.partition(self.separator)[2]
        fits = line.count(self.separator) + 1 >= self.width
        return self.width < 2 or (fits and (self.spaced or not rest.startswith(" ")))
