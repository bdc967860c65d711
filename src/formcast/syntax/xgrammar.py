"""The macros that XGrammar adds to GBNF.

The one that matters is `TagDispatch(("<call>", call), excludes=("<end>"))`: free text in which
each `<call>` must be followed by a text of the rule `call`, and which never holds `<end>`.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from formcast.ir.builders import choice, concat, containing
from formcast.ir.nodes import (
    ANY_CHAR,
    ANY_TEXT,
    Concat,
    Difference,
    Node,
    Repeat,
    Rule,
    Terminal,
    Token,
)
from formcast.syntax.source import WorkMeter

MACROS = ("TagDispatch", "Token", "ExcludeToken", "TokenTagDispatch")

_OPTIONS = {"stop_eos": "true", "stop_str": (), "loop_after_dispatch": "true", "excludes": ()}
WORDS = frozenset({"(", ")", ",", "=", "true", "false", *_OPTIONS})
"""The lexemes between a macro's parentheses that stand for themselves."""

Lexeme: TypeAlias = str | int | Node
"""One of `WORDS`, a number, the bytes of a string, or a rule."""

_DISPATCH_FIX = 'Write TagDispatch(("<tag>", rule), loop_after_dispatch=true, excludes=("text")).'


class Misuse(Exception):
    """A macro was used wrongly. The exception's arguments are the problem and the fix."""


def expand(name: str, next_lexeme: Callable[[], Lexeme], work: WorkMeter) -> Node:
    """Reads a macro from its opening parenthesis on. `ExcludeToken` gives any run of itself."""
    if name == "TokenTagDispatch":
        fix = "Write TagDispatch with the tokens' texts, or (ExcludeToken(7)* Token(7) rule)*."
        raise Misuse("TokenTagDispatch is not supported, since masks work on bytes", fix)
    arguments = _read_arguments(next_lexeme)
    if name == "TagDispatch":
        return _dispatch(arguments, work)
    if not arguments or not all(type(token) is int for token in arguments):
        raise Misuse(f"{name} takes the ids of tokens", f"Write {name}(7, 8).")
    return choice(map(Token, arguments)) if name == "Token" else Terminal(ANY_TEXT)


def _read_arguments(next_lexeme: Callable[[], Lexeme]) -> tuple[Any, ...]:
    """What stands between two parentheses, as nested tuples without the commas."""
    groups: list[list[Any]] = []
    while True:
        match next_lexeme():
            case "(":
                groups.append([])
            case ")" if len(groups) == 1:
                return tuple(groups[0])
            case ")":
                closed = tuple(groups.pop())
                groups[-1].append(closed)
            case lexeme if lexeme != ",":
                groups[-1].append(lexeme)


def _dispatch(arguments: tuple[Any, ...], work: WorkMeter) -> Node:
    rules, options = _dispatch_arguments(arguments)
    stops, excluded = options["stop_str"], options["excludes"]
    work.spend(50 * (len(rules) + len(stops)))
    # Free text ends with the first of these that it holds.
    marked = Concat((ANY_TEXT, choice([*rules, *stops])))
    overrun = choice([Concat((marked, ANY_CHAR, ANY_TEXT)), containing(choice(excluded))])

    def up_to(marker: bytes) -> Node:
        return Terminal(Difference(Concat((ANY_TEXT, marker)), overrun))

    call = choice(concat([up_to(tag), rule]) for tag, rule in rules.items())
    may_end = options["stop_eos"] == "true"
    endings = [*map(up_to, stops)]
    if may_end:
        endings.append(Terminal(Difference(ANY_TEXT, choice([marked, overrun]))))
    if not endings:
        raise Misuse("this TagDispatch can never finish", "Give it stop_eos=true or a stop_str.")
    if not rules:
        return choice(endings)
    if options["loop_after_dispatch"] == "true":
        return concat([Repeat(call), choice(endings)])
    return choice([*endings, concat([call, b"" if may_end else choice(stops)])])


def _dispatch_arguments(arguments: tuple[Any, ...]) -> tuple[dict[bytes, Rule], dict[str, Any]]:
    """The rule for each tag, and the options."""
    rules: dict[bytes, Rule] = {}
    options: dict[str, Any] = dict(_OPTIONS)
    at = 0
    while at < len(arguments):
        match arguments[at : at + 3]:
            case ((bytes(tag), Rule() as rule), *_) if tag and tag not in rules:
                rules[tag] = rule
                at += 1
            case ("stop_eos" | "loop_after_dispatch" as name, "=", "true" | "false" as flag):
                options[name] = flag
                at += 3
            case ("stop_str" | "excludes" as name, "=", tuple(texts)) if all(
                text and isinstance(text, bytes) for text in texts
            ):
                options[name] = texts
                at += 3
            case _:
                raise Misuse("the arguments of TagDispatch are ill-formed", _DISPATCH_FIX)
    return rules, options
