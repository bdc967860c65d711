"""Writes a job's results as CSV, a workbook or Parquet, a few rows at a time."""

import csv
import re
from itertools import islice
from pathlib import Path
from typing import Any

from formcast.files.errors import FileError
from formcast.files.export.columns import Cell, Table
from formcast.files.export.results import Results
from formcast.files.messages import counted, log

_FORMULA = re.compile(r"(?![-+]\d+([.,]\d+)*\Z|[-+]\Z)(\s*[-+=@]|[\t\r])")
"""The start of a CSV cell that a spreadsheet would run. A signed number is not one."""
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1 << 20, 1 << 14, (1 << 15) - 1
_GROUP_ROWS = 4096


def write_csv(results: Results, path: Path) -> None:
    table = Table(results)
    # Without the byte-order mark, Excel takes the file for Windows-1252.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_csv_cell(column.name) for column in table.columns)
        writer.writerows(map(_csv_cell, row) for row in table)


def _csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, bool):
        return "true" if cell else "false"
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def write_workbook(results: Results, path: Path) -> None:
    import xlsxwriter
    from xlsxwriter.exceptions import XlsxFileError

    table = Table(results)
    if len(results) >= _SHEET_ROWS or len(table.columns) > _SHEET_COLUMNS:
        raise FileError(f"{results.name} is too large for a sheet: export it to .csv or .parquet")
    book = xlsxwriter.Workbook(path, {"constant_memory": True, "nan_inf_to_errors": True})
    sheet, bold = book.add_worksheet("Results"), book.add_format({"bold": True})
    for place, cells in enumerate(zip(*islice(table, 100), strict=True)):
        widest = max(len(str(cell or "")) for cell in (table.columns[place].name, *cells))
        sheet.set_column(place, place, min(widest + 4, 60))
        _write_text(sheet, 0, place, table.columns[place].name, bold)
    cut = 0
    for number, row in enumerate(table, 1):
        for place, cell in enumerate(row):
            if isinstance(cell, str) and cell:
                cut += _write_text(sheet, number, place, cell)
            else:
                sheet.write(number, place, cell)
    sheet.freeze_panes(1, 0)
    sheet.autofilter(0, 0, len(results), len(table.columns) - 1)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    try:
        book.close()
    except XlsxFileError as error:
        raise OSError(getattr(error.args[0], "strerror", error)) from error
    if cut:
        log.warning(
            f"{counted(cut, 'cell')} had to be cut to a sheet's {_CELL_LENGTH:,} characters: "
            ".csv and .parquet hold all of the text"
        )


def _write_text(sheet: Any, row: int, column: int, text: str, *style: Any) -> bool:
    """Writes text that is no formula, link or markup. Gives whether it was too long."""
    # A sheet counts in UTF-16.
    kept = text.encode("utf-16-le")[: 2 * _CELL_LENGTH].decode("utf-16-le", "ignore")
    if kept.startswith("<r>") and kept.endswith("</r>"):
        # XlsxWriter would take this for its own rich text, and write it unescaped.
        sheet.write_rich_string(row, column, kept[0], kept[1], kept[2:], *style)
    else:
        sheet.write_string(row, column, kept, *style)
    return kept != text


def write_parquet(results: Results, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = Table(results)
    types = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
    schema = pa.schema([(column.name, types[column.kind]) for column in table.columns])
    rows = iter(table)
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, _GROUP_ROWS)):
            writer.write_table(pa.table(list(map(list, zip(*group, strict=True))), schema=schema))
