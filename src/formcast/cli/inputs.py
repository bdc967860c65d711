"""A batch job's input: which format it is in, and its rows."""

import hashlib
from collections.abc import Callable, Iterator
from enum import StrEnum
from itertools import islice
from pathlib import PurePath
from typing import TextIO

from formcast.cli import json_rows, tables
from formcast.cli.console import FileError, json_line
from formcast.cli.files import TextFile
from formcast.cli.row import Row
from formcast.cli.template import Template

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
        self._read = self._choose_reader(form)
        self.count, self.digest = self._survey()

    def __iter__(self) -> Iterator[Row]:
        with self.file.reading() as text:
            yield from self._read(text)

    def _choose_reader(self, form: Format | None) -> Callable[[TextIO], Iterator[Row]]:
        name, template = self.file.name, self.template
        with self.file.reading() as text:
            head = list(islice(_lines_of(text.read(_HEAD_CHARACTERS)), tables.HEAD_LINES))
        form = form or _SUFFIXES.get(PurePath(name).suffix.lower()) or _guess(head, template)
        if form is Format.JSON:
            if json_rows.is_line_by_line(head):
                return lambda text: json_rows.line_rows(text, template)
            return lambda text: json_rows.streamed_rows(name, text, template)
        if form is Format.TABLE and (header := tables.find_header(head, template)):
            return lambda text: tables.table_rows(name, text, header, template)
        if form is Format.TABLE and any(line.strip(' \t\n,;|"') for line in head):
            raise tables.missing_columns(name, head, template)
        if form is Format.TABLE:
            return lambda text: iter(())
        if len(template.columns) > 1:
            raise FileError(f"{name} is read as plain lines, so the template can name one column")
        return lambda text: (
            Row({template.columns[0]: cell}) for line in text if (cell := line.strip())
        )

    def _survey(self) -> tuple[int, str]:
        """The number of rows, and a hash of them that does not depend on how they were saved."""
        digest = hashlib.sha256()
        count = 0
        first: Row | None = None
        usable = False
        for row in self:
            count += 1
            first = first or row
            usable = usable or not (row.error or self.template.missing_from(row.cells))
            digest.update(json_line(row.cells))
        if first is None:
            raise FileError(f"{self.file.name} has no rows")
        if not usable:
            raise FileError(f"{self.file.name} has no row that can be used: {self._fault(first)}")
        return count, digest.hexdigest()

    def _fault(self, row: Row) -> str:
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
    header = tables.find_header(head, template)
    if header and len(header.names) > 1:
        # In prose, a word between commas may happen to be a column's name.
        below = [line for line in head[header.lines :] if line.strip()][:10]
        if 2 * sum(header.separator in line for line in below) >= len(below):
            return Format.TABLE
    has_tabs = len(lines) > 1 and all("\t" in line.strip() for line in lines[:5])
    return Format.TABLE if has_tabs or len(template.columns) > 1 else Format.LINES
