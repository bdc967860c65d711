"""`Slot`: a place in the output type, and the kind of answer that it takes.

For a receipt with a shop, a way of paying and some items, the slots are:

    ""                 RECORD
    "/shop"            SPAN     a quote
    "/paid_in"         LABEL    one of a few values
    "/items"           ROWS     a list of records
    "/items/*/name"    SPAN
    "/items/*/price"   SPAN     a number, read from the text

The kind decides which component predicts the slot. To add a kind:

1. Add it to `Kind`, and recognize its schema in `_kind_of`. From here on it is generated.
2. Predict it in `Predictor._predict`, beside the labeller and the extractor.
3. If it learns from examples, fit it in `training.learn` and keep the result in `Learned`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

from formcast.errors import FormcastError
from formcast.ir import Grammar
from formcast.outputs import json_schema
from formcast.pointers import segment
from formcast.tasks.schema.view import SchemaView

_MAX_SLOTS = 2000
"""Records that refer to each other can unfold to millions of places. The rest is generated."""
_UNCONSTRAINING = {"type", "x-quote", "title", "description", "default", "examples"}


class Kind(Enum):
    LABEL = auto()
    """One of a few listed values. `labels/` predicts it."""
    LABELS = auto()
    """A list of labels."""
    SPAN = auto()
    """A string, number or date that the text may state. `extraction/` predicts it."""
    SPANS = auto()
    """A list of strings, numbers or dates."""
    RECORD = auto()
    """An object with known keys, each of which is a slot."""
    ROWS = auto()
    """A list of records."""
    GENERATED = auto()
    """Anything else, such as a tuple or a union. `generation/` has the model write it."""


@dataclass(frozen=True, eq=False)
class Slot:
    pointer: str
    """A JSON pointer, with `*` for any item of a list."""
    key: str
    kind: Kind
    view: SchemaView
    is_required: bool = True
    fields: tuple[Slot, ...] = ()
    """The slots within a record, or within each row."""

    @classmethod
    def of(cls, view: SchemaView) -> Slot:
        """The root of the type's tree of slots."""
        return _slot("", "", view, True, (), iter(range(_MAX_SLOTS)))

    @property
    def is_list(self) -> bool:
        return self.kind in (Kind.LABELS, Kind.SPANS, Kind.ROWS)

    @property
    def has_spans(self) -> bool:
        """Whether the slot is of a kind that can be extracted from a text."""
        return self.kind in (Kind.SPAN, Kind.SPANS, Kind.ROWS)

    @property
    def may_be_absent(self) -> bool:
        return self.view.nullable or not self.is_required

    @property
    def item(self) -> SchemaView:
        """The schema of one value: for a list, of an item."""
        return self.view.items if self.is_list else self.view

    @property
    def fact_pointer(self) -> str:
        """The name under which `evaluate` counts this slot's values."""
        return f"{self.pointer}/*" if self.is_list else self.pointer

    def pointer_in_row(self, pointer: str) -> str:
        """For the list "/items", this turns "/items/*/name" into "/name"."""
        return pointer.removeprefix(self.fact_pointer)

    def walk(self) -> Iterator[Slot]:
        """This slot and all of its descendants."""
        yield self
        for field in self.fields:
            yield from field.walk()

    def own_fields(self) -> Iterator[Slot]:
        """The fields of a record or row, with nested records flattened: /to/name, not /to."""
        for field in self.fields:
            yield from field.own_fields() if field.kind is Kind.RECORD else [field]

    def outer_slots(self) -> list[Slot]:
        """The slots that occur once in an answer: a record's own fields, or else the root."""
        return [*self.own_fields()] if self.kind is Kind.RECORD else [self]

    def accepts(self, value: Any) -> bool:
        """Whether one value meets the slot's pattern and bounds."""
        grammar = self._value_grammar
        return grammar is None or grammar.matches(json.dumps(value, ensure_ascii=False))

    @cached_property
    def _value_grammar(self) -> Grammar | None:
        branches = [branch for branch in self.item.branches if branch.get("type") != "null"]
        if all(branch.keys() <= _UNCONSTRAINING for branch in branches):
            return None
        plain = [{key: branch[key] for key in branch if key != "x-quote"} for branch in branches]
        try:
            return json_schema({"anyOf": plain})
        except FormcastError:
            return None  # The whole answer is still checked against the type's own grammar.


def _slot(
    pointer: str,
    key: str,
    view: SchemaView,
    is_required: bool,
    above: tuple[Any, ...],
    budget: Iterator[int],
) -> Slot:
    """`above` has the enclosing records' properties. A record within itself is generated."""
    kind = _kind_of(view)
    if kind not in (Kind.RECORD, Kind.ROWS):
        return Slot(pointer, key, kind, view, is_required)
    record, inside = (view, pointer) if kind is Kind.RECORD else (view.items, f"{pointer}/*")
    declared = record.main["properties"]
    is_past_budget = any(next(budget, None) is None for _ in declared)
    if is_past_budget or any(declared is outer for outer in above):
        return Slot(pointer, key, Kind.GENERATED, view, is_required)
    fields = tuple(
        _slot(
            inside + segment(name), name, field, record.requires(name), (*above, declared), budget
        )
        for name, field in record.properties.items()
    )
    return Slot(pointer, key, kind, view, is_required, fields)


def _kind_of(view: SchemaView) -> Kind:
    if view.labels:
        return Kind.LABEL
    if view.value_type:
        return Kind.SPAN
    if _is_record(view):
        return Kind.RECORD
    if view.main.get("type") != "array" or "prefixItems" in view.main:
        return Kind.GENERATED
    if len(view.items.labels) > 1:
        return Kind.LABELS
    if view.items.value_type:
        return Kind.SPANS
    return Kind.ROWS if _is_record(view.items) else Kind.GENERATED


def _is_record(view: SchemaView) -> bool:
    """Whether the schema is an object of known keys, and not a map of arbitrary ones."""
    is_open = isinstance(view.main.get("additionalProperties"), dict)
    return bool(view.properties) and not is_open and "patternProperties" not in view.main
