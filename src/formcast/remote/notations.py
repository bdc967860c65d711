"""A grammar's nodes in the notations that servers take: GBNF, and regular expressions.

Neither has intersections or differences, so those are written as the wider language of their first
part. That is safe here, since the reply is checked against the grammar itself.
"""

from abc import ABC, abstractmethod
from itertools import count

from formcast.ir.nodes import (
    ANY_TEXT,
    Automaton,
    Capture,
    Chars,
    Choice,
    Concat,
    Difference,
    Intersection,
    Members,
    Multiple,
    Node,
    Ranges,
    Repeat,
    Rule,
    Terminal,
    Token,
)
from formcast.syntax import charsets

_MOST_REPEATS = 1000
"""Servers unroll counts, and refuse large ones. A greater bound is left out."""

_LONGEST_PATTERN = 20_000
_LONGEST_INLINE = 60
"""A part of a GBNF grammar that is longer gets a rule, so that shared parts are written once."""


class _Unwritable(Exception):
    """The notation has no way to say this."""


def to_gbnf(root: Node) -> str | None:
    try:
        return _Gbnf().grammar(root)
    except (_Unwritable, RecursionError, UnicodeError):
        return None


def to_regex(root: Node) -> str | None:
    """An unanchored pattern, in the syntax that ECMA-262, Rust and Python share."""
    try:
        return _Regex().write(root)
    except (_Unwritable, RecursionError, UnicodeError):
        return None


class _Writer(ABC):
    """What the two notations have in common. Each node is written so that it can be repeated."""

    separator = ""

    def __init__(self) -> None:
        self._written: dict[Node, str] = {}

    def write(self, node: Node) -> str:
        if node not in self._written:
            self._written[node] = self.kept(self._spelled(_simplified(node)))
        return self._written[node]

    @abstractmethod
    def literal(self, text: str) -> str: ...

    @abstractmethod
    def recursive(self, node: Rule | Automaton) -> str: ...

    @abstractmethod
    def kept(self, text: str) -> str: ...

    def _spelled(self, node: Node) -> str:
        match node:
            case bytes():
                return self.literal(node.decode())
            case Chars(ranges):
                return _character_class(ranges)
            case Concat(parts) if parts:
                return f"({self.separator.join(map(self.write, parts))})"
            case Concat():
                return self.literal("")
            case Choice(options) if any(map(_can_match, options)):
                bar = f"{self.separator}|{self.separator}"
                return f"({bar.join(self.write(it) for it in options if _can_match(it))})"
            case Repeat(body, least, most):
                return f"({self.write(body)}{_quantifier(least, most)})"
            case Rule() | Automaton():
                return self.recursive(node)
        raise _Unwritable


class _Regex(_Writer):
    def __init__(self) -> None:
        super().__init__()
        self._open: set[Rule] = set()

    def literal(self, text: str) -> str:
        spelled = "".join(it if it.isalnum() else f"[{_character(ord(it))}]" for it in text)
        return spelled if len(text) == 1 else f"({spelled})"

    def recursive(self, node: Rule | Automaton) -> str:
        if isinstance(node, Automaton) or node in self._open:
            raise _Unwritable
        self._open.add(node)
        return self.write(node.body)

    def kept(self, text: str) -> str:
        if len(text) > _LONGEST_PATTERN:
            raise _Unwritable
        return text


