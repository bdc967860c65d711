"""What llguidance adds to Lark: schemas, special tokens, lazy rules, `&` and `~`."""

import json
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from lark import Token, Tree

from formcast.errors import GrammarError, LimitError, OptionError
from formcast.ir import Grammar, nodes
from formcast.ir.builders import choice, concat, shortest_matches
from formcast.ir.nodes import ANY_TEXT, Concat, Difference, Intersection, Node, Repeat
from formcast.syntax.lark.definitions import Definition, Scope
from formcast.syntax.lark.patterns import NoPattern, Patterns, counts
from formcast.syntax.lark.read import Expression, children_of, payload, span
from formcast.syntax.pattern.lower import Lowering
from formcast.syntax.source import WorkMeter
from formcast.syntax.words import runs_of

SchemaCompiler: TypeAlias = Callable[..., Grammar]
"""`formcast.schema.compile_schema`, which is passed in because `syntax` may not import it."""

_IDS = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_CHUNKS = {"substring_chars": r"(?s).", "substring_words": r"\w+|\s+|[^\w\s]+"}
_ATTRIBUTES: dict[str, tuple[tuple[str | None, ...], str]] = {
    "lazy": ((None,), "Write lazy, with no value."),
    "suffix": (("STRING", "REGEXP", "TERMINAL"), 'Write suffix="text".'),
    "max_tokens": (("COUNT",), "Write max_tokens=20."),
    "capture": ((None, "STRING"), 'Write capture="name".'),
    "stop_capture": (("STRING",), 'Write stop_capture="name".'),
    "stop": ((), "Write suffix=, which keeps the text that it stops at."),
    "temperature": ((), "Take it out, and give the call a temperature."),
}
"""The kinds of value that each of a rule's attributes takes, and the advice for any other."""
_SPACINGS = {(",", ":"): "compact", (", ", ": "): "spaced"}


def schema(
    written: Token, scope: Scope, compile_schema: SchemaCompiler, work: WorkMeter
) -> Grammar:
    """The grammar of a `%json {...}`."""
    value = payload(written, scope.source)
    try:
        return compile_schema(value, spend=work.spend, **_spacing(value.get("x-guidance", {})))
    except (GrammarError, LimitError, OptionError) as error:
        kind = LimitError if isinstance(error, LimitError) else GrammarError
        report = scope.source.report(*span(written), "this schema is refused", str(error))
        raise kind(report) from None


def _spacing(settings: Any) -> dict[str, str]:
    """The compiler's options for what a schema says under "x-guidance"."""
    if not isinstance(settings, dict):
        raise GrammarError("#/x-guidance: write an object.")
    if (pattern := settings.get("whitespace_pattern")) is not None:
        return {"whitespace_pattern": f"(?:{pattern})?"}
    if settings.get("whitespace_flexible", True):
        return {}
    separators = str(settings.get("item_separator", ",")), str(settings.get("key_separator", ":"))
    if separators not in _SPACINGS:
        raise GrammarError('#/x-guidance: the separators must be "," and ":", or ", " and ": ".')
    return {"whitespace": _SPACINGS[separators]}


def special_tokens(written: Token, scope: Scope, work: WorkMeter) -> Node:
    """`<name>`, `<[id]>` or `<[first-last,id]>`."""
    if not written.startswith("<["):
        return nodes.Token(str(written))
    options: list[Node] = []
    for part in written[2:-2].split(","):
        if not (found := _IDS.fullmatch(part)) or not written.endswith("]>"):
            problem = "only tokens that are listed can be enforced, since masks work on bytes"
            fix = "Write <[7]> or <[7-9,12]>, or /(.|\\n)*/ for any text with no special token."
            raise scope.error(written, problem, fix)
        ids = range(int(found[1]), int(found[2] or found[1]) + 1)
        if not ids:
            raise scope.error(written, "the range runs backwards", "Put the lower end first.")
        work.spend(4 * len(ids))
        options += (nodes.Token(token, required=len(ids) == 1) for token in ids)
    return choice(options)


class Composites:
    """Builds terminals that use `&`, `~` or `%regex`, which no single regex can express."""

    def __init__(self, patterns: Patterns, work: WorkMeter) -> None:
        self._patterns = patterns
        self._work = work
        self._lowering = Lowering(work)
        self._terminals: dict[Definition, Node] = {}

    def of_terminal(self, terminal: Definition) -> Node:
        if terminal not in self._terminals:
            bodies = (self.of_expression(body, scope) for body, scope in terminal.bodies)
            self._terminals[terminal] = choice(bodies)
        return self._terminals[terminal]

    def of_expression(self, expression: Expression, scope: Scope) -> Node:
        self._work.spend(20)
        try:
            return self._lowering.whole(self._patterns.of_expression(expression, scope))
        except NoPattern:
            pass
        if isinstance(expression, Token):
            if expression.type == "TERMINAL":
                return self.of_terminal(scope.named[expression])
            return self._substrings(expression, scope)
        return self._combined(expression, scope)

    def lexeme(self, rule: Definition) -> tuple[Node, int | None] | None:
        """A rule whose attributes make a terminal of it, and its cap on tokens; else `None`."""
        attributes = rule.attributes
        for name, value in attributes.items():
            kinds, fix = _ATTRIBUTES.get(name, ((), "Write lazy, suffix, max_tokens or capture."))
            is_end = name == "stop" and value == '""'
            if not is_end and (value and value.type) not in kinds:
                raise rule.scope.error(name, f"{name} cannot be enforced as it is written", fix)
        if attributes.keys().isdisjoint({"lazy", "suffix", "max_tokens"}):
            return None
        regular = self.of_terminal(rule)
        if suffix := attributes.get("suffix"):
            regular = Concat((regular, self.of_expression(suffix, rule.scope)))
        if suffix or "lazy" in attributes:
            regular = shortest_matches(regular)
        cap = attributes.get("max_tokens")
        return regular, None if cap is None else rule.scope.source.count(cap, span(cap)[0])

    def _combined(self, expression: Tree[Token], scope: Scope) -> Node:
        first, *others = children_of(expression)
        if expression.data == "negation":
            return Difference(ANY_TEXT, self.of_expression(others[0], scope))
        if expression.data not in ("options", "sequence", "conjunction"):
            return Repeat(self.of_expression(first, scope), *counts(expression, scope))
        if expression.data == "conjunction":
            parts = expression.children[::2]
            return Intersection(tuple(self.of_expression(part, scope) for part in parts))
        members = [self.of_expression(child, scope) for child in expression.children]
        return choice(members) if expression.data == "options" else concat(members)

    def _substrings(self, written: Token, scope: Scope) -> Node:
        """`%regex {...}`: any run of the chunks, or nothing."""
        match list(payload(written, scope.source).items()):
            case [("substring_chunks", list(chunks))] if all(type(c) is str for c in chunks):
                pass
            case [(kind, str(text))] if kind in _CHUNKS:
                chunks = re.findall(_CHUNKS[kind], text)
            case _:
                example = json.dumps({"substring_words": "some text"})
                raise scope.error(written, "this %regex is not supported", f"Write {example}.")
        self._work.spend(4 * len(chunks))
        return Repeat(runs_of([("", chunk) for chunk in chunks if chunk], str.encode), 0, 1)
