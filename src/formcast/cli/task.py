"""What the command tells a `Task` beside its type: instructions, and examples from a file."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from formcast.cli.console import tell
from formcast.files.errors import FileError, RowError
from formcast.files.messages import counted, listed
from formcast.files.row import as_text, cell, folded, missing
from formcast.files.rows import Input
from formcast.ir import Grammar

if TYPE_CHECKING:
    from formcast.tasks.forms import Form
from formcast.errors import FormcastError

Example: TypeAlias = tuple[str, Any]
"""A text, and its answer as JSON."""


@dataclass(frozen=True, slots=True)
class TaskOptions:
    instructions: str | None = None
    examples: tuple[Example, ...] = ()

    def identity(self, grammar: Grammar) -> dict[str, Any]:
        """All that the prompt is written from, but for what the type allows."""
        reader = grammar.reader
        return {
            "instructions": self.instructions,
            "examples": self.examples,
            "descriptions": sorted(_descriptions([reader.schema(), reader.tools()])),
        }


def read_examples(
    rows: Input, text: str | None, answer: str, grammar: Grammar
) -> tuple[Example, ...]:
    """The rows that have an answer, as in a sheet of which only a part is labelled.

    They are checked here, so that a fault shows by its row, and before any model is loaded.
    """
    from formcast.tasks.forms import form_of

    form, examples = form_of(grammar), []
    takes_null = _takes_null(form)
    for number, row in enumerate(rows, 1):
        try:
            if row.error:
                raise RowError(row.error)
            given = "" if missing([answer], row.cells) else cell(row.cells, answer)
            if given != "" and (given is not None or takes_null):
                source = as_text(cell(row.cells, _text_column(row.cells, text, answer)))
                with redirect_stdout(sys.stderr):
                    examples.append((source, _answer(given, source, form)))
        except FormcastError as error:
            raise FileError(f"{rows.file.name}, example {number}: {error}") from None
    if not examples:
        raise FileError(f"{rows.file.name} has no example: its column {answer!r} is empty")
    if skipped := rows.count - len(examples):
        tell(f"{rows.file.name}: skipped {counted(skipped, 'row')} with no {answer!r}")
    return tuple(examples)


def _takes_null(form: "Form") -> bool:
    with suppress(FormcastError), redirect_stdout(sys.stderr):
        form.checked(None, "")
        return True
    return False


def _text_column(cells: Mapping[str, Any], named: str | None, answer: str) -> str:
    """The column that --text names, or else `text`, or else the only one beside the answers."""
    others = [name for name in cells if folded(name) != folded(answer)]
    for name in filter(None, (named, "text")):
        if not missing([name], others):
            return name
    if len(others) != 1:
        raise RowError(f"the text could be in any of {listed(others)}: name it with --text")
    return others[0]


def _answer(given: Any, text: str, form: "Form") -> Any:
    """The first reading of a cell that fits the type. In a table, 12 and `{}` are text too."""
    errors = []
    for reading in _readings(given, form.grammar.reader.choices() or ()):
        try:
            return form.checked(reading, text)
        except FormcastError as error:
            errors.append(error)
    raise errors[0]


def _readings(given: Any, options: Sequence[str]) -> list[Any]:
    if not isinstance(given, str):
        return [given, json.dumps(given)]
    alike = [option for option in options if folded(option) == folded(given)]
    readings = [given, *alike] if len(alike) == 1 else [given]
    with suppress(RecursionError, ValueError):
        value = json.loads(given)
        readings.insert(0 if isinstance(value, (dict, list)) else len(readings), value)
    return readings


def _descriptions(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(schema.get("description"), str):
            yield schema["description"]
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from _descriptions(part)
