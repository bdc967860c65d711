"""The regular expression that each of a Lark grammar's terminals and literals stands for."""

from dataclasses import dataclass

from lark import Token, Tree
from lark.exceptions import GrammarError as LarkError
from lark.load_grammar import eval_escaping

from formcast.syntax.lark.definitions import Definition, Scope, symbols
from formcast.syntax.lark.read import Expression, children_of, span
from formcast.syntax.pattern import tree as trees
from formcast.syntax.pattern.python import PythonParser
from formcast.syntax.source import Source, WorkMeter

_ONLY_IN_RULES = {"RULE": "a rule", "SPECIAL": "a special token", "SCHEMA": "%json"}


def counts(expression: Tree[Token], scope: Scope) -> tuple[int, int | None]:
    """How often `[x]`, `x*`, `x~1..3` or `x{1,3}` repeats its first child."""
    if expression.data == "maybe":
        return 0, 1
    first, last = children_of(expression)[1], children_of(expression)[-1]
    if expression.data in ("repeat", "braced"):
        return scope.source.counts(*span(first))
    low, high = (scope.source.count(token, span(token)[0]) for token in (first, last))
    if high < low:
        raise scope.error(last, "the counts run backwards", f"Write ~{high}..{low}.")
    return low, high


class NoPattern(Exception):
    """A terminal uses `&`, `~` or `%regex`, so it must be built by `llguidance.Composites`."""


class Patterns:
    """Gives one tree for each terminal, and for each literal however often it is written."""

    def __init__(self, work: WorkMeter) -> None:
        self._work = work
        self._terminals: dict[Definition, trees.Tree] = {}
        self._literals: dict[str, trees.Tree] = {}

    def of_terminal(self, terminal: Definition) -> trees.Tree:
        """Terminals within it are built first, so a long chain of them needs no recursion."""
        stack, entered = [terminal], set()
        while stack:
            current = stack[-1]
            if current in self._terminals:
                stack.pop()
            elif current in entered:
                options = [self.of_expression(body, scope) for body, scope in current.bodies]
                self._terminals[stack.pop()] = _longest_first(options)
            elif not current.bodies:
                raise current.error("is declared but has no pattern", "Define it.")
            else:
                entered.add(current)
                for body, scope in current.bodies:
                    for name, _ in symbols(body):
                        inner = scope.named[name]
                        if inner in entered and inner not in self._terminals:
                            fix = "Name it in lower case: only rules may be recursive."
                            raise scope.error(name, f"the terminal {name} holds itself", fix)
                        stack.append(inner)
        return self._terminals[terminal]

    def of_expression(self, expression: Expression, scope: Scope) -> trees.Tree:
        if isinstance(expression, Token):
            if expression.type == "TERMINAL":
                return self.of_terminal(scope.named[expression])
            if expression.type == "SUBSTRINGS":
                raise NoPattern
            if expression.type not in ("STRING", "REGEXP"):
                problem = f"{_ONLY_IN_RULES[expression.type]} cannot stand within a terminal"
                raise scope.error(expression, problem, "Move it to a plain rule, in lower case.")
            if expression not in self._literals:
                self._literals[str(expression)] = self._literal(expression, scope)
            return self._literals[expression]
        if expression.data == "range":
            return _range(expression, scope)
        if expression.data in ("conjunction", "negation"):
            raise NoPattern
        if expression.data not in ("options", "sequence"):
            body = self.of_expression(expression.children[0], scope)
            return trees.rep(body, *counts(expression, scope))
        members = []
        for child in expression.children:
            members.append(self.of_expression(child, scope))
        return trees.seq(members) if expression.data == "sequence" else _longest_first(members)

    def _literal(self, token: Token, scope: Scope) -> trees.Tree:
        written, _, flags = token[1:].rpartition(token[0])
        text = _unescaped(written, token, scope)
        if token.type == "REGEXP" and "\n" in written and "x" not in flags:
            fix = "Close it with /, write \\n for a line break, or add the flag x."
            raise scope.error(token, "this regex runs over the end of its line", fix)
        source = _Literal("regex", text, scope.source, span(token), len(text) == len(written))
        parser = PythonParser(source, self._work, frozenset(flags))
        if token.type == "REGEXP":
            return parser.parse()
        return parser.literal(text.replace("\\\\", "\\"))


@dataclass(frozen=True, slots=True)
class _Literal(Source):
    """A regex within a grammar, whose errors point into the grammar."""

    grammar: Source
    span: tuple[int, int]
    aligned: bool
    """Whether Lark's own escapes have left every character in its place."""

    def report(self, start: int, end: int, problem: str, fix: str) -> str:
        inside = self.span[0] + 1
        place = (inside + start, inside + end) if self.aligned else self.span
        return self.grammar.report(*place, problem, fix)


def _longest_first(options: list[trees.Tree]) -> trees.Tree:
    """Orders alternatives as Lark does, which matters where only the first match counts."""
    return trees.alt(sorted(options, key=lambda option: (-option.most, -option.least)))


def _range(expression: Tree[Token], scope: Scope) -> trees.Tree:
    ends = []
    for token in children_of(expression):
        char = _unescaped(token[1:-1], token, scope).replace("\\\\", "\\")
        if len(char) != 1 or token[-1] == "i":
            raise scope.error(token, "a range needs one character at each end", 'Write "a".."z".')
        ends.append(ord(char))
    if ends[0] > ends[1]:
        raise scope.error(token, "the range runs backwards", "Put the lower end first.")
    return trees.one_of(((ends[0], ends[1]),))


def _unescaped(written: str, token: Token, scope: Scope) -> str:
    if "\\" not in written:
        return written
    try:
        text: str = eval_escaping(written)  # type: ignore[no-untyped-call]
    except (LarkError, ValueError):
        fix = "Write \\x with 2 hexadecimal digits, \\u with 4 or \\U with 8."
        raise scope.error(token, "an escape is ill-formed", fix) from None
    return text
