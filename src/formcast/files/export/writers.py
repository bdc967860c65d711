"""Writes a job's results as CSV or Parquet, a few rows at a time."""

import csv
import re
from itertools import islice
from pathlib import Path

from formcast.files.export.columns import MAIN, Cell, Tables
from formcast.files.results.reader import Results

_FORMULA = re.compile(r"(?![-+]\d+([.,]\d+)*\Z|[-+]\Z)(\s*[-+=@]|[\t\r])")
"""The start of a CSV cell that a spreadsheet would run. A signed number is not one."""
_GROUP_ROWS = 4096


def write_csv(results: Results, path: Path) -> None:
    tables = Tables(results)
    # Without the byte-order mark, Excel takes the file for Windows-1252.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_csv_cell(column.name) for column in tables.by_place[MAIN].columns)
        writer.writerows(map(_csv_cell, row) for _, row in tables)


def _csv_cell(cell: Cell) -> Cell:
    if isinstance(cell, bool):
        return "true" if cell else "false"
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def without_guard(text: str) -> str:
    """A cell of an exported CSV file, less the `'` that keeps a spreadsheet from running it."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text[1:]) else text


def write_parquet(results: Results, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    tables = Tables(results)
    types = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
    columns = tables.by_place[MAIN].columns
    schema = pa.schema([(column.name, types[column.kind]) for column in columns])
    rows = (row for _, row in tables)
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        while group := list(islice(rows, _GROUP_ROWS)):
            writer.write_table(pa.table(list(map(list, zip(*group, strict=True))), schema=schema))
