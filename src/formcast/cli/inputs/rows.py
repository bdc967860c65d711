"""A batch job's input: which format it is in, and its rows."""

import hashlib
from collections.abc import Callable, Iterator
from enum import StrEnum
from itertools import islice
from pathlib import PurePath
from typing import TextIO

from formcast.cli.console import FileError, counted, json_line, tell
from formcast.cli.inputs import headers, json_rows, tables
from formcast.cli.inputs.files import TextFile, without_end_mark
from formcast.cli.inputs.row import InputRow
from formcast.cli.inputs.template import Template

_HEAD_CHARACTERS = 1 << 20


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    LINES = "lines"


_SUFFIXES = {
    ".csv": Format.TABLE,
    ".tab": Format.TABLE,
    ".tsv": Format.TABLE,
    ".json": Format.JSON,
    ".jsonl": Format.JSON,
    ".ndjson": Format.JSON,
}


class Input:
    """Reads the whole file once when made, so that a fault in it shows before any model runs."""

    def __init__(self, file: TextFile, template: Template, form: Format | None = None) -> None:
        self.file = file
        self.template = template
        with file.reading() as text:
            lines = without_end_mark(_lines_of(text.read(_HEAD_CHARACTERS)))
            self._head = list(islice(lines, headers.HEAD_LINES))
        self._suffix = PurePath(file.name).suffix.lower()
        self._read = self._choose_reader(form or _SUFFIXES.get(self._suffix))
        self.count, self.digest = self._survey()

    def __iter__(self) -> Iterator[InputRow]:
        with self.file.reading() as text:
            yield from self._read(text)

    def _choose_reader(self, form: Format | None) -> Callable[[TextIO], Iterator[InputRow]]:
        name, template, head = self.file.name, self.template, self._head
        form = form or _guess(head, template)
        if form is Format.TABLE:
            return self._table_reader()
        if form is Format.JSON:
            if json_rows.is_line_by_line(head):
                return lambda text: json_rows.line_rows(without_end_mark(text), template)
            return lambda text: json_rows.streamed_rows(name, text, template)
        if len(template.columns) > 1:
            raise FileError(f"{name} is read as plain lines, so the template can name one column")
        return lambda text: (
            InputRow({template.columns[0]: cell})
            for line in without_end_mark(text)
            if (cell := line.strip())
        )

    def _table_reader(self) -> Callable[[TextIO], Iterator[InputRow]]:
        name, template = self.file.name, self.template
        header = headers.find_header(self._head, template)
        if header is None:
            with self.file.reading() as text:
                if not any(line.strip(' \t\n,;|"\x1a') for line in text):
                    raise FileError(f"{name} has no rows")
            raise headers.missing_columns(name, self._head, template)
        for remark in header.remarks:
            tell(f"{name}: {remark}")
        return lambda text: tables.table_rows(name, without_end_mark(text), header, template)

    def _survey(self) -> tuple[int, str]:
        """The number of rows, and a hash of them that does not depend on how they were saved."""
        digest = hashlib.sha256()
        count = doubts = 0
        first: InputRow | None = None
        doubt = None
        usable = False
        for row in self:
            count += 1
            first, doubt = first or row, doubt or row.doubt
            doubts += row.doubt is not None
            usable = usable or not (row.error or self.template.missing_from(row.cells))
            digest.update(json_line(row.cells))
        if first is None:
            raise FileError(f"{self.file.name} has no rows")
        if not usable:
            raise FileError(f"{self.file.name} has no row that can be used: {self._fault(first)}")
        if count == 1 and json_rows.holds_columns(first.cells):
            self._refuse_columns()
        if doubt:
            others = f" (and {counted(doubts - 1, 'row')} more like it)" if doubts > 1 else ""
            tell(f"{self.file.name}: {doubt}{others}")
        return count, digest.hexdigest()

    def _refuse_columns(self) -> None:
        """Refuses a lone object of columns, unless the file says that an object is a row."""
        if "".join(self._head).lstrip().startswith("["):
            return
        message = (
            f"{self.file.name} is one object that seems to hold columns. Save an object for each "
            'row, as pandas does with orient="records"; if it is one row, put it within [ ]'
        )
        if self._suffix not in (".jsonl", ".ndjson"):
            raise FileError(message)
        tell(message)

    def _fault(self, row: InputRow) -> str:
        if row.error:
            return row.error
        missing = ", ".join(map(repr, self.template.missing_from(row.cells)))
        lists = [key for key, value in row.cells.items() if isinstance(value, list)]
        advice = f"; if the rows are in {lists[0]!r}, give that array alone" if lists else ""
        return f"the first has no {missing}, only {', '.join(map(repr, row.cells)):.300}{advice}"


def _lines_of(text: str) -> Iterator[str]:
    return (f"{line}\n" for line in text.split("\n"))


def _guess(head: list[str], template: Template) -> Format:
    """The format of a file whose name does not tell."""
    lines = [line for line in head if line.strip()]
    start = "".join("".join(lines[:2]).split())
    if start.startswith(('{"', "[{", '["')):
        return Format.JSON
    header = headers.find_header(head, template)
    is_ruled = len(lines) > 1 and "|" in lines[0] and headers.is_rule(lines[1])
    if is_ruled or (header and header.is_plainly_a_table):
        return Format.TABLE
    has_tabs = len(lines) > 1 and all("\t" in line.strip() for line in lines[:5])
    return Format.TABLE if has_tabs or len(template.columns) > 1 else Format.LINES
