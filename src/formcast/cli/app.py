"""The commands, and the one place where errors become messages."""

import io
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Argument, Option

import formcast
from formcast.cli import output_types
from formcast.cli.commands import check as reports
from formcast.cli.commands.evaluate import evaluate
from formcast.cli.commands.export import export
from formcast.cli.commands.fit import fit
from formcast.cli.commands.options import (
    Choices,
    GrammarFile,
    Regex,
    Schema,
    Type,
    text_or_stdin,
)
from formcast.cli.commands.run import run
from formcast.cli.commands.serve import serve
from formcast.cli.console import Status, tell, telling_remarks, worded
from formcast.errors import FormcastError
from formcast.files.documents import read_document

app = typer.Typer(
    help="Make a local language model's output follow a schema, type, regex, choice or grammar.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

SourceFile = Annotated[Path | None, Option(metavar="FILE", help="The text that quotes are from.")]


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


app.command()(run)
app.command()(export)
app.command()(fit)
app.command()(evaluate)


@app.command()
def check(
    file: Annotated[Path | None, Argument(help="A JSON Schema, Lark or GBNF file.")] = None,
    schema: Schema = None,
    type_name: Type = None,
    regex: Regex = None,
    choices: Choices = None,
    grammar: GrammarFile = None,
    text_file: SourceFile = None,
) -> None:
    """Say whether a type compiles, and where it is narrowed."""
    output_type = output_types.chosen(schema, type_name, regex, choices, grammar, file)
    raise typer.Exit(
        reports.check(output_type.grammar, read_document(text_file) if text_file else None)
    )


# The text may start with a dash, and -h would be found in any such text that has an h.
@app.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
def explain(
    text: Annotated[str, Argument(help="The text; - reads standard input.")],
    schema: Schema = None,
    type_name: Type = None,
    regex: Regex = None,
    choices: Choices = None,
    grammar: GrammarFile = None,
    text_file: SourceFile = None,
) -> None:
    """Say where a text leaves the grammar, and what could come there."""
    output_type = output_types.chosen(schema, type_name, regex, choices, grammar)
    source = read_document(text_file) if text_file else None
    raise typer.Exit(reports.explain(output_type.grammar, text_or_stdin(text), source))


app.command()(serve)


def main(arguments: list[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with telling_remarks():
            app(arguments, prog_name="formcast")
    except FormcastError as error:
        tell(f"{type(error).__name__}: {worded(error)}")
    except OSError as error:
        tell(str(error))
    sys.exit(Status.ERROR)
