"""Recognizes dicts that users pass as a schema by mistake.

JSON Schema ignores the keywords that it does not know. So by the specification both OpenAI's
`{"name": "order", "schema": {...}}` and a bare `{"city": {"type": "string"}}` allow any JSON.
"""

import json
from contextlib import suppress
from itertools import islice
from typing import Any

from formcast.errors import GrammarError
from formcast.schema.dialects import KEYWORDS

_ENVELOPES = ("json_schema", "function")
_SCHEMA_KEYS = ("schema", "parameters", "input_schema", "inputSchema")

_CONSTRAINTS = KEYWORDS - {"items", "required"}
""""items" and "required" do not count: they are also common names in a map of fields."""

_TEXTS = frozenset({"title", "description", "id", "contentEncoding", "contentMediaType"})
_ANNOTATIONS = KEYWORDS | {"definitions", "then", "else", "contentSchema", "default", "examples"}
_ANNOTATIONS |= {"deprecated", "readOnly", "writeOnly"}

_PYTHON_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_TYPE_NAMES = _PYTHON_TYPES | {name: name for name in _PYTHON_TYPES.values()}
_SHOWN_FIELDS = 12
_SHOWN_CHARACTERS = 200
"""A longer schema of one field is shown as its type alone."""


def unwrapped(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema within a response format or a tool's spec; any other schema as it is."""
    kind = schema.get("type")
    if kind is not None and kind not in _ENVELOPES:
        return schema
    wrapper = schema if kind is None else schema.get(kind, schema)
    if not isinstance(wrapper, dict) or not KEYWORDS.isdisjoint(wrapper.keys() - {"type"}):
        return schema
    match [key for key, value in wrapper.items() if isinstance(value, dict)]:
        case [key] if key in _SCHEMA_KEYS:
            about = {"description": wrapper["description"]} if "description" in wrapper else {}
            return {**about, **wrapper[key]}
    return schema


def refuse_map_of_fields(schema: dict[str, Any]) -> None:
    """Raises `GrammarError` for a map of fields, and suggests the schema that was meant."""
    if not _is_map_of_fields(schema):
        return
    fields = {
        str(name): value
        for name, value in schema.items()
        if not str(name).startswith("$") and not (name == "required" and isinstance(value, list))
    }
    shown = dict(islice(fields.items(), _SHOWN_FIELDS))
    properties = {name: _meant_by(value) for name, value in shown.items()}
    meant = {"type": "object", "properties": properties, "required": list(shown)}
    raise GrammarError(
        "#: this looks like a map of fields. As a schema, it would not require any of them. Write "
        f"{json.dumps(meant, ensure_ascii=False)}"
        f"{', and so on for the other fields' if len(shown) < len(fields) else ''}"
    )


def _is_map_of_fields(schema: dict[str, Any]) -> bool:
    strays = any(_is_stray(key, value) for key, value in schema.items())
    if "type" not in schema and _CONSTRAINTS.isdisjoint(schema):
        # The dict constrains nothing. Also catch {"title": "string"}, whose key is a keyword.
        return strays or any(_type_named(schema.get(key)) for key in _TEXTS)
    # A field may have the name of a keyword: {"name": "string", "type": "string"}.
    values = schema.values()
    return strays and (all(map(_type_named, values)) or all(map(_is_typed_schema, values)))


def _is_stray(key: object, value: object) -> bool:
    known = isinstance(value, str) if key in _TEXTS else key in _ANNOTATIONS
    return not known and not str(key).startswith(("$", "x-"))


def _is_typed_schema(value: object) -> bool:
    return isinstance(value, dict) and _type_named(value.get("type")) is not None


def _type_named(value: object) -> str | None:
    """The JSON type that a value like `"string"`, `"int"` or `float` names, if any."""
    name = value.__name__ if isinstance(value, type) else value
    return _TYPE_NAMES.get(name) if isinstance(name, str) else None


def _meant_by(value: object) -> Any:
    """A field's schema, from its schema, its type's name or an example of its value."""
    if isinstance(value, dict) and not KEYWORDS.isdisjoint(value):
        with suppress(TypeError, ValueError, RecursionError):
            if len(json.dumps(value)) <= _SHOWN_CHARACTERS:
                return value
        return {"type": _type_named(value.get("type")) or "object"}
    return {"type": _type_named(value) or _type_named(type(value)) or "string"}
