"""The named rules and terminals of a Lark grammar, after its imports and other directives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any

from lark import Token, Tree

from formcast.errors import GrammarError
from formcast.syntax.lark.read import NO_CLASSES, Expression, children_of, payload, span, statements
from formcast.syntax.rules import suggestion
from formcast.syntax.source import Source, WorkMeter

_LIBRARIES = ("common", "lark", "python", "unicode")
"""The grammars that come with Lark. No other file is opened, since a grammar may be untrusted."""

_SETTINGS = {"ignore_once", "no_forcing", "allow_initial_skip", "allow_invalid_utf8"}
"""The `%llguidance {...}` settings that are accepted. Only `ignore_once` has an effect here."""


@dataclass(frozen=True, slots=True, eq=False)
class Scope:
    """The text that an expression is written in, and what the names in it stand for."""

    source: Source
    named: dict[str, Definition] = field(default_factory=dict)

    def error(self, token: Token, problem: str, fix: str) -> GrammarError:
        return self.source.error(*span(token), problem, fix)


@dataclass(slots=True, eq=False)
class Definition:
    """A rule, a template or a terminal. `%override` and `%extend` change it for all its users."""

    name: Token
    scope: Scope
    parameters: tuple[str, ...] = ()
    bodies: list[tuple[Expression, Scope]] = field(default_factory=list)
    """Its alternatives; none if it is only declared."""
    attributes: dict[Any, Token | None] = field(default_factory=dict)
    """As in llguidance's `name[lazy, max_tokens=9]: ...`."""

    @property
    def is_terminal(self) -> bool:
        return self.name.type != "RULE"

    def error(self, problem: str, fix: str) -> GrammarError:
        kind = "terminal" if self.is_terminal else "rule"
        called = "what is ignored" if self.name.type == "IGNORE" else f"the {kind} {self.name}"
        return self.scope.error(self.name, f"{called} {problem}", fix)


@dataclass(frozen=True, slots=True)
class Definitions:
    named: Mapping[str, Definition]
    ignored: list[Definition]
    ignore_once: bool
    """Whether only one ignored terminal may stand between two tokens."""


def load(source: Source, work: WorkMeter) -> Definitions:
    """Reads a grammar, and checks that every name in it is defined and used as what it is."""
    scope = Scope(source)
    found = statements(source, work)
    settings: dict[str, object] = {}
    for statement in found:
        if statement.data == "settings":
            settings |= _settings(children_of(statement)[0], scope)
    ignored = _define_all([one for one in found if one.data != "settings"], scope)
    for definition in [*scope.named.values(), *ignored]:
        for body, written_in in definition.bodies:
            if written_in is scope:
                _check_names(body, definition, scope)
        for name, value in definition.attributes.items():
            if value is not None and name == "suffix":
                _check_names(value, definition, scope)
    return Definitions(scope.named, ignored, bool(settings.get("ignore_once")))


def symbols(expression: Expression) -> Iterator[tuple[Token, int]]:
    """Each name in an expression, with the number of arguments that it is given."""
    stack = [expression]
    while stack:
        node = stack.pop()
        if isinstance(node, Token):
            if node.type in ("RULE", "TERMINAL"):
                yield node, 0
        elif node.data == "template" and isinstance(name := node.children[0], Token):
            yield name, len(node.children) - 1
            stack += reversed(node.children[1:])
        else:
            stack += reversed(node.children)


def used_by(definition: Definition) -> Iterator[Definition]:
    """The rules and terminals that the definition's bodies name."""
    for body, scope in definition.bodies:
        names = (name for name, _ in symbols(body) if name not in definition.parameters)
        yield from (scope.named[name] for name in names)


def _settings(directive: Token, scope: Scope) -> dict[str, object]:
    settings = payload(directive, scope.source)
    for name in sorted(settings.keys() - _SETTINGS):
        raise scope.error(directive, f"the setting {name!r} is not supported", "Take it out.")
    return settings


