"""Makes a `Task` from `--instructions` and `--examples`. `saved.py` makes one from `--task`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from formcast.cli.settings import RunSettings, can_see
from formcast.cli.values import answer_schema
from formcast.files.errors import FileError
from formcast.files.examples.reader import ExampleRow, read_examples
from formcast.files.tables.row import TableOptions
from formcast.ir import Grammar

if TYPE_CHECKING:
    from formcast.models import AnyModel
    from formcast.tasks import Example, Task


class TaskSource(Protocol):
    """Where a task comes from: the command's options, or a task file."""

    def identity(self) -> dict[str, Any]:
        """As JSON, for a job's id."""

    def make(self, model: "AnyModel", grammar: Grammar, settings: RunSettings) -> "Task[Any]": ...


@dataclass(frozen=True, slots=True)
class TaskOptions:
    instructions: str | None = None
    examples: tuple[ExampleRow, ...] = ()

    def identity(self) -> dict[str, Any]:
        return {"instructions": self.instructions, "examples": [*map(_identity, self.examples)]}

    def make(self, model: "AnyModel", grammar: Grammar, settings: RunSettings) -> "Task[Any]":
        from formcast.tasks import Task

        examples = task_examples(self.examples, model)
        return Task(model, grammar, self.instructions, examples, **settings.options())


def examples_in(
    paths: Sequence[Path] | None,
    grammar: Grammar,
    text: str | None = None,
    answer: str | None = None,
    encoding: str | None = None,
    options: TableOptions = TableOptions(),  # noqa: B008 (immutable)
) -> tuple[ExampleRow, ...]:
    """Where files have the same text the last holds, so corrections can follow a job's output."""
    if not paths:
        return ()
    from formcast.tasks import answer_checker

    schema, check = answer_schema(grammar), answer_checker(grammar)
    examples: list[ExampleRow] = []
    for path in paths:
        newer = read_examples(path, schema, check, text, answer, encoding, options)
        texts = {(it.text, it.images) for it in newer}
        examples = [it for it in examples if (it.text, it.images) not in texts] + newer
    return tuple(examples)


def task_examples(examples: Sequence[ExampleRow], model: "AnyModel") -> list["Example"]:
    """The examples as the library takes them."""
    from formcast.tasks import Example

    if any(example.images for example in examples) and not can_see(model):
        raise FileError(
            "an example is a scan with no text: run OCR on it, or use a model that can see"
        )
    return [Example(task_input(it.text, it.images), it.answer, it.spans) for it in examples]


def task_input(text: str, images: tuple[bytes, ...]) -> Any:
    """A text, with the scanned pages that go with it, as one input of a task."""
    return (*images, text) if images else text


def _identity(example: ExampleRow) -> list[Any]:
    images = [hashlib.sha256(image).hexdigest() for image in example.images]
    spans = sorted((example.spans or {}).items())
    return [example.text, example.answer, *images, *spans]
