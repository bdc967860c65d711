"""`Classifier`: one label of many, by two kinds of evidence.

A small model that is asked for a label mostly gives its favourite. So each label first gets a
score for its likeness to the text. Then the model scores the best few as whole answers, and from
each log-probability we take what that label gets for any text (contextual calibration).
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from formcast.api.model import Model
from formcast.api.options import Options
from formcast.api.prompts import Context
from formcast.engine.request import Usage
from formcast.tasks import demonstrations
from formcast.tasks.answers import Answer
from formcast.tasks.description import listing, paragraph, spoken
from formcast.tasks.documents import Text
from formcast.tasks.examples import Example, Examples
from formcast.tasks.features import Matrix
from formcast.tasks.fitting import Case, Once, fit_weights, softmax
from formcast.tasks.likeness import Known, Likeness
from formcast.tasks.prompts import Prompter, Shot, encode, line_tokens, total_logprobs
from formcast.tasks.schema_view import Label

MOST_LEARNED = 2000
"""The examples that are learned from. Each costs a pass of the model."""
HELD_OUT = 48
"""The examples that are also answered in full, to weigh the model's own scores."""
ENOUGH = 24
"""From this many examples on, the model is asked only what they leave open."""
SHORTLIST = 8

_SHOWN_EXAMPLES = 3
_PLAUSIBLE = 1 / 30
"""The least probability of a label that is still open, beside that of the likeliest."""
_BIAS_TEXTS = 7
_LEAST_YES_NO_BIAS = -1.5
"""A good model is sure of its "no" for texts on other matters, and that is no bias."""
_LIKENESS_WEIGHT, _LOGPROB_WEIGHT = 10.0, 0.4


class _Learned(NamedTuple):
    likeness: Likeness | None
    first: float
    """The weight of likeness, where it decides alone."""
    second: Matrix
    """The weights of likeness and of the model's log-probability."""


class Classifier:
    def __init__(
        self,
        model: Model,
        labels: Sequence[Label],
        instructions: str,
        examples: Examples,
        options: Options,
    ) -> None:
        self.labels = labels
        self._model, self._options = model, options
        self._names = spoken(labels)
        places = {json.dumps(label.value): place for place, label in enumerate(labels)}
        answered = (
            (text, places.get(json.dumps(answer))) for text, answer in examples.without_images()
        )
        self._examples = Examples(Example(*it) for it in answered if it[1] is not None)
        self._spellings = [line_tokens(model, f" {name}", "\n\n") for name in self._names]

        self._is_yes_or_no = {"yes", "no"} <= set(self._names) and len(labels) <= 3
        if self._is_yes_or_no:
            self._question, header, shots = yes_or_no(instructions, labels, self._names)
            self._anchors: list[Known] = []
        else:
            self._question, header, shots = which_label(model, instructions, labels, self._names)
            self._anchors = anchors(labels, self._names)
        reserve = max(map(len, self._spellings)) + len(encode(model, self._question))
        self._prompter = Prompter(model, header, shots, reserve=reserve)
        self._biases: dict[int, float] = {}
        self._learned = Once(self._learn)

    @property
    def room(self) -> int:
        return self._prompter.room

    def prompts(self, text: Text) -> list[Context]:
        return [self._prompter.context(text, self._shots(text), self._question)]

    def solve(self, texts: Sequence[Text], options: Options) -> list[Answer]:
        rows = zip(texts, self.probabilities(texts, options), strict=True)
        return [self.answer(shares, self.usage(text)) for text, shares in rows]

    def answer(self, shares: Matrix, usage: Usage) -> Answer:
        likeliest = Answer.scalar(self.labels[int(shares.argmax())].value, float(shares.max()))
        return replace(likeliest, usage=usage)

    def pooled(self, parts: Matrix) -> Matrix:
        """The probabilities for a long text, from a row for each part.

        A yes in any part holds for the whole. Else each part counts by how sure it is.
        """
        if self._is_yes_or_no:
            shares: Matrix = parts[parts[:, self._names.index("yes")].argmax()]
            return shares
        return np.average(parts, axis=0, weights=parts.max(1) ** 2)

    def usage(self, text: Text) -> Usage:
        return Usage(len(self._prompter.context(text, self._shots(text), self._question)))

    def probabilities(self, texts: Sequence[Text], options: Options) -> list[Matrix]:
        if len(self.labels) == 1:
            return [np.ones(1) for _ in texts]
        likeness, first, second = self._learned()
        alike = self._alike(likeness, texts, options)
        evidence = self._evidence(texts, alike, first, options)
        return [
            softmax(first * scores if more is None else more @ second)
            for scores, more in zip(alike, evidence, strict=True)
        ]

    def _learn(self) -> _Learned:
        options, likeness = self._options, None
        examples = self._examples.clipped(self._model, self.room).sample(MOST_LEARNED, kind=int)
        if known := [*self._anchors, *(Known(text, [answer]) for text, answer in examples)]:
            likeness = Likeness(self._prompter, self._question, self._names, known, options)
        # Without the labels' own words to go by, likeness is worth little until examples abound.
        trust = 1.0 if self._anchors else len(examples) / (len(examples) + 2 * ENOUGH)

        tried = Examples(examples).sample(5 * HELD_OUT)
        texts, answers = [it.text for it in tried], [it.answer for it in tried]
        alike = self._alike(likeness, texts, options)
        cases = (Case(row[:, None], right) for row, right in zip(alike, answers, strict=True))
        [first] = fit_weights(cases, [trust * _LIKENESS_WEIGHT]).clip(min=0)
        evidence = self._evidence(texts[:HELD_OUT], alike[:HELD_OUT], first, options)
        pairs = zip(evidence, answers, strict=False)
        cases = (Case(rows, right) for rows, right in pairs if rows is not None)
        second = fit_weights(cases, [first, _LOGPROB_WEIGHT if self._anchors else 1.0])
        return _Learned(likeness, first, second)

    def _alike(
        self, likeness: Likeness | None, texts: Sequence[Text], options: Options
    ) -> list[Matrix]:
        if likeness is None:
            return [np.zeros(len(self.labels)) for _ in texts]
        return likeness.scores(texts, options)

    def _evidence(
        self, texts: Sequence[Text], alike: Sequence[Matrix], weight: float, options: Options
    ) -> list[Matrix | None]:
        """Each label's likeness and log-probability; `None` for a text that likeness settles."""
        shortlists = {n: self._shortlist(weight * scores) for n, scores in enumerate(alike)}
        shortlists = {n: labels for n, labels in shortlists.items() if len(labels) > 1}
        self._measure_biases({it for labels in shortlists.values() for it in labels}, options)
        asked = ((texts[n], self._shots(texts[n]), labels) for n, labels in shortlists.items())
        evidence: list[Matrix | None] = [None] * len(texts)
        for n, logprobs in zip(shortlists, self._ask(asked, options), strict=True):
            logprobs = logprobs - [self._biases[label] for label in shortlists[n]]
            # A label that was not asked about does as badly as the worst one that was.
            column = np.full(len(self.labels), logprobs.min())
            column[shortlists[n]] = logprobs
            evidence[n] = np.column_stack([alike[n], column])
        return evidence

    def _shortlist(self, scores: Matrix) -> list[int]:
        best = np.argsort(-scores, kind="stable")
        if len(self._examples) >= ENOUGH:
            best = best[scores[best] >= scores.max() + np.log(_PLAUSIBLE)]
        elif not self._anchors:
            return list(range(len(scores)))
        return [int(label) for label in best[:SHORTLIST]]

    def _measure_biases(self, labels: set[int], options: Options) -> None:
        """A label's bias is its median log-probability for some texts, most of them not its own."""
        if not (new := sorted(labels - self._biases.keys())):
            return
        texts = [text for text, _ in self._anchors] or [Text(it) for it in demonstrations.LABELLED]
        places = np.linspace(0, len(texts) - 1, min(len(texts), _BIAS_TEXTS)).round().astype(int)
        logprobs = self._ask(((texts[place], (), new) for place in places), options)
        biases = np.median(logprobs, axis=0)
        if self._is_yes_or_no:
            biases = biases.clip(min=_LEAST_YES_NO_BIAS)
        self._biases.update(zip(new, biases.tolist(), strict=True))

    def _ask(
        self, asked: Iterable[tuple[Text, Sequence[Shot], Sequence[int]]], options: Options
    ) -> list[Matrix]:
        questions = (
            (
                self._prompter.context(text, shots, self._question),
                [self._spellings[n] for n in labels],
            )
            for text, shots, labels in asked
        )
        return total_logprobs(self._model, questions, options)

    def _shots(self, text: Text) -> list[Shot]:
        nearest = self._examples.nearest(text, _SHOWN_EXAMPLES)
        return [Shot(it.text, f"{self._question} {self._names[it.answer]}") for it in nearest]


