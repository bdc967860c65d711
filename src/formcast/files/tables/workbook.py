"""The table in a workbook: which sheet it is on, and which of its cells are read."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from formcast.files.errors import FileError
from formcast.files.input_file import HEAD_LINES, InputFile
from formcast.files.office.package import DAMAGE, ZIP_MAGIC
from formcast.files.office.xlsx import Sheet, SheetRow, Workbook
from formcast.files.remarks import counted, listed, log
from formcast.files.tables.header import Record, header_candidates, header_of, table_rows
from formcast.files.tables.row import InputRow, TableOptions, folded, missing


def sheet_reader(
    file: InputFile, columns: Sequence[str], options: TableOptions
) -> Callable[[], Iterator[InputRow]]:
    """Reads the sheet that `options` names, or else the first visible one that has `columns`."""
    if file.magic != ZIP_MAGIC:
        raise FileError(
            f"{file.name} is not an .xlsx workbook. If it is an .xls, or has a password, save it "
            "as .xlsx without one; if it is text, leave out --sheet"
        )
    given = options.header_row
    with _reading(file):
        book = Workbook(file.name, file.data)
        heads = {
            sheet: [_record(row) for row in islice(book.rows(sheet), given or HEAD_LINES)]
            for sheet in _sheets(file, book, options.sheet)
        }
    found = [sheet for sheet, head in heads.items() if header_candidates(head, columns, given)]
    sheet, *others = found or heads
    name = f"{file.name} (sheet {sheet.title!r})"
    titles = listed(it.title for it in others)
    try:
        header = header_of(name, heads[sheet], columns, given)
    except FileError as error:
        if others and not found:
            raise FileError(f"{error}. The sheets {titles} lack the columns too") from None
        raise
    if others:
        log.warning(
            f"{name} is read. The sheets {titles} have the columns too: choose with --sheet"
        )
    return _SheetTable(file, book, sheet, header, columns, options.with_hidden).rows


def first_rows(file: InputFile) -> list[tuple[str, list[str]]]:
    """The title and the top row of each visible sheet. Any other kind of file has none."""
    if file.magic != ZIP_MAGIC:
        return []
    with _reading(file):
        book = Workbook(file.name, file.data)
        sheets = _sheets(file, book, None)
        return [(it.title, row.texts) for it in sheets for row in islice(book.rows(it), 1)]


class _SheetTable:
    """The rows below a header. What the sheet hides is left out, but for a column asked for."""

    def __init__(
        self,
        file: InputFile,
        book: Workbook,
        sheet: Sheet,
        header: Record,
        columns: Sequence[str],
        with_hidden: bool,
    ) -> None:
        self._file, self._book, self._sheet, self._with_hidden = file, book, sheet, with_hidden
        asked = {place for place, name in enumerate(header.cells) if not missing([name], columns)}
        self._hidden = set() if with_hidden else book.hidden_columns(sheet) - asked
        self._header = header._replace(cells=self._visible(header.cells))
        self._has_remarked = False
        if names := listed(header.cells[at] for at in sorted(self._hidden) if at < header.width):
            log.warning(f"{file.name}: the hidden columns {names} are left out")

    def rows(self) -> Iterator[InputRow]:
        return table_rows(self._records(), self._header)

    def _records(self) -> Iterator[Record]:
        skipped = 0
        with _reading(self._file):
            for row in islice(self._book.rows(self._sheet), self._header.number, None):
                if row.is_hidden and not self._with_hidden:
                    skipped += bool(row.texts)
                else:
                    yield _record(row._replace(texts=self._visible(row.texts)))
        if skipped and not self._has_remarked:
            self._has_remarked = True
            log.warning(
                f"{self._file.name}: left out {counted(skipped, 'hidden row')}. To have them "
                "read, clear the sheet's filter or unhide them"
            )

    def _visible(self, texts: list[str]) -> list[str]:
        return ["" if place in self._hidden else text for place, text in enumerate(texts)]


def _sheets(file: InputFile, book: Workbook, wanted: str | None) -> list[Sheet]:
    if wanted is None:
        found = [sheet for sheet in book.sheets if sheet.is_visible]
    else:
        found = [sheet for sheet in book.sheets if folded(sheet.title) == folded(wanted)]
    if not found:
        raise FileError(
            f"{file.name} has no sheet {'in view' if wanted is None else repr(wanted)}: "
            f"give --sheet one of {listed(sheet.title for sheet in book.sheets)}"
        )
    return [sheet for sheet in found if sheet.title == wanted] or found


def _record(row: SheetRow) -> Record:
    from openpyxl.utils.cell import get_column_letter

    faults = {
        place: f"the formula in {get_column_letter(place + 1)}{row.number} was never computed: "
        "open the workbook in a spreadsheet, recalculate it and save it"
        for place in row.uncomputed
    }
    return Record(row.number, row.texts, faults=faults)


@contextmanager
def _reading(file: InputFile) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise FileError(
            f"{file.name} cannot be read as a workbook ({error}): save it as .xlsx or "
            "as CSV; if it is a zip archive, unpack it"
        ) from None
