"""Lowers the rules of a Lark grammar to nodes. No lexer comes between: tokens are terminals."""

from collections.abc import Mapping
from typing import TypeAlias

from lark import Token

from formcast.ir import Grammar
from formcast.ir.nodes import NOTHING, Node, Repeat, Rule
from formcast.syntax.lark.definitions import Definition, Definitions, Scope, check_arguments
from formcast.syntax.lark.patterns import Patterns, counts
from formcast.syntax.lark.read import Expression, children_of
from formcast.syntax.lark.tokens import Tokens
from formcast.syntax.pattern.lower import choice, concat
from formcast.syntax.rules import ENDLESS_FIX, endless_rule
from formcast.syntax.source import Work

Argument: TypeAlias = Node | Definition
"""A template is given nodes, or other templates."""


class Lowering:
    """Makes a `Rule` for each rule in use, and for each template with each set of arguments."""

    def __init__(self, definitions: Definitions, max_ignored: int | None, work: Work) -> None:
        self._work = work
        self._patterns = Patterns(work)
        self._rules: dict[tuple[Definition, tuple[Argument, ...]], Rule] = {}
        self._unfilled: list[tuple[Rule, Definition, tuple[Argument, ...]]] = []
        ignored = {one: self._patterns.of_terminal(one) for one in definitions.ignored}
        self._tokens = Tokens(ignored, max_ignored, work)

    def grammar(self, start: Definition) -> Grammar:
        check_arguments(start, 0, start.name, start.scope)
        root = Rule("start", self._defined(start, ()))
        for rule, definition, arguments in self._unfilled:
            if not definition.bodies:
                raise definition.error("is declared but never defined", "Define it.")
            bound = dict(zip(definition.parameters, arguments, strict=True))
            rule.body = choice([self._node(*body, bound) for body in definition.bodies])
        if endless := endless_rule(root):
            definition = next(found for rule, found, _ in self._unfilled if rule is endless)
            raise definition.error("can never finish", ENDLESS_FIX)
        whole = self._tokens.whole_text(root)
        if whole is NOTHING:
            fix = "Look for a terminal whose assertion contradicts its neighbours."
            raise start.scope.error(start.name, f"no text matches the rule {start.name}", fix)
        return Grammar(whole, tuple(self._tokens.notes))

    def _defined(self, definition: Definition, arguments: tuple[Argument, ...]) -> Node:
        if definition.is_terminal:
            tree = self._patterns.of_terminal(definition)
            return self._tokens.node(tree, definition.name, definition.scope)
        key = definition, arguments
        if key not in self._rules:
            self._work.spend(20 * len(arguments))
            self._rules[key] = Rule(str(definition.name))
            self._unfilled.append((self._rules[key], definition, arguments))
        return self._rules[key]

    def _node(self, expression: Expression, scope: Scope, bound: Mapping[str, Argument]) -> Node:
        if bound:  # The reader has paid for going through the text once.
            self._work.spend(4)
        if isinstance(expression, Token):
            if expression.type in ("RULE", "TERMINAL"):
                return self._applied(expression, (), scope, bound)
            return self._tokens.node(
                self._patterns.of_expression(expression, scope), expression, scope
            )
        children = children_of(expression)
        match expression.data:
            case "range":
                tree = self._patterns.of_expression(expression, scope)
                return self._tokens.node(tree, children[0], scope)
            case "template":
                arguments = tuple(self._argument(child, scope, bound) for child in children[1:])
                return self._applied(children[0], arguments, scope, bound)
            case "options" | "sequence":
                members = []
                for child in children:
                    members.append(self._node(child, scope, bound))
                return (choice if expression.data == "options" else concat)(members)
            case _:
                return Repeat(self._node(children[0], scope, bound), *counts(expression, scope))

    def _argument(self, value: Expression, scope: Scope, bound: Mapping[str, Argument]) -> Argument:
        if isinstance(value, Token) and value.type == "RULE":
            meant = bound[value] if value in bound else scope.named[value]
            if isinstance(meant, Definition) and meant.parameters:
                return meant
        return self._node(value, scope, bound)

    def _applied(
        self,
        name: Token,
        arguments: tuple[Argument, ...],
        scope: Scope,
        bound: Mapping[str, Argument],
    ) -> Node:
        meant = bound[name] if name in bound else scope.named[name]
        if isinstance(meant, Definition):
            check_arguments(meant, len(arguments), name, scope)
            return self._defined(meant, arguments)
        if arguments:
            raise scope.error(name, f"{name} is not given a template", "Take its arguments out.")
        return meant
