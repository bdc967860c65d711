"""Ready-made grammars. Digits and white space are bounded, so a model cannot loop in them."""

from dataclasses import replace
from functools import cache

from formcast.ir import Grammar, Note
from formcast.syntax.gbnf import gbnf
from formcast.syntax.ready.sql import sql_select

__all__ = ["any_json", "arithmetic", "sql_select"]

_JSON = r"""
root     ::= value
value    ::= object | array | string | number | "true" | "false" | "null"
object   ::= "{" space (member space ("," space member space)*)? "}"
member   ::= string space ":" space value
array    ::= "[" space (value space ("," space value space)*)? "]"
string   ::= "\"" ([^"\\\x00-\x1f] | "\\" (["\\/bfnrt] | "u" unit))* "\""
unit     ::= [0-9a-cA-CefEF] hex{3} | [dD] [0-7] hex{2} | pair
pair     ::= [dD] [89abAB] hex{2} "\\u" [dD] [c-fC-F] hex{2}
hex      ::= [0-9a-fA-F]
number   ::= "-"? ("0" | [1-9] [0-9]{0,39}) ("." [0-9]{1,40})? ([eE] [+-]? [0-9]{1,3})?
space    ::= [ \t\r\n]{0,64}
"""

_ARITHMETIC = r"""
root     ::= term (" "? [*/+-] " "? term)*
term     ::= "-"? (number | "(" root ")")
number   ::= ("0" | [1-9] [0-9]{0,19}) ("." [0-9]{1,20})?
"""


@cache
def any_json() -> Grammar:
    """The text of any JSON value, with no lone surrogate in it."""
    notes = (
        Note("space", "at most 64 characters of white space in a row"),
        Note("number", "at most 40 digits on each side of the point, and 3 in the exponent"),
    )
    return replace(gbnf(_JSON), notes=notes)


@cache
def arithmetic() -> Grammar:
    """The text of an expression of decimal numbers, `+ - * /` and parentheses."""
    note = Note("number", "at most 20 digits on each side of the point")
    return replace(gbnf(_ARITHMETIC), notes=(note,))
