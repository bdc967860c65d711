"""What the command tells a `Task` beside its type, and the making of that task."""

import hashlib
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from formcast.cli.examples import Example
from formcast.cli.settings import Settings, can_see
from formcast.files.errors import FileError
from formcast.ir import Grammar

if TYPE_CHECKING:
    from formcast.models import AnyModel
    from formcast.tasks import Task


@dataclass(frozen=True, slots=True)
class TaskOptions:
    instructions: str | None = None
    examples: tuple[Example, ...] = ()

    def identity(self) -> dict[str, Any]:
        """As JSON, for a job's id."""
        return {"instructions": self.instructions, "examples": [*map(_identity, self.examples)]}


def make_task(
    model: "AnyModel", grammar: Grammar, options: TaskOptions, settings: Settings
) -> "Task[Any]":
    from formcast.tasks import Example as TaskExample
    from formcast.tasks import Task

    if any(example.images for example in options.examples) and not can_see(model):
        raise FileError(
            "an example is a scan with no text: run OCR on it, or use a model that can see"
        )
    examples = [
        TaskExample(task_input(it.text, it.images), it.answer, it.spans) for it in options.examples
    ]
    with redirect_stdout(sys.stderr):
        return Task(model, grammar, options.instructions, examples, **settings.options())


def task_input(text: str, images: tuple[bytes, ...]) -> Any:
    """A text, with the scanned pages that go with it, as one input of a task."""
    return (*images, text) if images else text


def _identity(example: Example) -> list[Any]:
    images = [hashlib.sha256(image).hexdigest() for image in example.images]
    spans = sorted((example.spans or {}).items())
    return [example.text, example.answer, *images, *spans]
