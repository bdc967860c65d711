"""The command's options, and the one place where errors become messages."""

import io
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

import formcast
from formcast.cli import output_types, reports
from formcast.cli.console import Status, tell
from formcast.cli.export import SUFFIXES, export_results
from formcast.cli.inputs.files import open_input
from formcast.cli.inputs.rows import Format, Input, Layout
from formcast.cli.inputs.template import Template
from formcast.cli.jobs.batch import run_job
from formcast.cli.jobs.job import Job
from formcast.cli.jobs.result_log import has_job
from formcast.cli.settings import DEFAULT_MODEL, Settings
from formcast.cli.single import run_one
from formcast.errors import FormcastError, OptionError

app = typer.Typer(
    help="Make a local language model's output follow a schema, type, regex, choice or grammar.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Schema = Annotated[Path | None, Option(metavar="FILE", help="A JSON Schema.")]
Type = Annotated[str | None, Option("--type", metavar="module:Name", help="A Python type.")]
Regex = Annotated[str | None, Option(metavar="PATTERN", help="A regex, matched in full.")]
Choices = Annotated[list[str] | None, Option("--choice", metavar="TEXT", help="Repeat for each.")]
GrammarFile = Annotated[Path | None, Option(metavar="FILE", help="A Lark or GBNF grammar.")]


def _show_version(asked: bool) -> None:
    if asked:
        print(f"formcast {formcast.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    prompt: Annotated[str | None, Argument(help="The prompt; - reads standard input.")] = None,
    schema: Schema = None,
    type_name: Type = None,
    regex: Regex = None,
    choices: Choices = None,
    grammar: GrammarFile = None,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME", help=f"A hub name, folder or .gguf file. [default: {DEFAULT_MODEL}]"
        ),
    ] = None,
    raw: Annotated[bool, Option("--raw", help="Leave out the chat template.")] = False,
    max_tokens: Annotated[int | None, Option(min=1, metavar="N", help="For each output.")] = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Makes sampling repeatable.")
    ] = None,
    temperature: Annotated[float, Option(help="0 takes the likeliest token.")] = 0.0,
    device: Annotated[str | None, Option(help="cpu, cuda or mps. [default: the best]")] = None,
    source: Annotated[
        Path | None,
        Option("--input", metavar="FILE", help="Rows of CSV, .xlsx, Parquet, JSON or lines."),
    ] = None,
    template: Annotated[str | None, Option(help="Each row's prompt, with {column}.")] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Where rows go; the job resumes from it.")
    ] = None,
    form: Annotated[
        Format | None, Option("--format", help="The input's format. [default: detected]")
    ] = None,
    encoding: Annotated[str | None, Option(help="The input's. [default: detected]")] = None,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="Of a workbook. [default: the first that fits]")
    ] = None,
    header_row: Annotated[
        int | None, Option(min=1, metavar="N", help="The header's line. [default: detected]")
    ] = None,
    batch_size: Annotated[
        int | None, Option(min=1, metavar="N", help="Rows to generate at once.")
    ] = None,
) -> None:
    """Generate for one prompt, or for each row of a file."""
    if (prompt is None) == (source is None):
        raise OptionError("give either a PROMPT, or --input FILE with --template")
    if source is None and (template or output or form or encoding or sheet or header_row):
        raise OptionError("--template, --output, --format and --encoding go with --input FILE")
    output_type = output_types.chosen(schema, type_name, regex, choices, grammar)
    settings = Settings(model, raw, max_tokens, seed, temperature, device, batch_size)
    if source is None:
        run_one(_argument(prompt or ""), output_type.grammar, settings)
        return
    if template is None:
        raise OptionError('--input needs a --template, such as "Classify this: {text}"')
    _refuse_other_formats(output)
    filled = Template(_decoded(template))
    with open_input(source, encoding) as file:
        rows = Input(file, filled.columns, Layout(form, sheet, header_row))
        raise typer.Exit(run_job(Job(rows, filled, output_type, settings), output))


def _refuse_other_formats(output: Path | None) -> None:
    """A job writes JSON Lines, which a name such as out.csv would belie."""
    if output and output.suffix.lower() in (*SUFFIXES, ".xls") and not has_job(output):
        lines = output.with_suffix(".jsonl")
        raise OptionError(
            f"a job writes JSON Lines, from which it can resume: give --output {lines}, and then "
            f"run: formcast export {lines} {output}"
        )


@app.command()
def export(
    results: Annotated[Path, Argument(help="A job's output, finished or not.")],
    target: Annotated[Path, Argument(help="A .csv, .xlsx, .parquet or .html file to write.")],
) -> None:
    """Turn a job's output into a table, or a page to review."""
    export_results(results, target)


@app.command()
def check(
    file: Annotated[Path | None, Argument(help="A JSON Schema, Lark or GBNF file.")] = None,
    schema: Schema = None,
    type_name: Type = None,
    regex: Regex = None,
    choices: Choices = None,
    grammar: GrammarFile = None,
) -> None:
    """Say whether a type compiles, and where it is narrowed."""
    output_type = output_types.chosen(schema, type_name, regex, choices, grammar, file)
    raise typer.Exit(reports.check(output_type.grammar))


# The text may start with a dash, and -h would be found in any such text that has an h.
@app.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
def explain(
    text: Annotated[str, Argument(help="The text; - reads standard input.")],
    schema: Schema = None,
    type_name: Type = None,
    regex: Regex = None,
    choices: Choices = None,
    grammar: GrammarFile = None,
) -> None:
    """Say where a text leaves the grammar, and what could come there."""
    output_type = output_types.chosen(schema, type_name, regex, choices, grammar)
    raise typer.Exit(reports.explain(output_type.grammar, _argument(text)))


def _argument(text: str) -> str:
    """The text itself, or for "-" standard input without its last line break."""
    if text != "-":
        return _decoded(text)
    with open_input(Path("-")) as file:
        return "".join(file.lines()).removesuffix("\n")


def _decoded(text: str) -> str:
    """With the bytes that the locale could not decode read as UTF-8."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def main(arguments: list[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="formcast")
    except FormcastError as error:
        tell(f"{type(error).__name__}: {error}")
    except OSError as error:
        tell(str(error))
    sys.exit(Status.ERROR)
