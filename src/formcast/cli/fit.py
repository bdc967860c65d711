"""`formcast fit`: learns a task from examples, says how well it does, and saves it."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from formcast.cli import arguments, output_types
from formcast.cli.arguments import decoded
from formcast.cli.console import tell
from formcast.cli.examples import read_examples
from formcast.cli.runners import model_for
from formcast.cli.saved_task import is_task_file
from formcast.cli.settings import Settings
from formcast.cli.task import TaskOptions
from formcast.cli.task_reports import ReportPrinter
from formcast.files.errors import FileError
from formcast.files.messages import counted
from formcast.files.permissions import restrict
from formcast.files.row import Layout


def fit(
    output: Annotated[Path, Option(metavar="FILE", help="The task file to write.")],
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
    """Learn a task from examples, say how well it does, and save it as one file."""
    printer = ReportPrinter(precision, as_json)
    printer.check()
    output_type = output_types.chosen(schema, type_name, regex, choices, grammar).grammar
    settings = Settings(
        model, max_tokens=max_tokens, device=device, quantize=quantize, base_url=base_url
    )
    with _draft_of(output, examples or ()) as draft, redirect_stdout(sys.stderr):
        columns = text and decoded(text), answer and decoded(answer)
        layout = Layout(form, sheet, header_row)
        pairs = read_examples(examples or (), output_type, *columns, encoding, layout)
        options = TaskOptions(instructions and decoded(instructions), pairs)
        task = options.make(model_for(output_type, settings), output_type, settings)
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
