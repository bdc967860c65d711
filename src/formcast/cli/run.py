"""`formcast run`: its options, which of them go together, and what is run for them."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from formcast.cli import output_types
from formcast.cli.arguments import (
    BaseUrl,
    Choices,
    GrammarFile,
    Regex,
    Schema,
    Type,
    decoded,
    text_or_stdin,
)
from formcast.cli.examples import read_examples
from formcast.cli.jobs.batch import run_job
from formcast.cli.jobs.job import Job
from formcast.cli.jobs.result_log import archive_of, has_job
from formcast.cli.jobs.template import Template, TextColumn
from formcast.cli.settings import DEFAULT_MODEL, DEFAULT_VISION_MODEL, OnLimit, Quantize, Settings
from formcast.cli.single import run_prompt, run_task
from formcast.cli.task import TaskOptions
from formcast.errors import OptionError
from formcast.files.documents import Document, is_document, open_document, read_bytes
from formcast.files.export import SUFFIXES
from formcast.files.folder import Folder
from formcast.files.input_file import open_input
from formcast.files.messages import listed
from formcast.files.row import Format, Layout, missing
from formcast.files.rows import Input

_SOURCES = ("PROMPT", "--input", "--text-file", "--image")
_TASKS = ("--text", "--text-file", "--image")
_FILES = ("--input", "--examples")
_NEEDS = {
    "--input": ("--text", "--template"),
    "--template": ("--input",),
    "--output": ("--input",),
    "--trust-output": ("--output",),
    "--text": _FILES,
    "--instructions": _TASKS,
    "--examples": _TASKS,
    "--answer": ("--examples",),
    "--raw": ("PROMPT", "--template"),
    "--format": _FILES,
    "--sheet": _FILES,
    "--header-row": _FILES,
    "--encoding": (*_FILES, "--text-file"),
}
"""Each option, and those of which it needs one."""


def run(
    prompt: Annotated[str | None, Argument(help="The prompt; - reads standard input.")] = None,
    schema: Schema = None,
    type_name: Type = None,
    regex: Regex = None,
    choices: Choices = None,
    grammar: GrammarFile = None,
    source: Annotated[
        Path | None,
        Option("--input", metavar="PATH", help="A folder of documents, or a file of rows."),
    ] = None,
    text: Annotated[
        str | None, Option(metavar="COLUMN", help="Runs a task on this column.")
    ] = None,
    template: Annotated[str | None, Option(help="Each row's prompt, with {column}.")] = None,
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
    instructions: Annotated[str | None, Option(help="What a task should know.")] = None,
    examples: Annotated[
        Path | None, Option(metavar="FILE", help="Rows that a task learns from.")
    ] = None,
    answer: Annotated[
        str | None, Option(metavar="COLUMN", help="The examples' answers. [default: answer]")
    ] = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help=f"A hub name, folder or .gguf. [default: {DEFAULT_MODEL}]"),
    ] = None,
    base_url: BaseUrl = None,
    raw: Annotated[bool, Option("--raw", help="Leave out the chat template.")] = False,
    max_tokens: Annotated[int | None, Option(min=1, metavar="N", help="For each output.")] = None,
    on_limit: Annotated[
        OnLimit | None, Option(help="close accepts an output that is cut short. [default: raise]")
    ] = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Makes sampling repeatable.")
    ] = None,
    temperature: Annotated[float, Option(help="0 takes the likeliest token.")] = 0.0,
    device: Annotated[str | None, Option(help="cpu, cuda or mps. [default: the best]")] = None,
    quantize: Annotated[Quantize | None, Option(help="Faster and smaller, on a CPU.")] = None,
    batch_size: Annotated[
        int | None, Option(min=1, metavar="N", help="Rows to generate at once.")
    ] = None,
    form: Annotated[
        Format | None, Option("--format", help="A text file's. [default: detected]")
    ] = None,
    encoding: Annotated[str | None, Option(help="A text file's. [default: detected]")] = None,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="A workbook's. [default: the first that fits]")
    ] = None,
    header_row: Annotated[
        int | None, Option(min=1, metavar="N", help="The header's line. [default: detected]")
    ] = None,
) -> None:
    """Run a task on a document, an image, a folder or a file's rows; or generate for a prompt."""
    given: dict[str, object] = dict(zip(_SOURCES, (prompt, source, text_file, image), strict=True))
    given |= {"--text": text, "--template": template, "--output": output, "--raw": raw or None}
    given |= {"--instructions": instructions, "--examples": examples, "--answer": answer}
    given |= {"--format": form, "--encoding": encoding, "--sheet": sheet}
    given |= {"--header-row": header_row, "--trust-output": trust_output or None}
    layout = Layout(form, sheet, header_row)
    has_documents = source is not None and (
        source.is_dir() or (layout == Layout() and is_document(source))
    )
    if has_documents and template is None and text is None:
        given["--text"] = "text"
    _check_together({name for name, value in given.items() if value is not None})
    _check_output(output)
    output_type = output_types.chosen(schema, type_name, regex, choices, grammar)
    settings = Settings(
        model, raw, max_tokens, seed, temperature, device, batch_size, on_limit, quantize, base_url
    )
    if prompt is not None:
        return run_prompt(text_or_stdin(prompt), output_type.grammar, settings)

    column = text and decoded(text)
    task = TaskOptions(instructions and decoded(instructions))
    if examples is not None:
        # What is said of a file is said of the input, where that has rows too.
        said = (None, Layout()) if source and not has_documents else (encoding, layout)
        named = column, answer and decoded(answer)
        task = replace(task, examples=read_examples(examples, output_type.grammar, *named, *said))
    if source is None:
        if image is not None and base_url is None:
            settings = replace(settings, model=model or DEFAULT_VISION_MODEL)
        document = open_document(text_file, encoding) if text_file else _picture(image)
        return run_task(document, output_type.grammar, settings, task)

    filled: Template | TextColumn = TextColumn("text" if has_documents else column or "")
    if template is not None:
        filled = Template(decoded(template))
    with ExitStack() as stack:
        rows: Input | Folder
        if has_documents:
            _check_document_columns(filled.columns if examples or not column else [column])
            own = [output, output and archive_of(output), examples, schema, grammar]
            rows = Folder(source, encoding, filter(None, own))
        else:
            rows = Input(stack.enter_context(open_input(source, encoding)), filled.columns, layout)
        job = Job(rows, filled, output_type, settings, task if template is None else None)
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
        raise OptionError("--text writes the prompt itself: leave out --template, or --text")
    for name, needs in _NEEDS.items():
        if name in given and given.isdisjoint(needs):
            raise OptionError(f"{name} needs {' or '.join(needs)}")


def _check_output(output: Path | None) -> None:
    """A job writes JSON Lines, which a name such as out.csv would belie."""
    if output and output.suffix.lower() in SUFFIXES and not has_job(output):
        lines = output.with_suffix(".jsonl")
        raise OptionError(
            f"a job writes JSON Lines, from which it can resume: give --output {lines}, and then "
            f"run: formcast export {lines} {output}"
        )
