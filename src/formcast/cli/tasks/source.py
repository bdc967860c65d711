"""What the command tells a `Task` beside its type, and the making of that task."""

import hashlib
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from formcast.cli.settings import RunSettings, can_see
from formcast.files.errors import FileError
from formcast.files.examples.reader import Example
from formcast.ir import Grammar

if TYPE_CHECKING:
    from formcast.models import AnyModel
    from formcast.tasks import Example as TaskExample
    from formcast.tasks import Task


class TaskSource(Protocol):
    """Where a task comes from: the command's options, or a task file."""

    def identity(self) -> dict[str, Any]:
        """As JSON, for a job's id."""

    def make(self, model: "AnyModel", grammar: Grammar, settings: RunSettings) -> "Task[Any]": ...


@dataclass(frozen=True, slots=True)
class TaskOptions:
    instructions: str | None = None
    examples: tuple[Example, ...] = ()

    def identity(self) -> dict[str, Any]:
        return {"instructions": self.instructions, "examples": [*map(_identity, self.examples)]}

    def make(self, model: "AnyModel", grammar: Grammar, settings: RunSettings) -> "Task[Any]":
        from formcast.tasks import Task

        examples = task_examples(self.examples, model)
        with redirect_stdout(sys.stderr):
            return Task(model, grammar, self.instructions, examples, **settings.options())


def task_examples(examples: Sequence[Example], model: "AnyModel") -> list["TaskExample"]:
    """The examples as the library takes them."""
    from formcast.tasks import Example as TaskExample

    if any(example.images for example in examples) and not can_see(model):
        raise FileError(
            "an example is a scan with no text: run OCR on it, or use a model that can see"
        )
    return [TaskExample(task_input(it.text, it.images), it.answer, it.spans) for it in examples]


def task_input(text: str, images: tuple[bytes, ...]) -> Any:
    """A text, with the scanned pages that go with it, as one input of a task."""
    return (*images, text) if images else text


def _identity(example: Example) -> list[Any]:
    images = [hashlib.sha256(image).hexdigest() for image in example.images]
    spans = sorted((example.spans or {}).items())
    return [example.text, example.answer, *images, *spans]
