"""Ties a generated answer to its text: spans, the text's own spelling, and no repeated quotes."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import replace
from typing import Any

from formcast.outputs.partial_json import PartialJson
from formcast.tasks.alignment.aligner import align
from formcast.tasks.alignment.stated_values import StatedValues
from formcast.tasks.answers.answer import UNKNOWN, Answer
from formcast.tasks.answers.codecs import CallsCodec, Codec, JsonCodec
from formcast.tasks.generation.draft import Draft
from formcast.tasks.schema.view import PARSED_TYPES, SchemaView
from formcast.tasks.texts.spans import Span

_UNSTATED = 0.5  # Multiplies the confidence of a value that the text does not state.
_AMBIGUOUS = 0.7  # Multiplies that of a value whose words have two readings, as 04/06/2018 has.
_AFTER_A_LOOP = 0.5  # The confidence of each value that is kept from an output that looped.
_LOOP_REPEATS = 3  # An item that is written this many times more than it occurs marks a loop.


def aligned(answer: Answer, codec: Codec, stated: StatedValues) -> Answer:
    """`answer` with a span for each value that the text states."""
    parts = _json_within(answer, codec)
    return answer.updated({pointer: align(part, view, stated) for pointer, part, view in parts})


def ground(draft: Draft, codec: Codec) -> None:
    if draft.part.document.text:
        parts = _json_within(draft.answer, codec)
        changes = {pointer: grounded(part, view, draft.stated) for pointer, part, view in parts}
        draft.answer = draft.answer.updated(changes)


def grounded(answer: Answer, view: SchemaView, stated: StatedValues) -> Answer:
    """Respells an aligned answer's quotes as the text does, and doubts what it does not state."""
    views = {pointer: leaf_view for pointer, _, leaf_view in view.leaves(answer.value)}

    def grounded_leaf(pointer: str, leaf: Answer) -> Answer:
        own = views.get(pointer)
        if own is None or own.labels or leaf is UNKNOWN or isinstance(leaf.content, bool | None):
            return leaf
        if leaf.span is None:
            return replace(leaf, confidence=leaf.confidence * _UNSTATED)
        if own.is_quote and isinstance(leaf.content, str):
            return replace(leaf, content=stated.text[slice(*leaf.span)])
        if own.value_type in PARSED_TYPES and len(stated.readings(leaf.span, own.value_type)) > 1:
            return replace(leaf, confidence=leaf.confidence * _AMBIGUOUS)
        return leaf

    return answer.map_leaves(grounded_leaf)


def drop_repeats(draft: Draft, codec: Codec) -> None:
    if isinstance(codec, JsonCodec) and not _has_unfinished_rows(draft.known):
        draft.answer = _without_repeats(draft.answer, codec.view)


def _has_unfinished_rows(known: Answer) -> bool:
    """Written rows are matched to such a list's rows by index, so none may be dropped."""
    if isinstance(known.content, list):
        return not known.is_complete
    return any(_has_unfinished_rows(member) for _, member in known.members)


def _json_within(answer: Answer, codec: Codec) -> list[tuple[str, Answer, SchemaView]]:
    """The pointer, the answer and the schema of each call's arguments, or of a JSON answer."""
    if isinstance(codec, CallsCodec) and codec.is_calls(answer.value):
        return [
            (f"/{n}/arguments", call.content["arguments"], codec.tools[call.value["name"]].view)
            for n, call in answer.members
        ]
    inner = codec.answer if isinstance(codec, CallsCodec) else codec
    return [("", answer, inner.view)] if isinstance(inner, JsonCodec) else []


def _without_repeats(answer: Answer, view: SchemaView) -> Answer:
    """Drops each list item that equals an earlier one and has its quotes at the same spans."""
    views = {key: member_view for key, _, member_view in view.members(answer.value)}
    members = {key: _without_repeats(member, views[key]) for key, member in answer.members}
    if not members:
        return answer
    if isinstance(answer.content, dict):
        return replace(answer, content=members)
    items, seen = [], dict[str, set[Span]]()
    for index, item in members.items():
        quotes = {p for p, _, leaf_view in views[index].leaves(item.value) if leaf_view.is_quote}
        spans = {leaf.span for pointer, leaf in item.leaves() if leaf.span and pointer in quotes}
        earlier = seen.setdefault(json.dumps(item.value), set())
        if not spans or not spans <= earlier:
            items.append(item)
        earlier |= spans
    is_allowed = len(items) >= view.main.get("minItems", 0) and "prefixItems" not in view.main
    return replace(answer, content=items if is_allowed else [*members.values()])


def before_loop(json_text: str, view: SchemaView, stated: StatedValues) -> Answer | None:
    """What to keep of an output that ran out of budget while repeating a list's items.

    From `{"drinks": ["rum", "tea", "tea", "tea", "tea", ...` it keeps rum and one tea, if the text
    has one. The later fields are unknown. `None` if the output was not looping.
    """
    reader = PartialJson()
    reader.feed(json_text)
    return _before_loop(reader.snapshot()(), view, stated)


def _before_loop(value: Any, view: SchemaView, stated: StatedValues) -> Answer | None:
    if isinstance(value, dict) and value and view.properties:
        *finished, last = value
        if last not in view.properties:
            return None
        if (looping := _before_loop(value[last], view.properties[last], stated)) is None:
            return None
        members = {}
        for key in finished:
            member_view = view.properties.get(key, view.subschema({}))
            members[key] = _after_a_loop(align(Answer.of(value[key]), member_view, stated))
        return Answer(dict.fromkeys(view.properties, UNKNOWN) | members | {last: looping})
    if not isinstance(value, list):
        return None
    items: list[Answer] = align(Answer.of(value[:-1]), view, stated).content
    kept, seen, surplus = [], dict[str, set[Span]](), Counter[str]()
    for item in items:
        key = json.dumps(item.value)
        if key in seen and seen[key].issuperset(item.spans):
            surplus[key] += 1
        else:
            kept.append(item)
        seen.setdefault(key, set()).update(item.spans)
    # Values that the text does not state, such as scores, may repeat with good reason.
    is_loop = any(count >= _LOOP_REPEATS and seen[key] for key, count in surplus.items())
    return _after_a_loop(Answer(kept)) if is_loop else None


def _after_a_loop(answer: Answer) -> Answer:
    return answer.map_leaves(lambda _, leaf: replace(leaf, confidence=_AFTER_A_LOOP))
