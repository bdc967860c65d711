"""Reads a task's examples: from a labelled table, a job's output, or the review page's file."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from formcast.errors import FormcastError
from formcast.files.documents import open_document
from formcast.files.errors import FileError, RowError
from formcast.files.examples.columns import AnswerColumns
from formcast.files.examples.spellings import AnswerReader, Check, is_empty
from formcast.files.export.writers import without_guard
from formcast.files.input_file import InputFile, open_input
from formcast.files.office.package import ZIP_MAGIC
from formcast.files.remarks import counted, listed, log
from formcast.files.results.lines import Line, check_format, parse_line, spans_of
from formcast.files.tables.row import InputRow, TableFormat, TableOptions, as_text, cell, missing
from formcast.files.tables.table import Table
from formcast.pointers import pointers_in

Spans = Mapping[str, tuple[int, int]]

_CORRECTIONS_FORMAT = 1
_ID = re.compile(r"(?i)(.*[ _-])?(id|uuid|key|index|row|no\.?|#)|column \(\d+\)")
"""The name of a column that only identifies its rows."""
_EXPORTED = ("confidence", "error")
"""The columns that `formcast export` adds to every table."""
_CONTINUATION = re.compile(r"(.*) \(part \d+\)")


@dataclass(frozen=True, slots=True)
class ExampleRow:
    text: str
    answer: Any
    """As JSON."""
    spans: Spans | None = None
    """By JSON pointer, where a value starts and ends in the text, in code points."""
    images: tuple[bytes, ...] = ()
    """The pages of a scan."""
    document: Path | None = field(default=None, compare=False)
    """The file that the text was read from, if the row names one."""


class _Labelled(NamedTuple):
    """One row's parts, before its answer is checked."""

    row: InputRow
    answer: Any
    spans: Any = None


def read_examples(
    path: Path,
    schema: Any,
    check: Check,
    text: str | None,
    answer: str | None,
    encoding: str | None,
    options: TableOptions,
) -> list[ExampleRow]:
    """The rows that have an answer. `text` and `answer` name their columns, if the user has.

    Each answer is checked here, so that an error names its row and comes before a model is loaded.
    """
    with open_input(path, encoding) as file:
        first = _first_object(file)
        is_job = first.keys() >= {"row", "job", "input"}
        reader = AnswerReader(schema, check, drops_unknown_keys=is_job)
        source = (
            _JobOutput(file) if is_job else _LabelledTable(file, first, answer, reader, options)
        )
        column = _text_column(file.name, source.text_candidates(), source.text_column or text)
        examples, no_answer, no_text = [], 0, 0
        for number, row in enumerate(source.rows, 1):
            try:
                labelled = source.labelled(row)
                if labelled is None or (labelled.answer is None and not reader.takes_null):
                    no_answer += 1
                elif example := _example(labelled, column, path.parent, reader):
                    examples.append(example)
                else:
                    no_text += 1
            except FormcastError as error:
                raise FileError(f"{file.name}, example {number}: {error}") from None
    if not examples:
        raise FileError(
            f"{file.name} has no example: no row has both a text and {source.answer_name}"
        )
    for count, absent in (no_answer, source.answer_name), (no_text, "text"):
        if count:
            log.warning(f"{file.name}: skipped {counted(count, 'row')} with no {absent}")
    return examples


class _LabelledTable:
    """Rows with a column of answers, or with a column for each field, as an export has."""

    text_column = None

    def __init__(
        self,
        file: InputFile,
        first: dict[str, Any],
        answer: str | None,
        reader: AnswerReader,
        options: TableOptions,
    ) -> None:
        self._reader = reader
        self._is_corrections = (
            first.keys() >= {"text", "answer", "row"} and type(first.get("format")) is int
        )
        if self._is_corrections and first["format"] > _CORRECTIONS_FORMAT:
            raise FileError(f"{file.name} was written by a later release: upgrade Formcast")
        self._column = "answer" if self._is_corrections else answer or "answer"
        self._fields = AnswerColumns(file, reader.schema)
        whole, names = [self._column], self._fields.names
        # The sets of columns that the answers could be in. The first that the file has is read.
        choices = [[*whole, *_EXPORTED], whole]
        if not (answer or self._is_corrections):
            by_field = [[*names, *_EXPORTED], names, reader.schema.fields]
            # A column `answer` is what a person wrote, unless a field has that name.
            choices = by_field + choices if self._column in names else choices + by_field
        columns, self._rows = _first_that_fits(file, choices, self._column, options)
        self._is_export = columns in ([*whole, *_EXPORTED], [*names, *_EXPORTED])
        self._columns = columns[: -len(_EXPORTED)] if self._is_export else columns
        self._is_by_field = self._columns != whole or (self._is_export and names == whole)
        self._is_guarded = self._is_export and file.magic not in (ZIP_MAGIC, b"PAR1")
        """Whether it is an exported CSV file, which has a `'` before what looks like a formula."""
        self.answer_name = listed(self._columns)

    @property
    def rows(self) -> Iterable[InputRow]:
        return map(self._restored, self._rows) if self._is_export else self._rows

    def text_candidates(self) -> list[str]:
        names = dict.fromkeys(name for row in self.rows if not row.error for name in row.cells)
        taken = [*self._columns, *(f"output.{it}" for it in self._columns), self._column, "spans"]
        return missing(names, taken + [*_EXPORTED, "row", "finish_reason"] * self._is_export)

    def labelled(self, row: InputRow) -> _Labelled | None:
        if fault := row.fault(self._columns):
            raise RowError(fault)
        if self._is_by_field:
            if self._is_export and row.cells.get("finish_reason"):
                return None
            given = self._fields.answer(row)
            return None if is_empty(given) else _Labelled(row, self._reader.of_cells(given))
        if missing([self._column], row.cells):
            return None
        if _is_blank(given := cell(row.cells, self._column)) and not self._is_corrections:
            return None
        return _Labelled(row, given, row.cells.get("spans"))

    def _restored(self, row: InputRow) -> InputRow:
        """Undoes what `export` does to a text that a cell cannot hold as it is."""
        cells: dict[str, Any] = {}
        for name, value in row.cells.items():
            if (part := _CONTINUATION.fullmatch(name)) and part[1] in cells:
                cells[part[1]] += value
            else:
                is_guarded = self._is_guarded and isinstance(value, str)
                cells[name] = without_guard(value) if is_guarded else value
        return row._replace(cells=cells)


