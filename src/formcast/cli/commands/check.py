"""`formcast check` and `formcast explain`: what a grammar allows, with no model."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from rich.cells import cell_len

from formcast.cli.console import Status, tell
from formcast.files.remarks import counted
from formcast.ir import Grammar
from formcast.ir.placeholders import PlaceholderIndex
from formcast.outputs.quotes import has_quotes, with_source

_CONTEXT = 40
_MOST_SHOWN = 12
_FEW = 8


def check(grammar: Grammar, source: str | None) -> Status:
    shortest = _text(_bound(grammar, source).probe().completion)
    exact = f"narrowed in {counted(len(grammar.notes), 'place')}" if grammar.notes else "exact"
    print(f"ok: compiles, {exact}")
    for note in grammar.notes:
        print(f"  {note}")
    print(f"shortest output: {_printable(shortest) or '(empty)'}")
    return Status.DONE


def explain(grammar: Grammar, text: str, source: str | None) -> Status:
    grammar = _bound(grammar, source)
    data = text.encode(errors="surrogatepass")
    # The text may leave the grammar in the middle of a character.
    valid = data[: grammar.probe(text).offset].decode(errors="ignore")
    probe = grammar.probe(valid)
    if valid == text and probe.can_end:
        print("valid: the text matches")
        return Status.DONE

    line, column = valid.count("\n") + 1, len(valid) - valid.rfind("\n")
    place = f"line {line}, column {column} (offset {len(valid)})"
    if valid == text:
        print(f"incomplete: the text ends too early, at {place}")
    else:
        print(f"invalid: {_quoted(text[len(valid)])} cannot come at {place}")
    before = _printable(valid.rpartition("\n")[2][-_CONTEXT:])
    after = _printable(text[len(valid) :].partition("\n")[0][:_CONTEXT])
    print(f"    {before}{after}\n    {' ' * cell_len(before)}^")
    options = [*_continuations(grammar, valid, probe.next_bytes)]
    if len(options) > _MOST_SHOWN:
        options[_MOST_SHOWN:] = [f"and {len(options) - _MOST_SHOWN} more"]
    print(f"could come here: {', '.join(options + ['the end'] * probe.can_end)}")
    if not probe.can_end:
        print(f"shortest way to finish: {_printable(_text(probe.completion))}")
    for note in grammar.notes:
        print(f"narrowed: {note}")
    return Status.ERROR


def _bound(grammar: Grammar, source: str | None) -> Grammar:
    """With its quotes held to `source`; with no source, openly taken as any string."""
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
        options = probe.next_bytes.replace(b"\\", b"") or probe.next_bytes
        if probe.can_end or len(options) != 1 or not options.isascii():
            break
        forced += options.decode()
    return forced


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _quoted(text: str) -> str:
    return f"`{_printable(text)}`"


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