class _Gbnf(_Writer):
    separator = " "

    def __init__(self) -> None:
        super().__init__()
        self._names = (f"r{number}" for number in count(1))
        self._rule_names: dict[Rule | Automaton, str] = {}
        self._waiting: list[Rule] = []
        self._lines: list[str] = []

    def grammar(self, root: Node) -> str:
        top = self.write(root)
        while self._waiting:
            rule = self._waiting.pop()
            body = self.write(_without_left_recursion(rule))
            self._lines.append(f"{self._rule_names[rule]} ::= {body}")
        return "\n".join([f"root ::= {top}", *self._lines]) + "\n"

    def literal(self, text: str) -> str:
        plain = (it if it >= " " and it not in '"\\' else _character(ord(it)) for it in text)
        return f'"{"".join(plain)}"'

    def recursive(self, node: Rule | Automaton) -> str:
        if node not in self._rule_names:
            if isinstance(node, Automaton):
                self._rule_names[node] = self.write(_as_rules(node))
            else:
                self._rule_names[node] = next(self._names)
                self._waiting.append(node)
        return self._rule_names[node]

    def kept(self, text: str) -> str:
        if len(text) <= _LONGEST_INLINE:
            return text
        name = next(self._names)
        self._lines.append(f"{name} ::= {text}")
        return name


def _simplified(node: Node) -> Node:
    """A node of a kind that the notations have, for the same texts or more."""
    match node:
        case Terminal(inner) | Capture(_, inner) | Difference(inner) | Concat((inner,)):
            return _simplified(inner)
        case Choice((inner,)):
            return _simplified(inner)
        case Intersection(parts):
            return _simplified(next((it for it in parts if not isinstance(it, Multiple)), ANY_TEXT))
        case Token(str(text)):
            return text.encode()
        case Members():
            member = Choice((*node.listed, *map(Concat, node.free)))
            some = Concat((node.opening, member, Repeat(Concat((node.separator, member)))))
            if not member.options:
                return b""
            return some if node.required or node.min else Repeat(some, 0, 1)
    return node


def _can_match(node: Node) -> bool:
    """Front ends may leave empty alternatives in, and the notations have no word for those."""
    match node:
        case Choice(()) | Chars(()):
            return False
        case Concat(parts):
            return all(map(_can_match, parts))
    return True


def _as_rules(automaton: Automaton) -> Rule:
    states = [Rule("state") for _ in automaton.edges]
    for number, (state, edges) in enumerate(zip(states, automaton.edges, strict=True)):
        steps: list[Node] = [Concat((label, states[target])) for label, target in edges]
        state.body = Choice((*steps, b"") if number in automaton.accepting else tuple(steps))
    return states[0]


def _without_left_recursion(rule: Rule) -> Node:
    """`sum: sum "+" term | term` as `term ("+" term)*`, since llama.cpp refuses the former."""
    body = _simplified(rule.body)
    starts: list[Node] = []
    tails: list[Node] = []
    for option in body.options if isinstance(body, Choice) else (body,):
        parts = _sequence(option)
        if parts and parts[0] is rule:
            tails.append(Concat(tuple(parts[1:])))
        else:
            starts.append(option)
    return Concat((Choice(tuple(starts)), Repeat(Choice(tuple(tails))))) if tails else body


def _sequence(node: Node) -> list[Node]:
    node = _simplified(node)
    return [it for part in node.parts for it in _sequence(part)] if type(node) is Concat else [node]


def _quantifier(least: int, most: int | None) -> str:
    least, most = min(least, _MOST_REPEATS), None if (most or 0) > _MOST_REPEATS else most
    usual = {(0, 1): "?", (0, None): "*", (1, None): "+", (least, least): f"{{{least}}}"}
    return usual.get((least, most), f"{{{least},{'' if most is None else most}}}")


def _character_class(ranges: Ranges) -> str:
    gaps = charsets.minus(((0, charsets.LAST),), ranges)
    is_negated = bool(gaps) and gaps[-1][1] != charsets.LAST
    listed = charsets.minus(gaps if is_negated else ranges, charsets.SURROGATES)
    if not listed:
        if not is_negated:
            raise _Unwritable
        return _character_class(((0, charsets.LAST),))
    members = ("-".join(map(_character, dict.fromkeys(span))) for span in listed)
    return f"[{'^' if is_negated else ''}{''.join(members)}]"


def _character(point: int) -> str:
    """Beyond ASCII the notations share no escape, so a character stands for itself."""
    return chr(point) if point > 0x7F or chr(point).isalnum() else f"\\x{point:02x}"
