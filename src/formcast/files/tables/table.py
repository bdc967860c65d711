"""`Table`: the rows of a file in any format. They are checked once, and then read as needed."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from formcast.files.errors import FileError
from formcast.files.input_file import InputFile
from formcast.files.json_lines import json_line
from formcast.files.office.package import OLE_MAGIC, ZIP_MAGIC
from formcast.files.remarks import counted, listed, log
from formcast.files.tables.delimited import TextTable
from formcast.files.tables.json_rows import json_rows
from formcast.files.tables.parquet import parquet_rows
from formcast.files.tables.row import InputRow, TableFormat, TableOptions, missing
from formcast.files.tables.workbook import sheet_reader


class Table:
    """Reads the whole file once when made, so that a fault in it shows before any model runs."""

    def __init__(
        self,
        file: InputFile,
        columns: Sequence[str],
        options: TableOptions,
        *,
        may_be_empty: bool = False,
    ) -> None:
        self.file, self.columns, self.options = file, columns, options
        self._read = _reader(file, columns, options)
        self.count = doubts = 0
        digest, first, doubt, is_usable = hashlib.sha256(), None, None, False
        for row in self:
            self.count, doubts = self.count + 1, doubts + bool(row.doubt)
            first, doubt = first or row, doubt or row.doubt
            is_usable = is_usable or not (row.fault(columns) or missing(columns, row.cells))
            digest.update(json_line(row.cells))
        self.digest = digest.hexdigest()
        """A hash of the rows, which does not depend on how they were saved."""
        if first is None and not may_be_empty:
            raise FileError(f"{file.name} has no rows")
        if first is not None and not is_usable:
            raise FileError(
                f"{file.name} has no row that can be used: {_why_unusable(first, columns)}"
            )
        if doubt:
            log.warning(f"{file.name}: {doubt} ({counted(doubts, 'such row')})")

    def __iter__(self) -> Iterator[InputRow]:
        return self._read()

    def paths(self) -> list[Path]:
        return [Path(self.file.name)]


def _why_unusable(row: InputRow, columns: Sequence[str]) -> str:
    absent, present = listed(missing(columns, row.cells)), listed(row.cells)
    lists = [key for key, value in row.cells.items() if isinstance(value, list)]
    advice = f"; if the rows are in {lists[0]!r}, give that array alone" if lists else ""
    return row.fault(columns) or f"the first has no {absent}, only {present}{advice}"


def _reader(
    file: InputFile, columns: Sequence[str], options: TableOptions
) -> Callable[[], Iterator[InputRow]]:
    if file.magic in (ZIP_MAGIC, OLE_MAGIC) or options.sheet is not None:
        return sheet_reader(file, columns, options)
    if file.magic == b"PAR1":
        return lambda: parquet_rows(file)
    form = options.form or (
        TableFormat.TABLE if options.header_row else _detect_format(file, columns)
    )
    if form is TableFormat.TABLE:
        return TextTable(file, columns, options.header_row).reader()
    if form is TableFormat.JSON:
        return lambda: json_rows(file, columns)
    return lambda: (InputRow({columns[0]: text}) for text in map(str.strip, file.lines()) if text)


def _detect_format(file: InputFile, columns: Sequence[str]) -> TableFormat:
    if file.suffix in (".csv", ".tab", ".tsv"):
        return TableFormat.TABLE
    lines = list(islice(filter(None, map(str.strip, file.lines(1 << 16))), 5))
    start = "".join("".join(lines[:2]).split())
    if file.suffix in (".json", ".jsonl", ".ndjson") or start.startswith(('{"', "[{", '["')):
        return TableFormat.JSON
    is_ruled = len(lines) > 1 and (all("\t" in line for line in lines) or "-|" in lines[1])
    is_table = is_ruled or len(columns) > 1 or TextTable(file, columns, None).looks_like_table()
    return TableFormat.TABLE if is_table else TableFormat.LINES
