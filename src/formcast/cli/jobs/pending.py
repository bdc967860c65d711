"""The rows of a job that have no line yet, from a table or from a folder."""

from collections.abc import Iterator
from typing import NamedTuple

from formcast.cli.console import tell
from formcast.errors import FormcastError
from formcast.files.documents import Document
from formcast.files.documents.folder import Folder
from formcast.files.errors import FileError
from formcast.files.remarks import counted
from formcast.files.results.lines import Line
from formcast.files.results.log import ResultLog
from formcast.files.tables.row import InputRow
from formcast.files.tables.table import Table


class Pending(NamedTuple):
    number: int
    row: InputRow
    document: Document | None = None
    digest: str | None = None
    """That of a document's file."""


def pending_rows(source: Table | Folder, log: ResultLog) -> Iterator[Pending]:
    """For a folder, this first moves the lines of changed and deleted files out of `log`."""
    if isinstance(source, Table):
        return _from_table(source, log)
    return _from_folder(source, _reconciled(source, log))


def _from_table(table: Table, log: ResultLog) -> Iterator[Pending]:
    rows = iter(table)
    for number in range(table.count):
        try:
            row = next(rows, None)
        finally:
            # If the file has changed, that is the error to report, whatever reading it gave.
            table.file.ensure_unchanged()
        if row is not None and number not in log:
            yield Pending(number, row)


def _from_folder(folder: Folder, names: dict[int, str]) -> Iterator[Pending]:
    for number, name in names.items():
        document, digest = folder.read(name)
        if isinstance(document, FormcastError):
            yield Pending(number, InputRow({"file": name}, str(document)), None, digest)
        else:
            row = InputRow({"file": name, "text": document.text})
            yield Pending(number, row, document, digest)


def _reconciled(folder: Folder, log: ResultLog) -> dict[int, str]:
    """The files that still need a line, by the row numbers that they get.

    A line stays if its file has the bytes that it had. The numbers always run from 0 with no gap: a
    new file takes the lowest free one, so adding files never touches a stored line.
    """
    stored = {line["row"]: (_file_of(line), line.get("digest")) for line in log.stored_lines()}
    present = set(folder.names)
    if stored and present.isdisjoint(name for name, _ in stored.values()):
        raise FileError(
            f"{log.name} is the output for other files than those of {folder.name}. It was left "
            "as it is: give another --output"
        )
    kept = {
        name: number
        for number, (name, digest) in stored.items()
        if name in present and folder.digest(name) == digest
    }
    taken = set(kept.values())
    staying = {number for number in taken if number < folder.count}
    if 0 in stored and 0 not in taken and staying:
        # Row 0 carries the job's "meta", which would be lost unless a stored line takes its place.
        staying.remove(max(staying))
    free = (number for number in range(folder.count) if number not in staying)
    numbers = {old: old if old in staying else next(free) for old in sorted(taken)}
    if len(numbers) < len(stored) or any(old != new for old, new in numbers.items()):
        archive = log.renumber(numbers)
        if outdated := len(stored) - len(numbers):
            tell(
                f"{counted(outdated, 'file')} changed or disappeared since {log.name} was written: "
                f"the earlier results are now in {archive}"
            )
    return dict(zip(free, (name for name in folder.names if name not in kept), strict=True))


def _file_of(line: Line) -> str | None:
    match line:
        case {"input": {"file": str(name)}}:
            return name
    return None
