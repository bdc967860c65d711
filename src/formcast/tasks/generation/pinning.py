"""Has the model write only the unknown parts of an answer, with the known ones in view.

For a record whose `summary` is unknown, the schema becomes

    {"total": {"const": 12.5}, "shop": {"const": "Oakhill"}, "summary": {"type": "string"}}

The known fields come first. They are forced, so they cost no pass of their own.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from formcast.errors import FormcastError
from formcast.ir import Grammar
from formcast.outputs import json_schema
from formcast.tasks.answers.answer import UNKNOWN, Answer
from formcast.tasks.schema.view import SchemaView


def pinned_grammar(partial: Answer, view: SchemaView) -> Grammar | None:
    """It leaves the model no choice of white space. `None` if the schema cannot stand alone."""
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


def filled(partial: Answer, other: Answer) -> Answer:
    """`partial`, with what `other` has in the place of each unknown value."""
    if partial is UNKNOWN:
        return other
    if other is UNKNOWN or type(other.content) is not type(partial.content) or not partial.members:
        return partial
    theirs = dict(other.members)
    members = {
        key: filled(member, theirs.get(key, UNKNOWN))
        for key, member in partial.members
        if key in theirs or member is not UNKNOWN
    }
    content = members if isinstance(partial.content, dict) else [*members.values()]
    return Answer(content, partial.confidence * other.confidence)


def within_span(partial: Answer, start: int, end: int) -> Answer:
    """`partial` without the items of its lists that the text states outside this span."""
    if isinstance(partial.content, dict):
        members = {key: within_span(member, start, end) for key, member in partial.members}
        return replace(partial, content=members)
    if isinstance(partial.content, list):
        items = [it for it in partial.content if not it.spans or start <= min(it.spans)[0] < end]
        return replace(partial, content=items)
    return partial


def _schema(partial: Answer, view: SchemaView) -> Any:
    if partial is UNKNOWN:
        return view.schema if isinstance(view.schema, dict) else {}
    if partial.is_complete:
        return {"const": partial.value}
    views = {key: its_view for key, _, its_view in view.members(partial.value)}
    if isinstance(partial.content, list):
        items = [_schema(item, views[index]) for index, item in partial.members]
        return {"type": "array", "prefixItems": items, "minItems": len(items), "items": False}
    members = sorted(partial.members, key=lambda it: not it[1].is_complete)
    return {
        "type": "object",
        "properties": {key: _schema(member, views[key]) for key, member in members},
        "required": [key for key, it in members if it is not UNKNOWN or view.requires(key)],
        "additionalProperties": False,
    }
