"""Parses a schema object's keywords into terms, all of which must hold."""

from collections.abc import Iterator, Mapping
from typing import Any

from formcast import limits
from formcast.errors import GrammarError, LimitError
from formcast.ir import Grammar
from formcast.schema import dialects, fields, scalar_keywords, unevaluated
from formcast.schema.algebra import Algebra
from formcast.schema.embedding import language_of
from formcast.schema.patterns import QUOTES, pattern_at
from formcast.schema.references import Resolver, Scope
from formcast.schema.shapes import (
    BARE_TYPES,
    TYPES,
    Array,
    Count,
    KeyRule,
    Object,
    Shape,
    String,
    constants,
    restricting,
)
from formcast.schema.terms import (
    ANYTHING,
    NO_VALUE,
    Atom,
    If,
    OneOf,
    Place,
    Subschema,
    Term,
    any_of,
    negate,
    pointer,
)
from formcast.schema.work import too_deep

_TYPE_NAMES = ("object", "array", "string", "number", "boolean", "null")
_OTHER_KEYWORDS = dialects.KEYWORDS - {"type"}
_BESIDE_OLD_REF = frozenset(("$ref", dialects.QUOTE))
"""Up to draft 7, the siblings of `$ref` are ignored. `x-quote` is ours, and always applies."""
_QUOTED = restricting(String(within=(QUOTES,)))
_TYPED_ENUM = frozenset(("type", "enum"))


