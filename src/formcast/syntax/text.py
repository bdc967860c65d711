"""Free text, with or without a marker that ends it."""

from formcast.errors import GrammarError
from formcast.ir import Grammar
from formcast.ir.builders import containing, shortest_matches
from formcast.ir.nodes import ANY_TEXT, Concat, Difference, Node, Terminal
from formcast.syntax.choice import utf8

_FREE = Terminal(ANY_TEXT)


def text(until: str | None = None) -> Grammar:
    """Any text; with `until`, any text up to and including its first occurrence."""
    if until is None:
        return Grammar(_FREE)
    return Grammar(Terminal(shortest_matches(Concat((ANY_TEXT, _marker(until))))))


def without(marker: str) -> Node:
    """Any text that does not contain `marker`."""
    return Terminal(Difference(ANY_TEXT, containing(_marker(marker))))


def _marker(marker: str) -> bytes:
    data = utf8(marker, "the marker that ends the text")
    if not data:
        raise GrammarError("the marker that ends the text is empty: give at least one character")
    return data
