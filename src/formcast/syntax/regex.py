"""A regular expression with the meaning of Python's `re.fullmatch`."""

import re

from formcast.grammar import Grammar
from formcast.grammar.nodes import Terminal
from formcast.syntax.pattern.lower import Lowering
from formcast.syntax.pattern.python import PythonParser
from formcast.syntax.source import Source, compiling

_LETTERS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


def regex(pattern: str | re.Pattern[str]) -> Grammar:
    """The texts that `pattern` matches in full. A compiled pattern keeps its flags."""
    text, flags = (
        (pattern.pattern, pattern.flags) if isinstance(pattern, re.Pattern) else (pattern, 0)
    )
    source = Source("regex", text)
    letters = frozenset(letter for flag, letter in _LETTERS.items() if flags & flag)
    with compiling(source) as work:
        tree = PythonParser(source, work, letters).parse()
        grammar = Grammar(Terminal(Lowering(work).whole(tree)))
    if grammar.is_empty():
        fix = "Look for an empty class, or an assertion that contradicts the rest."
        raise source.error(0, len(text), "no text matches the pattern", fix)
    return grammar