def _first_that_fits(
    file: InputFile, choices: list[list[str]], usual: str, options: TableOptions
) -> tuple[list[str], Table]:
    """The first choice of columns that the file has. If it has none, the error is for `usual`."""
    errors = {}
    for columns in filter(None, choices):
        try:
            return columns, Table(file, columns, options)
        except FileError as error:
            errors[*columns,] = error
    raise errors[usual,]


class _JobOutput:
    """The lines of a job, less those that failed or were cut short."""

    answer_name = "whole answer"

    def __init__(self, file: InputFile) -> None:
        self.rows = Table(file, ["input"], TableOptions(TableFormat.JSON))
        meta: Line = next((row.cells["meta"] for row in self.rows if "meta" in row.cells), {})
        check_format(file.name, meta)
        self.text_column: str | None = meta.get("text")

    def text_candidates(self) -> list[str]:
        rows = (it.row for it in map(self.labelled, self.rows) if it is not None)
        return list(dict.fromkeys(name for row in rows for name in row.cells)) or ["text"]

    def labelled(self, row: InputRow) -> _Labelled | None:
        match row.cells:
            case {"finish_reason": "closed" | "length"}:
                return None
            case {"input": dict(cells), "output": output}:
                return _Labelled(InputRow(cells), output, spans_of(row.cells))
        return None


def _example(
    labelled: _Labelled, column: str | None, folder: Path, reader: AnswerReader
) -> ExampleRow | None:
    """`None` if the row has no text."""
    cells = labelled.row.cells
    images: tuple[bytes, ...] = ()
    column = None if column is None or missing([column], cells) else column
    if fault := labelled.row.fault([column or "file"]):
        raise RowError(fault)
    text = as_text(cell(cells, column)) if column else ""
    name = "" if missing(["file"], cells) else as_text(cell(cells, "file"))
    path = _within(folder, name) if name and not text.strip() else None
    # A job names a scan by its path within the job's folder, which may not be the examples'.
    if path and (column is None or os.path.isfile(path)):
        document = open_document(path)
        text, images = document.text, document.images() if document.needs_vision else ()
    if not (text.strip() or images):
        return None
    answer = reader.read(labelled.answer, text)
    return ExampleRow(text, answer, _checked_spans(labelled.spans, answer, text), images, path)


def _text_column(file_name: str, columns: list[str], named: str | None) -> str | None:
    """The column that is named, or `text`, or the only one. `None` if `file` names the texts."""
    for name in filter(None, (named, "text")):
        if not missing([name], columns) and missing([name], ["file"]):
            return name
    if not missing(["file"], columns):
        return None
    if len(columns) > 1:
        raise FileError(
            f"{file_name}: the text could be in any of {listed(columns)}: name it with --text"
        )
    if not columns or _ID.fullmatch(columns[0]):
        raise FileError(f"{file_name} has no column {named or 'text'!r}: add the texts to it")
    return columns[0]


def _within(folder: Path, name: str) -> Path:
    """A path that was typed on Windows has backslashes."""
    path = folder.absolute() / name
    return path if os.path.exists(path) else folder.absolute() / name.replace("\\", "/")


def _checked_spans(given: Any, answer: Any, text: str) -> Spans | None:
    if not isinstance(given, dict):
        return None
    spans: dict[str, tuple[int, int]] = {}
    pointers = set(pointers_in(answer))
    for pointer, span in given.items():
        match span:
            case [int(start), int(end)] if 0 <= start <= end <= len(text):
                spans |= {pointer: (start, end)} if pointer in pointers and start < end else {}
            case _ if span is not None:
                raise RowError(
                    f"the span of {pointer!r} is {span!r:.40}: give [start, end], within the "
                    f"text's {len(text):,} characters"
                )
    return spans or None


def _first_object(file: InputFile) -> dict[str, Any]:
    """The first line of JSON Lines; or nothing, for any other file."""
    if file.magic.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] in (b"{", b"\xff", b"\xfe"):
        with suppress(StopIteration):
            return parse_line(next(line for line in file.lines() if line.strip()))
    return {}


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()
