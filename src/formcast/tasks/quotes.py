"""`QuoteFinder`: the fields of a record that are quotes, each chosen among stretches of the text.

A small model that writes a record fills every field, whether the text gives it or not. So we do not
let it write. A field's candidates are a few stretches and "absent". The evidence for them comes
from a tagger that the examples train, and from the model's answers to questions.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from formcast.api.model import Model
from formcast.api.options import Options
from formcast.api.prompts import Context
from formcast.engine.request import Usage
from formcast.outputs.quotes import quote_spans
from formcast.tasks.answers import Answer, container
from formcast.tasks.demonstrations import Detail
from formcast.tasks.description import in_words
from formcast.tasks.documents import Text
from formcast.tasks.examples import Examples
from formcast.tasks.features import Matrix
from formcast.tasks.fitting import Case, Once, fit_power, fit_weights, softmax
from formcast.tasks.labels import ENOUGH, HELD_OUT
from formcast.tasks.prompts import Shot
from formcast.tasks.questions import Inquiry, Questioner, Words, answer_lines
from formcast.tasks.schema_view import SchemaView
from formcast.tasks.tagger import Stretch, Tagger, likeliest_stretches

MOST_LEARNED = 400

_SHOWN_EXAMPLES = 2
_TAGGED = 4
_SETTLED = 0.9
"""The tagger's probability from which the model is not asked about a field."""
_GAIN_WEIGHT = 12.0
_PRESENT_WEIGHT = 1.0
_QUESTION_WEIGHTS = (0.8, -0.5, 1.0, -0.25)
"""For each kind of evidence in a `questions.Reply`."""
_OVERLAP_COST = 2.0
"""Two fields seldom quote the same words, though a full name and a surname do."""

_PLAIN = {"type", "x-quote", "minLength", "maxLength"}
_REMARKS = {"title", "description", "default", "examples"}


def is_plain_quote(shape: SchemaView) -> bool:
    """Whether nearly any stretch will do. The masks find a quote that must fit a pattern."""
    is_string = shape.main.get("type") == "string"
    return shape.is_quote and is_string and shape.main.keys() - _REMARKS <= _PLAIN


class _Weights(NamedTuple):
    tagged: Matrix
    """Of a quote's being present at all, and of the tagger's gain."""
    asked: Matrix
    """Of those and of what the model said, for a field that it was asked about."""


class _Decision(NamedTuple):
    """For one field of one text."""

    candidates: list[Stretch | None]
    """The last is `None`, for absent."""
    evidence: Matrix

    @property
    def was_asked(self) -> bool:
        return bool(self.evidence.shape[1] > 2)

    def scores(self, weights: _Weights) -> Matrix:
        return self.evidence @ (weights.asked if self.was_asked else weights.tagged)


class _Learned(NamedTuple):
    tagger: Tagger | None
    weights: _Weights
    power: float


