"""One row of the input, where it is in its file, and how its columns are named."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple

from formcast.files.errors import RowError


class TableFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    LINES = "lines"


class TableOptions(NamedTuple):
    """What the user has said about where a file's rows are."""

    form: TableFormat | None = None
    sheet: str | None = None
    header_row: int | None = None
    with_hidden: bool = False
    """Whether the rows and columns that a sheet hides are read."""


class InputRow(NamedTuple):
    cells: dict[str, Any]
    error: str | None = None
    """Why the row cannot be used, if it cannot."""
    doubt: str | None = None
    """Why it may not be what the file's writer meant, though it can be used."""
    faults: Mapping[str, str] = {}
    """For each cell that could not be read, why. Such a cell fails only a row that needs it."""

    def fault(self, columns: Iterable[str]) -> str | None:
        """Why the row cannot give its cells under `columns`, if it cannot."""
        needed = (why for name, why in self.faults.items() if not missing([name], columns))
        return self.error or next(needed, None)


def unreadable(line: int, text: str, cause: str) -> InputRow:
    """A row that keeps its text, since it could not be split into cells."""
    return InputRow({"line": text.rstrip("\n")}, f"line {line}: {cause}")


def folded(name: str) -> str:
    """A column's name, apart from letter case and from what separates its words."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\u200b\ufeff-]+", "", plain)


def missing(columns: Iterable[str], names: Iterable[str]) -> list[str]:
    """Those of `columns` that are not among `names`, however they are spelled there."""
    present = {folded(name) for name in names}
    return [column for column in columns if folded(column) not in present]


def spelling_in(cells: Mapping[str, Any], column: str) -> str | None:
    """The column's name as this row spells it. A job takes `Body` for `--text body` too."""
    spellings = (name for name in cells if folded(name) == folded(column))
    return column if column in cells else next(spellings, None)


def cell(cells: Mapping[str, Any], column: str) -> Any:
    names = [column] if column in cells else [n for n in cells if folded(n) == folded(column)]
    if not names:
        raise RowError(f"the row has no {column!r}")
    if len(names) > 1:
        raise RowError(f"{column!r} could be any of {names}: spell it as one of them")
    return cells[names[0]]


def as_text(value: Any) -> str:
    """A cell as the model reads it: `null` as nothing, and any other JSON value as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