class Wording(NamedTuple):
    question: str
    header: str
    demonstrations: list[Shot]


def which_label(
    model: Model, instructions: str, labels: Sequence[Label], names: Sequence[str]
) -> Wording:
    """The labels are listed with their descriptions, or without, or not at all: as they fit."""
    described = [(name, label.description) for name, label in zip(names, labels, strict=True)]
    lists = (listing("Labels", described), listing("Labels", [(name, "") for name in names]))
    listed = next((it for it in lists if len(encode(model, it)) <= model.context_length // 3), "")
    header = paragraph(instructions, listed)
    shots = [
        Shot(Text(text), f"Label: {name}", "") for text, name in demonstrations.LABELLED.items()
    ]
    return Wording("Label:", header and f"{header}\n", shots)


def yes_or_no(instructions: str, labels: Sequence[Label], names: Sequence[str]) -> Wording:
    """The instructions' last line comes after each text, where a small model has it in mind."""
    about, _, question = instructions.strip().rpartition("\n")
    described = [(name, it.description) for name, it in zip(names, labels, strict=True)]
    is_plain = len(labels) == 2 and not any(label.description for label in labels)
    shots = [
        Shot(Text(text), f"Question: {asked}\nAnswer: {'yes' if holds else 'no'}", "")
        for text, asked, holds in demonstrations.ASKED
    ]
    asked = paragraph(question and f"Question: {question}", "Answer:")
    return Wording(
        asked, paragraph(about, None if is_plain else listing("Answers", described)), shots
    )


def anchors(labels: Sequence[Label], names: Sequence[str]) -> list[Known]:
    """Each label's name and description, as if they were examples of it. Numbers say too little."""
    if not all(isinstance(it.value, str | None) or it.description for it in labels):
        return []
    return [
        Known(Text(words), [place])
        for place, (label, name) in enumerate(zip(labels, names, strict=True))
        for words in (name, label.description)
        if words
    ]
