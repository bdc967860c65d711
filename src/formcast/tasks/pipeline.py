"""`Pipeline`: the way from texts to answers, and what has to be learned for it.

    text -> encoder -+-> labeller  -+-> completer -> check against the type -> Completion
                     +-> extractor -+

The encoder reads a text once. From its hidden states the labeller answers for the slots that are
labels, and the extractor for those that the text states. The completer prompts the model for all
that is still unknown, which without examples is most of it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from formcast.api.completion import Completion
from formcast.api.options import Options
from formcast.engine.request import Usage
from formcast.errors import FormcastError, OptionError, OutputError
from formcast.ir import Grammar
from formcast.replies.reasoning import ReasoningReader
from formcast.tasks.answers.answer import UNKNOWN, Answer, Result, total_usage
from formcast.tasks.answers.calibration import Calibration
from formcast.tasks.answers.codecs import CallsCodec, ChoiceCodec, JsonCodec, codec_of
from formcast.tasks.answers.containers import record_of
from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.encoding.projection import Projection
from formcast.tasks.encoding.text_vectors import TextVectorizer
from formcast.tasks.examples import Examples
from formcast.tasks.extraction.extractor import Extractor
from formcast.tasks.generation.calls import ToolRouter
from formcast.tasks.generation.completer import Completer
from formcast.tasks.generation.names import NameTagger
from formcast.tasks.generation.pinning import filled
from formcast.tasks.labels.classifier import Classifier, ClassifierWeights
from formcast.tasks.labels.labeller import Labeller, classifier_for, label_slots
from formcast.tasks.language_model import LanguageModel
from formcast.tasks.learning.novelty import Novelty
from formcast.tasks.schema.description import paragraph
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.schema.view import SchemaView
from formcast.tasks.texts.documents import Document


@dataclass(frozen=True)
class Learned:
    """All that a task learns. It is plain data, and holds no model."""

    projection: Projection | None = None
    vectorizer: TextVectorizer | None = None
    novelty: Novelty | None = None
    classifiers: dict[str, ClassifierWeights] = field(default_factory=dict)
    extractor: Extractor | None = None
    names: NameTagger | None = None
    calibration: Calibration | None = None
    """For the values that the completer gives."""


class _Read(NamedTuple):
    """What follows from one pass over a text."""

    partial: Answer = UNKNOWN
    familiarity: float = 1.0
    usage: Usage = Usage()


class Pipeline:
    def __init__(
        self,
        model: LanguageModel,
        grammar: Grammar | None,
        instructions: str,
        examples: Examples,
        options: Options,
        classified: Sequence[str] | None = None,
    ) -> None:
        """`classified` names the slots that get a classifier, if the examples are not to decide."""
        self.model, self.examples = model, examples
        self._settings = grammar, instructions, options
        self.codec = codec = codec_of(grammar)
        self.texts = Examples(examples.without_images().distinct().shuffled())
        """The examples that are learned from."""
        self.completer = Completer(model, grammar, codec, instructions, examples)
        self._router = None
        # After reasoning, the model has to write the whole answer itself.
        reasons = grammar is not None and isinstance(grammar.reader, ReasoningReader)
        scorer = None if reasons else model.scorer
        self.root = Slot.of(
            codec.view if scorer and isinstance(codec, JsonCodec) else SchemaView.of({})
        )

        about, classifiers = paragraph(instructions, codec.view.description), []
        whole = Slot("", "", Kind.LABEL, codec.view)
        if scorer and isinstance(codec, ChoiceCodec):
            values = ((it.document, it.value) for it in self.texts)
            classifiers = [Classifier(model, scorer, whole, codec.labels, about, values)]
        elif (
            scorer
            and isinstance(codec, CallsCodec)
            and ToolRouter.suits(model, codec, examples, options)
        ):
            self._router = router = ToolRouter(model, codec, instructions, examples)
            values = ((it.document, router.label_of(it.value)) for it in self.texts)
            classifiers = [Classifier(model, scorer, whole, router.labels, about, values)]
        elif scorer:
            slots = label_slots(self.root, self.texts)
            if classified is not None:
                slots = [slot for slot in self.root.walk() if slot.pointer in classified]
            classifiers = [classifier_for(model, scorer, it, about, self.texts) for it in slots]
        self.labeller = Labeller(model, classifiers, about)

    def with_examples(self, examples: Examples) -> Pipeline:
        """One that reads texts just as this does, so that the two can share encodings."""
        grammar, instructions, options = self._settings
        classified = [it.slot.pointer for it in self.labeller.classifiers]
        return Pipeline(self.model, grammar, instructions, examples, options, classified)

    def completions(
        self,
        learned: Learned,
        documents: Sequence[Document],
        options: Options,
        encoded: Mapping[str, Encoding] = {},
    ) -> list[Completion]:
        """`encoded` has the texts that need not be read again."""
        reads = self._read(learned, documents, options, encoded)
        results = self.complete(learned, documents, [it.partial for it in reads], options)
        done = [self._completion(*it, options) for it in zip(results, reads, strict=True)]
        # Scores know nothing of a rule between fields or of a validator. The masks and retries do.
        again = [n for n, it in enumerate(done) if self._must_generate(results[n], it, options)]
        generated = self.completer.generate([documents[n] for n in again], options)
        for n, result in zip(again, generated, strict=True):
            result = replace(result, usage=total_usage([result.usage, results[n].usage]))
            done[n] = self._completion(_calibrated(result, learned), reads[n], options)
        return done

    def complete(
        self,
        learned: Learned,
        documents: Sequence[Document],
        partials: Sequence[Answer],
        options: Options,
    ) -> list[Result]:
        """Has the model write what each of `partials` lacks."""
        results = [*map(Result, partials)]
        routed = [n for n, it in enumerate(partials) if self._router and it is not UNKNOWN]
        open_ = [n for n, it in enumerate(partials) if not it.is_complete]
        written = self.completer.complete(
            [documents[n] for n in open_], [partials[n] for n in open_], options, learned.names
        )
        if self._router:
            chosen = [documents[n] for n in routed], [partials[n] for n in routed]
            written += self._router.complete(*chosen, options)
        for n, result in zip(open_ + routed, written, strict=True):
            results[n] = _calibrated(result, learned)
        return results

    def probabilities(
        self, learned: Learned, documents: Sequence[Document], options: Options
    ) -> list[tuple[dict[Any, float], Usage]]:
        """For a choice or a set of labels, with the labels as the caller gets them."""
        classifier = self.whole_classifier()
        if classifier.slot.is_list and any(document.images for document in documents):
            raise OptionError("probabilities for an image need a choice, not a set of labels")
        keys = [label.value for label in classifier.labels]
        if not classifier.slot.is_list:
            keys = [self.codec.validate(key).value for key in keys]
        texts = [document for document in documents if not document.images]
        encodings = self._encode(learned, texts, options, {})
        rows = self.labeller.probabilities(
            learned.classifiers, learned.vectorizer, texts, encodings, options
        )
        by_text = dict(zip(texts, (row[classifier] for row in rows), strict=True))
        return [
            (
                dict(
                    zip(
                        keys,
                        (self._seen(it, options) if it.images else by_text[it]).tolist(),
                        strict=True,
                    )
                ),
                self._usage(it),
            )
            for it in documents
        ]

    def whole_classifier(self) -> Classifier:
        if self.model.scorer is None:
            raise OptionError(
                "probabilities needs the model's logits, which a server does not give\n"
                "Use run(), whose confidence is that of the label chosen"
            )
        classifier = next((it for it in self.labeller.classifiers if not it.slot.pointer), None)
        if classifier is None or self._router:
            raise OptionError(
                "probabilities needs labels: use grammars.choice, a Literal, an Enum or bool, or "
                "for a text a set of them"
            )
        return classifier

    def prompts(self, learned: Learned, document: Document, options: Options) -> list[str]:
        """All that the model reads for a text. The later prompts depend on the earlier answers."""
        prompts = []
        if not document.images:
            raw = self.labeller.encoder.prompts(document.text) if learned.projection else []
            asked = (
                it for it in self.labeller.classifiers if learned.classifiers[it.slot.pointer].asked
            )
            questions = [prompt for it in asked for prompt in it.questions.prompts(document)]
            prompts = [*map(self.model.render, [*raw, *questions])]
        [(partial, _, _)] = self._read(learned, [document], options, {})
        if self._router and partial is not UNKNOWN:
            prompts += self._router.prompts(document, partial)
        elif not partial.is_complete:
            prompts += self.completer.prompts(document, partial)
        return [*dict.fromkeys(prompts)]

    @property
    def is_routed(self) -> bool:
        """Whether the label is a tool's name, whose arguments are still to be written."""
        return self._router is not None

    def labels_of(self, value: Any) -> Answer:
        """The part of a right answer that the classifiers give."""
        if self._router:
            return Answer(self._router.label_of(value))
        slots, answer = [it.slot for it in self.labeller.classifiers], Answer.of(value)
        return record_of(self.root, {it.pointer: answer.select(it.pointer)[0] for it in slots})

    def _read(
        self,
        learned: Learned,
        documents: Sequence[Document],
        options: Options,
        encoded: Mapping[str, Encoding],
    ) -> list[_Read]:
        texts = [document for document in documents if not document.images]
        encodings = self._encode(learned, texts, options, encoded)
        labels = self.labeller.probabilities(
            learned.classifiers, learned.vectorizer, texts, encodings, options
        )
        reads = {}
        for document, encoding, shares in zip(texts, encodings, labels, strict=True):
            values = {it.slot.pointer: it.answer(row) for it, row in shares.items()}
            partial = record_of(self.root, values)
            if learned.extractor:
                partial = filled(learned.extractor.extract(self.root, encoding), partial)
            was_read = learned.projection or shares or learned.extractor
            usage = self._usage(document) if was_read else Usage()
            reads[document] = _Read(partial, self._familiarity(learned, encoding), usage)
        return [self._read_images(it, options) if it.images else reads[it] for it in documents]

    def _read_images(self, document: Document, options: Options) -> _Read:
        """An image has no similarity to words, so a choice takes the model's own probabilities."""
        self.model.check_vision()
        if not isinstance(self.codec, ChoiceCodec) or not self.labeller.classifiers:
            return _Read()
        answer = self.whole_classifier().answer(self._seen(document, options))
        return _Read(answer, usage=self._usage(document))

    def _seen(self, document: Document, options: Options) -> Any:
        self.model.check_vision()
        scorer, prompt = self.model.scorer, self.completer.prompt(document)
        assert scorer is not None
        return np.array(scorer.option_probabilities(prompt, self.codec.grammar, options))

    def _encode(
        self,
        learned: Learned,
        documents: Sequence[Document],
        options: Options,
        encoded: Mapping[str, Encoding],
    ) -> list[Encoding]:
        texts = [document.text for document in documents]
        if learned.projection and all(text in encoded for text in texts):
            return [encoded[text] for text in texts]
        return [*self.labeller.encoder.encode(texts, learned.projection, options)]

    def _familiarity(self, learned: Learned, encoding: Encoding) -> float:
        if learned.novelty is None or learned.vectorizer is None:
            return 1.0
        vector = learned.vectorizer.vector(encoding, self.labeller.first_question)
        return float(learned.novelty.factors(vector[None])[0])

    def _usage(self, document: Document) -> Usage:
        if document.images:
            return Usage(self.model.prompt_length(self.completer.prompt(document)))
        return Usage(self.model.count_tokens(document.text))

    def _must_generate(self, result: Result, done: Completion, options: Options) -> bool:
        if result.generation is not None or result.error is not None:
            return False
        if done.error is None:
            wants_fit = options.on_limit == "close" and self.root.kind is Kind.RECORD
            return wants_fit and len(done.token_ids) > (options.max_tokens or np.inf)
        return isinstance(done.error, OutputError) and not isinstance(self.codec, ChoiceCodec)

    def _completion(self, result: Result, read: _Read, options: Options) -> Completion:
        done = result.generation or self._validated(result)
        done = replace(done, usage=total_usage([result.usage, read.usage]))
        if not options.recorded:
            done = replace(done, tokens=None, logprob=None)
        if done.error:
            return replace(done, confidence=0.0, fields={})
        fields = result.answer.fields()
        if not result.is_scored:
            unscored = {pointer: replace(it, confidence=None) for pointer, it in fields.items()}
            return replace(done, confidence=None, fields=unscored)
        sure = {p: min(it.confidence, 1.0) * read.familiarity for p, it in result.answer.leaves()}
        fields = {pointer: replace(it, confidence=sure[pointer]) for pointer, it in fields.items()}
        confidence = min(result.answer.joint_confidence * read.familiarity, *sure.values())
        return replace(done, confidence=confidence, fields=fields)

    def _validated(self, result: Result) -> Completion:
        """The completion of a value that the model did not write as it stands."""
        try:
            text, value = self.codec.validate(result.answer.value)
        except FormcastError as error:
            return Completion(getattr(error, "text", ""), "error", error=error)
        return Completion(
            text,
            result.finish_reason,
            self.model.scorer.tokenize(text) if self.model.scorer else [],
            reasoning=result.reasoning,
            _value=value,
            message=self.codec.message(text),
        )


def _calibrated(result: Result, learned: Learned) -> Result:
    if learned.calibration is None or result.error is not None:
        return result
    return replace(result, answer=learned.calibration.apply(result.answer))
