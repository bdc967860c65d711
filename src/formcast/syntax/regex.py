"""A regular expression with the meaning of Python's `re.fullmatch`."""

import re

from formcast.ir import Grammar
from formcast.ir.nodes import Terminal
from formcast.syntax.pattern.lower import Lowering
from formcast.syntax.pattern.parser import flags_of
from formcast.syntax.pattern.python import PythonParser
from formcast.syntax.source import Source, compiling


def regex(pattern: str | re.Pattern[str]) -> Grammar:
    """The texts that `pattern` matches in full. A compiled pattern keeps its flags."""
    if isinstance(pattern, re.Pattern):
        text, flags = pattern.pattern, flags_of(pattern)
    else:
        text, flags = pattern, frozenset()
    source = Source("regex", text)
    with compiling(source) as work:
        tree = PythonParser(source, work, flags).parse()
        grammar = Grammar(Terminal(Lowering(work).whole(tree)))
    if grammar.is_empty():
        fix = "Look for an empty class, or an assertion that contradicts the rest."
        raise source.error(0, len(text), "no text matches the pattern", fix)
    return grammar.built_by("regex", pattern=text)
