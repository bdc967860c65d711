"""`Calibration`: Platt scaling, so that answers with confidence 0.8 are right 80% of the time."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from formcast.pointers import is_within, segment
from formcast.tasks.answers.answer import UNKNOWN, Answer
from formcast.tasks.answers.facts import Scores, facts_of
from formcast.tasks.learning.arrays import log_odds
from formcast.tasks.learning.ranker import Ranker
from formcast.tasks.schema.view import SchemaView

_PRIOR_STD = {"bias": 2.0, "is_empty": 1.0}  # How far fitting may move these weights.
_MIN_SLOPE = 0.1
"""A positive slope keeps the confidences in order, whatever a few examples suggest."""


class _Claim(NamedTuple):
    """What gets a confidence: a fact, or else a null or an empty list."""

    name: str
    pointer: str
    answer: Answer


@dataclass(frozen=True)
class Calibration:
    facts: Ranker
    whole: Ranker
    skipped: list[str]
    """The names of the facts that another component has calibrated already."""

    @classmethod
    def fit(
        cls, cases: Sequence[tuple[Answer, Any]], view: SchemaView, skipped: Collection[str] = ()
    ) -> Calibration:
        """Each case is the answer to a held-out example, and that example's right JSON value."""
        claims, verdicts, perfect = [], [], []
        for answer, truth in cases:
            # What is still unknown in an answer is left out of the comparison on both sides.
            unknown = {pointer for pointer, leaf in answer.leaves() if leaf is UNKNOWN}
            truth = _without(Answer.of(truth), {_fact_name(pointer) for pointer in unknown}).value
            value = answer.updated(dict.fromkeys(unknown)).value
            given = {fact.pointer: fact for fact in facts_of(value, view)}
            expected = Counter(facts_of(truth, view))
            perfect.append(Scores.of(given.values(), expected.elements()).is_perfect)
            for claim in _claims(answer, skipped):
                claims.append(claim)
                if fact := given.get(claim.pointer):
                    verdicts.append(expected[fact] > 0)
                    expected[fact] -= 1
                else:
                    # A null or an empty list is right if no fact is expected in its place.
                    verdicts.append(not any(is_within(f.name, claim.pointer) for f in expected))

        names = dict.fromkeys((f"in {claim.name}" for claim in claims), 0.0)
        prior = Ranker({"log_odds": 1.0, "bias": 0.0, "is_empty": 0.0, **names})
        facts = prior.fit_binary(_features(claims), verdicts, _PRIOR_STD)
        facts = facts.with_min_weight("log_odds", _MIN_SLOPE)
        whole = Ranker({"log_odds": 1.0, "bias": 0.0})
        rescaled = cls(facts, whole, [*skipped])._rescale_facts
        joint = [rescaled(answer).joint_confidence for answer, _ in cases]
        whole = whole.fit_binary({"log_odds": log_odds(joint), "bias": 1}, perfect, _PRIOR_STD)
        return cls(facts, whole.with_min_weight("log_odds", _MIN_SLOPE), [*skipped])

    def apply(self, answer: Answer) -> Answer:
        answer = self._rescale_facts(answer)
        if not answer.members:
            return answer
        joint = max(answer.joint_confidence, 1e-300)
        [wanted] = self.whole.binary_probabilities({"log_odds": log_odds(joint), "bias": 1})
        return replace(answer, confidence=answer.confidence * float(wanted) / joint)

    def _rescale_facts(self, answer: Answer) -> Answer:
        if not (claims := [*_claims(answer, self.skipped)]):
            return answer
        probabilities = self.facts.binary_probabilities(_features(claims)).tolist()
        pairs = zip(claims, probabilities, strict=True)
        return answer.updated({claim.pointer: _rescaled(claim.answer, p) for claim, p in pairs})


def _claims(answer: Answer, skipped: Collection[str], pointer: str = "") -> Iterator[_Claim]:
    if isinstance(answer.content, dict) and answer.content:
        for key, member in answer.members:
            yield from _claims(member, skipped, pointer + segment(key))
        return
    name = f"{pointer}/*" if isinstance(answer.content, list) else pointer
    if name not in skipped and answer is not UNKNOWN:
        items = [(pointer + segment(index), item) for index, item in answer.members]
        yield from (_Claim(name, *item) for item in items or [(pointer, answer)])


def _features(claims: Sequence[_Claim]) -> dict[str, Any]:
    names = np.array([claim.name for claim in claims])
    return {
        "log_odds": log_odds([claim.answer.joint_confidence for claim in claims]),
        "bias": 1,
        "is_empty": [claim.answer.content in (None, [], {}) for claim in claims],
        **{f"in {name}": names == name for name in set(names.tolist())},
    }


def _rescaled(fact: Answer, probability: float) -> Answer:
    """In a row, the least confident field gets `probability`, and the others keep their order."""
    if not fact.members:
        return replace(fact, confidence=probability)
    known = {pointer: leaf for pointer, leaf in fact.leaves() if leaf is not UNKNOWN}
    logs = {p: math.log(min(max(leaf.confidence, 1e-9), 1 - 1e-6)) for p, leaf in known.items()}
    lowest = min(logs.values(), default=-1.0)
    fact = fact.updated(
        {p: replace(known[p], confidence=probability ** (log / lowest)) for p, log in logs.items()}
    )
    joint = max(fact.joint_confidence, 1e-300)
    return replace(fact, confidence=fact.confidence * probability / joint)


def _fact_name(pointer: str) -> str:
    return "/".join("*" if key.isdecimal() else key for key in pointer.split("/"))


def _without(answer: Answer, names: Collection[str]) -> Answer:
    """`answer` without the members of these names, at any depth."""
    pointers = (pointer.split("/") for pointer, _ in answer.leaves())
    places = {"/".join(keys[:end]) for keys in pointers for end in range(2, len(keys) + 1)}
    return answer.updated({place: None for place in places if _fact_name(place) in names})
