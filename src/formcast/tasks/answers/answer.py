"""A task's answer: a JSON value in which each part has a confidence and may have a span."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Final

from formcast.api.completion import Completion
from formcast.engine.request import FinishReason, Usage
from formcast.errors import FormcastError
from formcast.pointers import keys_of, segment
from formcast.tasks.texts.spans import Span


@dataclass(frozen=True, slots=True)
class Field:
    """A string, number, boolean, null or empty container within a task's answer."""

    value: Any
    """As it is in JSON."""
    confidence: float | None
    """`None` from a remote model whose server gives no log-probabilities."""
    span: Span | None = None
    """Where the text states it, if it does. Only a quote's span spells the value exactly."""
    alternatives: tuple[Any, ...] = ()
    """Other values that the text gave for this place, the likeliest first."""


@dataclass(frozen=True, slots=True)
class Answer:
    """A tree in the shape of a JSON value."""

    content: Any
    """A scalar, or a dict or list of answers."""
    confidence: float = 1.0
    """A container's is apart from its members': for a list, the chance that no item is missing."""
    span: Span | None = None
    alternatives: tuple[Any, ...] = ()

    @classmethod
    def of(cls, value: Any) -> Answer:
        """A JSON value as an answer that is certain."""
        if isinstance(value, dict):
            return cls({key: cls.of(member) for key, member in value.items()})
        return cls([*map(cls.of, value)] if isinstance(value, list) else value)

    @property
    def value(self) -> Any:
        if isinstance(self.content, dict):
            return {key: member.value for key, member in self.content.items()}
        if isinstance(self.content, list):
            return [member.value for member in self.content]
        return self.content

    @property
    def members(self) -> Iterable[tuple[Any, Answer]]:
        """The key or the index of each member, and the member."""
        if isinstance(self.content, dict):
            return self.content.items()
        return [*enumerate(self.content)] if isinstance(self.content, list) else ()

    @property
    def joint_confidence(self) -> float:
        """The probability that the whole answer is right."""
        return self.confidence * math.prod(member.joint_confidence for _, member in self.members)

    @property
    def is_complete(self) -> bool:
        return all(leaf is not UNKNOWN for _, leaf in self.leaves())

    @property
    def spans(self) -> list[Span]:
        return [leaf.span for _, leaf in self.leaves() if leaf.span]

    def leaves(self, pointer: str = "") -> Iterator[tuple[str, Answer]]:
        """Each scalar and empty container with its JSON pointer, in order."""
        if not self.members:
            yield pointer, self
        for key, member in self.members:
            yield from member.leaves(pointer + segment(key))

    def select(self, pointer: str) -> list[Answer]:
        """The members at a slot's pointer, where `*` is each item. A missing key gives a null."""
        found = [self]
        for key in keys_of(pointer):
            found = [member for answer in found for member in answer._members_named(key)]
        return found

    def spans_at(self, pointer: str) -> list[Span]:
        return [member.span for member in self.select(pointer) if member.span]

    def _members_named(self, key: str) -> list[Answer]:
        if isinstance(self.content, dict):
            return [self.content.get(key, Answer(None))]
        items = [item for index, item in self.members if key in ("*", str(index))]
        return items if items or key == "*" else [Answer(None)]

    def updated(self, changes: Mapping[str, Answer | None], pointer: str = "") -> Answer:
        """A copy with the members at these pointers replaced, or removed for `None`."""
        if changed := changes.get(pointer):
            return changed
        if not self.members:
            return self
        places = ((key, member, pointer + segment(key)) for key, member in self.members)
        kept = {
            key: member.updated(changes, place)
            for key, member, place in places
            if changes.get(place, member) is not None
        }
        return replace(self, content=kept if isinstance(self.content, dict) else [*kept.values()])

    def map_leaves(self, change: Callable[[str, Answer], Answer]) -> Answer:
        """A copy in which each leaf is `change(pointer, leaf)`."""
        return self.updated({pointer: change(pointer, leaf) for pointer, leaf in self.leaves()})

    def map_spans(self, move: Callable[[Span], Span]) -> Answer:
        return self.map_leaves(
            lambda _, leaf: replace(leaf, span=move(leaf.span)) if leaf.span else leaf
        )

    def filled_from(self, other: Answer) -> Answer:
        """A copy with each `UNKNOWN` taken from `other`, or dropped if `other` lacks that key."""
        if self is UNKNOWN:
            return other
        if type(other.content) is not type(self.content) or not self.members:
            return self
        others = dict(other.members)
        members = {
            key: member.filled_from(others.get(key, UNKNOWN))
            for key, member in self.members
            if key in others or member is not UNKNOWN
        }
        content = members if isinstance(self.content, dict) else [*members.values()]
        return Answer(content, self.confidence * other.confidence)


UNKNOWN: Final = Answer(...)
"""Stands in a partial answer where the model has yet to generate a value."""


@dataclass(frozen=True, slots=True)
class Result:
    """The answer for one text, or why there is none, and what it cost."""

    answer: Answer = UNKNOWN
    usage: Usage = Usage()  # noqa: RUF009 (frozen)
    error: FormcastError | None = None
    finish_reason: FinishReason = "complete"
    generation: Completion | None = None
    """The model's own completion, if it wrote the whole answer and no later step changed it."""
    reasoning: str | None = None
    is_scored: bool = True
    """False if the model gave no log-probabilities, so that the confidences mean nothing."""
