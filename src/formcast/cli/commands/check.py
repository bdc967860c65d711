"""`formcast check` and `formcast explain`: what a grammar allows, with no model."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Annotated

from rich.cells import cell_len
from typer import Argument, Exit, Option

from formcast.cli import output_types
from formcast.cli.commands import options
from formcast.cli.console import Status, show, tell
from formcast.files.documents import read_document
from formcast.files.remarks import counted
from formcast.ir import Grammar
from formcast.ir.placeholders import PlaceholderIndex
from formcast.outputs.quotes import has_quotes, with_source

_CONTEXT = 40
_MOST_SHOWN = 12
_FEW = 8

SourceFile = Annotated[Path | None, Option(metavar="FILE", help="The text that quotes are from.")]


def check(
    file: Annotated[Path | None, Argument(help="A JSON Schema, Lark or GBNF file.")] = None,
    schema: options.Schema = None,
    type_name: options.Type = None,
    regex: options.Regex = None,
    choices: options.Choices = None,
    grammar_file: options.GrammarFile = None,
    text_file: SourceFile = None,
) -> None:
    """Say whether a type compiles, and where it is narrowed."""
    grammar = output_types.chosen(schema, type_name, regex, choices, grammar_file, file).grammar
    shortest = _text(_with_quotes(grammar, text_file).probe().completion)
    exact = f"narrowed in {counted(len(grammar.notes), 'place')}" if grammar.notes else "exact"
    show(f"ok: compiles, {exact}")
    for note in grammar.notes:
        show(f"  {note}")
    show(f"shortest output: {_printable(shortest) or '(empty)'}")


def explain(
    text: Annotated[str, Argument(help="The text; - reads standard input.")],
    schema: options.Schema = None,
    type_name: options.Type = None,
    regex: options.Regex = None,
    choices: options.Choices = None,
    grammar_file: options.GrammarFile = None,
    text_file: SourceFile = None,
) -> None:
    """Say where a text leaves the grammar, and what could come there."""
    grammar = output_types.chosen(schema, type_name, regex, choices, grammar_file).grammar
    grammar, text = _with_quotes(grammar, text_file), options.text_or_stdin(text)
    data = text.encode(errors="surrogatepass")
    # The text may leave the grammar in the middle of a character.
    valid = data[: grammar.probe(text).offset].decode(errors="ignore")
    probe = grammar.probe(valid)
    if valid == text and probe.can_end:
        show("valid: the text matches")
        return

    line, column = valid.count("\n") + 1, len(valid) - valid.rfind("\n")
    place = f"line {line}, column {column} (offset {len(valid)})"
    if valid == text:
        show(f"incomplete: the text ends too early, at {place}")
    else:
        show(f"invalid: {_quoted(text[len(valid)])} cannot come at {place}")
    before = _printable(valid.rpartition("\n")[2][-_CONTEXT:])
    after = _printable(text[len(valid) :].partition("\n")[0][:_CONTEXT])
    show(f"    {before}{after}\n    {' ' * cell_len(before)}^")
    allowed = [*_continuations(grammar, valid, probe.next_bytes)]
    if len(allowed) > _MOST_SHOWN:
        allowed[_MOST_SHOWN:] = [f"and {len(allowed) - _MOST_SHOWN} more"]
    show(f"could come here: {', '.join(allowed + ['the end'] * probe.can_end)}")
    if not probe.can_end:
        show(f"shortest way to finish: {_printable(_text(probe.completion))}")
    for note in grammar.notes:
        show(f"narrowed: {note}")
    raise Exit(Status.ERROR)


def _with_quotes(grammar: Grammar, text_file: Path | None) -> Grammar:
    """With its quotes held to the file's text. With no file, a quote may be any string."""
    source = read_document(text_file) if text_file else None
    if source is not None or not has_quotes(grammar):
        return with_source(grammar, source)
    tell("quotes are taken as any string here: give --text-file to hold them to a text")
    return replace(
        grammar, root=PlaceholderIndex(grammar.root).filled(lambda placeholder: placeholder.widest)
    )


def _continuations(grammar: Grammar, valid: str, next_bytes: bytes) -> Iterator[str]:
    """Each character that could come, in ranges; where there are few, with what must follow."""
    visible = [chr(byte) for byte in next_bytes if 32 < byte < 127]
    if len(visible) <= _FEW:
        yield from (_quoted(char + _forced(grammar, valid + char)) for char in visible)
    else:
        for _, run in groupby(enumerate(visible), lambda pair: ord(pair[1]) - pair[0]):
            chars = [_quoted(char) for _, char in run]
            yield from [f"{chars[0]} to {chars[-1]}"] if len(chars) > 2 else chars
    if any(byte >= 128 for byte in next_bytes):
        yield "a character beyond ASCII"
    if any(byte <= 32 for byte in next_bytes):
        yield "white space"


def _forced(grammar: Grammar, valid: str) -> str:
    """The ASCII text that has to follow, apart from other ways to escape it."""
    forced = ""
    while len(forced) < _CONTEXT:
        probe = grammar.probe(valid + forced)
        allowed = probe.next_bytes.replace(b"\\", b"") or probe.next_bytes
        if probe.can_end or len(allowed) != 1 or not allowed.isascii():
            break
        forced += allowed.decode()
    return forced


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _quoted(text: str) -> str:
    return f"`{_printable(text)}`"


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
