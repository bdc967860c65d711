"""`Classifier`: answers for one slot that is a label or a list of labels."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formcast.api.options import Options
from formcast.tasks.answers.answer import Answer
from formcast.tasks.answers.containers import label_list
from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.encoding.text_vectors import TextVectorizer
from formcast.tasks.examples import CheckedExample, Examples
from formcast.tasks.labels.questions import ChoiceQuestions, TagQuestions
from formcast.tasks.labels.similarity import SIMILARITIES, Labelled, LabelSimilarity
from formcast.tasks.language_model import LanguageModel, Scorer
from formcast.tasks.learning.arrays import Array
from formcast.tasks.learning.ranker import Choice, Ranker
from formcast.tasks.prompts import demonstrations
from formcast.tasks.schema.slots import Slot
from formcast.tasks.schema.view import Label
from formcast.tasks.texts.documents import Document

ENOUGH_EXAMPLES = 24
"""From this many on, the model is asked only what the examples leave open, and only if it helps."""

CHOICE_WEIGHTS = {
    "ridge": 8.0,
    "mean_similarity": 0.15,
    "peak_similarity": 0.15,
    "question_similarity": 0.3,
    "answer": 0.25,
    "answer_words": 0.6,
}
TAG_WEIGHTS = {
    "ridge": 6.0,
    **dict.fromkeys(SIMILARITIES, 0.2),
    "behind_best": 0.0,
    "bias": -2.5,
    "answer": 0.5,
}
"""The weights that serve without examples. `bench/ablations.py` shows what each is worth."""
_SPREAD = {"ridge": 5.0, "behind_best": 2.0}

_ASKED_EXAMPLES = 48
_MAX_FITTED_ROWS = 200_000
_SHORTLIST, _TAG_SHORTLIST, _BLIND_SHORTLIST = 8, 16, 100
_PLAUSIBLE = 1 / 30
"""The least probability of a label that is still open, beside that of the likeliest."""
_SHORT_TEXT = 600
"""In characters. A question reads the text again, which for a longer one is not worth it."""
_MIN_GAIN = 2.0
"""In nats: how much likelier the model's answers have to make the right labels of the examples."""


@dataclass(frozen=True)
class ClassifierWeights:
    similarity: LabelSimilarity | None
    unasked: Ranker
    """Goes by similarity alone."""
    asked: Ranker | None
    """Also goes by the model's answers. `None` if the model is not asked."""