class SchemaParser:
    """Parses one schema's objects into terms, lazily and each only once."""

    def __init__(self, schema: Any, resources: Mapping[str, Any], algebra: Algebra) -> None:
        self.algebra = algebra
        self._resolver = Resolver(schema, resources, algebra)
        self.top = self._resolver.top
        self._terms: dict[tuple[Scope, int | str], Term] = {}
        """Keyed by Python's `id` of the schema object, or by its `$ref` if it has nothing else."""
        self._targets: dict[tuple[Scope, str, str], Term] = {}
        self._size = 0

    def root(self) -> Term:
        return self.term(self.top.root, self.top.place, self.top, 0)

    def forget(self) -> None:
        """Breaks reference cycles, so that the terms are freed without garbage collection."""
        self._terms.clear()
        self._targets.clear()

    def child(self, parent: Subschema, keyword: str) -> Term:
        """The subschema under `keyword`, or `ANYTHING` if the keyword is absent."""
        value = parent.value.get(keyword, True)
        return self.term(value, (parent.place, keyword), parent.scope, parent.depth + 1)

    def children(self, parent: Subschema, keyword: str) -> tuple[Term, ...]:
        place, scope, depth = parent.place, parent.scope, parent.depth + 1
        values = fields.array(parent, keyword)
        self.algebra.spend(len(values))
        return tuple(
            [self.term(v, (place, keyword, i), scope, depth) for i, v in enumerate(values)]
        )

    def named_children(self, parent: Subschema, keyword: str) -> dict[str, Term]:
        place, scope, depth = parent.place, parent.scope, parent.depth + 1
        values = fields.mapping(parent, keyword).items()
        self.algebra.spend(len(values))
        return {name: self.term(v, (place, keyword, name), scope, depth) for name, v in values}

    def target(self, schema: Subschema, keyword: str) -> Term:
        reference = fields.text(schema, keyword)
        key = schema.scope, keyword, reference
        if key not in self._targets:
            place, dynamic = (schema.place, keyword), keyword != "$ref"
            self._targets[key] = self.term(
                *self._resolver.resolve(reference, schema.scope, place, dynamic), 0
            )
        return self._targets[key]

    def of(self, schema: Subschema) -> frozenset[str]:
        """Those of the schema's keywords that count in its draft."""
        dialect = schema.scope.dialect
        if dialect.draft <= 7 and "$ref" in schema.value:
            return _BESIDE_OLD_REF.intersection(schema.value)
        return dialect.keywords.intersection(schema.value)

    def dependencies(self, schema: Subschema, keyword: str) -> Iterator[If]:
        for name, value in fields.mapping(schema, keyword).items():
            place = (schema.place, keyword, name)
            self.algebra.spend(8)
            listed = keyword == "dependencies" and isinstance(value, list | tuple)
            if listed or keyword == "dependentRequired":
                then: Term = restricting(Object({}, fields.names(value, place)))
            else:
                then = self.term(value, place, schema.scope, schema.depth + 1)
            yield If(Atom((Object({}, {name: None}),)), then, ANYTHING)

    def tuple_keywords(self, schema: Subschema) -> tuple[str | None, str]:
        """The keywords for an array's first items and for the rest, which changed in 2020."""
        if isinstance(schema.value.get("items"), list | tuple):
            return "items", "additionalItems"
        prefixed = "prefixItems" in schema.value and "prefixItems" in self.of(schema)
        return ("prefixItems" if prefixed else None), "items"

    def key_pattern(self, schema: Subschema, pattern: str) -> Term:
        place = (schema.place, "patternProperties", pattern)
        return Atom((String(within=(pattern_at(pattern, place, self.algebra),)),))

    def term(self, value: Any, place: Place, scope: Scope, depth: int) -> Term:
        if not isinstance(value, dict):
            if isinstance(value, bool):
                return ANYTHING if value else NO_VALUE
            if isinstance(value, Grammar):
                return Atom((String(within=(language_of(value, place),)),))
            example = f'{{"type": "{value if value in _TYPE_NAMES else "string"}"}}'
            raise fields.malformed(place, value, f"a schema, such as {example}")
        key: tuple[Scope, int | str] = scope, id(value)
        if _OTHER_KEYWORDS.isdisjoint(value):
            if "type" not in value:
                return ANYTHING
            if type(name := value["type"]) is str and name in BARE_TYPES:
                return BARE_TYPES[name]
        elif type(value.get("$ref")) is str and dialects.BESIDE_REF.isdisjoint(value):
            key = scope, value["$ref"]
        term = self._terms.get(key)
        if term is None:
            if depth > limits.MAX_NESTING:
                raise too_deep(place)
            self.grow(1, place)
            own = scope.at(value, place) if scope.dialect.id_keyword in value else scope
            term = self._terms[key] = Subschema(value, place, own, depth, self.read)
        return term

    def grow(self, size: int, place: Place) -> None:
        """Counts `size` more subschemas against the limits."""
        self._size += size
        self.algebra.spend(8 * size)
        if self._size > limits.MAX_SUBSCHEMAS:
            raise LimitError(
                f"{pointer(place)}: the schema has more than {limits.MAX_SUBSCHEMAS:,} parts. "
                "Split it, or share repeated parts with $ref."
            )

    def read(self, schema: Subschema) -> list[Term]:
        keywords = self.of(schema)
        if keywords <= dialects.TYPED_KEYWORDS:
            return [self._typed(schema, keywords)]
        if keywords == _TYPED_ENUM and schema.value["type"] == "string":
            listed = self._constants(schema, "enum").shapes
            return [Atom(tuple([shape for shape in listed if type(shape) is String]))]
        # Keep the keywords in the order written, which decides the order of merged properties.
        parts: list[Term] = []
        typed = not keywords.isdisjoint(dialects.TYPED_KEYWORDS)
        for keyword in schema.value:
            if keyword == "properties" and typed:
                parts.append(self._typed(schema, keywords))
                typed = False
            elif keyword in keywords and keyword not in dialects.TYPED_KEYWORDS:
                parts += self._applied(schema, keyword)
        if typed:
            parts.append(self._typed(schema, keywords))
        return parts

    def _applied(self, schema: Subschema, keyword: str) -> tuple[Term, ...]:
        match keyword:
            case "$ref" | "$dynamicRef" | "$recursiveRef":
                return (self.target(schema, keyword),)
            case "enum" | "const":
                return (self._constants(schema, keyword),)
            case "allOf":
                return self.children(schema, keyword)
            case "anyOf":
                return (any_of(self.children(schema, keyword)),)
            case "oneOf":
                return (OneOf(self.children(schema, keyword)),)
            case "not":
                return (negate(self.child(schema, keyword)),)
            case "if":
                term = If(*(self.child(schema, name) for name in ("if", "then", "else")))
                return () if term.then is term.otherwise is ANYTHING else (term,)
            case "unevaluatedProperties" | "unevaluatedItems":
                return (unevaluated.constraint(self, schema, keyword),)
            case dialects.QUOTE:
                return self._quote(schema)
        return tuple(self.dependencies(schema, keyword))

    def _quote(self, schema: Subschema) -> tuple[Term, ...]:
        if not fields.flag(schema, dialects.QUOTE):
            return ()
        if "string" not in self._types(schema, self.of(schema)):
            raise GrammarError(
                f"{pointer((schema.place, dialects.QUOTE))}: only a string can be a quote. Put the "
                'keyword on a schema that allows strings, such as an array\'s "items".'
            )
        return (_QUOTED,)

    def _constants(self, schema: Subschema, keyword: str) -> Atom:
        listed = fields.array(schema, keyword) if keyword == "enum" else [schema.value[keyword]]
        values, size = fields.json_values(listed, (schema.place, keyword))
        self.grow(size - len(values) + size // 8, schema.place)
        return constants(values)

    def _typed(self, schema: Subschema, keywords: frozenset[str]) -> Atom:
        shapes: list[Shape | None] = []
        for name in self._types(schema, keywords):
            if name == "object" and not keywords.isdisjoint(dialects.OBJECT_KEYWORDS):
                shapes.append(self._object(schema, keywords))
            elif name == "array" and not keywords.isdisjoint(dialects.ARRAY_KEYWORDS):
                shapes.append(self._array(schema, keywords))
            elif name == "string" and not keywords.isdisjoint(dialects.STRING_KEYWORDS):
                shapes.append(scalar_keywords.string(schema, self.algebra))
            elif name in ("number", "integer") and not keywords.isdisjoint(
                dialects.NUMBER_KEYWORDS
            ):
                shapes.append(scalar_keywords.number(schema, name == "integer"))
            else:
                shapes.append(TYPES[name])
        return Atom(tuple(filter(None, shapes)))

    def _types(self, schema: Subschema, keywords: frozenset[str]) -> tuple[str, ...]:
        if "type" not in keywords:
            return _TYPE_NAMES
        value = schema.value["type"]
        if type(value) is str and value in TYPES and "nullable" not in keywords:
            return (value,)
        names = tuple(value) if isinstance(value, list | tuple) else (value,)
        for name in names:
            if not isinstance(name, str) or name not in TYPES:
                raise fields.malformed((schema.place, "type"), name, f"one of {', '.join(TYPES)}")
        if "nullable" in keywords and schema.value["nullable"] is True:
            names += ("null",)
        return tuple(n for n in dict.fromkeys(names) if n != "integer" or "number" not in names)

    def _object(self, schema: Subschema, keywords: frozenset[str]) -> Object:
        listed = "properties" in keywords
        shape = Object(
            self.named_children(schema, "properties") if listed else {},
            fields.names(schema.value.get("required", ()), (schema.place, "required")),
            lists_properties=listed,
        )
        if "patternProperties" in keywords:
            shape.every = tuple(
                KeyRule(self.key_pattern(schema, pattern), frozenset(), value, True)
                for pattern, value in self.named_children(schema, "patternProperties").items()
            )
        if "additionalProperties" in keywords:
            others = (
                negate(any_of(entry.keys for entry in shape.every)) if shape.every else ANYTHING
            )
            value = self.child(schema, "additionalProperties")
            shape.every += (KeyRule(others, frozenset(shape.properties), value, True),)
        if "propertyNames" in keywords:
            forbidden = negate(self.child(schema, "propertyNames"))
            shape.every += (KeyRule(forbidden, frozenset(), NO_VALUE),)
        if "minProperties" in keywords or "maxProperties" in keywords:
            shape.min = fields.count(schema, "minProperties") or 0
            shape.max = fields.count(schema, "maxProperties")
        return shape

    def _array(self, schema: Subschema, keywords: frozenset[str]) -> Array:
        first, rest = self.tuple_keywords(schema)
        shape = Array(
            self.children(schema, first) if first else (),
            self.child(schema, rest),
        )
        if "minItems" in keywords or "maxItems" in keywords:
            shape.min = fields.count(schema, "minItems") or 0
            shape.max = fields.count(schema, "maxItems")
        shape.unique = "uniqueItems" in keywords and fields.flag(schema, "uniqueItems")
        if "contains" in keywords:
            fewest = fields.count(schema, "minContains") if "minContains" in keywords else 1
            most = fields.count(schema, "maxContains") if "maxContains" in keywords else None
            if fewest or most is not None:
                shape.counts = (Count(self.child(schema, "contains"), 0, fewest or 0, most),)
        return shape
