"""Resolves `$ref`, `$dynamicRef` and `$recursiveRef`. Nothing is ever fetched.

A pointer into the same document is simply followed. The documents are searched for `$id` and
anchors only when a reference needs one.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from formcast.errors import GrammarError
from formcast.pointers import keys_of
from formcast.schema.dialects import UNDECLARED, Dialect, dialect_of, is_too_old
from formcast.schema.terms import Place, pointer
from formcast.schema.work import SchemaMeter

_HOLDS_NAMES = frozenset(
    {"properties", "patternProperties", "$defs", "definitions", "dependencies", "dependentSchemas"}
)
_INDEX = re.compile("0|[1-9][0-9]{0,9}")
_HOLDS_DATA = frozenset({"const", "enum", "default", "examples"})


@dataclass(slots=True, eq=False)
class Scope:
    """A schema resource (a document, or a subschema with an `$id`) and its dynamic scope."""

    root: Any
    place: Place
    dialect: Dialect
    outer: Scope | None = None
    inner: dict[int, Scope] = field(default_factory=dict)

    def at(self, schema: dict[str, Any], place: Place) -> Scope:
        """The scope of a subschema: a new one if it has an `$id`."""
        if schema is self.root or _identifier(schema, self.dialect)[:1] in ("", "#"):
            return self
        if id(schema) not in self.inner:
            self.inner[id(schema)] = Scope(schema, place, dialect_of(schema, self.dialect), self)
        return self.inner[id(schema)]


class Target(NamedTuple):
    value: Any
    place: Place
    scope: Scope


@dataclass(slots=True, eq=False)
class _Resource:
    root: Any
    place: Place
    dialect: Dialect
    uri: str
    anchors: dict[str, tuple[Any, Place]] = field(default_factory=dict)
    dynamic: set[str] = field(default_factory=set)
    """Which anchors are dynamic. `$recursiveAnchor` counts as one named ""."""


class _Index(NamedTuple):
    by_uri: dict[str, _Resource]
    by_root: dict[int, _Resource]


class Resolver:
    def __init__(self, schema: Any, resources: Mapping[str, Any], work: SchemaMeter) -> None:
        self._work = work
        self.top = Scope(schema, "#", dialect_of(schema, UNDECLARED))
        if self.top.dialect is UNDECLARED and is_too_old(schema):
            raise GrammarError("#/$schema: drafts before 4 are not supported. Use a later draft.")
        self._resources = resources
        self._scopes: dict[object, Scope] = {}

    def resolve(self, reference: str, scope: Scope, place: Place, dynamic: bool) -> Target:
        """What `reference`, which stands at `place`, points to."""
        uri, _, fragment = reference.partition("#")
        fragment = unquote(fragment)
        if uri:
            resource = self._index.by_uri.get(_join(self._resource(scope).uri, uri))
            if resource is None:
                raise GrammarError(
                    f"{pointer(place)}: {reference!r} is in another document, and nothing is "
                    f"fetched. Pass it as resources={{{uri!r}: schema}}, or copy it into $defs."
                )
            home = self._enter(resource, scope)
        else:
            home = scope
        if dynamic and fragment in self._resource(home).dynamic:
            home = self._enter(self._bindings(home)[fragment], scope)
        if fragment[:1] in ("", "/"):
            target = follow(fragment, home)
        else:
            anchor = self._resource(home).anchors.get(fragment)
            target = anchor and Target(*anchor, home)
        if target is None:
            raise GrammarError(
                f"{pointer(place)}: {reference!r} points to nothing in {pointer(home.place)}. "
                "Define it there, or correct the reference."
            )
        return target

    def _resource(self, scope: Scope) -> _Resource:
        known = self._index.by_root.get(id(scope.root))
        return known or _Resource(scope.root, scope.place, scope.dialect, "")

    def _bindings(self, scope: Scope | None) -> dict[str, _Resource]:
        """For each dynamic anchor, the outermost resource on the way to `scope` that has it."""
        found = {}
        while scope is not None:
            resource = self._resource(scope)
            self._work.spend(1 + len(resource.dynamic))
            found.update(dict.fromkeys(resource.dynamic, resource))
            scope = scope.outer
        return found

    def _enter(self, resource: _Resource, outer: Scope) -> Scope:
        """The scope of `resource`. Paths that bind the dynamic anchors alike share one."""
        bindings = self._bindings(outer) if self._has_dynamic_anchors else {}
        if not bindings and resource.root is self.top.root:
            return self.top
        key = resource, frozenset(bindings.items())
        if key not in self._scopes:
            self._scopes[key] = Scope(resource.root, resource.place, resource.dialect, outer)
        return self._scopes[key]

    @cached_property
    def _has_dynamic_anchors(self) -> bool:
        return any(resource.dynamic for resource in self._index.by_root.values())

    @cached_property
    def _index(self) -> _Index:
        index = _Index({}, {})
        documents = [("", self.top.root), *self._resources.items()]
        for uri, root in documents:
            uri = uri.removesuffix("#")
            dialect = dialect_of(root, self.top.dialect)
            own = _identifier(root, dialect).partition("#")[0] if isinstance(root, dict) else ""
            resource = _Resource(root, f"{uri}#", dialect, _join(uri, own))
            index.by_uri.setdefault(uri, resource)
            _crawl(resource, index, self._work)
        return index


def _crawl(document: _Resource, index: _Index, work: SchemaMeter) -> None:
    index.by_uri.setdefault(document.uri, document)
    index.by_root.setdefault(id(document.root), document)
    seen: set[int] = set()
    stack = [(document.root, document.place, document)]
    while stack:
        schema, place, resource = stack.pop()
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        work.spend(len(schema))
        uri, _, old_anchor = _identifier(schema, resource.dialect).partition("#")
        if uri and schema is not resource.root:
            dialect = dialect_of(schema, resource.dialect)
            resource = _Resource(schema, place, dialect, _join(resource.uri, uri))
            index.by_uri.setdefault(resource.uri, resource)
            index.by_root.setdefault(id(schema), resource)
        for name in (old_anchor, schema.get("$anchor"), schema.get("$dynamicAnchor")):
            if name and isinstance(name, str):
                resource.anchors.setdefault(name, (schema, place))
        if isinstance(schema.get("$dynamicAnchor"), str):
            resource.dynamic.add(schema["$dynamicAnchor"])
        if schema is resource.root and schema.get("$recursiveAnchor") is True:
            resource.dynamic.add("")
        stack += ((child, (place, *steps), resource) for child, steps in _children(schema))


def _children(schema: dict[str, Any]) -> Iterator[tuple[Any, tuple[str | int, ...]]]:
    for keyword, value in schema.items():
        if keyword in _HOLDS_DATA:
            continue
        if isinstance(value, list | tuple):
            yield from ((item, (keyword, index)) for index, item in enumerate(value))
        elif keyword in _HOLDS_NAMES and isinstance(value, dict):
            yield from ((item, (keyword, name)) for name, item in value.items())
        else:
            yield value, (keyword,)


def follow(fragment: str, scope: Scope) -> Target | None:
    """What a JSON pointer leads to. It may start with "#", and has no percent-escapes left."""
    value, place = scope.root, scope.place
    for step in keys_of(fragment):
        if isinstance(value, dict) and step in value:
            scope, value = scope.at(value, place), value[step]
        elif isinstance(value, list | tuple) and _INDEX.fullmatch(step) and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
        place = (place, step)
    return Target(value, place, scope)


def _identifier(schema: dict[str, Any], dialect: Dialect) -> str:
    found = schema.get(dialect.id_keyword)
    if not isinstance(found, str) or (dialect.draft <= 7 and "$ref" in schema):
        return ""
    return found


def _join(base: str, uri: str) -> str:
    try:
        return urljoin(base, uri) if uri else base
    except ValueError:
        return uri
