"""`Classifier`: answers for one slot that is a label or a list of labels."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from formcast.api.options import Options
from formcast.tasks.answers.answer import Answer
from formcast.tasks.answers.containers import label_list
from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.encoding.text_vectors import TextVectorizer
from formcast.tasks.examples import CheckedExample, Examples
from formcast.tasks.labels.naming import LabelNames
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
FIELD_WEIGHTS = {"named": 2.0}
"""The weights that serve without examples: for a choice, for a set, and in addition for a record's
field. `bench/ablations.py` shows what each is worth."""
_PRIOR_STD = {"ridge": 5.0, "behind_best": 2.0, "named": 3.0}  # How far fitting may move these.

_ASKED_EXAMPLES = 48  # The model is asked about this many examples, to weigh its answers.
_MAX_FITTED_ROWS = 200_000  # Bounds examples times labels, and so the cost of fitting.
_SHORTLIST, _TAG_SHORTLIST, _BLIND_SHORTLIST = 8, 16, 100
"""How many labels the model is asked about: in a choice, in a set, and if similarity is weak."""
_PLAUSIBLE = 1 / 30  # A label is shortlisted if it is at least this times as likely as the best.
_SHORT_TEXT = 600  # In characters. A question reads the text again, which costs too much past this.
_MIN_GAIN = 2.0  # In nats. The model is asked only if that raises the examples' likelihood by this.


class _Case(NamedTuple):
    """An example's features for each label, and the indices of its right labels."""

    features: dict[str, Any]
    right: list[int]


