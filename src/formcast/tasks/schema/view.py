"""`SchemaView`: what a JSON Schema says about one place in a value, read as a person would.

A task needs a schema's gist: its fields, labels and descriptions. Whether a value is valid is for
the grammar to say, so a keyword that is not understood here is passed over and never an error.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeAlias

from formcast.pointers import referenced, segment
from formcast.schema.dialects import QUOTE

Schema: TypeAlias = dict[str, Any]
ValueType: TypeAlias = Literal["quote", "string", "date", "number", "integer"]

NUMBER_TYPES = ("number", "integer")
PARSED_TYPES = (*NUMBER_TYPES, "date")
"""Values of these types are parsed from a text. Quotes and strings are copied from it."""

# Unions of unions multiply, and references can form a cycle. Past these limits, any value fits.
_MAX_BRANCHES, _MAX_DEPTH = 10_000, 32


class Label(NamedTuple):
    """One of the few values that a place allows."""

    value: Any
    description: str = ""


@dataclass(frozen=True)
class SchemaView:
    schema: Any
    root: Any
    """The document that `$ref` points into."""
    _subschemas: dict[int, SchemaView] = field(default_factory=dict, repr=False, compare=False)
    """A cache, so that the rows of a long list do not each flatten their schema again."""

    @classmethod
    def of(cls, schema: Any) -> SchemaView:
        return cls(schema, schema)

    @cached_property
    def branches(self) -> list[Schema]:
        """The alternatives, each one flat: with no reference, no union and one type at most."""
        branches = list(islice(self._flattened(self.schema), _MAX_BRANCHES + 1))
        return branches if len(branches) <= _MAX_BRANCHES else [{}]

    @cached_property
    def main(self) -> Schema:
        """The one alternative besides null, or an empty schema if there is not exactly one."""
        others = [branch for branch in self.branches if branch.get("type") != "null"]
        return others[0] if len(others) == 1 else {}

    @property
    def description(self) -> str:
        own = self.schema.get("description") if isinstance(self.schema, dict) else None
        return _one_line(own or self.main.get("description"))

    @property
    def nullable(self) -> bool:
        return any(branch.get("type") == "null" for branch in self.branches)

    @property
    def is_quote(self) -> bool:
        return any(branch.get(QUOTE) is True for branch in self.branches)

    @cached_property
    def value_type(self) -> ValueType | None:
        """`None` for what no span of a text can state: labels, containers and mixed types."""
        types = {branch.get("type") for branch in self.branches} - {"null"}
        if self.labels or not types <= {"string", "number", "integer"}:
            return None
        if types == {"string"}:
            is_date = self.main.get("format") == "date"
            return "quote" if self.is_quote else "date" if is_date else "string"
        # A `Decimal` is a number, or a string that spells one.
        return "number" if "number" in types else "integer" if types == {"integer"} else None

    @cached_property
    def labels(self) -> list[Label]:
        """Every value that is allowed, if the schema lists them and none is a container."""
        labels: dict[str, Label] = {}
        for branch in self.branches:
            values = _listed_values(branch)
            if values is None or any(isinstance(value, dict | list) for value in values):
                return []
            about = _one_line(branch.get("description")) if "const" in branch else ""
            labels |= {repr(value): Label(value, about) for value in values}
        return list(labels.values())

    @cached_property
    def properties(self) -> dict[str, SchemaView]:
        return {key: self.subschema(schema) for key, schema in _properties(self.main).items()}

    def requires(self, key: str) -> bool:
        required = self.main.get("required")
        return isinstance(required, list) and key in required

    @cached_property
    def items(self) -> SchemaView:
        return self.subschema(self.main.get("items"))

    def subschema(self, schema: Any) -> SchemaView:
        """The view of another schema in the same document."""
        if id(schema) not in self._subschemas:
            self._subschemas[id(schema)] = SchemaView(schema, self.root)
        return self._subschemas[id(schema)]

    def leaves(self, value: Any, pointer: str = "") -> Iterator[tuple[str, Any, SchemaView]]:
        """The JSON pointer, the value and the view of each scalar within `value`."""
        if not isinstance(value, dict | list):
            yield pointer, value, self
        for key, member, view in self.members(value):
            yield from view.leaves(member, pointer + segment(key))

    def members(self, value: Any) -> Iterator[tuple[str | int, Any, SchemaView]]:
        """The key, the value and the view of each member of `value`, in the declared order."""
        if isinstance(value, dict):
            branch = max(self.branches, key=lambda branch: _fit(branch, value), default={})
            declared = _properties(branch)
            for key in dict.fromkeys([*(key for key in declared if key in value), *value]):
                schema = declared.get(key, branch.get("additionalProperties"))
                yield key, value[key], self.subschema(schema)
        elif isinstance(value, list):
            arrays = (branch for branch in self.branches if branch.get("type") == "array")
            branch = next(arrays, self.main)
            first, rest = branch.get("prefixItems", []), self.subschema(branch.get("items"))
            for place, item in enumerate(value):
                yield place, item, self.subschema(first[place]) if place < len(first) else rest

    def ordered(self, value: Any) -> Any:
        """`value` with its keys in the declared order, which every grammar takes."""
        members = {key: view.ordered(member) for key, member, view in self.members(value)}
        if isinstance(value, dict):
            return members
        return list(members.values()) if isinstance(value, list) else value

    def _flattened(self, schema: Any, depth: int = 0) -> Iterator[Schema]:
        parts: Iterable[Any]
        match schema:
            case _ if depth > _MAX_DEPTH or not isinstance(schema, dict):
                yield {}
                return
            case {"$ref": str(pointer), **rest}:
                parts = [_joined(referenced(self.root, pointer), rest)]
            case {"allOf": [first, *others], **rest}:
                parts = [_joined(_joined(rest, first), {"allOf": others})]
            case {"anyOf": [_, *_] as options, **rest} | {"oneOf": [_, *_] as options, **rest}:
                rest.pop("description", None)
                parts = (_joined(rest, option) for option in options)
            case {"type": [_, *_] as types, **rest}:
                parts = (rest | {"type": kind} for kind in types)
            case _:
                yield schema
                return
        for part in parts:
            yield from self._flattened(part, depth + 1)


def as_number(value: Any) -> int | float | None:
    """A JSON number, or a string that spells one, as a `Decimal` does. Otherwise `None`."""
    try:
        return value if isinstance(value, int | float) else float(value)
    except (TypeError, ValueError):
        return None


def _joined(base: Any, override: Any) -> Schema:
    """The keywords of both schemas. Where they differ, `override` wins."""
    base, override = (schema if isinstance(schema, dict) else {} for schema in (base, override))
    joined: Schema = base | override
    if _properties(base) and _properties(override):
        joined["properties"] = _properties(base) | _properties(override)
    for keyword in ("required", "allOf"):
        if all(isinstance(schema.get(keyword), list) for schema in (base, override)):
            joined[keyword] = base[keyword] + override[keyword]
    return joined


def _properties(schema: Schema) -> Schema:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def _fit(branch: Schema, value: dict[str, Any]) -> int:
    """How well an alternative fits an object: by its keys, and by constants such as a tag."""
    score = 0
    for key, schema in _properties(branch).items():
        differs = isinstance(schema, dict) and schema.get("const", value.get(key)) != value.get(key)
        score += -len(value) if differs else key in value
    return score


def _listed_values(branch: Schema) -> list[Any] | None:
    match branch:
        case {"const": value}:
            return [value]
        case {"enum": [*values]}:
            return values
        case {"type": "boolean"}:
            return [True, False]
        case {"type": "null"}:
            return [None]
    return None


def _one_line(text: object) -> str:
    return " ".join(text.split()) if isinstance(text, str) else ""
