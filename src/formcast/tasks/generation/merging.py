"""One answer from those for the parts of a long text.

    part 1   {"vendor": "Acme", "items": ["nail", "saw"], "total": null}
    part 2   {"vendor": "saw",  "items": ["saw", "glue"], "total": 12}
    merged   {"vendor": "Acme", "items": ["nail", "saw", "glue"], "total": 12}

Lists are joined. Two items are one if they stand at the same place in the text, so equal amounts
at two places both stay. Objects are merged key by key. Elsewhere, something wins over nothing, and
the surest value over the others, which stay as its `alternatives`.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace

from formcast.tasks.answers.answer import Answer
from formcast.tasks.answers.containers import within_bounds
from formcast.tasks.schema.view import SchemaView
from formcast.tasks.texts.spans import overlap


def merged(answers: Sequence[Answer], view: SchemaView) -> Answer:
    """The answers are in the order of their parts, with spans that count from the text's start."""
    # That one part is silent on a thing says nothing against the part that has it.
    stated = [it for it in answers if it.content not in (None, "")]
    stated = [it for it in stated if it.content is not False] or stated
    if not stated or stated[0].content is False:
        return min(stated or answers, key=lambda answer: answer.confidence)
    if len(stated) == 1:
        return stated[0]
    if view.main and all(isinstance(it.content, dict) for it in stated):
        return _merged_objects(stated, view)
    if "prefixItems" not in view.main and all(isinstance(it.content, list) for it in stated):
        return _joined_lists(stated, view)
    return _surest([it for it in stated if not any(_is_fragment(it, other) for other in stated)])


def _surest(answers: Sequence[Answer]) -> Answer:
    """The surest answer, made less sure by as much as the others that differ weigh beside it."""
    best: dict[str, Answer] = {}
    for answer in sorted(answers, key=lambda answer: -answer.joint_confidence):
        best.setdefault(_key(answer), answer)
    winner, *others = best.values()
    share = winner.joint_confidence / (sum(it.joint_confidence for it in best.values()) or 1)
    rivals = [dict(other.leaves()) for other in others]
    changes: dict[str, Answer | None] = {}
    for pointer, leaf in winner.leaves():
        values = (rival[pointer].value for rival in rivals if pointer in rival)
        if alternatives := tuple(value for value in values if value != leaf.value):
            confidence = leaf.confidence * share
            changes[pointer] = replace(leaf, confidence=confidence, alternatives=alternatives)
    return winner.updated(changes)


def _merged_objects(answers: Sequence[Answer], view: SchemaView) -> Answer:
    keys = {key: None for answer in answers for key in answer.content}
    members = {
        key: merged([it.content[key] for it in answers if key in it.content], its_view)
        for key, _, its_view in view.members(keys)
    }
    return Answer(members, min(answer.confidence for answer in answers))


def _joined_lists(answers: Sequence[Answer], view: SchemaView) -> Answer:
    items: list[Answer] = []
    previous: list[int] = []
    for answer in answers:
        unmatched, previous = previous, []
        for item in answer.content:
            place = next((it for it in unmatched if _is_same_item(items[it], item)), len(items))
            if place < len(items):
                unmatched.remove(place)
                items[place] = merged([items[place], item], view.items)
            else:
                items.append(item)
            previous.append(place)
    if view.main.get("uniqueItems") is True:
        items = [*{_key(item): item for item in reversed(items)}.values()][::-1]
    return within_bounds(Answer(items, min(answer.confidence for answer in answers)), view)


def _is_same_item(one: Answer, other: Answer) -> bool:
    """For items of two neighbouring parts. Where the text states neither, only values can tell."""
    theirs = {pointer: leaf.span for pointer, leaf in other.leaves() if leaf.span}
    shared = [
        overlap(leaf.span, theirs[p]) for p, leaf in one.leaves() if leaf.span and p in theirs
    ]
    if _key(one) == _key(other):
        return not shared or 2 * sum(shared) >= len(shared)
    return 2 * sum(shared) > len(shared)


def _is_fragment(one: Answer, other: Answer) -> bool:
    """Whether `one` is a piece of `other`, which the end of its part has cut off."""
    if not (one.span and other.span) or one.span == other.span:
        return False
    return other.span[0] <= one.span[0] and one.span[1] <= other.span[1]


def _key(answer: Answer) -> str:
    return json.dumps(answer.value, sort_keys=True)
