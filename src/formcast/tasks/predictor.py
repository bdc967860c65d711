"""`Predictor`: runs a fitted pipeline on texts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from formcast.api.completion import Completion
from formcast.api.options import Options
from formcast.engine.request import Usage
from formcast.errors import FormcastError, OptionError, OutputError, ServerError
from formcast.tasks.answers.answer import UNKNOWN, Answer, Result
from formcast.tasks.answers.codecs import ChoiceCodec
from formcast.tasks.answers.completions import completion_of
from formcast.tasks.answers.containers import record_of
from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.labels.classifier import Classifier
from formcast.tasks.learning.arrays import Array
from formcast.tasks.pipeline import Learned, Pipeline
from formcast.tasks.schema.slots import Kind
from formcast.tasks.texts.documents import Document


class _Prediction(NamedTuple):
    """What the classifiers and the extractor make of a text, before anything is generated."""

    partial: Answer = UNKNOWN
    familiarity: float = 1.0
    usage: Usage = Usage()


class Predictor:
    def __init__(
        self, pipeline: Pipeline, learned: Learned, encodings: Mapping[str, Encoding] = {}
    ) -> None:
        """`encodings` has texts that the model has read already, as in cross-validation."""
        self.pipeline, self.learned, self._encodings = pipeline, learned, encodings
        self._model, self._codec = pipeline.model, pipeline.codec

    def completions(self, documents: Sequence[Document], options: Options) -> Iterator[Completion]:
        for group in _groups(documents, options):
            yield from self._isolating_errors(group, options)

    def probabilities(
        self, documents: Sequence[Document], options: Options
    ) -> Iterator[tuple[dict[Any, float], Usage]]:
        """For a choice or a set of labels, with the labels as the caller gets them."""
        classifier = self.pipeline.root_classifier()
        labels = [label.value for label in classifier.labels]
        if not classifier.slot.is_list:
            labels = [self._codec.validate(label).value for label in labels]
        elif any(document.images for document in documents):
            raise OptionError("probabilities for an image need a choice, not a set of labels")
        for group in _groups(documents, options):
            classified = self._classify(group, options)
            for document in group:
                if document.images:
                    row = self._image_probabilities(document, options)
                else:
                    row = classified[document][1][classifier]
                yield dict(zip(labels, row.tolist(), strict=True)), self._usage(document)

    def prompts(self, document: Document, options: Options) -> list[str]:
        """All that the model reads for a text. The later prompts depend on the earlier answers."""
        pipeline, learned, prompts = self.pipeline, self.learned, list[str]()
        if not document.images:
            if learned.projection:
                prompts += map(self._model.render, pipeline.labeller.encoder.prompts(document.text))
            for classifier in pipeline.labeller.classifiers:
                if learned.classifiers[classifier.slot.pointer].answer_ranker:
                    prompts += map(self._model.render, classifier.questions.prompts(document))
        [(partial, _, _)] = self._predict([document], options)
        if pipeline.router and partial is not UNKNOWN:
            prompts += pipeline.router.prompts(document, partial)
        elif not partial.is_complete:
            prompts += pipeline.completer.prompts(document, partial, learned.name_tagger)
        return [*dict.fromkeys(prompts)]

    def complete(
        self, documents: Sequence[Document], partials: Sequence[Answer], options: Options
    ) -> list[Result]:
        """Has the model write what each partial answer lacks, or a chosen tool's arguments."""
        results, router = [*map(Result, partials)], self.pipeline.router

        def picked(indices: list[int]) -> tuple[list[Document], list[Answer]]:
            return [documents[n] for n in indices], [partials[n] for n in indices]

        lacking = [n for n, partial in enumerate(partials) if not partial.is_complete]
        name_tagger = self.learned.name_tagger
        written = self.pipeline.completer.complete(*picked(lacking), options, name_tagger)
        if router:
            routed = [n for n, partial in enumerate(partials) if partial is not UNKNOWN]
            lacking, written = lacking + routed, written + router.complete(*picked(routed), options)
        for n, result in zip(lacking, written, strict=True):
            results[n] = self._calibrated(result)
        return results

    def _isolating_errors(self, group: Sequence[Document], options: Options) -> list[Completion]:
        """A text that raises fails alone: the group is halved until that text is found."""
        try:
            for document in group:
                document.check()
            return self._answer(group, options)
        except ServerError:
            raise
        except FormcastError as error:
            if len(group) == 1:
                return [Completion("", "error", error=error, confidence=0.0, fields={})]
        halves = group[: len(group) // 2], group[len(group) // 2 :]
        return [done for half in halves for done in self._isolating_errors(half, options)]

    def _answer(self, documents: Sequence[Document], options: Options) -> list[Completion]:
        predictions = self._predict(documents, options)
        results = self.complete(documents, [partial for partial, _, _ in predictions], options)

        def finished(n: int, result: Result, *spent: Usage) -> Completion:
            _, familiarity, usage = predictions[n]
            result = replace(result, usage=sum(spent, result.usage + usage))
            completion = completion_of(result, self._codec, self._model.scorer, familiarity)
            return (
                completion if options.recorded else replace(completion, tokens=None, logprob=None)
            )

        done = [finished(n, result) for n, result in enumerate(results)]
        again = [n for n in range(len(results)) if self._must_redo(results[n], done[n], options)]
        generated = self.pipeline.completer.generate([documents[n] for n in again], options)
        for n, result in zip(again, generated, strict=True):
            done[n] = finished(n, self._calibrated(result), results[n].usage)
        return done

    def _must_redo(self, result: Result, done: Completion, options: Options) -> bool:
        """Whether an answer that was put together slot by slot has to be generated whole.

        Slots know nothing of a rule between fields, a validator or the budget. Generation does.
        """
        if result.generation is not None or result.error is not None:
            return False
        if done.error is None:
            is_closable = options.on_limit == "close" and self.pipeline.root.kind is Kind.RECORD
            return is_closable and len(done.token_ids) > (options.max_tokens or np.inf)
        return isinstance(done.error, OutputError) and not isinstance(self._codec, ChoiceCodec)

    def _predict(self, documents: Sequence[Document], options: Options) -> list[_Prediction]:
        """Fills the slots that need no generation. Each kind of slot has its step here."""
        root, learned, by_text = self.pipeline.root, self.learned, {}
        for document, (encoding, rows) in self._classify(documents, options).items():
            labels = {owner.slot.pointer: owner.answer(row) for owner, row in rows.items()}
            partial, familiarity = record_of(root, labels), 1.0
            if learned.extractor:
                partial = learned.extractor.extract(root, encoding).filled_from(partial)
            if learned.novelty and learned.vectorizer:
                vector = learned.vectorizer.vector(encoding, self.pipeline.labeller.first_question)
                familiarity = learned.novelty.familiarity(vector)
            was_read = learned.projection or labels or learned.extractor
            usage = self._usage(document) if was_read else Usage()
            by_text[document] = _Prediction(partial, familiarity, usage)
        return [self._predict_image(d, options) if d.images else by_text[d] for d in documents]

    def _classify(
        self, documents: Sequence[Document], options: Options
    ) -> dict[Document, tuple[Encoding, dict[Classifier, Array]]]:
        """For each document with no image: its encoding, and each classifier's probabilities."""
        labeller, learned = self.pipeline.labeller, self.learned
        documents = [document for document in documents if not document.images]
        texts = [document.text for document in documents]
        if learned.projection and all(text in self._encodings for text in texts):
            encodings = [self._encodings[text] for text in texts]
        else:
            encodings = [*labeller.encoder.encode(texts, learned.projection, options)]
        weights, vectorizer = learned.classifiers, learned.vectorizer
        rows = labeller.probabilities(weights, vectorizer, documents, encodings, options)
        return dict(zip(documents, zip(encodings, rows, strict=True), strict=True))

    def _predict_image(self, document: Document, options: Options) -> _Prediction:
        """An image has no encoding, so only a choice is predicted, and the rest is generated."""
        self._model.check_vision()
        if not isinstance(self._codec, ChoiceCodec) or not self.pipeline.classified:
            return _Prediction()
        probabilities = self._image_probabilities(document, options)
        answer = self.pipeline.root_classifier().answer(probabilities)
        return _Prediction(answer, usage=self._usage(document))

    def _image_probabilities(self, document: Document, options: Options) -> Array:
        self._model.check_vision()
        scorer, prompt = self._model.scorer, self.pipeline.completer.writer.prompt(document)
        assert scorer is not None
        return np.array(scorer.option_probabilities(prompt, self._codec.grammar, options))

    def _usage(self, document: Document) -> Usage:
        if document.images:
            return Usage(self._model.prompt_length(self.pipeline.completer.writer.prompt(document)))
        return Usage(self._model.count_tokens(document.text))

    def _calibrated(self, result: Result) -> Result:
        if self.learned.calibration is None or result.error is not None:
            return result
        return replace(result, answer=self.learned.calibration.apply(result.answer))


def _groups(documents: Sequence[Document], options: Options) -> Iterator[Sequence[Document]]:
    """A few batches at a time, so that memory does not grow with the number of texts."""
    size = 4 * options.batch_size
    return (documents[start : start + size] for start in range(0, len(documents), size))
