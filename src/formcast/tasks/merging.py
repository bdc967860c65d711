"""One answer from those for the parts of a long text.

    part 1   {"vendor": "Acme", "items": ["nail", "saw"], "total": null}
    part 2   {"vendor": "saw",  "items": ["saw", "glue"], "total": 12}
    merged   {"vendor": "Acme", "items": ["nail", "saw", "glue"], "total": 12}

Lists are joined, less what the overlap repeats. Objects are merged key by key. Elsewhere, something
wins over nothing, and the surest value over the others, which stay as its `alternatives`.
"""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace

from formcast.outputs.quotes import quote_spans
from formcast.tasks.answers import Answer, container
from formcast.tasks.documents import Text
from formcast.tasks.schema_view import SchemaView


def placed(answer: Answer, part: Text) -> Answer:
    """The answer for `part`, with its spans counted from the start of the whole text."""
    start = part.start
    fields = {
        place: replace(one, span=one.span and (one.span[0] + start, one.span[1] + start))
        for place, one in answer.fields.items()
    }
    return replace(answer, fields=fields, part=part)


def merged(answers: Sequence[Answer], view: SchemaView, lost: list[object]) -> Answer:
    """Adds to `lost` the items that a list has no room for."""
    # That one part is silent on a thing says nothing against the part that has it.
    stated = [
        it for it in answers if it.value is not None and it.value is not False and it.value != ""
    ]
    if not stated:
        return min(answers, key=lambda answer: answer.confidence)
    if len(stated) == 1:
        return stated[0]
    if view.main and all(isinstance(it.value, dict) for it in stated):
        return _merged_objects(stated, view, lost)
    if "prefixItems" not in view.main and all(isinstance(it.value, list) for it in stated):
        return _joined_lists(stated, view, lost)
    return surest(stated)


def surest(answers: Sequence[Answer]) -> Answer:
    """The surest answer, made less sure by as much as the others that differ weigh beside it."""
    best: dict[str, Answer] = {}
    for answer in sorted(answers, key=lambda answer: -answer.confidence):
        best.setdefault(json.dumps(answer.value, sort_keys=True), answer)
    winner, *others = best.values()
    share = winner.confidence / (sum(it.confidence for it in best.values()) or 1)
    fields = {}
    for place, one in winner.fields.items():
        rivals = (it.fields[place].value for it in others if place in it.fields)
        alternatives = tuple(value for value in rivals if value != one.value)
        confidence = one.confidence * (share if alternatives else 1)
        fields[place] = replace(one, confidence=confidence, alternatives=alternatives)
    return Answer(winner.value, winner.confidence * share, fields)


def _merged_objects(answers: Sequence[Answer], view: SchemaView, lost: list[object]) -> Answer:
    keys = {key: None for answer in answers for key in answer.value}
    members = {
        str(key): merged([it.member(key) for it in answers if key in it.value], inner, lost)
        for key, _, inner in view.members(keys)
    }
    return container(members, math.prod(member.confidence for member in members.values()))


def _joined_lists(answers: Sequence[Answer], view: SchemaView, lost: list[object]) -> Answer:
    is_set = view.main.get("uniqueItems") is True
    items: list[Answer] = []
    before: Counter[Hashable] = Counter()
    for answer in answers:
        here = [answer.member(place) for place in range(len(answer.value))]
        now: Counter[Hashable] = Counter()
        for item in here:
            now[name := _identity(item, is_set)] += 1
            if now[name] > min(before[name], math.inf if is_set else _times_in_overlap(item)):
                items.append(item)
        before = before + now if is_set else now
    ranked = sorted(range(len(items)), key=lambda place: -items[place].confidence)
    kept = set(ranked[: view.main.get("maxItems")])
    lost += [item.value for place, item in enumerate(items) if place not in kept]
    items = [items[place] for place in sorted(kept)]
    weighed = items or answers
    return container(items, math.prod(item.confidence for item in weighed))


def _times_in_overlap(item: Answer) -> float:
    """How often the item can stand where its part overlaps the one before, going by its values."""
    part = item.part
    assert part is not None
    found = ([*quote_spans(part.content, str(one.value))] for one in item.fields.values())
    counts = (sum(start < part.overlap for start, _ in spans) for spans in found if spans)
    return min(counts, default=math.inf)


def _identity(item: Answer, is_set: bool) -> Hashable:
    """Equal items are the same one, unless their quotes stand at different places."""
    spans = () if is_set else tuple(one.span for one in item.fields.values() if one.span)
    return json.dumps(item.value, sort_keys=True), spans
