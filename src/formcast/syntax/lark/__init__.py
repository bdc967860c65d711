"""Lark grammars, with the meaning that Lark's own Earley parser gives them."""

from formcast.errors import OptionError
from formcast.ir import Grammar
from formcast.syntax.lark.definitions import load
from formcast.syntax.lark.lower import Lowering
from formcast.syntax.source import Source, compiling

__all__ = ["lark"]


def lark(text: str, start: str = "start", max_ignored: int | None = None) -> Grammar:
    """The texts that the rule `start` of a Lark grammar matches.

    With `max_ignored`, a run of `%ignore`d text has at most that many characters, so that a model
    cannot go on with white space for ever.
    """
    if max_ignored is not None and (type(max_ignored) is not int or max_ignored < 0):
        raise OptionError(f"max_ignored={max_ignored!r}: give a count of characters, or None")
    source = Source("Lark grammar", text)
    with compiling(source) as work:
        definitions = load(source, work)
        if not isinstance(start, str) or start not in definitions.named:
            fix = "Define it, or name another with start=."
            raise source.error(0, 0, f"there is no rule {start} to start from", fix)
        return Lowering(definitions, max_ignored, work).grammar(definitions.named[start])
