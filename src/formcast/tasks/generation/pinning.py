"""Has the model write only the unknown parts of an answer, with the known ones in view.

For a record whose `summary` is unknown, the schema becomes

    {"total": {"const": 12.5}, "shop": {"const": "Oakhill"}, "summary": {"type": "string"}}

The known fields come first. They are forced, so they cost no pass of their own.
"""

from typing import Any

from formcast.errors import FormcastError
from formcast.ir import Grammar
from formcast.outputs import json_schema
from formcast.tasks.answers.answer import UNKNOWN, Answer
from formcast.tasks.schema.view import SchemaView


def pinned_grammar(partial: Answer, view: SchemaView) -> Grammar | None:
    """The grammar also fixes the white space. `None` if the pinned schema does not compile."""
    definitions = {key: view.root[key] for key in ("$defs", "definitions") if key in view.root}
    try:
        return json_schema(
            _schema(partial, view) | definitions, whitespace="spaced", key_order="declared"
        )
    except FormcastError:
        return None


def known_first(value: Any, partial: Answer) -> Any:
    """An example's value with its keys in the order in which `partial` will be written."""
    if isinstance(value, dict) and isinstance(partial.content, dict):
        keys = sorted(value, key=lambda key: not partial.content.get(key, Answer(None)).is_complete)
        return {key: known_first(value[key], partial.content.get(key, UNKNOWN)) for key in keys}
    if isinstance(value, list) and isinstance(partial.content, list) and partial.content:
        return [known_first(item, partial.content[0]) for item in value]
    return value


def _schema(partial: Answer, view: SchemaView) -> Any:
    if partial is UNKNOWN:
        return view.schema if isinstance(view.schema, dict) else {}
    if partial.is_complete:
        return {"const": partial.value}
    views = {key: member_view for key, _, member_view in view.members(partial.value)}
    if isinstance(partial.content, list):
        items = [_schema(item, views[index]) for index, item in partial.members]
        return {"type": "array", "prefixItems": items, "minItems": len(items), "items": False}
    members = sorted(partial.members, key=lambda pair: not pair[1].is_complete)
    return {
        "type": "object",
        "properties": {key: _schema(member, views[key]) for key, member in members},
        "required": [key for key, member in members if member is not UNKNOWN or view.requires(key)],
        "additionalProperties": False,
    }
