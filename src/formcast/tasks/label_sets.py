"""`MultiClassifier`: any number of labels, each one decided by itself.

The evidence for a label is its likeness to the text, and the model's log-odds of "yes" for it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from formcast.api.model import Model
from formcast.api.options import Options
from formcast.api.prompts import Context
from formcast.engine.request import Usage
from formcast.tasks import demonstrations
from formcast.tasks.answers import Answer, container
from formcast.tasks.description import paragraph, spoken
from formcast.tasks.documents import Text
from formcast.tasks.examples import Example, Examples
from formcast.tasks.features import Matrix
from formcast.tasks.fitting import Case, Once, fit_weights
from formcast.tasks.labels import HELD_OUT, MOST_LEARNED, anchors, which_label
from formcast.tasks.likeness import Known, Likeness
from formcast.tasks.prompts import Prompter, Shot, encode, total_logprobs
from formcast.tasks.schema_view import SchemaView

_MOST_ASKED = 16
_SHOWN_EXAMPLES = 2
_WEIGHTS = (-2.0, 10.0, 0.5)
"""Of a label's being there at all, its likeness, and the model's log-odds."""


def is_label_set(view: SchemaView) -> bool:
    """Whether it is a set of labels. In a list, order and repeats may matter."""
    labels = view.items.labels
    named = len(labels) > 1 and all(isinstance(label.value, str) for label in labels)
    return named and view.main.get("uniqueItems") is True and not view.nullable


class MultiClassifier:
    def __init__(
        self,
        model: Model,
        view: SchemaView,
        instructions: str,
        examples: Examples,
        options: Options,
    ) -> None:
        self.labels = labels = view.items.labels
        self._model, self._options = model, options
        self._least, self._most = view.main.get("minItems", 0), view.main.get("maxItems")
        self._names = names = spoken(labels)
        self._examples = Examples(
            Example(text, [n for n, label in enumerate(labels) if label.value in answer])
            for text, answer in examples.without_images()
            if answer is not None
        )
        self._heads = [encode(model, f"{name}:") for name in names]
        self._verdicts = [encode(model, " yes"), encode(model, " no")]
        reserve = max(map(len, self._heads)) + max(map(len, self._verdicts))
        self._question, header, shots = which_label(model, instructions, labels, names)
        self._glancer = Prompter(model, header, shots, reserve=reserve)
        shots = [
            Shot(Text(text), _verdicts(tags), f"Labels: {', '.join(sorted(tags))}\n")
            for text, tags in demonstrations.TAGGED.items()
        ]
        self._prompter = Prompter(model, header, shots, reserve=reserve)
        self._learned = Once(self._learn)

    @property
    def room(self) -> int:
        return min(self._prompter.room, self._glancer.room)

    def prompts(self, text: Text) -> list[Context]:
        return [self._prompter.context(text, self._shots(text), f"{self._names[0]}:")]

    def solve(self, texts: Sequence[Text], options: Options) -> list[Answer]:
        rows = zip(texts, self.probabilities(texts, options), strict=True)
        return [self.answer(shares, self.usage(text)) for text, shares in rows]

    def usage(self, text: Text) -> Usage:
        return Usage(len(self._prompter.context(text, self._shots(text))))

    def probabilities(self, texts: Sequence[Text], options: Options) -> list[Matrix]:
        """For each text, the probability of each label. They need not add up to 1."""
        likeness, weights = self._learned()
        evidence = self._evidence(likeness, texts, options)
        return [np.exp(-np.logaddexp(0, -rows @ weights)) for rows in evidence]

    def pooled(self, parts: Matrix) -> Matrix:
        """The probabilities for a long text, from a row for each part. Any can give a label."""
        shares: Matrix = parts.max(0)
        return shares

    def answer(self, shares: Matrix, usage: Usage) -> Answer:
        count = max(int((shares > 0.5).sum()), self._least)
        chosen = sorted(np.argsort(-shares, kind="stable")[:count][: self._most])
        members = [Answer.scalar(self.labels[n].value, float(shares[n])) for n in chosen]
        confidence = math.prod(shares[chosen]) * math.prod(1 - np.delete(shares, chosen))
        return replace(container(members, float(confidence)), usage=usage)

    def _learn(self) -> tuple[Likeness, Matrix]:
        examples = self._examples.clipped(self._model, self.room).sample(MOST_LEARNED)
        # Texts on other matters show what it is like to have no label.
        others = [Known(Text(it.text), ()) for it in demonstrations.QUOTED]
        known = [*anchors(self.labels, self._names), *others, *(Known(*it) for it in examples)]
        likeness = Likeness(self._glancer, self._question, self._names, known, self._options)
        tried = Examples(examples).sample(HELD_OUT)
        evidence = self._evidence(likeness, [text for text, _ in tried], self._options)
        cases = (
            Case(np.array([np.zeros_like(row), row]), int(label in example.answer))
            for example, rows in zip(tried, evidence, strict=True)
            for label, row in enumerate(rows)
        )
        return likeness, fit_weights(cases, _WEIGHTS)

    def _evidence(
        self, likeness: Likeness, texts: Sequence[Text], options: Options
    ) -> list[Matrix]:
        alike = likeness.scores(texts, options)
        shortlists = [np.argsort(-scores, kind="stable")[:_MOST_ASKED] for scores in alike]
        questions = (
            (
                self._prompter.context(text, self._shots(text)),
                [self._heads[label] + verdict for label in labels for verdict in self._verdicts],
            )
            for text, labels in zip(texts, shortlists, strict=True)
        )
        evidence = []
        answers = total_logprobs(self._model, questions, options)
        for scores, labels, logprobs in zip(alike, shortlists, answers, strict=True):
            odds = logprobs[::2] - logprobs[1::2]
            column = np.full(len(scores), min(odds.min(), 0))
            column[labels] = odds
            evidence.append(np.column_stack([np.ones(len(scores)), scores, column]))
        return evidence

    def _shots(self, text: Text) -> list[Shot]:
        shots = []
        for shown, labels in self._examples.nearest(text, _SHOWN_EXAMPLES):
            absent = [n for n in range(len(self.labels)) if n not in labels]
            places = sorted([*labels, *absent[:: len(absent) // 3 + 1]])
            shots.append(Shot(shown, _verdicts({self._names[n]: n in labels for n in places})))
        return shots


def _verdicts(tags: dict[str, bool]) -> str:
    return paragraph(*(f"{name}: {'yes' if fits else 'no'}" for name, fits in tags.items()))
