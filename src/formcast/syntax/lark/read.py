"""The text of a Lark grammar as a tree, in which every token knows its place.

Lark's own loader drops the places of names, multiplies optional parts out and opens the files
that a grammar names. So its parser is used here, and its loader is not.
"""

import re
from functools import cache
from typing import Any, TypeAlias

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from formcast import limits
from formcast.errors import GrammarError
from formcast.syntax.source import Source, Work

Expression: TypeAlias = Tree[Token] | Token

_SYNTAX = r"""
start: (_statement? _NL)*
_statement: rule | terminal | override | extend | ignore | declare | import_one | import_many

rule: _MODIFIERS? RULE parameters _priority? ":" body
terminal: TERMINAL _priority? ":" body
parameters: ("{" RULE ("," RULE)* "}")?
_priority: "." _PRIORITY
override: "%override" (rule | terminal)
extend: "%extend" (rule | terminal)
ignore: IGNORE body
declare: "%declare" _name+
import_one: "%import" path ("->" _name)?
import_many: "%import" path "(" _name ("," _name)* ")"
path: RELATIVE? _name ("." _name)*
_name: RULE | TERMINAL

?body: _option (_BAR _option)* -> options
_option: sequence ("->" _ALIAS)?
?sequence: item*
?item: atom | atom OPERATOR -> repeat | atom "~" COUNT (".." COUNT)? -> counted
?atom: RULE | TERMINAL | STRING | REGEXP
     | "(" body ")"
     | "[" body "]" -> maybe
     | STRING ".." STRING -> range
     | RULE "{" atom ("," atom)* "}" -> template

RULE: /_?[a-z][_a-z0-9]*/
TERMINAL: /_?[A-Z][_A-Z0-9]*/
STRING: /"(?:[^"\\\n]++|\\.)*+"i?/
REGEXP: /\/(?!\/)(?:[^\/\\]++|\\[\s\S])*+\/[imslux]*/
OPERATOR: /[+*?]/
COUNT: /[0-9]+/
IGNORE: "%ignore"
RELATIVE: /\.(?=\w)/
_ALIAS: /_?[a-z][_a-z0-9]*/
_MODIFIERS: /!\??|\?!?/
_PRIORITY: /[+-]?[0-9]+/
_BAR.2: /(?:\n(?:\s++|(?:\/\/|#).*+)*+)?\|/
_NL: /\n(?:\s++|(?:\/\/|#).*+)*+/

%ignore /[ \t\r\ufeff]+|(?:\/\/|#).*|\\[ \r]*\n/
"""
_ROUGH_TOKEN = re.compile(r"""\w+|"(?:[^"\\\n]++|\\.)*+"?|(?:#|//).*|\S""")
_STEPS_A_TOKEN = 5
_NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

_STRAYS = {
    '"': ("this string is never closed", 'Add " before the end of the line.'),
    "/": ("this regex is never closed", "Add /, and write \\/ for a slash within it."),
    "'": ("a string needs double quotes", 'Write "text".'),
    "%": ("unknown directive", "Lark has %ignore, %import, %declare, %override and %extend."),
}
# Habits from other notations. One explains a syntax error that falls within its match.
_HABITS = [
    (r"::=", "::= is not Lark's", "Write a colon, or read the grammar as GBNF."),
    (r"\{ *[0-9][0-9, ]*\}", "Lark has no counts in braces", "Write ~2 or ~2..5."),
    (
        r'\[(?:\^|\\|\w*-\w)[^]"\n]*\]?',
        "brackets mark an optional part in Lark",
        "Put a class of characters between slashes, as in /[a-z]/.",
    ),
    (r"(?<=\w)-(?=\w)", "a name cannot hold a dash", "Write _."),
    (
        r"\b(?=\w*[a-z])(?=\w*[A-Z])\w+",
        "a name cannot mix cases",
        "Name a rule in lower case, and a terminal in upper case.",
    ),
]
_NEAR = 80
"""Characters on each side of a syntax error in which a habit is looked for."""

_WANTED = {
    "COLON": "a colon",
    "RPAR": ")",
    "RSQB": "]",
    "RBRACE": "}",
    "COUNT": "a count",
    "_ALIAS": "an alias in lower case",
    "_PRIORITY": "a priority",
    "STRING": "a string",
    "REGEXP": "a regex",
    "RULE": "a rule's name",
    "TERMINAL": "a terminal's name",
    "_NL": "the end of the line",
}


def statements(source: Source, work: Work) -> list[Tree[Token]]:
    """The grammar's definitions and directives, in order."""
    # Paid for ahead, so that a grammar that is too long is refused before the slow part.
    for _ in _ROUGH_TOKEN.finditer(source.text):
        work.spend(_STEPS_A_TOKEN)
    parser: Any = _parser().parse_interactive(source.text + "\n")
    depth = 0
    try:
        for token in parser.iter_parse():
            depth += _NESTING.get(token, 0)
            if depth > limits.MAX_NESTING:
                raise source.too_deep(span(token)[0])
        found: list[Tree[Token]] = parser.feed_eof().children
    except (UnexpectedCharacters, UnexpectedToken) as error:
        raise _syntax_error(source, error, parser.accepts()) from None
    return found


def children_of(tree: Tree[Token]) -> list[Any]:
    """Which of them are tokens and which are trees follows from `_SYNTAX`."""
    return tree.children


def span(token: Token) -> tuple[int, int]:
    start = token.start_pos or 0
    return start, start + len(token)


@cache
def _parser() -> Lark:
    return Lark(_SYNTAX, parser="lalr", maybe_placeholders=False)


def _syntax_error(
    source: Source, error: UnexpectedCharacters | UnexpectedToken, accepted: set[str]
) -> GrammarError:
    at = max(error.pos_in_stream or 0, 0)
    found = str(error.token) if isinstance(error, UnexpectedToken) else source.text[at : at + 1]
    if isinstance(error, UnexpectedCharacters) and found in _STRAYS:
        return source.error(at, at + 1, *_STRAYS[found])
    for pattern, problem, fix in _HABITS:
        for habit in re.compile(pattern).finditer(source.text, max(at - _NEAR, 0), at + _NEAR):
            if habit.start() <= at < habit.end():
                return source.error(*habit.span(), problem, fix)
    what = "the line ends too soon" if not found.strip() else f"{found[:40]!r} cannot come here"
    wanted = [words for name, words in _WANTED.items() if name in accepted]
    return source.error(at, at + len(found), what, f"Write {' or '.join(wanted[:4])}.")