class QuoteFinder:
    """Answers with an object of `keys`, in which an absent quote is null."""

    def __init__(
        self,
        model: Model,
        record: SchemaView,
        keys: Sequence[str],
        about: str,
        examples: Examples,
        options: Options,
    ) -> None:
        self._model, self._keys, self._options = model, keys, options
        self._shapes = shapes = [record.properties[key] for key in keys]
        self._optional = [
            it.nullable or not record.requires(key) for key, it in zip(keys, shapes, strict=True)
        ]
        self._details = [
            Detail(in_words(key), it.description, None)
            for key, it in zip(keys, shapes, strict=True)
        ]
        self._questioner = Questioner(model, about, self._details)
        self._examples = examples.without_images()
        self._learned = Once(self._learn)

    @property
    def room(self) -> int:
        return self._questioner.room

    def prompts(self, text: Text) -> list[Context]:
        return [self._questioner.prompt(text, self._shots(text))]

    def solve(self, texts: Sequence[Text], options: Options) -> list[Answer]:
        tagger, weights, power = self._learned()
        all_words = [Words(text) for text in texts]
        decisions = self._decisions(all_words, tagger, weights.tagged, options)
        return [
            self._answer(words, fields, weights).raised(power)
            for words, fields in zip(all_words, decisions, strict=True)
        ]

    def _learn(self) -> _Learned:
        examples = self._examples.clipped(self._model, self.room).sample(MOST_LEARNED)
        all_words = [Words(example.text) for example in examples]
        truths = [
            [_stretch_of(example.answer.get(key), words) for key in self._keys]
            for example, words in zip(examples, all_words, strict=True)
        ]
        known = [(it.text, truth) for it, truth in zip(all_words, truths, strict=True) if len(it)]
        tagger = Tagger(self._questioner.prompter, known, self._options) if known else None
        trust = len(known) / (len(known) + ENOUGH / 2)

        gains = self._gains(all_words, tagger, self._options)
        cases = _cases(all_words, [*map(self._tagged, all_words, gains)], truths, asked=False)
        tagged = fit_weights(cases, [0, trust * _GAIN_WEIGHT])
        all_words, truths = all_words[:HELD_OUT], truths[:HELD_OUT]
        decisions = self._decisions(all_words, tagger, tagged, self._options)
        defaults = [_PRESENT_WEIGHT, trust * _GAIN_WEIGHT / 2, *_QUESTION_WEIGHTS]
        cases = _cases(all_words, decisions, truths, asked=True)
        weights = _Weights(tagged, fit_weights(cases, defaults))

        answers = [self._answer(*it, weights) for it in zip(all_words, decisions, strict=True)]
        right = [
            all(answer.value[key] == example.answer.get(key) for key in self._keys)
            for answer, example in zip(answers, examples, strict=False)
        ]
        return _Learned(tagger, weights, fit_power([it.confidence for it in answers], right))

    def _decisions(
        self, all_words: Sequence[Words], tagger: Tagger | None, weights: Matrix, options: Options
    ) -> list[list[_Decision]]:
        """The model is asked about the fields that the tagger, by its `weights`, leaves open."""
        gains = self._gains(all_words, tagger, options)
        decisions = [*map(self._tagged, all_words, gains)]
        inquiries = {}
        for n, (words, fields) in enumerate(zip(all_words, decisions, strict=True)):
            open_fields = {
                f: [] if tagger is None else [it for it in one.candidates if it is not None]
                for f, one in enumerate(fields)
                if not self._is_settled(one, weights)
            }
            if open_fields and len(words):
                inquiries[n] = Inquiry(words, self._shots(words.text), open_fields)
        replies = self._questioner.ask(inquiries.values(), options)
        for n, reply in zip(inquiries, replies, strict=True):
            for f, said in reply.items():
                decisions[n][f] = self._decision(all_words[n], f, gains[n], said)
        return decisions

    def _gains(
        self, all_words: Sequence[Words], tagger: Tagger | None, options: Options
    ) -> list[Matrix]:
        if tagger is None:
            return [np.zeros((len(words), len(self._keys))) for words in all_words]
        return tagger.gains([words.text for words in all_words], options)

    def _tagged(self, words: Words, gains: Matrix) -> list[_Decision]:
        return [
            self._decision(words, f, gains, dict.fromkeys(likeliest_stretches(column, _TAGGED), ()))
            for f, column in enumerate(gains.T)
        ]

    def _decision(
        self, words: Words, place: int, gains: Matrix, said: Mapping[Stretch, Sequence[float]]
    ) -> _Decision:
        bounds = self._shapes[place].main
        least, most = bounds.get("minLength", 0), bounds.get("maxLength", math.inf)
        rows: dict[Stretch | None, list[float]] = {
            one: [1, gains[one.first : one.end, place].sum(), *more]
            for one, more in said.items()
            if least <= len(words.quote(one)) <= most
        }
        rows[None] = [0] * max(map(len, rows.values()), default=2)
        return _Decision(list(rows), np.array(list(rows.values())))

    def _is_settled(self, decision: _Decision, weights: Matrix) -> bool:
        enough = len(self._examples) >= ENOUGH
        return enough and softmax(decision.evidence @ weights).max() >= _SETTLED

    def _answer(self, words: Words, decisions: Sequence[_Decision], weights: _Weights) -> Answer:
        """The surest field chooses first, and makes its words dearer for the others."""
        scores = [decision.scores(weights) for decision in decisions]
        chosen: dict[int, Answer] = {}
        taken: list[Stretch] = []
        for f in sorted(range(len(scores)), key=lambda f: -scores[f].max()):
            candidates = decisions[f].candidates
            clashes = [one is not None and any(map(one.overlaps, taken)) for one in candidates]
            shares = softmax(scores[f] - _OVERLAP_COST * np.array(clashes))
            quotes = [one and words.quote(one) for one in candidates]
            # A required quote is only less sure for seeming absent. With no candidate at all it
            # fails the type's grammar, and the record is generated.
            best = int(shares[: None if self._optional[f] else -1].argmax()) if any(quotes) else 0
            confidence = min(float(shares[[quote == quotes[best] for quote in quotes]].sum()), 1)
            stretch = candidates[best]
            taken += [stretch] if stretch else []
            chosen[f] = Answer.scalar(quotes[best], confidence, stretch and words.span(stretch))
        members = {key: chosen[f] for f, key in enumerate(self._keys)}
        answer = container(members, math.prod(it.confidence for it in members.values()))
        context = self._questioner.prompter.context(words.text, self._shots(words.text))
        return replace(answer, usage=Usage(len(context)))

    def _shots(self, text: Text) -> list[Shot]:
        shots = []
        for shown, answer in self._examples.nearest(text, _SHOWN_EXAMPLES):
            quotes = map(answer.get, self._keys)
            details = [it._replace(quote=q) for it, q in zip(self._details, quotes, strict=True)]
            shots.append(Shot(shown, answer_lines(details)))
        return shots


def _stretch_of(quote: str | None, words: Words) -> Stretch | None:
    """The words in which an example's quote first stands, whole if it does so anywhere."""
    content = words.text.content
    if not quote or quote not in content:
        return None
    start, end = next(quote_spans(content, quote), (at := content.index(quote), at + len(quote)))
    touched = [n for n, (first, last) in enumerate(words.spans) if first < end and start < last]
    return Stretch(touched[0], touched[-1] + 1) if touched else None


def _cases(
    all_words: Sequence[Words],
    decisions: Sequence[Sequence[_Decision]],
    truths: Sequence[Sequence[Stretch | None]],
    *,
    asked: bool,
) -> Iterator[Case]:
    """The decisions that were `asked` or not, and have the truth among their candidates."""
    for words, fields, stretches in zip(all_words, decisions, truths, strict=True):
        for decision, truth in zip(fields, stretches, strict=True):
            wanted, *quotes = (one and words.quote(one) for one in (truth, *decision.candidates))
            if decision.was_asked == asked and wanted in quotes:
                yield Case(decision.evidence, quotes.index(wanted))
