"""Grammar nodes for markers such as `<think>`, which may be special tokens or plain text."""

import re
from collections.abc import Callable, Iterable
from typing import TypeAlias

from formcast.errors import GrammarError
from formcast.ir import Grammar
from formcast.ir.nodes import Chars, Choice, Concat, Node, Repeat, Terminal, Token

Marker: TypeAlias = Callable[[str], Node]
"""Turns a marker's text into a node. It is either `marker` or `ControlTokens.marker`."""

SPACE = Chars(((0x09, 0x0A), (0x0D, 0x0D), (0x20, 0x20)))

PADDING = Terminal(Repeat(SPACE, 0, 4))
"""The white space that models put around a marker, bounded so that they cannot loop in it."""

TAG = re.compile(r"(<[^<>\s]+>|\[/?[A-Z_]+\])")
"""Text that looks like a control token, such as `<|end|>` or `[TOOL_CALLS]`."""


class ControlTokens:
    """The control tokens of one vocabulary, by their text."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        longest_first = sorted({name for name in names if name.strip()}, key=len, reverse=True)
        self.pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def marker(self, text: str) -> Node:
        """The node for `text` in this vocabulary, with each control token in it as that token."""
        return _split(text, self.pattern, Token)


def token(name_or_id: str | int) -> Grammar:
    """One special token, by its text or its id."""
    is_id = type(name_or_id) is int and 0 <= name_or_id < 1 << 31
    if not is_id and not is_text(name_or_id):
        raise GrammarError(
            f"{name_or_id!r} names no token: give its text, such as '<|tool_call|>', or its id"
        )
    return Grammar(Token(name_or_id))


def marker(text: str) -> Node:
    """The node for `text` in any vocabulary: special tokens where they exist, or plain text."""
    if not text:
        return b""
    # In "<|channel|>final", only a part is a token. Yet one token may also be the whole text.
    has_parts = TAG.search(text) and not TAG.fullmatch(text)
    spelled = _split(text, TAG, marker) if has_parts else text.encode()
    return Choice((Token(text, required=False), spelled))


def padded(text: str, marker: Marker) -> Node:
    """The marker `text`, with a `PADDING` for any white space at its start or its end."""
    before, after = (PADDING if edge.isspace() else b"" for edge in (text[:1], text[-1:]))
    return Concat((before, marker(text.strip()), after))


def is_text(text: object) -> bool:
    return isinstance(text, str) and text != "" and not any("\ud800" <= c <= "\udfff" for c in text)


def _split(text: str, tokens: re.Pattern[str], node: Marker) -> Node:
    parts = enumerate(tokens.split(text))
    return Concat(
        tuple(node(part) if place % 2 else part.encode() for place, part in parts if part)
    )
