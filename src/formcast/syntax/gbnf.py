"""GBNF, the grammar format of llama.cpp, with what XGrammar adds to it."""

import re
from dataclasses import dataclass, field

from formcast import limits
from formcast.errors import GrammarError
from formcast.ir import Grammar
from formcast.ir.builders import choice, concat
from formcast.ir.nodes import (
    ANY_CHAR,
    ANY_TEXT,
    Capture,
    Difference,
    Node,
    Repeat,
    Rule,
    Terminal,
    Token,
)
from formcast.syntax import charsets, xgrammar
from formcast.syntax.fuse import fuse
from formcast.syntax.pattern.lower import in_utf8
from formcast.syntax.rules import ENDLESS_FIX, endless_rule, suggestion
from formcast.syntax.source import Source, WorkMeter, compiling
from formcast.syntax.text import without

_LEXEME = re.compile(
    r"""[ \t\ufeff]*+(?:\#[^\r\n]*+)?+(?:
        (?P<head>[\w-]++)[ \t]*+::=
      | (?P<name>[\w-]++)
      | (?P<string>"(?:[^"\\]++|\\.)*+")
      | (?P<chars>\[(?:[^\]\\]++|\\.)*+\])
      | (?P<token><(?:\[[0-9]{1,9}\]|[^>\s\[][^>\s]*+)>)
      | (?P<all_but>!<(?:\[[0-9]{1,9}\]|[^>\s\[][^>\s]*+)>)
      | (?P<counts>[*+?]|\{\s*+(?:[0-9]++\s*+(?:,\s*+[0-9]*+)?+|,\s*+[0-9]++)\s*+\})
      | (?P<newline>(?:[\r\n]\s*+(?:\#[^\r\n]*+)?+)++(?!\|))
      | (?P<bar>(?:\s++|\#[^\r\n]*+)*+\|)
      | (?P<hint>\(=) | (?P<open>\() | (?P<close>\)) | (?P<dot>\.) | (?P<end>\Z) | (?P<stray>.)
    )""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_CHAR = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)|.", re.DOTALL)
_CONTROLS = {"n": 10, "r": 13, "t": 9, "0": 0}
_STRAYS = {
    '"': ("this string is never closed", 'Add ".'),
    "[": ("this class is never closed", "Add ]."),
    "{": ("the counts are ill-formed", "Write {m}, {m,} or {m,n}."),
    "<": ("the token is ill-formed", "Write <text> or <[id]>."),
    "'": ("a string needs double quotes", 'Write "text".'),
}


def gbnf(text: str, start: str = "root") -> Grammar:
    """The texts that the rule `start` of a GBNF grammar matches."""
    source = Source("GBNF grammar", text)
    with compiling(source) as work:
        reader = _Reader(source, work)
        reader.read()
        if not isinstance(start, str) or start not in reader.defined:
            fix = "Define it, or name another with start=."
            raise source.error(0, 0, f"there is no rule {start} to start from", fix)
        if endless := endless_rule(reader.rules[start]):
            problem = f"the rule {endless.name} can never finish"
            raise source.error(*reader.defined[endless.name], problem, ENDLESS_FIX)
        return Grammar(fuse(reader.rules[start])).built_by("gbnf", text=text, start=start)


@dataclass(slots=True)
class _Group:
    start: int
    options: list[Node] = field(default_factory=list)
    parts: list[Node] = field(default_factory=list)
    stacked: int = 0
    """How many repetitions the last part is wrapped in."""
    is_hint: bool = False
    """Whether it is XGrammar's `(=...)`, which only says what follows the rule anyway."""

    def contents(self) -> Node:
        return choice([*self.options, concat(self.parts)])


class _Reader:
    def __init__(self, source: Source, work: WorkMeter) -> None:
        self.rules: dict[str, Rule] = {}
        self.defined: dict[str, tuple[int, int]] = {}
        self._first_used: dict[str, tuple[int, int]] = {}
        self._source = source
        self._work = work
        self._lexemes = _LEXEME.finditer(source.text)
        self._span = (0, 0)
        self._macros: dict[str, bool] = {}
        self._negations: dict[Node, tuple[Node, tuple[int, int]]] = {}
        """For each `!<token>` that awaits its `*` or `+`: its node and position, by stand-in."""

    def read(self) -> None:
        while (lexeme := self._next())[0] != "end":
            kind, name = lexeme
            if kind == "newline":
                continue
            if kind != "head":
                fix = "Write name ::= ..., and put a rule of several lines in parentheses."
                raise self._error("a rule was expected here", fix)
            if name in self.defined:
                raise self._error(f"the rule {name} is defined twice", "Join the two with |.")
            self.defined[name] = self._span
            self._rule(name).body, last = self._body()
            if last:
                break
        for name, span in self._first_used.items():
            if name not in self.defined:
                fix = suggestion(name, self.defined, f'Define it, or write "{name}" for the text.')
                raise self._source.error(*span, f"the rule {name} is not defined", fix)
        for _, span in self._negations.values():
            problem = "a single negated token cannot be enforced, since masks work on bytes"
            fix = "Put *, + or {0,n} after it, for any text up to that token."
            raise self._source.error(*span, problem, fix)

    def _next(self) -> tuple[str, str]:
        self._work.spend(4)
        found = next(self._lexemes)
        kind = str(found.lastgroup)
        self._span = found.span(kind)
        return kind, found[kind]

    def _error(self, problem: str, fix: str) -> GrammarError:
        return self._source.error(*self._span, problem, fix)

    def _rule(self, name: str) -> Rule:
        return self.rules.get(name) or self.rules.setdefault(name, Rule(name))

    def _body(self) -> tuple[Node, bool]:
        """Reads what follows `::=`, and says whether the text ended with it."""
        groups = [_Group(self._span[0])]
        while True:
            kind, text = self._next()
            group = groups[-1]
            match kind:
                case "newline" if len(groups) > 1 or (not group.parts and not self._rule_follows()):
                    pass
                case "newline" | "end" if len(groups) == 1:
                    return group.contents(), kind == "end"
                case "head" | "end" if len(groups) > 1:
                    self._span = group.start, group.start + 1
                    raise self._error("this ( is never closed", "Add ).")
                case "head":
                    raise self._error("a rule starts within another", "Give it a line of its own.")
                case "bar":
                    group.options.append(concat(group.parts))
                    group.parts = []
                case "open" | "hint":
                    groups.append(_Group(self._span[0], is_hint=kind == "hint"))
                case "close" if len(groups) > 1:
                    groups.pop()
                    groups[-1].parts.append(b"" if group.is_hint else group.contents())
                    groups[-1].stacked = 0
                case "counts" if group.parts:
                    counts = self._source.counts(*self._span)
                    group.parts[-1] = self._repeated(group.parts[-1], *counts)
                    group.stacked += 1
                case _:
                    group.parts.append(self._atom(kind, text))
                    group.stacked = 0
            if max(len(groups) - 1, group.stacked) > limits.MAX_NESTING:
                raise self._source.too_deep(self._span[0])

    def _rule_follows(self) -> bool:
        found = _LEXEME.match(self._source.text, self._span[1])
        return found is not None and found.lastgroup == "head"

    def _atom(self, kind: str, text: str) -> Node:
        match kind:
            case "name" if text in xgrammar.MACROS and self._is_call(text):
                return self._macro(text)
            case "name":
                self._first_used.setdefault(text, self._span)
                return self._rule(text)
            case "string":
                return self._string(text)
            case "chars":
                return self._chars(text)
            case "dot":
                return ANY_CHAR
            case "token":
                return Token(int(text[2:-2]) if text[1] == "[" else self._checked(text))
            case "all_but":
                token = self._checked(text)[1:]
                return self._negation(Terminal(ANY_TEXT) if token[1] == "[" else without(token))
            case "close":
                raise self._error("this ) closes nothing", 'Write ")" for the character.')
            case "counts":
                raise self._error("there is nothing to repeat", "Put it after a string or a group.")
        otherwise = (f"{text!r} has no meaning here", "Put literal text in double quotes.")
        raise self._error(*_STRAYS.get(text, otherwise))

    def _negation(self, run: Node) -> Node:
        stand_in = Rule("negation")
        self._negations[stand_in] = run, self._span
        return stand_in

    def _repeated(self, body: Node, low: int, high: int | None) -> Node:
        if body not in self._negations or low > 1:
            return Repeat(body, low, high)
        run, _ = self._negations.pop(body)
        run = Terminal(Difference(run, b"")) if low else run
        return run if high is None else Capture("tokens", run, high)

    def _is_call(self, name: str) -> bool:
        """Whether a parenthesis follows the name, and the grammar has no rule of that name."""
        text = self._source.text
        if not text.startswith("(", self._span[1]):
            return False
        if name not in self._macros:
            self._macros[name] = not re.search(rf"(?<![\w-]){name}[ \t]*+::=", text)
        return self._macros[name]

    def _macro(self, name: str) -> Node:
        start = self._span
        try:
            node = xgrammar.expand(name, self._next_argument, self._work)
        except xgrammar.Misuse as misuse:
            raise self._source.error(*start, *misuse.args) from None
        self._span = start
        return self._negation(node) if name == "ExcludeToken" else node

    def _next_argument(self) -> xgrammar.Lexeme:
        while (lexeme := self._next())[0] == "newline":
            pass
        kind, text = lexeme
        if kind == "string":
            return self._string(text)
        if kind == "name" and text.isdigit():
            return self._source.count(text, self._span[0])
        if kind == "name" and text not in xgrammar.WORDS:
            return self._atom(kind, text)
        if text not in xgrammar.WORDS:
            raise self._error("a macro's argument was expected here", "Close the macro with ).")
        return text

    def _string(self, text: str) -> bytes:
        if "\\" in text:
            text = '"' + "".join(chr(code) for code, _ in self._codes(1)) + '"'
        return self._checked(text)[1:-1].encode()

    def _checked(self, text: str) -> str:
        try:
            text.encode()
        except UnicodeEncodeError:
            fix = "Write the character itself, or \\U with eight digits."
            raise self._error("a lone surrogate is not a character", fix) from None
        return text

    def _chars(self, text: str) -> Node:
        negated = text[1] == "^"
        members = self._codes(1 + negated)
        spans, place = [], 0
        while place < len(members):
            is_range = place + 2 < len(members) and members[place + 1][1] == "-"
            spans.append((members[place][0], members[place + 2 * is_range][0]))
            place += 3 if is_range else 1
        if any(low > high for low, high in spans):
            fix = "Put the lower end first, or the dash last."
            raise self._error("a range runs backwards", fix)
        ranges = charsets.merged(spans)
        ranges = charsets.complement(ranges) if negated else ranges
        if not charsets.minus(ranges, charsets.SURROGATES):
            raise self._error("no character matches this class", "List at least one.")
        return in_utf8(ranges)

    def _codes(self, skip: int) -> list[tuple[int, str]]:
        """Each character between the current lexeme's quotes or brackets, and how it is written."""
        start, end = self._span
        self._work.spend(end - start)
        written = _CHAR.finditer(self._source.text, start + skip, end - 1)
        return [(self._code(found), found[0]) for found in written]

    def _code(self, found: re.Match[str]) -> int:
        text = found[0]
        if len(text) > 2 and int(text[2:], 16) <= charsets.LAST:
            return int(text[2:], 16)
        if len(text) == 2 and text[1] in _CONTROLS:
            return _CONTROLS[text[1]]
        if len(text) == 1 or not text[1].isalnum():
            return ord(text[-1])
        fix = "GBNF has \\n, \\r, \\t, \\xXX, \\uXXXX and \\UXXXXXXXX up to 10FFFF."
        raise self._source.error(*found.span(), f"{text} is not a valid escape", fix)
