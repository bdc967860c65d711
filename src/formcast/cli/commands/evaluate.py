"""`formcast evaluate`: compares a task's answers with the right ones."""

import hashlib
import unicodedata
from collections.abc import Hashable, Sequence
from typing import Any

from formcast.cli import output_types
from formcast.cli.commands import options
from formcast.cli.console import tell
from formcast.cli.settings import RunSettings, model_for
from formcast.cli.tasks.report import show_report
from formcast.cli.tasks.saved import SavedTask
from formcast.cli.tasks.source import (
    TaskOptions,
    examples_in,
    task_examples,
    task_input,
)
from formcast.errors import OptionError
from formcast.files.examples.reader import ExampleRow
from formcast.files.remarks import counted
from formcast.files.tables.row import TableOptions


def evaluate(
    task_file: options.TaskFile = None,
    schema: options.Schema = None,
    type_name: options.Type = None,
    regex: options.Regex = None,
    choices: options.Choices = None,
    grammar: options.GrammarFile = None,
    examples: options.ExampleFiles = None,
    text: options.ExampleText = None,
    answer: options.ExampleAnswer = None,
    instructions: options.Instructions = None,
    precision: options.Precision = options.DEFAULT_PRECISION,
    as_json: options.AsJson = False,
    model: options.ModelName = None,
    base_url: options.BaseUrl = None,
    max_tokens: options.MaxTokens = None,
    device: options.Device = None,
    quantize: options.Quantization = None,
    form: options.FileFormat = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    header_row: options.HeaderRow = None,
) -> None:
    """Compare a task's answers with the right ones, on texts that it has not learned from."""
    if task_file and instructions is not None:
        raise OptionError("a task file has its own instructions: leave out --instructions")
    if not (task_file or examples):
        raise OptionError("give --examples FILE, with the right answers to compare with")
    settings = RunSettings(
        model, max_tokens=max_tokens, device=device, quantize=quantize, base_url=base_url
    )
    types = schema, type_name, regex, choices, grammar
    saved = task_file and SavedTask(task_file, output_types.chosen(*types) if any(types) else None)
    output_type = (saved.output_type if saved else output_types.chosen(*types)).grammar
    table = TableOptions(form, sheet, header_row)
    rows = examples_in(examples, output_type, text, answer, encoding, table)
    if saved:
        settings, rows = saved.with_options(settings), _held_out(rows, saved)
    loaded = model_for(output_type, settings)
    task = (saved or TaskOptions(instructions)).make(loaded, output_type, settings)
    report = task.evaluate(task_examples(rows, loaded) or None, **settings.options())
    show_report(report, "held out" if rows else "cross-validated", precision, as_json=as_json)


def _held_out(examples: Sequence[ExampleRow], task: SavedTask) -> tuple[ExampleRow, ...]:
    """Those whose texts the task has not learned from. It would know the others by heart."""
    learned = {_content(example.text) for example in task.stored.examples}
    unseen = [it for it in examples if _content(task_input(it.text, it.images)) not in learned]
    if not unseen and len(learned) < 2:
        raise OptionError(
            f"{task.path} has too few examples to be cross-validated: give --examples with texts "
            "that it has not learned from"
        )
    if examples and not unseen:
        tell(f"{task.path} has learned from all these texts, so it is cross-validated instead")
    elif seen := len(examples) - len(unseen):
        tell(f"left out {counted(seen, 'example')} that {task.path} has learned from")
    return tuple(unseen)


def _content(source: Any) -> Hashable:
    """A key that is equal for two copies of an input, whatever their spacing, case or encoding."""
    from formcast.chat.images import read_image

    *images, text = source if isinstance(source, tuple) else (source,)
    pixels = (hashlib.sha256(read_image(it).pixels().tobytes()).digest() for it in images)
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()), *pixels
