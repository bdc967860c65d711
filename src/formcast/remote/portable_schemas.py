"""A JSON Schema rewritten so that a server can take it. Replies are checked against the original.

Servers follow only references of the form `#/$defs/Name`. So each reference gets an entry there,
which also lets the schema be nested within another.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any
from urllib.parse import unquote

from formcast.ir import Grammar
from formcast.pointers import keys_of
from formcast.remote.connection import Json
from formcast.remote.notations import to_regex
from formcast.schema.dialects import QUOTE

_ONE_SCHEMA = frozenset(
    {"items", "additionalItems", "unevaluatedItems", "contains", "not", "if", "then", "else"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)
_SCHEMA_LISTS = frozenset({"allOf", "anyOf", "oneOf", "prefixItems", "items"})
_SCHEMA_MAPS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
_LEFT_OUT = frozenset({"$defs", "definitions", "$id", "$anchor", "$dynamicRef", "$recursiveRef"})

_STRICT_KEYWORDS = frozenset(
    {"type", "description", "enum", "anyOf", "properties", "items", "pattern", "format"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minItems", "maxItems", "$defs"}
)
_STRICT_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class _NotStrict(Exception):
    """OpenAI's subset would rule out values that the schema is there for."""


def map_subschemas(schema: Json, change: Callable[[Any], Any]) -> Json:
    """`schema` with each of its direct subschemas changed. Constants and examples are not."""

    def changed(keyword: str, value: Any) -> Any:
        if keyword in _SCHEMA_MAPS and isinstance(value, dict):
            return {name: change(member) for name, member in value.items()}
        if keyword in _SCHEMA_LISTS and isinstance(value, list | tuple):
            return [change(member) for member in value]
        return change(value) if keyword in _ONE_SCHEMA else value

    return {keyword: changed(keyword, value) for keyword, value in schema.items()}


def self_contained(schema: Json, resources: Mapping[str, Any] | None = None) -> Json:
    """Plain JSON with all its definitions at the top. A reference that is no pointer is dropped."""
    documents = {**(resources or {}), "": schema}
    names: dict[tuple[str, str], str] = {}
    definitions: Json = {}
    waiting: list[tuple[str, Any, str]] = []

    def reference(target: str, home: str) -> Json:
        uri, _, pointer = target.partition("#")
        key = uri or home, unquote(pointer)
        if key not in names:
            try:
                found = _follow(documents[key[0]], key[1])
            except (LookupError, TypeError, ValueError):
                return {}
            name = re.sub(r"\W", "_", key[1].rpartition("/")[2]) or "Root"
            names[key] = name if name not in names.values() else f"{name}_{len(names)}"
            waiting.append((names[key], found, key[0]))
        return {"$ref": f"#/$defs/{names[key]}"}

    def copy(part: Any, home: str) -> Any:
        if isinstance(part, Grammar):
            return string_matching(part)
        if not isinstance(part, dict):
            return part
        own = {k: v for k, v in part.items() if k not in _LEFT_OUT and k != "$ref"}
        link = reference(part["$ref"], home) if isinstance(part.get("$ref"), str) else {}
        return link | map_subschemas(own, lambda inner: copy(inner, home))

    top: Json = copy(schema, "")
    while waiting:
        name, found, home = waiting.pop()
        definitions[name] = copy(found, home)
    if top.keys() == {"$ref"}:
        # Pydantic writes a recursive model in this way, and servers want to see the object.
        top = dict(definitions[top["$ref"].rpartition("/")[2]] or {})
    return top | ({"$defs": definitions} if definitions else {})


def string_matching(grammar: Grammar) -> Json:
    pattern = to_regex(grammar.root)
    return {"type": "string"} | ({} if pattern is None else {"pattern": f"^{pattern}$"})


def nested(place: Callable[[list[Json]], Json], *schemas: Json) -> Json:
    """The schema that `place` builds around self-contained `schemas`, self-contained in turn."""
    resources = {f"schema{number}": schema for number, schema in enumerate(schemas)}
    parts = [
        {"$ref": uri} if "$defs" in schema else {k: v for k, v in schema.items() if k != "$schema"}
        for uri, schema in resources.items()
    ]
    return self_contained(place(parts), resources)


def record(**properties: Json) -> Json:
    """The schema of an object with exactly these members."""
    closed = {"required": [*properties], "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def without_quotes(schema: Any) -> Any:
    """A server that knows the keyword would take quotes from our own additions to the prompt."""
    if not isinstance(schema, dict):
        return schema
    return map_subschemas({k: v for k, v in schema.items() if k != QUOTE}, without_quotes)


def strict_subset(schema: Json) -> Json | None:
    """A self-contained schema of an object in OpenAI's strict form, or `None` if it has none.

    There every key is required, so an optional one may be null. Other keywords are left out.
    """
    try:
        return _strict(schema)
    except _NotStrict:
        return None


def _strict(schema: Any) -> Json:
    if not isinstance(schema, dict):
        raise _NotStrict
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}
    if "type" not in schema and len(schema.get("allOf", ())) == 1:
        return _strict(schema["allOf"][0])
    kept = {k: v for k, v in schema.items() if k in _STRICT_KEYWORDS}
    if "const" in schema:
        kept["enum"] = [schema["const"]]
    if kept.get("format") not in _STRICT_FORMATS:
        kept.pop("format", None)
    if "type" in kept or "enum" in kept:
        kept.pop("anyOf", None)
        kept["type"] = _types(schema, kept.get("enum", ()))
    elif options := schema.get("anyOf") or schema.get("oneOf"):
        kept["anyOf"] = options
    else:
        raise _NotStrict
    if "array" in kept.get("type", ()):
        kept["items"] = _items(schema)
    kept = map_subschemas(kept, _strict)
    return _closed(kept, schema) if "object" in kept.get("type", ()) else kept


def _types(schema: Json, values: list[Any]) -> str | list[str]:
    stated = schema.get("type") or [_JSON_TYPES.get(type(value), "object") for value in values]
    types = [stated] if isinstance(stated, str) else [*stated]
    types = [*dict.fromkeys(types + ["null"] * (schema.get("nullable") is True))]
    return types[0] if len(types) == 1 else types


def _items(schema: Json) -> Any:
    """A tuple becomes an array of any of its places' types."""
    items = schema.get("items")
    places = [*schema.get("prefixItems", ()), *(items if isinstance(items, list) else [items])]
    options = [place for place in places if isinstance(place, dict)]
    if not options:
        raise _NotStrict
    return options[0] if len(options) == 1 else {"anyOf": options}


def _closed(kept: Json, schema: Json) -> Json:
    properties, required = kept.get("properties"), set(schema.get("required", ()))
    invites_keys = schema.get("additionalProperties") or schema.get("patternProperties")
    is_combined = not schema.keys().isdisjoint({"allOf", "anyOf", "oneOf"})
    if properties is None or invites_keys or is_combined or required - properties.keys():
        raise _NotStrict
    members = {
        name: member if name in required else {"anyOf": [member, {"type": "null"}]}
        for name, member in properties.items()
    }
    return kept | {"properties": members, "required": [*members], "additionalProperties": False}


def _follow(document: Any, pointer: str) -> Any:
    if pointer and not pointer.startswith("/"):
        raise ValueError("an anchor")
    keys = keys_of(pointer)
    return reduce(lambda it, key: it[key if isinstance(it, dict) else int(key)], keys, document)
