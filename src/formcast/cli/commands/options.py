"""The options that several commands share, and text from an argument or a file."""

from pathlib import Path
from typing import Annotated

from typer import Option

from formcast.cli.settings import DEFAULT_MODEL, Quantize
from formcast.files.input_file import open_input
from formcast.files.tables.row import TableFormat

DEFAULT_PRECISION = 0.95

Schema = Annotated[Path | None, Option(metavar="FILE", help="A JSON Schema.")]
Type = Annotated[str | None, Option("--type", metavar="module:Name", help="A Python type.")]
Regex = Annotated[str | None, Option(metavar="PATTERN", help="A regex, matched in full.")]
Choices = Annotated[list[str] | None, Option("--choice", metavar="TEXT", help="Repeat for each.")]
GrammarFile = Annotated[Path | None, Option(metavar="FILE", help="A Lark or GBNF grammar.")]

TaskFile = Annotated[Path | None, Option("--task", metavar="FILE", help="A task that fit saved.")]
Instructions = Annotated[str | None, Option(help="What a task should know.")]
ExampleFiles = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Texts with their right answers. Repeatable.")
]
ExampleText = Annotated[
    str | None, Option(metavar="COLUMN", help="The examples' texts. [default: text]")
]
ExampleAnswer = Annotated[
    str | None, Option(metavar="COLUMN", help="The examples' answers. [default: answer]")
]
Precision = Annotated[
    float, Option(metavar="SHARE", help="Of the answers accepted unread, how many must be right.")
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
MaxTokens = Annotated[int | None, Option(min=1, metavar="N", help="For each output.")]
Device = Annotated[str | None, Option(help="cpu, cuda or mps. [default: the best]")]
Quantization = Annotated[Quantize | None, Option(help="Faster and smaller, on a CPU.")]

FileFormat = Annotated[
    TableFormat | None, Option("--format", help="A text file's. [default: detected]")
]
Encoding = Annotated[str | None, Option(help="A text file's. [default: detected]")]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="A workbook's. [default: the first that fits]")
]
HeaderRow = Annotated[
    int | None, Option(min=1, metavar="N", help="The header's line. [default: detected]")
]


def text_or_stdin(argument: str) -> str:
    """Standard input is read up to its last line break."""
    if argument != "-":
        return decoded(argument)
    with open_input(Path("-")) as file:
        return "".join(file.lines()).removesuffix("\n")


def decoded(argument: str) -> str:
    """With the bytes that the locale could not decode read as UTF-8."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")
