"""Builds an answer's records and lists from the values of its slots, as the type allows."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from formcast.tasks.answers.answer import UNKNOWN, Answer
from formcast.tasks.learning.arrays import Array
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.schema.view import SchemaView


def record_of(slot: Slot, values: Mapping[str, Answer]) -> Answer:
    """The whole answer or one row, from its slots' values by their pointers.

    A slot that has no value is `UNKNOWN`. A null is left out where the type does not take one.
    """
    if slot.pointer in values:
        return values[slot.pointer]
    if not any(field.pointer in values for field in slot.own_fields()):
        return UNKNOWN
    members, confidence = {}, 1.0
    for field in slot.fields:
        is_nested = field.kind is Kind.RECORD
        member = record_of(field, values) if is_nested else values.get(field.pointer, UNKNOWN)
        if member.content is not None or field.view.nullable:
            members[field.key] = member
        elif field.is_required:
            members[field.key] = UNKNOWN
        else:
            confidence *= member.confidence
    if slot.kind is Kind.RECORD and slot.may_be_absent:
        # An optional record is null if its fields were searched for, and none was found.
        own = (values.get(field.pointer, UNKNOWN) for field in slot.own_fields())
        searched = [value for value in own if value.content is None or value.spans]
        if searched and not any(value.spans for value in searched):
            return Answer(None, math.prod(value.confidence for value in searched))
    return Answer(members, confidence)


def label_list(slot: Slot, labels: Sequence[Any], probabilities: Array, floor: int = 0) -> Answer:
    """Each label that is likelier than not, within the list's bounds, but at least `floor`."""
    count = max(int((probabilities > 0.5).sum()), slot.view.main.get("minItems", 0), floor)
    ranked = np.argsort(-probabilities, kind="stable")
    chosen = sorted(ranked[:count][: slot.view.main.get("maxItems")])
    items = [Answer(labels[place], float(probabilities[place])) for place in chosen]
    return Answer(items, float(np.prod(1 - np.delete(probabilities, chosen))))


def cut_to_max_items(answer: Answer, view: SchemaView) -> Answer:
    """A list that is too long for its type keeps its most confident items, and warns.

    The dropped items become the `alternatives` of the kept ones, and lower their confidence.
    """
    items: list[Answer] = answer.content
    limit = view.main.get("maxItems", len(items))
    if len(items) <= limit:
        return answer
    ranked = sorted(range(len(items)), key=lambda index: -items[index].joint_confidence)
    dropped = tuple(items[index].value for index in ranked[limit:])
    warnings.warn(
        f"the type has room for {limit} items of a list, so {len(dropped)} values are left out, "
        f"such as {dropped[0]!r:.80}. Loosen its limit",
        stacklevel=2,
    )
    confidences = [items[index].joint_confidence for index in ranked]
    kept_share = sum(confidences[:limit]) / (sum(confidences) or 1)

    def marked(item: Answer) -> Answer:
        known = ((pointer, leaf) for pointer, leaf in item.leaves() if leaf is not UNKNOWN)
        pointer, leaf = next(known, ("", item))
        leaf = replace(leaf, confidence=leaf.confidence * kept_share, alternatives=dropped)
        return item.updated({pointer: leaf})

    return replace(answer, content=[marked(items[index]) for index in sorted(ranked[:limit])])
