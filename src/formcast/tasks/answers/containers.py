"""Builds the containers of an answer, within what the type allows."""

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
        own = (values.get(it.pointer, UNKNOWN) for it in slot.own_fields())
        read = [value for value in own if value.content is None or value.spans]
        if read and not any(value.spans for value in read):
            return Answer(None, math.prod(value.confidence for value in read))
    return Answer(members, confidence)


def label_list(
    slot: Slot, labels: Sequence[Any], probabilities: Array, threshold: float = 0.5, least: int = 0
) -> Answer:
    """Each label whose own probability is above `threshold`, within the list's bounds."""
    count = max(int((probabilities > threshold).sum()), slot.view.main.get("minItems", 0), least)
    ranked = np.argsort(-probabilities, kind="stable")
    chosen = sorted(ranked[:count][: slot.view.main.get("maxItems")])
    items = [Answer(labels[place], float(probabilities[place])) for place in chosen]
    return Answer(items, float(np.prod(1 - np.delete(probabilities, chosen))))


def within_bounds(items: Answer, view: SchemaView) -> Answer:
    """A list that is too long for its type keeps its surest items, and shows that it was cut.

    The others become the `alternatives` of those that stay, and share their confidence.
    """
    every: list[Answer] = items.content
    most = view.main.get("maxItems", len(every))
    if len(every) <= most:
        return items
    ranked = sorted(range(len(every)), key=lambda place: -every[place].joint_confidence)
    left_out = tuple(every[place].value for place in ranked[most:])
    warnings.warn(
        f"the type has room for {most} items of a list, so {len(left_out)} values are left out, "
        f"such as {left_out[0]!r:.80}. Loosen its limit",
        stacklevel=2,
    )
    confidences = [every[place].joint_confidence for place in ranked]
    share = sum(confidences[:most]) / (sum(confidences) or 1)

    def doubted(item: Answer) -> Answer:
        pointer, leaf = next((it for it in item.leaves() if it[1] is not UNKNOWN), ("", item))
        leaf = replace(leaf, confidence=leaf.confidence * share, alternatives=left_out)
        return item.updated({pointer: leaf})

    return replace(items, content=[doubted(every[place]) for place in sorted(ranked[:most])])
