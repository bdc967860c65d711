"""One row of a batch job's input."""

from typing import Any, NamedTuple


class InputRow(NamedTuple):
    cells: dict[str, Any]
    error: str | None = None
    """Why the row cannot be used, if it cannot."""
    doubt: str | None = None
    """Why it may not be what the file's writer meant, though it can be used."""


def unreadable(line: int, text: str, cause: str) -> InputRow:
    """A row that keeps its text, since it could not be split into cells."""
    return InputRow({"line": text.rstrip("\n")}, f"line {line}: {cause}")