@dataclass(frozen=True)
class ClassifierWeights:
    similarity: LabelSimilarity | None
    similarity_ranker: Ranker
    answer_ranker: Ranker | None
    """Ranks by similarity and by the model's answers. `None` if the model is not asked."""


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
        """Each of `examples` is a document and this slot's value in its answer."""
        self.slot, self.labels = slot, labels
        self._has_states = model.state_reader is not None
        index_of, indexed = {json.dumps(label.value): n for n, label in enumerate(labels)}, []
        for document, value in examples:
            values = value if slot.is_list else [value]
            indices = [index_of.get(json.dumps(label)) for label in values or ()]
            if values is not None and None not in indices:
                indexed.append(CheckedExample(document, indices))
        self._examples = Examples(indexed)
        """Each one's value is a list of indices into `labels`."""
        self._has_enough = len(self._examples) >= ENOUGH_EXAMPLES
        kind = TagQuestions if slot.is_list else ChoiceQuestions
        self.questions = kind(model, scorer, labels, instructions, self._examples)
        self._names = LabelNames(labels) if slot.pointer else None
        self.descriptions = self._descriptions()
        """Texts that stand for a label, each with that label's index."""

    @property
    def has_similarity(self) -> bool:
        return bool(self.descriptions or self._examples)

    @property
    def needs_answers(self) -> bool:
        """Whether the model's own answer may be worth its cost, beside the similarities."""
        if not self._has_enough or not self._has_states or self.questions.is_yes_or_no:
            return True
        return bool(np.mean([len(e.document.text) for e in self._examples]) <= _SHORT_TEXT)

    def learn(
        self,
        vectorizer: TextVectorizer | None,
        question: int,
        encodings: Mapping[str, Encoding],
        options: Options,
    ) -> ClassifierWeights:
        """`encodings` has the examples, the descriptions and the unrelated texts."""
        examples, prior = [*self._examples], self._prior()
        ranker = Ranker({key: prior[key] for key in prior if key not in self.questions.features})
        if vectorizer is None or not self.has_similarity:
            return ClassifierWeights(None, ranker, Ranker(prior))
        similarity, features = LabelSimilarity.fit(
            vectorizer,
            question,
            len(self.labels),
            [Labelled(encodings[example.document.text], example.value) for example in examples],
            [Labelled(encodings[text], [index]) for text, index in self.descriptions],
            [encodings[text] for text in demonstrations.UNRELATED],
        )
        for row, example in zip(features, examples, strict=True):
            row |= self._plain_features(example.document)
        rights = [example.value for example in examples]
        cases = [*map(_Case, features, rights)][: _MAX_FITTED_ROWS // len(self.labels)]
        # With few examples, leaving one out makes its label the rarest, and fitting would conclude
        # that similarity speaks against a label. So the ridge regression's weight has a floor.
        floor = prior["ridge"] / 2
        ranker = self._fit(ranker, cases).with_min_weight("ridge", floor)
        if not self.needs_answers:
            return ClassifierWeights(similarity, ranker, None)

        documents = [example.held_out for example in examples[:_ASKED_EXAMPLES]]
        answered = self._with_answers(documents, features[:_ASKED_EXAMPLES], ranker, options)
        cases = [case for case in map(_Case, answered, rights) if "answer" in case.features]
        asking = self._fit(Ranker(prior | ranker.weights), cases).with_min_weight("ridge", floor)
        baseline = self._log_likelihood(self._fit(ranker, cases), cases)
        helps = not self._has_enough or self._log_likelihood(asking, cases) - baseline > _MIN_GAIN
        return ClassifierWeights(similarity, ranker, asking if helps else None)

    def probabilities(
        self,
        weights: ClassifierWeights,
        vectorizer: TextVectorizer | None,
        documents: Sequence[Document],
        encodings: Sequence[Encoding],
        options: Options,
    ) -> list[Array]:
        """Each label's probability for each text. For a list they need not add up to 1."""
        features = [*map(self._plain_features, documents)]
        if weights.similarity is not None and vectorizer is not None:
            for row, encoding in zip(features, encodings, strict=True):
                row |= weights.similarity.features(vectorizer, encoding)
        ranker, asking = weights.similarity_ranker, weights.answer_ranker
        if asking is None:
            return [self._probabilities(ranker, row) for row in features]
        features = self._with_answers(documents, features, ranker, options)
        return [self._probabilities(asking if "answer" in row else ranker, row) for row in features]

    def answer(self, probabilities: Array) -> Answer:
        values = [label.value for label in self.labels]
        if not self.slot.is_list:
            return Answer(values[int(probabilities.argmax())], float(probabilities.max()))
        never_empty = self._has_enough and all(example.value for example in self._examples)
        answer = label_list(self.slot, values, probabilities, floor=int(never_empty))
        if self.slot.view.main.get("uniqueItems") is True:
            return answer
        positions = self._mean_positions()
        items = sorted(answer.content, key=lambda item: positions[values.index(item.content)])
        return replace(answer, content=items)

    def _descriptions(self) -> list[tuple[str, int]]:
        """Each label's name and description. There are none for yes, no and bare numbers."""
        are_words = all(isinstance(value, str | None) or about for value, about in self.labels)
        if self.questions.is_yes_or_no or not are_words:
            return []
        pairs = enumerate(zip(self.questions.names, self.labels, strict=True))
        return [(text, n) for n, (name, (_, about)) in pairs for text in (name, about) if text]

    def _plain_features(self, document: Document) -> dict[str, Array]:
        """The features that need no model."""
        named = {"named": self._names.named_in(document.text)} if self._names else {}
        return {"bias": np.ones(len(self.labels)), **named}

    def _prior(self) -> dict[str, float]:
        prior = dict(TAG_WEIGHTS if self.slot.is_list else CHOICE_WEIGHTS)
        prior |= FIELD_WEIGHTS if self._names else {}
        if not self.descriptions:
            # Without the labels' own words, similarity is worth little with few examples.
            trust = len(self._examples) / (len(self._examples) + ENOUGH_EXAMPLES)
            prior |= {"ridge": trust * prior["ridge"], "answer": 1.0, "answer_words": 0.0}
        return prior

    def _with_answers(
        self,
        documents: Sequence[Document],
        features: Sequence[dict[str, Any]],
        ranker: Ranker,
        options: Options,
    ) -> list[dict[str, Any]]:
        """Adds the model's answers for each text that similarity does not settle."""
        features, shortlists = [*features], {}
        for n, row in enumerate(features):
            if len(shortlist := self._shortlist(ranker.scores(row))) > 1 or self.slot.is_list:
                shortlists[n] = shortlist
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
            # In a set, a label competes with "no", whose score is 0.
            top = min(scores.max(), 0) if self.slot.is_list else scores.max()
            best = best[scores[best] >= top + np.log(_PLAUSIBLE)]
        elif not (self.descriptions and self._has_states):
            size = _BLIND_SHORTLIST
        return [int(label) for label in best[:size]]

    def _fit(self, prior: Ranker, cases: Sequence[_Case]) -> Ranker:
        if not self.slot.is_list:
            return prior.fit_choices((Choice(row, right[0]) for row, right in cases), _PRIOR_STD)
        if not cases:
            return prior
        size, columns = len(self.labels), {}
        for name in cases[0].features:
            columns[name] = np.concatenate([np.broadcast_to(row[name], size) for row, _ in cases])
        right = np.concatenate([np.isin(np.arange(size), case.right) for case in cases])
        return prior.fit_binary(columns, right, _PRIOR_STD)

    def _probabilities(self, ranker: Ranker, features: dict[str, Any]) -> Array:
        if self.slot.is_list:
            return ranker.binary_probabilities(features)
        return ranker.choice_probabilities(features)

    def _log_likelihood(self, ranker: Ranker, cases: Sequence[_Case]) -> float:
        total = 0.0
        for features, labels in cases:
            probabilities = self._probabilities(ranker, features).clip(1e-9, 1 - 1e-9)
            total += np.log(probabilities[labels]).sum()
            total += np.log1p(-np.delete(probabilities, labels)).sum() if self.slot.is_list else 0
        return total

    def _mean_positions(self) -> Array:
        """How late each label comes in the examples' lists, so that answers keep that order."""
        sums, counts = np.zeros((2, len(self.labels)))
        for labels in (example.value for example in self._examples if len(example.value) > 1):
            sums[labels] += np.linspace(-1, 1, len(labels))
            counts[labels] += 1
        return np.asarray(sums / counts.clip(min=1))
