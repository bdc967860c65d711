"""Parses a Lark grammar into a tree whose tokens keep their positions, for error messages.

Lark's own loader drops those positions, expands optional parts into every combination, and opens
the files that a grammar imports. So this uses Lark's parser with a syntax of its own.
"""

import json
import re
from functools import cache
from typing import Any, TypeAlias

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from formcast import limits
from formcast.errors import GrammarError
from formcast.syntax.source import Source, WorkMeter

Expression: TypeAlias = Tree[Token] | Token

_SYNTAX = r"""
start: (_statement? _NL)*
_statement: rule | terminal | override | extend | ignore | declare | import_one | import_many
          | settings

rule: _MODIFIERS? RULE parameters attributes _priority? ":" body
terminal: TERMINAL _priority? ":" body
parameters: ("{" RULE ("," RULE)* "}")?
attributes: ("[" attribute ("," attribute)* "]")?
attribute: RULE ("=" (STRING | REGEXP | TERMINAL | COUNT | DECIMAL))?
settings: SETTINGS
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
_option: conjunction ("->" _ALIAS)?
?conjunction: sequence (AND sequence)*
?sequence: item*
?item: atom | atom OPERATOR -> repeat | atom "~" COUNT (".." COUNT)? -> counted
     | atom BRACES -> braced
?atom: RULE | TERMINAL | STRING | REGEXP | SPECIAL | SCHEMA | SUBSTRINGS
     | NOT atom -> negation
     | "(" body ")"
     | "[" body "]" -> maybe
     | STRING ".." STRING -> range
     | RULE "{" atom ("," atom)* "}" -> template

RULE: /_?[a-z](?:-?[_a-z0-9])*/
TERMINAL: /_?[A-Z](?:-?[_A-Z0-9])*/
SPECIAL: /<[^<>\s]+>/
SCHEMA: /%json\0+/
SUBSTRINGS: /%regex\0+/
SETTINGS: /%llguidance\0+/
BRACES.2: /\{ *(?:[0-9]+ *(?:, *[0-9]* *)?|, *[0-9]* *)\}/
AND: "&"
NOT.2: /~(?! *[0-9])/
DECIMAL.2: /[0-9]*\.[0-9]+/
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
_DIRECTIVE = re.compile(
    r"""(%(?:json|regex|llguidance))\s*+(?=\{)|"(?:[^"\\\n]++|\\.)*+"?|(?:#|//).*|<[^<>\s]++>?"""
    r"|/(?:[^/\\]++|\\[\s\S])*+/?"
)
"""Group 1 is a directive with JSON after it. The other cases skip strings, comments and regexes."""
_STEPS_PER_TOKEN = 5
_NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

_STRAYS = {
    '"': ("this string is never closed", 'Add " before the end of the line.'),
    "/": ("this regex is never closed", "Add /, and write \\/ for a slash within it."),
    "'": ("a string needs double quotes", 'Write "text".'),
    "%": (
        "unknown directive",
        "Write %ignore, %import, %declare, %override, %extend or %json {...}.",
    ),
    "@": ("another grammar cannot be named", "Paste its rules in, or write %json {...}."),
}
NO_CLASSES = (
    "brackets mark an optional part in Lark",
    "Put a class of characters between slashes, as in /[a-z]/.",
)
# Common mistakes from other notations. Each explains a syntax error that falls within its match.
_OTHER_NOTATIONS = [
    (r"::=", "::= is GBNF's syntax, not Lark's", "Write a colon, or read the grammar as GBNF."),
    (r"::(?!=)|%if\b", "a rule cannot take a number", "Write the cases out as rules of their own."),
    (r"%lark\b", "a grammar cannot be nested", "Paste its rules in, under names of their own."),
    (r"%int_ranges\b", "%int_ranges is not supported", "Write a regex, and check the order after."),
    (r'\[(?:\^|\\|\w*-\w)[^]"\n]*\]?', *NO_CLASSES),
    (
        r"\b(?=\w*[a-z])(?=\w*[A-Z])\w+",
        "a name cannot mix cases",
        "Name a rule in lower case, and a terminal in upper case.",
    ),
]
_NEAR = 80
"""Characters on each side of a syntax error in which a mistake is looked for."""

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


def statements(source: Source, work: WorkMeter) -> list[Tree[Token]]:
    """The grammar's definitions and directives, in order."""
    # Charge for the tokens first, so that an overlong grammar is refused before the slow parse.
    text = _without_json(source, work)
    for _ in _ROUGH_TOKEN.finditer(text.replace("\0", " ")):
        work.spend(_STEPS_PER_TOKEN)
    parser: Any = _parser().parse_interactive(text + "\n")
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
    """The children, untyped: `_SYNTAX` decides which are tokens and which are trees."""
    return tree.children


def span(token: Token) -> tuple[int, int]:
    start = token.start_pos or 0
    return start, start + len(token)


def payload(directive: Token, source: Source) -> dict[str, Any]:
    """The JSON object after a directive such as `%json`."""
    return _json_at(source.text.find("{", *span(directive)), source)[0]


def _without_json(source: Source, work: WorkMeter) -> str:
    """The text with NULs over each directive's JSON, since no lexer can balance its braces."""
    text, copied, at = source.text, 0, 0
    pieces: list[str] = []
    while found := _DIRECTIVE.search(text, at):
        work.spend(1)
        at = found.end()
        if found[1]:
            at = _json_at(at, source)[1]
            pieces += text[copied : found.end(1)], "\0" * (at - found.end(1))
            copied = at
    return "".join([*pieces, text[copied:]])


def _json_at(start: int, source: Source) -> tuple[dict[str, Any], int]:
    """An object, and where it ends."""
    try:
        return json.JSONDecoder().raw_decode(source.text, start)
    except ValueError as error:
        at, cause = getattr(error, "pos", start), getattr(error, "msg", error)
        fix = "JSON takes double quotes, no comments, and no comma before a closing bracket."
        raise source.error(at, at + 1, f"this is not JSON: {cause}", fix) from None


@cache
def _parser() -> Lark:
    return Lark(_SYNTAX, parser="lalr", maybe_placeholders=False)


def _syntax_error(
    source: Source, error: UnexpectedCharacters | UnexpectedToken, accepted: set[str]
) -> GrammarError:
    at = max(error.pos_in_stream or 0, 0)
    found = str(error.token) if isinstance(error, UnexpectedToken) else source.text[at : at + 1]
    stray = _STRAYS.get(found) if isinstance(error, UnexpectedCharacters) else None
    if stray and found != "%":
        return source.error(at, at + 1, *stray)
    for pattern, problem, fix in _OTHER_NOTATIONS:
        for mistake in re.compile(pattern).finditer(source.text, max(at - _NEAR, 0), at + _NEAR):
            if mistake.start() <= at < mistake.end():
                return source.error(*mistake.span(), problem, fix)
    if stray:
        return source.error(at, at + 1, *stray)
    what = "the line ends too soon" if not found.strip() else f"{found[:40]!r} cannot come here"
    wanted = [words for name, words in _WANTED.items() if name in accepted]
    return source.error(at, at + len(found), what, f"Write {' or '.join(wanted[:4])}.")
