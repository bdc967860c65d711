"""Special tokens, and the markers that only some vocabularies have a token for."""

from formcast.errors import GrammarError
from formcast.ir import Grammar
from formcast.ir.nodes import Chars, Choice, Node, Repeat, Terminal, Token

BLANK = Chars(((0x09, 0x0A), (0x0D, 0x0D), (0x20, 0x20)))

PAUSE = Terminal(Repeat(BLANK, 0, 4))
"""The white space that models put around a marker, kept too short to run away."""


def token(name_or_id: str | int) -> Grammar:
    """One special token, by its text or its id."""
    is_id = type(name_or_id) is int and 0 <= name_or_id < 1 << 31
    if not is_id and not _is_text(name_or_id):
        raise GrammarError(
            f"{name_or_id!r} names no token: give its text, such as '<|tool_call|>', or its id"
        )
    return Grammar(Token(name_or_id))


def marker(text: str) -> Node:
    """`text`, as the vocabulary's special token of that name or spelled with ordinary ones."""
    if not _is_text(text):
        raise GrammarError(f"{text!r} cannot be a marker: give some text, such as '</think>'")
    return Choice((Token(text, required=False), text.encode()))


def before_marker(text: str, marker: str, *, last: bool = False) -> int:
    """How much of `text` surely comes before `marker`, which the next characters may complete."""
    if (found := text.find(marker)) >= 0:
        return found
    starts = () if last else range(max(len(text) - len(marker) + 1, 0), len(text))
    return next((start for start in starts if marker.startswith(text[start:])), len(text))


def _is_text(text: object) -> bool:
    return isinstance(text, str) and text != "" and not any("\ud800" <= c <= "\udfff" for c in text)
