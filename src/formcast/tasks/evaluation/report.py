"""`Report`: how a task's answers compare with the right ones."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

from formcast.api.completion import Completion
from formcast.errors import OptionError
from formcast.tasks.answers.codecs import Codec
from formcast.tasks.answers.facts import Fact, Scores, facts_of
from formcast.tasks.examples import CheckedExample

_SHOWN_CONFUSIONS = 10
_SHOWN_TEXTS = 5


class Confusion(NamedTuple):
    """A mistake in one field, with its values as JSON. `None` stands for no value at all."""

    field: str
    expected: str | None
    given: str | None

    def __str__(self) -> str:
        expected, given = (_clipped(side or "nothing", 60) for side in (self.expected, self.given))
        return f"{_shown_name(self.field)}: {given}, in place of {expected}"


@dataclass(frozen=True)
class Outcome:
    """One text's answer beside the right one."""

    text: str
    given: list[Fact]
    expected: list[Fact]
    confidence: float | None
    error: str | None = None

    @classmethod
    def of(cls, example: CheckedExample, done: Completion, codec: Codec) -> Outcome:
        text, expected = example.document.text, [*facts_of(example.value, codec.view)]
        if done.error:
            return cls(text, [], expected, None, str(done.error))
        return cls(text, [*facts_of(codec.value_of(done), codec.view)], expected, done.confidence)

    @property
    def scores(self) -> Scores:
        return Scores.of(self.given, self.expected)

    @property
    def is_right(self) -> bool:
        return self.error is None and self.scores.is_perfect

    def confusions(self) -> list[Confusion]:
        given, expected = Counter(self.given), Counter(self.expected)
        by_field = _by_name((expected - given).elements(), (given - expected).elements())
        return [
            Confusion(name, *(_json(fact.value) if fact else None for fact in pair))
            for name, sides in by_field.items()
            for pair in zip_longest(*sides)
        ]


class Report:
    """All figures are from 0 to 1.

    They count *facts*: the value of a field, or one item of a list. So a row counts only if all of
    it is right. Strings are equal whatever their case, white space and end punctuation.
    """

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        self._outcomes = outcomes
        total = sum((outcome.scores for outcome in outcomes), Scores())
        self.precision, self.recall, self.f1 = total.precision, total.recall, total.f1
        self.texts = len(outcomes)
        self.failed = sum(outcome.error is not None for outcome in outcomes)
        """How many texts got an error in place of an answer."""
        self.whole = sum(outcome.is_right for outcome in outcomes) / len(outcomes)
        """The share of texts whose answer has nothing wrong."""
        self.fields: dict[str, Scores] = {}
        """By JSON pointer. A list's items are under one pointer, such as "/items/*"."""
        self.confusions = Counter[Confusion]()
        for outcome in outcomes:
            self.confusions.update(outcome.confusions())
            for name, (expected, given) in _by_name(outcome.expected, outcome.given).items():
                self.fields[name] = self.fields.get(name, Scores()) + Scores.of(given, expected)

    def threshold(self, precision: float = 0.95) -> tuple[float, float] | None:
        """The least confidence at which answers can be accepted unread, and their share of texts.

        At least `precision` of the answers from that confidence up were wholly right. `None` if
        that holds for no confidence.
        """
        if not isinstance(precision, int | float) or not 0 < precision <= 1:
            raise OptionError(f"precision={precision!r}: give a number above 0, up to 1")
        scored = [(o.confidence, o.is_right) for o in self._outcomes if o.confidence is not None]
        best, right, accepted = None, 0, 0
        for confidence, tied in groupby(sorted(scored, reverse=True), lambda pair: pair[0]):
            verdicts = [is_right for _, is_right in tied]
            right, accepted = right + sum(verdicts), accepted + len(verdicts)
            if right / accepted >= precision:
                best = confidence, accepted / self.texts
        return best

    def __str__(self) -> str:
        failed = f", and {self.failed} failed" if self.failed else ""
        sections = [
            self._table(),
            f"{self.whole:.0%} of {self.texts} texts are wholly right{failed}.",
        ]
        if commonest := self.confusions.most_common(_SHOWN_CONFUSIONS):
            lines = (f"{count:5}  {confusion}" for confusion, count in commonest)
            sections.append("\n".join(["The commonest mistakes:", *lines]))
        if worst := [*self._worst_texts()]:
            sections.append("\n".join(["The worst texts:", *worst]))
        return "\n\n".join(sections)

    def __repr__(self) -> str:
        return f"<Report on {self.texts} texts: F1 {self.f1:.1%}, {self.whole:.0%} wholly right>"

    def _table(self) -> str:
        rows = [(_shown_name(name), scores) for name, scores in self.fields.items()]
        if len(rows) != 1:
            rows.append(("all", sum(self.fields.values(), Scores())))
        width = max(len("Field"), *(len(name) for name, _ in rows))
        lines = (
            f"{name:{width}}{row.precision:11.1%}{row.recall:8.1%}{row.f1:8.1%}{row.expected:7}"
            for name, row in rows
        )
        return "\n".join([f"{'Field':{width}}  Precision  Recall      F1  Facts", *lines])

    def _worst_texts(self) -> Iterator[str]:
        """The texts with the most mistakes. Among equals, the most confident comes first."""
        wrong = [(n, outcome) for n, outcome in enumerate(self._outcomes) if not outcome.is_right]
        wrong.sort(key=lambda pair: (-len(pair[1].confusions()), -(pair[1].confidence or 0)))
        for number, outcome in wrong[:_SHOWN_TEXTS]:
            sure = "" if outcome.confidence is None else f", {outcome.confidence:.0%} sure"
            yield f"  Text {number}{sure}: {_clipped(_json(outcome.text), 70)}"
            causes = [outcome.error] if outcome.error else outcome.confusions()[:3]
            yield from (f"      {cause}".partition("\n")[0] for cause in causes)


def _by_name(first: Iterable[Fact], second: Iterable[Fact]) -> dict[str, list[list[Fact]]]:
    """For each field's name, its facts among `first` and its facts among `second`."""
    groups: dict[str, list[list[Fact]]] = defaultdict(lambda: [[], []])
    for side, facts in enumerate((first, second)):
        for fact in facts:
            groups[fact.name][side].append(fact)
    return groups


def _shown_name(pointer: str) -> str:
    return _json(pointer)[1:-1] or "value"


def _json(value: Any) -> str:
    """JSON also escapes the control characters that a terminal would act on."""
    return json.dumps(value, ensure_ascii=False)


def _clipped(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"
