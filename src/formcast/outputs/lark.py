"""`grammars.lark`. It lives above `syntax` and `schema` because `%json` needs them both."""

from formcast.errors import OptionError
from formcast.ir import Grammar
from formcast.schema import compile_schema
from formcast.syntax.lark import IndentStyle, LarkOptions, compile_lark


def lark(
    text: str,
    start: str = "start",
    max_ignored: int | None = None,
    *,
    indent: str = "    ",
    max_depth: int = 8,
) -> Grammar:
    """The texts that the rule `start` of a Lark grammar matches, in llguidance's dialect too.

    Args:
        max_ignored: The most characters in a run of `%ignore`d text, so that a model cannot go on
            with white space for ever.
        indent: One level of indentation, in a grammar that declares `_INDENT` and `_DEDENT`.
        max_depth: The most such levels.
    """
    if max_ignored is not None and (type(max_ignored) is not int or max_ignored < 0):
        raise OptionError(f"max_ignored={max_ignored!r}: give a count of characters, or None")
    if not isinstance(indent, str) or not indent or indent.strip(" \t"):
        raise OptionError(f"indent={indent!r}: give some spaces or a tab")
    if type(max_depth) is not int or max_depth < 0:
        raise OptionError(f"max_depth={max_depth!r}: give a count of levels")
    options = LarkOptions(max_ignored, IndentStyle(indent, max_depth), compile_schema)
    return compile_lark(text, start, options).built_by(
        "lark", text=text, start=start, max_ignored=max_ignored, indent=indent, max_depth=max_depth
    )