class Classifier:
    def __init__(
        self,
        model: LanguageModel,
        scorer: Scorer,
        slot: Slot,
        labels: Sequence[Label],
        instructions: str,
        examples: Iterable[tuple[Document, Any]],
    ) -> None:
        """`examples` have the slot's own value."""
        self.slot, self.labels = slot, labels
        self._has_states = model.state_reader is not None
        places = {json.dumps(label.value): place for place, label in enumerate(labels)}
        chosen = (
            (document, [places.get(json.dumps(it)) for it in (value if slot.is_list else [value])])
            for document, value in examples
            if value is not None or not slot.is_list
        )
        self._examples = Examples(CheckedExample(*it) for it in chosen if None not in it[1])
        self._has_enough = len(self._examples) >= ENOUGH_EXAMPLES
        kind = TagQuestions if slot.is_list else ChoiceQuestions
        self.questions = kind(model, scorer, labels, instructions, self._examples)
        self.descriptions = self._descriptions()
        """Texts that stand for a label, each with that label's place."""

    @property
    def has_similarity(self) -> bool:
        return bool(self.descriptions or self._examples)

    def learn(
        self,
        vectorizer: TextVectorizer | None,
        question: int,
        encodings: Mapping[str, Encoding],
        options: Options,
    ) -> ClassifierWeights:
        """`encodings` has the examples, the descriptions and the unrelated texts."""
        examples, prior = [*self._examples], self._prior()
        unasked = Ranker(
            {name: it for name, it in prior.items() if name not in self.questions.features}
        )
        if vectorizer is None or not self.has_similarity:
            return ClassifierWeights(None, unasked, Ranker(prior))
        similarity, features = LabelSimilarity.fit(
            vectorizer,
            question,
            len(self.labels),
            [Labelled(encodings[it.document.text], it.value) for it in examples],
            [Labelled(encodings[text], [place]) for text, place in self.descriptions],
            [encodings[text] for text in demonstrations.UNRELATED],
        )
        cases = [(it | {"bias": 1}, one.value) for it, one in zip(features, examples, strict=True)]
        unasked = self._fit(unasked, cases[: _MAX_FITTED_ROWS // len(self.labels)])
        # Among a few examples, one that is left out leaves its own label the rarest, which would
        # teach that similarity speaks against a label.
        unasked = unasked.at_least("ridge", prior["ridge"] / 2)
        if not self._may_gain_by_asking():
            return ClassifierWeights(similarity, unasked, None)

        documents = [example.held_out for example in examples[:_ASKED_EXAMPLES]]
        answered = self._with_answers(documents, [it for it, _ in cases], unasked, options)
        cases = [
            (it, labels) for it, (_, labels) in zip(answered, cases, strict=False) if "answer" in it
        ]
        asked = self._fit(Ranker(prior | unasked.weights), cases)
        asked = asked.at_least("ridge", prior["ridge"] / 2)
        gain = self._log_likelihood(asked, cases) - self._log_likelihood(
            self._fit(unasked, cases), cases
        )
        helps = not self._has_enough or gain > _MIN_GAIN
        return ClassifierWeights(similarity, unasked, asked if helps else None)

    def probabilities(
        self,
        weights: ClassifierWeights,
        vectorizer: TextVectorizer | None,
        documents: Sequence[Document],
        encodings: Sequence[Encoding],
        options: Options,
    ) -> list[Array]:
        """For each text, that of each label. In a list they need not add up to 1."""
        features: list[dict[str, Any]] = [{"bias": np.ones(len(self.labels))} for _ in documents]
        if weights.similarity is not None and vectorizer is not None:
            for row, encoding in zip(features, encodings, strict=True):
                row |= weights.similarity.features(vectorizer, encoding)
        if weights.asked is not None:
            features = self._with_answers(documents, features, weights.unasked, options)
        rankers = (
            weights.asked if weights.asked and "answer" in it else weights.unasked
            for it in features
        )
        return [*map(self._probabilities, rankers, features)]

    def answer(self, probabilities: Array) -> Answer:
        values = [label.value for label in self.labels]
        if not self.slot.is_list:
            return Answer(values[int(probabilities.argmax())], float(probabilities.max()))
        never_empty = self._has_enough and all(example.value for example in self._examples)
        answer = label_list(self.slot, values, probabilities, least=int(never_empty))
        if self.slot.view.main.get("uniqueItems") is True:
            return answer
        usual = self._usual_places()
        return replace(
            answer, content=sorted(answer.content, key=lambda it: usual[values.index(it.content)])
        )

    def _descriptions(self) -> list[tuple[str, int]]:
        """Each label's name and description. Yes, no and bare numbers say too little."""
        if self.questions.is_yes_or_no or not all(
            isinstance(it.value, str | None) or it.description for it in self.labels
        ):
            return []
        named = enumerate(zip(self.labels, self.questions.names, strict=True))
        return [(text, n) for n, (it, name) in named for text in (name, it.description) if text]

    def _prior(self) -> dict[str, float]:
        prior = dict(TAG_WEIGHTS if self.slot.is_list else CHOICE_WEIGHTS)
        if not self.descriptions:
            # Without the labels' own words, similarity is worth little until examples abound.
            trust = len(self._examples) / (len(self._examples) + ENOUGH_EXAMPLES)
            prior |= {"ridge": trust * prior["ridge"], "answer": 1.0, "answer_words": 0.0}
        return prior

    def _may_gain_by_asking(self) -> bool:
        if not self._has_enough or not self._has_states or self.questions.is_yes_or_no:
            return True
        return bool(np.mean([len(it.document.text) for it in self._examples]) <= _SHORT_TEXT)

    def _with_answers(
        self,
        documents: Sequence[Document],
        features: Sequence[dict[str, Any]],
        unasked: Ranker,
        options: Options,
    ) -> list[dict[str, Any]]:
        """Adds the model's answers for each text that similarity does not settle."""
        features = [*features[: len(documents)]]
        shortlists = {n: self._shortlist(unasked.scores(it)) for n, it in enumerate(features)}
        shortlists = {n: it for n, it in shortlists.items() if len(it) > 1 or self.slot.is_list}
        asked = [(documents[n], labels) for n, labels in shortlists.items()]
        for n, answers in zip(shortlists, self.questions.ask(asked, options), strict=True):
            # A label that was not asked about does as badly as the worst one that was.
            columns = np.tile(answers.min(0).clip(max=0), (len(self.labels), 1))
            columns[shortlists[n]] = answers
            features[n] = features[n] | dict(zip(self.questions.features, columns.T, strict=True))
        return features

    def _shortlist(self, scores: Array) -> list[int]:
        best = np.argsort(-scores, kind="stable")
        size = _TAG_SHORTLIST if self.slot.is_list else _SHORTLIST
        if self._has_enough:
            best = best[
                scores[best]
                >= min(scores.max(), 0 if self.slot.is_list else np.inf) + np.log(_PLAUSIBLE)
            ]
        elif not (self.descriptions and self._has_states):
            size = _BLIND_SHORTLIST
        return [int(label) for label in best[:size]]

    def _fit(self, prior: Ranker, cases: Sequence[tuple[dict[str, Any], list[int]]]) -> Ranker:
        if not self.slot.is_list:
            return prior.fit_choices((Choice(it, labels[0]) for it, labels in cases), _SPREAD)
        if not cases:
            return prior
        size = len(self.labels)
        columns = {
            k: np.concatenate([np.broadcast_to(it[k], size) for it, _ in cases])
            for k in cases[0][0]
        }
        right = np.concatenate([np.isin(np.arange(size), labels) for _, labels in cases])
        return prior.fit_own(columns, right, _SPREAD)

    def _probabilities(self, ranker: Ranker, features: dict[str, Any]) -> Array:
        if self.slot.is_list:
            return ranker.own_probabilities(features)
        return ranker.choice_probabilities(features)

    def _log_likelihood(
        self, ranker: Ranker, cases: Sequence[tuple[dict[str, Any], list[int]]]
    ) -> float:
        total = 0.0
        for features, labels in cases:
            probabilities = self._probabilities(ranker, features).clip(1e-9, 1 - 1e-9)
            total += np.log(probabilities[labels]).sum()
            total += np.log1p(-np.delete(probabilities, labels)).sum() if self.slot.is_list else 0
        return total

    def _usual_places(self) -> Array:
        """How late each label comes in the examples' lists, so that ours keep their order."""
        sums, counts = np.zeros((2, len(self.labels)))
        for labels in (it.value for it in self._examples if len(it.value) > 1):
            sums[labels] += np.linspace(-1, 1, len(labels))
            counts[labels] += 1
        return np.asarray(sums / counts.clip(min=1))
