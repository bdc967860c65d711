"""What a job's JSON Schema says about one place in its outputs, as far as a table needs to know."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

_SKELETON_DEPTH = 6
"""Definitions that use each other several times over have exponentially many fields."""


class Subschema:
    """All the schemas that may apply at a place: each branch of a union, and what `$ref` names."""

    def __init__(self, root: Any, schemas: Iterable[Any]) -> None:
        self._root = root
        self._parts: dict[int, dict[str, Any]] = {}
        waiting = list(schemas)
        for schema in waiting:
            if isinstance(schema, dict) and id(schema) not in self._parts:
                self._parts[id(schema)] = schema
                waiting.append(self._target(schema.get("$ref", "")))
                for keyword in ("allOf", "anyOf", "oneOf"):
                    waiting += schema.get(keyword, ())

    def at(self, path: Iterable[str | None]) -> "Subschema":
        """The subschema that is further in by `path`, in which `None` is any item of a list."""
        place = self
        for key in path:
            parts = place._parts.values()
            if key is None:
                inner = [part.get("items") for part in parts]
            else:
                inner = [
                    part.get("properties", {}).get(key, part.get("additionalProperties"))
                    for part in parts
                ]
            place = Subschema(self._root, inner)
        return place

    @property
    def string_format(self) -> str | None:
        """What a string here stands for, such as "date" or "decimal". A quote is only text."""
        if any(self._values("x-quote")):
            return None
        # Pydantic describes a Decimal as a number or a string.
        if set(self._values("type")) - {"null"} == {"number", "string"}:
            return "decimal"
        return next(iter(self._values("format")), None)

    def skeleton(self, within: tuple[set[int], ...] = ()) -> Any:
        """A value with every declared field, all null, and one item in each list of records."""
        is_recursive = any(self._parts.keys() & outer for outer in within)
        if is_recursive or len(within) > _SKELETON_DEPTH:
            return None
        within = (*within, set(self._parts))
        if names := [name for fields in self._values("properties") for name in fields]:
            return {name: self.at([name]).skeleton(within) for name in names}
        item = self.at([None]).skeleton(within) if self._values("items") else None
        return item and [item]

    def _values(self, keyword: str) -> list[Any]:
        values = (part.get(keyword, []) for part in self._parts.values())
        return [one for value in values for one in (value if isinstance(value, list) else [value])]

    def _target(self, reference: str) -> Any:
        target = self._root if reference.startswith("#") else None
        for step in unquote(reference).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, dict) else None
        return target
