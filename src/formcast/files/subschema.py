"""`Subschema`: what a JSON Schema says about one place in a value, as far as a table needs to know.

It validates nothing. It tells which columns an answer has, and what kind of value a cell holds.
"""

from collections.abc import Iterable
from typing import Any

from formcast.pointers import referenced

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_VALUES_OF_TYPE: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
_SKELETON_DEPTH = 6
"""Definitions that use each other several times over have exponentially many fields."""


class Subschema:
    """All the schemas that may apply at a place: each branch of a union, and what `$ref` names."""

    def __init__(self, root: Any, schemas: Iterable[Any] | None = None) -> None:
        self._root = root
        self._parts: dict[int, dict[str, Any]] = {}
        waiting = [root] if schemas is None else list(schemas)
        for schema in waiting:
            if isinstance(schema, dict) and id(schema) not in self._parts:
                self._parts[id(schema)] = schema
                waiting.append(referenced(root, schema.get("$ref", "")))
                waiting += (it for keyword in _COMBINATORS for it in schema.get(keyword, ()))

    def at(self, *path: str | int | None) -> "Subschema":
        """The subschema further in. A step is a key, an index, or `None` for any item of a list."""
        place = self
        for step in path:
            place = Subschema(self._root, (_member(it, step) for it in place._parts.values()))
        return place

    def values_of(self, keyword: str) -> list[Any]:
        """What all the parts give for `keyword`, with lists joined."""
        return [it for part in self._parts.values() for it in _as_list(part.get(keyword, []))]

    @property
    def types(self) -> set[str]:
        return {name for part in self._parts.values() for name in _types(part)}

    @property
    def open_types(self) -> set[str]:
        """The types whose values are not listed, such as that of a free string or of an amount."""
        closers = {"const", "enum", "$ref", *_COMBINATORS}
        return {
            name for it in self._parts.values() if closers.isdisjoint(it) for name in _types(it)
        }

    @property
    def labels(self) -> list[Any]:
        """The values that are listed, with those of booleans and null."""
        listed = (it for part in self._parts.values() for it in _listed(part))
        return [it for it in listed if not isinstance(it, dict | list)]

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys(name for it in self.values_of("properties") for name in it))

    def requires(self, field: str) -> bool:
        """Whether each of the records that may stand here must have it."""
        records = (part for part in self._parts.values() if "properties" in part)
        return all(field in record.get("required", ()) for record in records)

    @property
    def string_format(self) -> str | None:
        """What a string here stands for, such as "date" or "decimal". A quote is only text."""
        if any(self.values_of("x-quote")):
            return None
        # Pydantic describes a Decimal as a number or a string.
        if self.types - {"null"} == {"number", "string"}:
            return "decimal"
        return next(iter(self.values_of("format")), None)

    def skeleton(self, within: tuple[set[int], ...] = ()) -> Any:
        """A value with every declared field, all null, and one item in each list of records."""
        is_recursive = any(self._parts.keys() & outer for outer in within)
        if is_recursive or len(within) > _SKELETON_DEPTH:
            return None
        within = (*within, set(self._parts))
        if names := self.fields:
            return {name: self.at(name).skeleton(within) for name in names}
        item = self.at(None).skeleton(within) if self.values_of("items") else None
        return item and [item]


def _member(schema: dict[str, Any], step: str | int | None) -> Any:
    if isinstance(step, str):
        return schema.get("properties", {}).get(step, schema.get("additionalProperties"))
    prefix = schema.get("prefixItems", ())
    return prefix[step] if step is not None and step < len(prefix) else schema.get("items")


def _types(schema: dict[str, Any]) -> list[str]:
    implied = "object" if "properties" in schema else "array" if "items" in schema else []
    return _as_list(schema.get("type", implied))


def _listed(schema: dict[str, Any]) -> list[Any]:
    implied = [it for name in _types(schema) for it in _VALUES_OF_TYPE.get(name, ())]
    return [schema["const"]] if "const" in schema else list(schema.get("enum", implied))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
