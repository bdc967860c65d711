"""`formcast fit`: learns a task from examples, says how well it does, and saves it."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from formcast.cli import output_types
from formcast.cli.commands import options
from formcast.cli.commands.options import decoded
from formcast.cli.console import tell
from formcast.cli.runners import model_for
from formcast.cli.settings import RunSettings
from formcast.cli.tasks.report import ReportPrinter
from formcast.cli.tasks.saved import is_task_file
from formcast.cli.tasks.source import TaskOptions
from formcast.files.drafts import restrict
from formcast.files.errors import FileError
from formcast.files.examples.reader import read_examples
from formcast.files.remarks import counted
from formcast.files.tables.row import TableOptions


def fit(
    output: Annotated[Path, Option(metavar="FILE", help="The task file to write.")],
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
    """Learn a task from examples, say how well it does, and save it as one file."""
    printer = ReportPrinter(precision, as_json)
    printer.check()
    output_type = output_types.chosen(schema, type_name, regex, choices, grammar).grammar
    settings = RunSettings(
        model, max_tokens=max_tokens, device=device, quantize=quantize, base_url=base_url
    )
    with _draft_of(output, examples or ()) as draft, redirect_stdout(sys.stderr):
        columns = text and decoded(text), answer and decoded(answer)
        layout = TableOptions(form, sheet, header_row)
        pairs = read_examples(examples or (), output_type, *columns, encoding, layout)
        source = TaskOptions(instructions and decoded(instructions), pairs)
        task = source.make(model_for(output_type, settings), output_type, settings)
        # Learning reuses what cross-validation has read, so that comes first.
        report = task.evaluate() if len({(it.text, it.images) for it in pairs}) > 1 else None
        task.fit().save(draft)
    if report is None:
        tell("there are no figures, since cross-validation needs two different examples")
    else:
        printer.show(report, "cross-validated")
    tell(f"saved {output}, which has learned from {counted(len(pairs), 'example')}")


@contextmanager
def _draft_of(target: Path, sources: Sequence[Path]) -> Iterator[Path]:
    """A private path to save to, which then becomes `target`. Raises at once if it could not.

    A task file holds its examples, so nobody may read it who cannot read `sources`.
    """
    _check_target(target)
    real = Path(os.path.realpath(target))
    try:
        folder = tempfile.TemporaryDirectory(prefix=".formcast-", dir=real.parent)
    except OSError as error:
        raise FileError(f"cannot write {target}: {error.strerror or error}") from None
    with folder:
        yield (draft := Path(folder.name, real.name))
        # Learning takes minutes, in which someone may have saved a file of that name.
        _check_target(target)
        restrict(draft, [path.stat() for path in (*sources, real) if path.exists()])
        draft.replace(real)


def _check_target(path: Path) -> None:
    if path.exists() and not (path.is_file() and (not path.stat().st_size or is_task_file(path))):
        raise FileError(f"{path} exists and is not a task file: give another --output")
