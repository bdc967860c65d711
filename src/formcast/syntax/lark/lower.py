"""Lowers the rules of a Lark grammar to nodes. There is no lexer: each token is a `Terminal`."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from lark import Token

from formcast.ir import Grammar, Note
from formcast.ir.builders import choice, concat
from formcast.ir.nodes import NOTHING, Capture, Concat, Node, Repeat, Rule
from formcast.syntax import charsets
from formcast.syntax.lark import indentation, llguidance
from formcast.syntax.lark.definitions import Definition, Definitions, Scope, check_arguments
from formcast.syntax.lark.ignored import Gaps
from formcast.syntax.lark.patterns import NoPattern, Patterns, counts
from formcast.syntax.lark.read import Expression, children_of
from formcast.syntax.lark.tokens import Tokens
from formcast.syntax.pattern import tree as trees
from formcast.syntax.pattern.automaton import NO_CHAR
from formcast.syntax.rules import ENDLESS_FIX, endless_rule
from formcast.syntax.source import WorkMeter

Argument: TypeAlias = Node | Definition
"""A template is given nodes, or other templates."""

_CLOSERS = {'"("': '")"', '"["': '"]"', '"{"': '"}"'}
_JSON_FIRST, _JSON_LAST = charsets.of('{["-0123456789tfn'), charsets.of('}]"0123456789el')


class LarkOptions(NamedTuple):
    max_ignored: int | None
    indent_style: indentation.IndentStyle
    compile_schema: llguidance.SchemaCompiler


class _Context(NamedTuple):
    """The names, template arguments and ignored text that apply to an expression."""

    scope: Scope
    bound: Mapping[str, Argument]
    """The arguments of the template that it is in."""
    gaps: Gaps | None


class Lowering:
    """Makes a `Rule` for each rule in use, and for each template with each set of arguments."""

    def __init__(
        self, definitions: Definitions, start: Definition, options: LarkOptions, work: WorkMeter
    ) -> None:
        self._start, self._options, self._work = start, options, work
        self._patterns = Patterns(work)
        self._composites = llguidance.Composites(self._patterns, work)
        self._rules: dict[tuple[Definition, tuple[Argument, ...], Gaps | None], Rule] = {}
        self._unfilled: list[tuple[Rule, Definition, tuple[Argument, ...], Gaps | None]] = []
        self._newline = indentation.newline_of(start)
        self._tokens = tokens = Tokens(self._newline is not None, work)

        ignored = {one: self._ignored(one) for one in definitions.ignored}
        self._gaps = tokens.gaps(ignored, definitions.ignore_once, options.max_ignored)
        self._gaps_in_brackets = self._gaps
        self._line_end: Node = NOTHING
        if (newline := self._newline) is not None:
            pattern = self._composites.of_terminal(newline)
            ending = indentation.line_end(newline, pattern, options.indent_style)
            self._line_end = tokens.terminal(ending, newline.name, newline.scope, ends_line=True)
            # Lark's `PythonIndenter` calls its newline `_NEWLINE`, and ignores it within brackets.
            if newline.name == "_NEWLINE":
                ignored[newline] = self._ignored(newline)
                self._gaps_in_brackets = tokens.gaps(ignored, False, options.max_ignored)

    def grammar(self) -> Grammar:
        start, tokens = self._start, self._tokens
        check_arguments(start, 0, start.name, start.scope)
        top = Rule("start", self._defined(start, (), self._gaps))
        for rule, definition, arguments, gaps in self._unfilled:
            rule.body = self._body(definition, arguments, gaps)
        if endless := endless_rule(top):
            definition = next(found for rule, found, *_ in self._unfilled if rule is endless)
            raise definition.error("can never finish", ENDLESS_FIX)

        root = Concat((top, self._gaps.at_end())) if self._gaps else top
        whole = tokens.whole_text(root if self._newline is None else self._indented(root))
        if whole is NOTHING:
            fix = "Look for a terminal whose assertion contradicts its neighbours."
            raise start.scope.error(start.name, f"no text matches the rule {start.name}", fix)
        return Grammar(whole, tuple(dict.fromkeys(tokens.notes)))

    def _indented(self, root: Node) -> Node:
        indent_style, tokens = self._options.indent_style, self._tokens
        tokens.notes.append(indent_style.note())
        return indentation.indented(root, indent_style, tokens.edges, self._work)

    def _ignored(self, terminal: Definition) -> trees.Tree:
        try:
            return self._patterns.of_terminal(terminal)
        except NoPattern:
            raise terminal.error("cannot hold &, ~ or %regex", "Write it as a regex.") from None

    def _body(
        self, definition: Definition, arguments: tuple[Argument, ...], gaps: Gaps | None
    ) -> Node:
        if not definition.bodies:
            raise definition.error("is declared but never defined", "Define it.")
        tokens = self._tokens
        if (lexeme := self._composites.lexeme(definition)) is not None:
            regular, cap = lexeme
            terminal = tokens.terminal(regular, definition.name, definition.scope)
            if cap is not None:
                terminal = tokens.sealed(Capture("tokens", terminal, cap))
            return tokens.after_gap(terminal, gaps)
        bound = dict(zip(definition.parameters, arguments, strict=True))
        bodies = definition.bodies
        return choice([self._node(body, _Context(scope, bound, gaps)) for body, scope in bodies])

    def _defined(
        self, definition: Definition, arguments: tuple[Argument, ...], gaps: Gaps | None
    ) -> Node:
        if definition.is_terminal:
            return self._terminal(definition, gaps)
        key = definition, arguments, gaps
        if key not in self._rules:
            self._work.spend(20 * len(arguments))
            self._rules[key] = Rule(str(definition.name))
            self._unfilled.append((self._rules[key], *key))
        return self._rules[key]

    def _terminal(self, terminal: Definition, gaps: Gaps | None) -> Node:
        tokens, name, scope = self._tokens, terminal.name, terminal.scope
        if terminal is self._newline:
            return tokens.after_gap(self._line_end, gaps)
        if (marker := indentation.marker_of(terminal)) is not None:
            return marker
        try:
            return tokens.of_tree(self._patterns.of_terminal(terminal), name, scope, gaps)
        except NoPattern:
            regular = self._composites.of_terminal(terminal)
            return tokens.after_gap(tokens.terminal(regular, name, scope), gaps)

    def _node(self, expression: Expression, context: _Context) -> Node:
        scope, bound, gaps = context
        if bound:  # Parsing was charged once, but a template is expanded many times.
            self._work.spend(4)
        if isinstance(expression, Token):
            if expression.type in ("RULE", "TERMINAL"):
                return self._applied(expression, (), context)
            return self._literal(expression, scope, gaps)
        children = children_of(expression)
        match expression.data:
            case "range":
                tree = self._patterns.of_expression(expression, scope)
                return self._tokens.of_tree(tree, children[0], scope, gaps)
            case "template":
                arguments = tuple(self._argument(child, context) for child in children[1:])
                return self._applied(children[0], arguments, context)
            case "options":
                return choice([self._node(child, context) for child in children])
            case "sequence":
                return self._sequence(children, context)
            case "conjunction" | "negation":
                problem, fix = "& and ~ belong in a terminal", "Name this part in upper case."
                operator = children[1] if expression.data == "conjunction" else children[0]
                raise scope.error(operator, problem, fix)
            case _:
                return Repeat(self._node(children[0], context), *counts(expression, scope))

    def _sequence(self, items: list[Expression], context: _Context) -> Node:
        """The items in a row. Between a pair of brackets, newlines are ignored too."""
        if self._gaps_in_brackets is self._gaps:
            return concat([self._node(item, context) for item in items])
        last_at = {str(item): at for at, item in enumerate(items) if isinstance(item, Token)}
        parts, closers = [], list[str]()
        for at, item in enumerate(items):
            within = context._replace(gaps=self._gaps_in_brackets) if closers else context
            parts.append(self._node(item, within))
            if not isinstance(item, Token):
                continue
            if closers and item == closers[-1]:
                closers.pop()
            elif item in _CLOSERS and last_at.get(_CLOSERS[item], 0) > at:
                closers.append(_CLOSERS[item])
        return concat(parts)

    def _literal(self, written: Token, scope: Scope, gaps: Gaps | None) -> Node:
        tokens = self._tokens
        match written.type:
            case "SCHEMA":
                schema = llguidance.schema(written, scope, self._options.compile_schema, self._work)
                tokens.notes += (Note(f"%json{n.pointer}", n.message) for n in schema.notes)
                terminal = tokens.sealed(schema.root, _JSON_FIRST, _JSON_LAST)
            case "SPECIAL":
                special = llguidance.special_tokens(written, scope, self._work)
                terminal = tokens.sealed(special, NO_CHAR, NO_CHAR)
            case "SUBSTRINGS":
                regular = self._composites.of_expression(written, scope)
                terminal = tokens.terminal(regular, written, scope)
            case _:
                tree = self._patterns.of_expression(written, scope)
                return tokens.of_tree(tree, written, scope, gaps)
        return tokens.after_gap(terminal, gaps)

    def _argument(self, value: Expression, context: _Context) -> Argument:
        scope, bound, _ = context
        if isinstance(value, Token) and value.type == "RULE":
            meant = bound[value] if value in bound else scope.named[value]
            if isinstance(meant, Definition) and meant.parameters:
                return meant
        return self._node(value, context)

    def _applied(self, name: Token, arguments: tuple[Argument, ...], context: _Context) -> Node:
        scope, bound, gaps = context
        meant = bound[name] if name in bound else scope.named[name]
        if isinstance(meant, Definition):
            check_arguments(meant, len(arguments), name, scope)
            return self._defined(meant, arguments, gaps)
        if arguments:
            raise scope.error(name, f"{name} is not given a template", "Take its arguments out.")
        return meant
