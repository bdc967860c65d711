"""Writes a job's results as a workbook: a sheet of its rows, and one for each list of records."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from formcast.files.errors import FileError
from formcast.files.export.columns import Cell, Column, Place, Tables, TableShape, utf16_length
from formcast.files.export.inference import FORMATS, schema_of
from formcast.files.remarks import listed, log
from formcast.files.results.reader import Results
from formcast.files.subschema import Subschema

_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH, _NAME_LENGTH = 1 << 20, 1 << 14, (1 << 15) - 1, 31
_DIGITS = 15
_FIRST_DAY = "1900-03-01"
"""Excel has no dates before 1900, and spreadsheets disagree on the first two months of it."""
_TIMES: dict[str, tuple[Callable[[str], Any], str]] = {
    "date": (date.fromisoformat, "yyyy-mm-dd"),
    "date-time": (datetime.fromisoformat, "yyyy-mm-dd hh:mm:ss"),
    "time": (time.fromisoformat, "hh:mm:ss"),
}
_CONTROL = "[\0-\x08\x0b-\x1f\ufffe\uffff]"
_TO_ESCAPE = re.compile(f"{_CONTROL}|_(?=x[0-9A-Fa-f]{{4}}(_|{_CONTROL}))")


def write_workbook(results: Results, path: Path) -> None:
    import xlsxwriter
    from xlsxwriter.exceptions import XlsxFileError

    tables = Tables(results, split_lists=True)
    for table in tables.by_place.values():
        if excess := _excess(table):
            raise FileError(
                f"{results.name} is too large for a workbook, since the sheet {table.name!r:.40} "
                f"would have {excess}: export it to .csv or .parquet"
            )
    schema = schema_of(results)
    options = {"constant_memory": True, "nan_inf_to_errors": True, "use_zip64": True}
    book = xlsxwriter.Workbook(path, options | {"tmpdir": path.parent})
    style = cache(lambda **properties: book.add_format(properties))
    sheets: dict[Place, _Sheet] = {}
    for place, table in tables.by_place.items():
        sheet = book.add_worksheet(_sheet_name(table.name, book), _worksheet_class())
        sheets[place] = _Sheet(sheet, table, Subschema(schema).at(*place), style)
    for place, cells in tables:
        sheets[place].append(cells)
    try:
        book.close()
    except XlsxFileError as error:
        raise OSError(getattr(error.args[0], "strerror", error)) from error
    columns = (column for table in tables.by_place.values() for column in table.columns)
    if long := [column.name for column in columns if _continuations(column)]:
        log.warning(
            f"a cell holds {_CELL_LENGTH:,} characters, so longer text in {listed(long)} is "
            "continued in the last columns of its sheet"
        )


class _Sheet:
    """Takes a table's rows in order, and keeps only the last one in memory."""

    def __init__(
        self, sheet: Any, table: TableShape, schema: Subschema, style: Callable[..., Any]
    ) -> None:
        self._sheet, self._style, self._row = sheet, style, 0
        self._formats = [
            schema.at(*column.key[1:]).string_format if column.key[0] == "output" else None
            for column in table.columns
        ]
        names = [column.name for column in table.columns]
        # For each column, the places on the sheet of its cell and of that cell's continuations.
        self._places: list[list[int]] = []
        for place, column in enumerate(table.columns):
            more = range(_continuations(column))
            self._places.append([place, *(len(names) + part for part in more)])
            names += [f"{column.name} (part {part + 2})" for part in more]
            longest = min(column.longest, 12) if column.kind is float else column.longest
            sheet.set_column(place, place, min(max(longest, len(column.name)) + 5, 60))
        for place, name in enumerate(names):
            sheet.write_string(0, place, name, style(bold=True))
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, table.rows, len(names) - 1)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})

    def append(self, cells: list[Cell]) -> None:
        self._row += 1
        for cell, kind, places in zip(cells, self._formats, self._places, strict=True):
            if not isinstance(cell, str):
                self._sheet.write(self._row, places[0], cell)
            elif typed := _typed(cell, kind):
                self._sheet.write(self._row, places[0], typed[0], self._style(num_format=typed[1]))
            else:
                # Unlike `write`, this makes no formula or link of any text.
                for place, piece in zip(places, _pieces(cell, _CELL_LENGTH), strict=False):
                    self._sheet.write_string(self._row, place, piece)


def _typed(text: str, kind: str | None) -> tuple[Any, str] | None:
    """The number or date that `text` spells, and its number format, if a cell can hold it."""
    if kind not in FORMATS or not FORMATS[kind].fullmatch(text):
        return None
    whole, point, decimals = text.removesuffix("Z").partition(".")
    shown_decimals = point + "0" * len(decimals)
    if kind == "decimal":
        is_exact = len(whole.lstrip("-0") + decimals) <= _DIGITS
        return (float(text), f"0{shown_decimals}") if is_exact else None
    parse, number_format = _TIMES[kind]
    with suppress(ValueError):
        value = parse(text.removesuffix("Z"))
        # A cell has no time zone, and keeps milliseconds.
        is_exact = not getattr(value, "tzinfo", None) and not decimals[3:].strip("0")
        if is_exact and (kind == "time" or text >= _FIRST_DAY):
            return value, number_format + shown_decimals[:4] + '" UTC"' * text.endswith("Z")
    return None


def _pieces(text: str, length: int) -> Iterator[str]:
    """`text` in pieces of at most `length` UTF-16 units, which is what a workbook counts."""
    start = 0
    while start < len(text):
        units = text[start : start + length].encode("utf-16-le")[: 2 * length]
        piece = units.decode("utf-16-le", "ignore")
        yield piece
        start += len(piece)


def _continuations(column: Column) -> int:
    # A piece is one unit short where it would end in the middle of an emoji.
    return math.ceil(max(column.longest - _CELL_LENGTH, 0) / (_CELL_LENGTH - 1))


def _excess(table: TableShape) -> str | None:
    if table.rows >= _SHEET_ROWS:
        return f"over {_SHEET_ROWS - 1:,} rows"
    if sum(1 + _continuations(column) for column in table.columns) > _SHEET_COLUMNS:
        return f"over {_SHEET_COLUMNS:,} columns"
    if any(
        utf16_length(f"{it.name} (part {_SHEET_COLUMNS})") > _CELL_LENGTH for it in table.columns
    ):
        return "a column's name that is too long for a cell"
    return None


def _sheet_name(name: str, book: Any) -> str:
    """As near to `name` as Excel allows. It keeps "History" for itself."""
    taken = {"history", *(sheet.name.casefold() for sheet in book.worksheets())}
    allowed = re.sub(rf"[\[\]:*?/\\'\t\n]|{_CONTROL}", "_", name)
    endings = (f" ({number})" if number > 1 else "" for number in count(1))
    names = (next(_pieces(allowed, _NAME_LENGTH - len(ending))) + ending for ending in endings)
    return next(name for name in names if name.casefold() not in taken)


@cache
def _worksheet_class() -> type:
    """A worksheet that escapes any text rightly.

    A workbook spells a control character as in `_x001B_`, so in text that looks like such an escape
    the underscore is escaped. XlsxWriter misses the second of two that overlap: `_x0020_x0020_`.
    """
    from xlsxwriter.worksheet import Worksheet

    def escaped(value: object) -> str:
        return _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", str(value))

    return type("Worksheet", (Worksheet,), {"_escape_control_characters": staticmethod(escaped)})
