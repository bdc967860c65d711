"""The list of commands, and the one place where errors become messages."""

import io
import sys
from typing import Annotated, NoReturn

import typer

import formcast
from formcast.cli.commands.check import check, explain
from formcast.cli.commands.evaluate import evaluate
from formcast.cli.commands.export import export
from formcast.cli.commands.fit import fit
from formcast.cli.commands.run import run
from formcast.cli.commands.serve import serve
from formcast.cli.console import Status, command_streams, message_of, tell
from formcast.errors import FormcastError

app = typer.Typer(
    help="Make a language model's output follow a schema, type, regex, choice or grammar.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# The text to explain may start with a dash, and -h would be found in any such text that has an h.
_ANY_TEXT = {"ignore_unknown_options": True, "help_option_names": ["--help"]}

for command in run, export, fit, evaluate, serve, check, explain:
    register = app.command(context_settings=_ANY_TEXT if command is explain else None)
    register(command_streams()(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"formcast {formcast.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="formcast")
    except FormcastError as error:
        tell(f"{type(error).__name__}: {message_of(error)}")
    except OSError as error:
        tell(str(error))
    sys.exit(Status.ERROR)
