"""Lark grammars, with the meaning that Lark's own Earley parser gives them."""

from formcast.ir import Grammar
from formcast.syntax.lark.definitions import load
from formcast.syntax.lark.indentation import IndentStyle
from formcast.syntax.lark.lower import LarkOptions, Lowering
from formcast.syntax.source import Source, compiling

__all__ = ["IndentStyle", "LarkOptions", "compile_lark"]


def compile_lark(text: str, start: str, options: LarkOptions) -> Grammar:
    """The texts that the rule `start` matches."""
    source = Source("Lark grammar", text)
    with compiling(source) as work:
        definitions = load(source, work)
        if not isinstance(start, str) or start not in definitions.named:
            fix = "Define it, or name another with start=."
            raise source.error(0, 0, f"there is no rule {start} to start from", fix)
        return Lowering(definitions, definitions.named[start], options, work).grammar()
