"""What a solver gives for a text: a JSON value, and how sure it is of each field."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, Protocol

from formcast.api.completion import Completion
from formcast.api.options import Options
from formcast.api.prompts import Context
from formcast.engine.request import FinishReason, Usage
from formcast.errors import FormcastError
from formcast.tasks.documents import Text


@dataclass(frozen=True, slots=True)
class Field:
    """A string, number, boolean, null or empty container within a task's answer."""

    value: Any
    """As it is in JSON."""
    confidence: float
    span: tuple[int, int] | None = None
    """For a quote, where it starts and ends in the text, in code points."""
    alternatives: tuple[Any, ...] = ()
    """The other values that parts of a long text gave, the likeliest first."""


@dataclass(frozen=True, slots=True)
class Answer:
    value: Any
    confidence: float
    fields: Mapping[str, Field] = field(default_factory=dict)
    """By JSON pointer."""
    usage: Usage = Usage()  # noqa: RUF009 (frozen)
    finish: FinishReason = "complete"
    written: Completion | None = None
    """The generation that gave the value, just as it stands."""
    error: FormcastError | None = None
    """Why there is no value."""
    part: Text | None = None
    """The part of a long text that it is for."""

    @classmethod
    def scalar(cls, value: Any, confidence: float, span: tuple[int, int] | None = None) -> Answer:
        return cls(value, confidence, {"": Field(value, confidence, span)})

    def member(self, key: str | int) -> Answer:
        """The part of this answer under `key`. It is as sure as its least sure field."""
        start = pointer(key)
        fields = {
            place.removeprefix(start): one
            for place, one in self.fields.items()
            if f"{place}/".startswith(f"{start}/")
        }
        confidence = min((one.confidence for one in fields.values()), default=self.confidence)
        return Answer(self.value[key], confidence, fields, part=self.part)

    def made_from(self, answers: Collection[Answer]) -> Answer:
        """With the cost of `answers`, and closed early if any of them was."""
        closed = any(answer.finish == "closed" for answer in answers)
        usage = total(answer.usage for answer in answers)
        return replace(self, usage=usage, finish="closed" if closed else "complete", written=None)

    def raised(self, power: float) -> Answer:
        """With every confidence to `power`, which keeps their order and their products."""
        fields = {p: replace(f, confidence=f.confidence**power) for p, f in self.fields.items()}
        return replace(self, confidence=self.confidence**power, fields=fields)


class Solver(Protocol):
    """One way of answering. It may be called from any thread."""

    @property
    def room(self) -> int:
        """The most tokens in a text."""

    def prompts(self, text: Text) -> list[Context]:
        """What the model reads for `text`."""

    def solve(self, texts: Sequence[Text], options: Options) -> list[Answer]: ...


def container(members: Mapping[str, Answer] | Sequence[Answer], confidence: float) -> Answer:
    """An object or an array of answers."""
    keyed: dict[Any, Answer] = dict(members if isinstance(members, Mapping) else enumerate(members))
    values = {key: member.value for key, member in keyed.items()}
    value = values if isinstance(members, Mapping) else list(values.values())
    fields = {
        pointer(key) + place: one
        for key, member in keyed.items()
        for place, one in member.fields.items()
    }
    return Answer(value, confidence, fields or {"": Field(value, confidence)})


def total(usages: Iterable[Usage]) -> Usage:
    return Usage(*map(sum, zip(*map(astuple, usages), strict=True)))


def pointer(key: str | int) -> str:
    return "/" + str(key).replace("~", "~0").replace("/", "~1")


def leaves(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """The pointer and the value of each field within `value`, in order."""
    if value and isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(member, place + pointer(key))
    else:
        yield place, value
