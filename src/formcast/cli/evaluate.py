"""`formcast evaluate`: compares a task's answers with the right ones."""

import hashlib
import sys
import unicodedata
from collections.abc import Hashable, Sequence
from contextlib import redirect_stdout
from typing import Any

from formcast.cli import arguments, output_types
from formcast.cli.arguments import decoded
from formcast.cli.console import tell
from formcast.cli.examples import Example, read_examples
from formcast.cli.runners import model_for
from formcast.cli.saved_task import SavedTask
from formcast.cli.settings import Settings
from formcast.cli.task import TaskOptions, TaskSource, task_examples, task_input
from formcast.cli.task_reports import ReportPrinter
from formcast.errors import OptionError
from formcast.files.messages import counted
from formcast.files.row import Layout


def evaluate(
    task_file: arguments.TaskFile = None,
    schema: arguments.Schema = None,
    type_name: arguments.Type = None,
    regex: arguments.Regex = None,
    choices: arguments.Choices = None,
    grammar: arguments.GrammarFile = None,
    examples: arguments.ExampleFiles = None,
    text: arguments.ExampleText = None,
    answer: arguments.ExampleAnswer = None,
    instructions: arguments.Instructions = None,
    precision: arguments.Precision = arguments.DEFAULT_PRECISION,
    as_json: arguments.AsJson = False,
    model: arguments.ModelName = None,
    base_url: arguments.BaseUrl = None,
    max_tokens: arguments.MaxTokens = None,
    device: arguments.Device = None,
    quantize: arguments.Quantization = None,
    form: arguments.FileFormat = None,
    encoding: arguments.Encoding = None,
    sheet: arguments.Sheet = None,
    header_row: arguments.HeaderRow = None,
) -> None:
    """Compare a task's answers with the right ones, on texts that it has not learned from."""
    printer = ReportPrinter(precision, as_json)
    printer.check()
    if task_file and instructions is not None:
        raise OptionError("a task file has its own instructions: leave out --instructions")
    if not (task_file or examples):
        raise OptionError("give --examples FILE, with the right answers to compare with")
    settings = Settings(
        model, max_tokens=max_tokens, device=device, quantize=quantize, base_url=base_url
    )
    types = schema, type_name, regex, choices, grammar
    saved = task_file and SavedTask(task_file, output_types.chosen(*types) if any(types) else None)
    output_type = (saved.output_type if saved else output_types.chosen(*types)).grammar
    columns = text and decoded(text), answer and decoded(answer)
    layout = Layout(form, sheet, header_row)
    pairs: Sequence[Example] = read_examples(
        examples or (), output_type, *columns, encoding, layout
    )
    source: TaskSource = saved or TaskOptions(instructions and decoded(instructions))
    if saved:
        settings, pairs = saved.completed(settings), _held_out(pairs, saved)
    model_used = model_for(output_type, settings)
    task = source.make(model_used, output_type, settings)
    with redirect_stdout(sys.stderr):
        report = task.evaluate(task_examples(pairs, model_used) or None, **settings.options())
    printer.show(report, "held out" if pairs else "cross-validated")


def _held_out(examples: Sequence[Example], task: SavedTask) -> list[Example]:
    """Those whose texts the task has not learned from. It would know the others by heart."""
    learned = {_content(example.text) for example in task.stored.examples}
    unseen = [it for it in examples if _content(task_input(it.text, it.images)) not in learned]
    if not unseen and len(learned) < 2:
        raise OptionError(
            f"{task.path} has too few examples to be cross-validated: give --examples with texts "
            "that it has not learned from"
        )
    if examples and not unseen:
        tell(f"{task.path} has learned from all these texts, so it is cross-validated on its own")
    elif seen := len(examples) - len(unseen):
        tell(f"left out {counted(seen, 'example')} that {task.path} has learned from")
    return unseen


def _content(source: Any) -> Hashable:
    """What a task's input keeps when it is saved another way: its words, and its pixels."""
    from formcast.chat.images import read_image

    *images, text = source if isinstance(source, tuple) else (source,)
    pixels = (hashlib.sha256(read_image(it).pixels().tobytes()).digest() for it in images)
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()), *pixels
