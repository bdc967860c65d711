"""The options that several commands share, and text from an argument or a file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from formcast.cli.settings import DEFAULT_MODEL, Quantize
from formcast.errors import OptionError
from formcast.files.input_file import open_input
from formcast.files.tables.row import TableFormat

DEFAULT_PRECISION = 0.95


def decoded(argument: str | None) -> str | None:
    """Reads as UTF-8 the bytes of an argument that the locale could not decode."""
    return argument and argument.encode(errors="surrogateescape").decode(errors="replace")


def text_or_stdin(argument: str) -> str:
    """With "-", standard input without its last line break."""
    if argument != "-":
        return decoded(argument) or ""
    with open_input(Path("-")) as file:
        return "".join(file.lines()).removesuffix("\n")


def _checked_precision(share: float) -> float:
    if not 0 < share <= 1:
        raise OptionError(f"--precision {share:g}: give a number above 0, up to 1")
    return share


Schema = Annotated[Path | None, Option(metavar="FILE", help="A JSON Schema.")]
Type = Annotated[str | None, Option("--type", metavar="module:Name", help="A Python type.")]
Regex = Annotated[str | None, Option(metavar="PATTERN", help="A regex, matched in full.")]
Choices = Annotated[list[str] | None, Option("--choice", metavar="TEXT", help="Repeat for each.")]
GrammarFile = Annotated[
    Path | None, Option("--grammar", metavar="FILE", help="A Lark or GBNF grammar.")
]

TaskFile = Annotated[Path | None, Option("--task", metavar="FILE", help="A task that fit saved.")]
Instructions = Annotated[
    str | None, Option(callback=decoded, help="What the model is told about the task.")
]
ExampleFiles = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Texts with their right answers. Repeatable.")
]
ExampleText = Annotated[
    str | None,
    Option(metavar="COLUMN", callback=decoded, help="The examples' texts. [default: text]"),
]
ExampleAnswer = Annotated[
    str | None,
    Option(metavar="COLUMN", callback=decoded, help="The examples' answers. [default: answer]"),
]
Precision = Annotated[
    float, Option(metavar="SHARE", callback=_checked_precision, help="Of answers accepted unread.")
]
AsJson = Annotated[bool, Option("--json", help="Print the figures as one JSON object.")]

ModelName = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help=f"A hub name, folder or .gguf. [default: a task's own, or {DEFAULT_MODEL}]",
    ),
]
BaseUrl = Annotated[
    str | None,
    Option(metavar="URL", help="The server that has --model. Its key is $FORMCAST_REMOTE_KEY."),
]
MaxTokens = Annotated[int | None, Option(min=1, metavar="N", help="The budget of each output.")]
Device = Annotated[str | None, Option(help="cpu, cuda or mps. [default: the best]")]
Quantization = Annotated[Quantize | None, Option(help="Faster and smaller, on a CPU.")]

FileFormat = Annotated[
    TableFormat | None, Option("--format", help="How a text file holds rows. [default: detected]")
]
Encoding = Annotated[str | None, Option(help="Such as cp1250. [default: detected]")]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="The sheet to read. [default: the first that fits]")
]
HeaderRow = Annotated[
    int | None, Option(min=1, metavar="N", help="The header's line. [default: detected]")
]
