"""Ties a generated answer to its text: spans, the text's own spelling, and no repeated quotes."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import replace
from typing import Any

from formcast.outputs.partial_json import PartialJson
from formcast.tasks.alignment.aligner import align
from formcast.tasks.alignment.stated_values import MENTIONED, StatedValues
from formcast.tasks.answers.answer import UNKNOWN, Answer
from formcast.tasks.schema.view import SchemaView
from formcast.tasks.texts.spans import Span

_UNSTATED = 0.5
"""What a string, number or date keeps of its confidence if the text does not state it."""
_AMBIGUOUS = 0.7
"""The same if its words can be read in another way too, as 04/06/2018 can."""
_AFTER_A_LOOP = 0.5
_LOOP_REPEATS = 3


def grounded(answer: Answer, view: SchemaView, stated: StatedValues) -> Answer:
    """An answer that has its spans, with its quotes as the text spells them."""
    views = {pointer: its_view for pointer, _, its_view in view.leaves(answer.value)}
    changes: dict[str, Answer | None] = {}
    for pointer, leaf in answer.leaves():
        its_view, span = views.get(pointer), leaf.span
        if its_view is None or its_view.labels or not _may_be_stated(leaf):
            continue
        if span is None:
            changes[pointer] = replace(leaf, confidence=leaf.confidence * _UNSTATED)
        elif its_view.is_quote and isinstance(leaf.content, str):
            changes[pointer] = replace(leaf, content=stated.text[slice(*span)])
        elif its_view.reading in MENTIONED and len(stated.readings(span, its_view.reading)) > 1:
            changes[pointer] = replace(leaf, confidence=leaf.confidence * _AMBIGUOUS)
    return answer.updated(changes)


def without_repeats(answer: Answer, view: SchemaView) -> Answer:
    """A list has each span once: an item with a quote goes if it repeats one, span for span."""
    views = {key: its_view for key, _, its_view in view.members(answer.value)}
    members = {key: without_repeats(member, views[key]) for key, member in answer.members}
    if not members:
        return answer
    if isinstance(answer.content, dict):
        return replace(answer, content=members)
    items, seen = [], dict[str, set[Span]]()
    for index, item in members.items():
        quotes = {p for p, _, its_view in views[index].leaves(item.value) if its_view.is_quote}
        spans = {leaf.span for pointer, leaf in item.leaves() if leaf.span and pointer in quotes}
        earlier = seen.setdefault(json.dumps(item.value), set())
        if not spans or not spans <= earlier:
            items.append(item)
        earlier |= spans
    is_allowed = len(items) >= view.main.get("minItems", 0) and "prefixItems" not in view.main
    return replace(answer, content=items if is_allowed else [*members.values()])


def before_loop(json_text: str, view: SchemaView, stated: StatedValues) -> Answer | None:
    """The part of an unfinished output that stands, if it failed by repeating a list's items.

    That list ends where it began to repeat what the text has no more of. All after it is unknown.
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
        members = {
            key: _doubted(
                align(Answer.of(value[key]), view.properties.get(key, view.within({})), stated)
            )
            for key in finished
        }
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
    return _doubted(Answer(kept)) if is_loop else None


def _may_be_stated(leaf: Answer) -> bool:
    return leaf is not UNKNOWN and not isinstance(leaf.content, bool | None)


def _doubted(answer: Answer) -> Answer:
    return answer.updated({p: replace(it, confidence=_AFTER_A_LOOP) for p, it in answer.leaves()})
