"""`formcast run`: its options, which of them go together, and what is run for them."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from formcast.cli import output_types
from formcast.cli.commands import options
from formcast.cli.commands.options import decoded, text_or_stdin
from formcast.cli.jobs.batch import run_job
from formcast.cli.jobs.job import Job
from formcast.cli.jobs.template import PromptTemplate, TextColumn
from formcast.cli.settings import DEFAULT_VISION_MODEL, OnLimit, RunSettings
from formcast.cli.single import run_prompt, run_task
from formcast.cli.tasks.saved import SavedTask
from formcast.cli.tasks.source import TaskOptions, TaskSource, examples_in
from formcast.errors import OptionError
from formcast.files.documents import Document, is_document, open_document, read_bytes
from formcast.files.documents.folder import Folder
from formcast.files.export import SUFFIXES
from formcast.files.input_file import open_input
from formcast.files.remarks import listed
from formcast.files.results.log import archive_of, has_job
from formcast.files.tables.row import TableOptions, missing
from formcast.files.tables.table import Table

_SOURCES = ("PROMPT", "--input", "--text-file", "--image")
_TASKS = ("--text", "--text-file", "--image")
_FILES = ("--input", "--examples")
_NEEDS = {
    "--input": ("--text", "--template"),
    "--template": ("--input",),
    "--output": ("--input",),
    "--trust-output": ("--output",),
    "--text": _FILES,
    "--task": _TASKS,
    "--instructions": _TASKS,
    "--examples": _TASKS,
    "--answer": ("--examples",),
    "--raw": ("PROMPT", "--template"),
    "--format": _FILES,
    "--sheet": _FILES,
    "--header-row": _FILES,
    "--encoding": (*_FILES, "--text-file"),
}
"""For each option, the others of which one must be given with it."""


def run(
    context: typer.Context,
    prompt: Annotated[str | None, Argument(help="The prompt; - reads standard input.")] = None,
    schema: options.Schema = None,
    type_name: options.Type = None,
    regex: options.Regex = None,
    choices: options.Choices = None,
    grammar: options.GrammarFile = None,
    task_file: options.TaskFile = None,
    source: Annotated[
        Path | None,
        Option("--input", metavar="PATH", help="A folder of documents, or a file of rows."),
    ] = None,
    text: Annotated[
        str | None, Option(metavar="COLUMN", callback=decoded, help="Runs a task on this column.")
    ] = None,
    template: Annotated[
        str | None, Option(callback=decoded, help="Each row's prompt, with {column}.")
    ] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Where rows go; the job resumes from it.")
    ] = None,
    trust_output: Annotated[
        bool, Option("--trust-output", help="Resume an old job whose id cannot be checked.")
    ] = False,
    text_file: Annotated[
        Path | None, Option(metavar="FILE", help="Runs a task on this document.")
    ] = None,
    image: Annotated[Path | None, Option(metavar="FILE", help="Runs a task on this image.")] = None,
    instructions: options.Instructions = None,
    examples: options.ExampleFiles = None,
    answer: options.ExampleAnswer = None,
    model: options.ModelName = None,
    base_url: options.BaseUrl = None,
    raw: Annotated[bool, Option("--raw", help="Leave out the chat template.")] = False,
    max_tokens: options.MaxTokens = None,
    on_limit: Annotated[
        OnLimit | None, Option(help="close accepts an output that is cut short. [default: raise]")
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Makes sampling repeatable.")
    ] = None,
    temperature: Annotated[
        float | None, Option(help="0, the default, takes the likeliest token.")
    ] = None,
    device: options.Device = None,
    quantize: options.Quantization = None,
    batch_size: Annotated[
        int | None, Option(min=1, metavar="N", help="Rows to generate at once.")
    ] = None,
    form: options.FileFormat = None,
    encoding: options.Encoding = None,
    sheet: options.Sheet = None,
    header_row: options.HeaderRow = None,
) -> None:
    """Run a task on a document, an image, a folder or a file's rows; or generate for a prompt."""
    values = {it.opts[0]: context.params[it.name or ""] for it in context.command.params}
    given = {name for name, value in values.items() if value not in (None, False, (), [])}
    given |= set() if prompt is None else {"PROMPT"}
    table = TableOptions(form, sheet, header_row)
    has_documents = source is not None and (
        source.is_dir() or (table == TableOptions() and is_document(source))
    )
    if (has_documents or (source and task_file)) and template is None and text is None:
        given.add("--text")
    _check_together(given)
    _check_output(output)
    types = schema, type_name, regex, choices, grammar
    saved = task_file and SavedTask(task_file, output_types.chosen(*types) if any(types) else None)
    output_type = saved.output_type if saved else output_types.chosen(*types)
    settings = RunSettings(
        model, raw, max_tokens, seed, temperature, device, batch_size, on_limit, quantize, base_url
    )
    if prompt is not None:
        return run_prompt(text_or_stdin(prompt), output_type.grammar, settings)

    task: TaskSource
    if saved:
        task, settings = saved, saved.with_options(settings)
    else:
        # --encoding, --sheet and the like are for the input if that is a table, else the examples.
        how = (None, TableOptions()) if source and not has_documents else (encoding, table)
        task = TaskOptions(
            instructions, examples_in(examples, output_type.grammar, text, answer, *how)
        )
    if source is None:
        if image is not None and base_url is None:
            settings = replace(settings, model=settings.model or DEFAULT_VISION_MODEL)
        document = open_document(text_file, encoding) if text_file else _picture(image)
        return run_task(document, output_type.grammar, settings, task)

    row_text: PromptTemplate | TextColumn = TextColumn("text" if has_documents else text or "text")
    if template is not None:
        row_text = PromptTemplate(template)
    with ExitStack() as stack:
        rows: Table | Folder
        if has_documents:
            _check_document_columns(row_text.columns if examples or not text else [text])
            own = [output, output and archive_of(output), schema, grammar, task_file]
            rows = Folder(source, encoding, [*filter(None, own), *(examples or ())])
        else:
            rows = Table(stack.enter_context(open_input(source, encoding)), row_text.columns, table)
        job = Job(rows, row_text, output_type, settings, task if template is None else None)
        raise typer.Exit(run_job(job, output, trust_output=trust_output))


