"""The rows of a sheet of an .xlsx workbook, with each cell as the sheet shows it."""

import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

from formcast.files.errors import FileError
from formcast.files.input_file import HEAD_LINES, InputFile
from formcast.files.messages import listed, log
from formcast.files.number_formats import shown
from formcast.files.row import InputRow, folded
from formcast.files.tables import Record, header_of, headers, table_rows

_ESCAPE = re.compile("_x(00[01][0-9A-Fa-f])_")
"""How a workbook spells a control character."""


def sheet_reader(
    file: InputFile, columns: Sequence[str], sheet: str | None, header_row: int | None
) -> Callable[[], Iterator[InputRow]]:
    """Reads the sheet of that name, or else the first visible one that has `columns`."""
    if not file.magic.startswith(b"PK"):
        raise FileError(
            f"{file.name} is not an .xlsx workbook. If it is an .xls, or has a password, save it "
            "as .xlsx without one; if it is text, leave out --sheet"
        )
    book = _Workbook(file)
    heads = {
        title: list(islice(book.records(title), header_row or HEAD_LINES))
        for title in book.titles(sheet)
    }
    found = [title for title, head in heads.items() if headers(head, columns, header_row)]
    title, *others = found or heads
    name = f"{file.name} (sheet {title!r})"
    if others:
        fit = "have the columns too: choose with --sheet" if found else "lack the columns too"
        log.warning(f"{name} is read. The sheets {listed(others)} {fit}")
    header = header_of(name, heads[title], columns, header_row)
    return lambda: table_rows(islice(book.records(title), header.number, None), header)


class _Workbook:
    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._values = self._load(data_only=True)

    def titles(self, wanted: str | None) -> list[str]:
        sheets = self._values.worksheets
        titles = [sheet.title for sheet in sheets]
        if wanted is None:
            found = [sheet.title for sheet in sheets if sheet.sheet_state == "visible"]
        else:
            found = [t for t in titles if t == wanted or folded(t) == folded(wanted)]
        if not found:
            raise FileError(
                f"{self._file.name} has no sheet {'in view' if wanted is None else repr(wanted)}: "
                f"give --sheet one of {listed(titles)}"
            )
        return [title for title in found if title == wanted] or found

    def records(self, title: str) -> Iterator[Record]:
        """One for each row of the sheet, the empty ones too."""
        formulas = None
        for number, cells in self._rows(self._values, title):
            texts, doubt = [_text(cell) for cell in cells], None
            # A formula that no spreadsheet has computed looks like a cell with nothing but a style.
            if blanks := [place for place, cell in enumerate(cells) if _is_blank(cell)]:
                formulas = formulas or self._rows(self._formulas, title)
                written = next(row for at, row in formulas if at == number)
                for place in blanks:
                    if (cell := written[place]).data_type == "f":
                        texts[place] = str(getattr(cell.value, "text", cell.value))
                        doubt = (
                            f"{cell.coordinate} has no saved result, so its formula is read as "
                            "text: open the workbook in a spreadsheet, and save it"
                        )
            while texts and not texts[-1]:
                texts.pop()
            yield Record(number, texts, doubt=doubt)

    @cached_property
    def _formulas(self) -> Any:
        return self._load(data_only=False)

    def _load(self, *, data_only: bool) -> Any:
        import openpyxl

        with self._reading():
            return openpyxl.load_workbook(
                self._file.data, read_only=True, data_only=data_only, keep_links=False
            )

    def _rows(self, book: Any, title: str) -> Iterator[tuple[int, Any]]:
        # Some programs store a wrong size for the sheet, which would cut rows off.
        book[title].reset_dimensions()
        rows = enumerate(book[title].iter_rows(), 1)
        while True:
            with self._reading():
                row = next(rows, None)
            if row is None:
                return
            yield row

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """openpyxl warns of features that it drops, and raises almost anything on a bad file."""
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except Exception as error:
            raise FileError(
                f"{self._file.name} cannot be read as a workbook ({error}): save it as .xlsx or "
                "as CSV; if it is a zip archive, unpack it"
            ) from None


def _text(cell: Any) -> str:
    if cell.value is None:
        return ""
    if isinstance(cell.value, str):
        text = _ESCAPE.sub(lambda code: chr(int(code[1], 16)), cell.value)
        return re.sub("\r\n?", "\n", text).strip()
    return shown(cell.value, cell.number_format)


def _is_blank(cell: Any) -> bool:
    """Whether the cell is in the file with no value. One that is not there has no coordinate."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")