def _define_all(found: list[Tree[Token]], scope: Scope) -> list[Definition]:
    """Adds the statements' definitions to `scope`, and returns the `%ignore`d ones."""
    libraries: dict[str, Scope] = {}
    ignored = []
    for statement in sorted(found, key=lambda one: not one.data.startswith("import")):
        first, *others = children_of(statement)
        match statement.data:
            case "import_one":
                *path, name = first.children
                _import(path or [name], name, others[0] if others else name, scope, libraries)
            case "import_many":
                for name in others:
                    _import(first.children, name, name, scope, libraries)
            case "ignore":
                ignored.append(Definition(first, scope, (), [(others[0], scope)]))
            case "declare":
                for name in (first, *others):
                    _add(name, Definition(name, scope), scope)
            case "override" | "extend":
                _change(_definition(first, scope), statement.data, scope)
            case _:
                _add(first, _definition(statement, scope), scope)
    return ignored


def _definition(statement: Tree[Token], scope: Scope) -> Definition:
    name, *middle, body = children_of(statement)
    parameters = middle[0].children if middle else []
    seen: set[str] = set()
    for parameter in parameters:
        if parameter in seen:
            raise scope.error(parameter, "this parameter is named twice", "Rename one of them.")
        seen.add(parameter)
    written = [one.children for one in middle[1].children] if middle else []
    attributes = {key: values[0] if values else None for key, *values in written}
    return Definition(name, scope, tuple(parameters), [(body, scope)], attributes)


def _add(name: Token, definition: Definition, scope: Scope) -> None:
    if scope.named.setdefault(name, definition) is not definition:
        fix = "Join the two with |, or write %override or %extend before this one."
        raise scope.error(name, f"{name} is defined twice", fix)


def _change(new: Definition, directive: str, scope: Scope) -> None:
    old = scope.named.get(new.name)
    if old is None:
        raise new.error(f"has no earlier definition to {directive}", f"Take out %{directive}.")
    if directive == "override":
        old.name, old.scope, old.parameters, old.bodies = new.name, scope, new.parameters, []
        old.attributes = new.attributes
    elif old.parameters != new.parameters:
        raise new.error("had other parameters before", "Give it the same ones.")
    old.bodies[:0] = new.bodies


def _import(
    path: list[Token], name: Token, alias: Token, scope: Scope, libraries: dict[str, Scope]
) -> None:
    library = path[0]
    if len(path) > 1 or library not in _LIBRARIES or library is name:
        problem = f"only names from Lark's own grammars can be imported: {', '.join(_LIBRARIES)}"
        raise scope.error(library, problem, "Paste the definitions in, or write common.NAME.")
    if library not in libraries:
        source, found = _library(str(library))
        libraries[library] = Scope(source)
        _define_all(found, libraries[library])
    named = libraries[library].named
    if name not in named:
        fix = suggestion(name, named, "Define it in the grammar.")
        raise scope.error(name, f"{library} has no {name}", fix)
    if alias.type != name.type:
        fix = "Name a terminal in upper case, and a rule in lower case."
        raise scope.error(alias, f"{alias} cannot stand for {name}", fix)
    _add(alias, named[name], scope)


@cache
def _library(name: str) -> tuple[Source, list[Tree[Token]]]:
    text = files("lark").joinpath("grammars", f"{name}.lark").read_text(encoding="utf-8")
    source = Source(f"Lark's {name}.lark", text)
    return source, statements(source, WorkMeter(source))


def _check_names(body: Expression, owner: Definition, scope: Scope) -> None:
    parameters = set(owner.parameters)
    for name, arguments in symbols(body):
        if name in parameters:
            continue
        if name not in scope.named:
            kind = "rule" if name.type == "RULE" else "terminal"
            fix = suggestion(name, scope.named, f'Define or %import it, or write "{name}".')
            if name[1:2] == "-" and scope.source.text.endswith("[", 0, span(name)[0]):
                at = span(name)[0] - 1
                raise scope.source.error(at, span(name)[1], *NO_CLASSES)
            raise scope.error(name, f"the {kind} {name} is not defined", fix)
        if owner.is_terminal and name.type == "RULE":
            fix = "Name both in upper case, or both in lower case."
            raise scope.error(name, f"a terminal cannot hold the rule {name}", fix)
        if arguments:
            check_arguments(scope.named[name], arguments, name, scope)


def check_arguments(definition: Definition, given: int, name: Token, scope: Scope) -> None:
    if given != len(definition.parameters):
        count = len(definition.parameters)
        problem = f"{name} takes {count} argument{'' if count == 1 else 's'}, not {given}"
        wanted = f"{{{', '.join(definition.parameters)}}}" if definition.parameters else ""
        raise scope.error(name, problem, f"Write {name}{wanted}.")
