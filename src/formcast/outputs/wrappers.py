"""Dicts that are often passed for a schema, and are not one.

JSON Schema ignores the keywords that it does not know. So by the specification both OpenAI's
`{"name": "order", "schema": {...}}` and a bare `{"city": {"type": "string"}}` allow any JSON.
"""

from typing import Any

from formcast.ir import Note
from formcast.schema.dialects import KEYWORDS

_ENVELOPES = ("json_schema", "function")
_SCHEMA_KEYS = ("schema", "parameters", "input_schema", "inputSchema")

_CONSTRAINTS = KEYWORDS - {"items", "required"}
"""Alone, those two leave an object free, and they are met in maps of fields."""

_TEXTS = frozenset({"title", "description", "id", "contentEncoding", "contentMediaType"})
_ANNOTATIONS = KEYWORDS | {"definitions", "then", "else", "contentSchema", "default", "examples"}
_ANNOTATIONS |= {"deprecated", "readOnly", "writeOnly"}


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


def stray_fields(schema: dict[str, Any]) -> Note | None:
    """What to say of a dict that constrains nothing, and whose keys look like a value's fields."""
    if "type" in schema or not _CONSTRAINTS.isdisjoint(schema):
        return None
    for key, value in schema.items():
        known = isinstance(value, str) if key in _TEXTS else key in _ANNOTATIONS
        if not known and not str(key).startswith(("$", "x-")):
            return Note(
                "#",
                f"{key!r} is no keyword, so this schema allows any JSON. If it is a field, write "
                f'{{"type": "object", "properties": {{"{key}": {{"type": "string"}}}}, '
                f'"required": ["{key}"]}}',
            )
    return None