def _picture(path: Path | None) -> Document:
    from formcast.chat.images import read_image

    assert path is not None
    data = read_bytes(path)
    read_image(data, f"--image {path}")
    return Document(str(path), "", (lambda: data,), needs_vision=True)


def _check_document_columns(columns: Sequence[str]) -> None:
    if absent := missing(columns, ["file", "text"]):
        raise OptionError(f"a document's row has 'file' and 'text', and no {listed(absent)}")


def _check_together(given: set[str]) -> None:
    if len(given.intersection(_SOURCES)) != 1:
        raise OptionError("give either a PROMPT, --input FILE, --text-file FILE or --image FILE")
    if {"--text", "--template"} <= given:
        raise OptionError("--text runs a task, which writes its own prompt: leave out --template")
    if "--task" in given and (written := given & {"--instructions", "--examples", "--template"}):
        raise OptionError(
            f"a task file has its own instructions and examples: leave out {min(written)}, or "
            "make another with formcast fit"
        )
    for name, needs in _NEEDS.items():
        if name in given and given.isdisjoint(needs):
            raise OptionError(f"{name} needs {' or '.join(needs)}")


def _check_output(output: Path | None) -> None:
    """A job writes JSON Lines, so a name such as out.csv is a mistake."""
    if output and output.suffix.lower() in SUFFIXES and not has_job(output):
        lines = output.with_suffix(".jsonl")
        raise OptionError(
            f"a job writes JSON Lines, from which it can resume: give --output {lines}, and then "
            f"run: formcast export {lines} {output}"
        )
