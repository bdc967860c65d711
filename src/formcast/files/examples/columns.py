"""Puts an answer together from a column for each field, as `formcast export` lays it out.

`address.city` is a field of `address`. In a workbook a list of records has a sheet of its own,
whose rows say where they belong: `row` names a row of the first sheet, and `items #` is the
record's position in the list `items`.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from formcast.files.errors import FileError, RowError
from formcast.files.examples.spellings import Cells
from formcast.files.export.columns import Place, leaves, list_name
from formcast.files.input_file import InputFile
from formcast.files.subschema import Subschema
from formcast.files.tables.row import InputRow, TableOptions, as_text, cell, missing
from formcast.files.tables.table import Table
from formcast.files.tables.workbook import first_rows

Owner = tuple[str, ...]
"""Which record a list is in: the cell `row`, and then its position in each list around it."""


class AnswerColumns:
    def __init__(self, file: InputFile, schema: Subschema) -> None:
        self._file = file
        self._skeleton = schema.skeleton()
        self._lists: dict[Place, dict[Owner, list[InputRow]] | None] = {}
        self.names = [_name(key) for key, _ in leaves((), self._skeleton)]
        """The columns of the first sheet."""

    def answer(self, row: InputRow) -> Any:
        """The row's cells, not yet converted, in the shape of the answer."""
        owner = () if missing(["row"], row.cells) else (as_text(cell(row.cells, "row")),)
        return self._value(self._skeleton, row, (), (), owner)

    def _value(
        self, skeleton: Any, row: InputRow, sheet: Place, key: tuple[str, ...], owner: Owner
    ) -> Any:
        """The value at `key` within a row of the sheet that holds the records at `sheet`."""
        # A field that is named as a column of the input is exported as `output.name`.
        spellings = (f"output.{_name(key)}", _name(key))
        column = next((name for name in spellings if not missing([name], row.cells)), None)
        if isinstance(skeleton, dict) and not (key and column and _is_in_one_cell(row, column)):
            return Cells(
                (name, self._value(part, row, sheet, (*key, name), owner))
                for name, part in skeleton.items()
            )
        if column and (fault := row.fault([column])):
            raise RowError(fault)
        given = cell(row.cells, column) if column else ""
        if isinstance(skeleton, list) and owner:
            place = (*sheet, *key, None)
            if (lists := self._list_sheet(place)) is not None and (owner in lists or given != ""):
                return [
                    self._value(skeleton[0], it, place, (), (*owner, _position(it.cells, place)))
                    for it in lists.get(owner, ())
                ]
        return given

    def _list_sheet(self, place: Place) -> dict[Owner, list[InputRow]] | None:
        """The records of each list at `place`, or `None` if the file has no sheet for them."""
        if place not in self._lists:
            outer = [place[: end + 1] for end, step in enumerate(place[:-1]) if step is None]
            rows = self._rows_of(place)
            self._lists[place] = None if rows is None else _by_owner(rows, place, outer)
        return self._lists[place]

    def _rows_of(self, place: Place) -> list[InputRow] | None:
        """A sheet is known by its columns, since its title may have been cut or changed."""
        for title, header in first_rows(self._file):
            if not missing(columns := ["row", _position_column(place)], header):
                # A filter on this sheet must not take records out of their lists.
                options = TableOptions(sheet=title, header_row=1, with_hidden=True)
                return [*Table(self._file, columns, options, may_be_empty=True)]
        return None


def _by_owner(
    rows: list[InputRow], place: Place, outer: list[Place]
) -> dict[Owner, list[InputRow]]:
    lists = defaultdict(list)
    # The sheet may have been sorted. Records that were added with no position go last.
    for row in sorted(rows, key=lambda it: _order(_position(it.cells, place))):
        owner = as_text(cell(row.cells, "row")), *(_position(row.cells, it) for it in outer)
        if not all(owner):
            columns = " and ".join(repr(it) for it in ["row", *map(_position_column, outer)])
            raise FileError(f"a record of {list_name(place)} belongs to no row: fill in {columns}")
        lists[owner].append(row)
    return dict(lists)


def _order(position: str) -> float:
    with suppress(ValueError):
        return float(position)
    return float("inf")


def _position(cells: Mapping[str, Any], place: Place) -> str:
    return as_text(cell(cells, _position_column(place)))


def _position_column(place: Place) -> str:
    return f"{list_name(place)} #"


def _is_in_one_cell(row: InputRow, column: str) -> bool:
    """Whether a nested record is in one cell, as JSON, and not in a column for each field."""
    return not any(name.startswith(f"{column}.") for name in row.cells)


def _name(key: tuple[str, ...]) -> str:
    return ".".join(key) or "output"
