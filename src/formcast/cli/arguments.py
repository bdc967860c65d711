"""The options that several commands share, and text from an argument or a file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from formcast.files.input_file import open_input

BaseUrl = Annotated[
    str | None,
    Option(metavar="URL", help="The server that has --model. Its key is $FORMCAST_REMOTE_KEY."),
]
Schema = Annotated[Path | None, Option(metavar="FILE", help="A JSON Schema.")]
Type = Annotated[str | None, Option("--type", metavar="module:Name", help="A Python type.")]
Regex = Annotated[str | None, Option(metavar="PATTERN", help="A regex, matched in full.")]
Choices = Annotated[list[str] | None, Option("--choice", metavar="TEXT", help="Repeat for each.")]
GrammarFile = Annotated[Path | None, Option(metavar="FILE", help="A Lark or GBNF grammar.")]


def text_or_stdin(argument: str) -> str:
    """Standard input is read up to its last line break."""
    if argument != "-":
        return decoded(argument)
    with open_input(Path("-")) as file:
        return "".join(file.lines()).removesuffix("\n")


def decoded(argument: str) -> str:
    """With the bytes that the locale could not decode read as UTF-8."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")
