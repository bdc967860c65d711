"""`formcast fit`: learns a task from examples, says how well it does, and saves it."""

from pathlib import Path
from typing import Annotated

from typer import Option

from formcast.cli import output_types
from formcast.cli.commands import options
from formcast.cli.console import tell
from formcast.cli.settings import RunSettings, model_for
from formcast.cli.tasks.report import show_report
from formcast.cli.tasks.source import TaskOptions, examples_in
from formcast.files.drafts import draft_of
from formcast.files.errors import FileError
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
    output_type = output_types.chosen(schema, type_name, regex, choices, grammar).grammar
    settings = RunSettings(
        model, max_tokens=max_tokens, device=device, quantize=quantize, base_url=base_url
    )
    table = TableOptions(form, sheet, header_row)
    rows = examples_in(examples, output_type, text, answer, encoding, table)
    # A task file holds the examples' texts, so it is as private as the files that they came from.
    sources = [*(examples or ()), *(row.document for row in rows if row.document)]
    with draft_of(output, sources, _check_target) as draft:
        loaded = model_for(output_type, settings)
        task = TaskOptions(instructions, rows).make(loaded, output_type, settings)
        # Learning reuses what cross-validation has read, so that comes first.
        report = task.evaluate() if len({(it.text, it.images) for it in rows}) > 1 else None
        task.fit().save(draft)
    if report is None:
        tell("there are no figures, since cross-validation needs two different examples")
    else:
        show_report(report, "cross-validated", precision, as_json=as_json)
    tell(f"saved {output}, which has learned from {counted(len(rows), 'example')}")


def _check_target(path: Path) -> None:
    from formcast.tasks.storage.task_file import is_replaceable

    if not is_replaceable(path):
        raise FileError(f"{path} exists and is not a task file: give another --output")
