"""`Pipeline`: the components that a type needs. `Learned`: what they learn from examples."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from formcast.api.options import Options
from formcast.errors import OptionError
from formcast.ir import Grammar
from formcast.tasks.answers.answer import Answer
from formcast.tasks.answers.calibration import Calibration
from formcast.tasks.answers.codecs import (
    CallsCodec,
    ChoiceCodec,
    JsonCodec,
    codec_of,
    has_reasoning,
)
from formcast.tasks.answers.containers import record_of
from formcast.tasks.encoding.projection import Projection
from formcast.tasks.encoding.text_vectors import TextVectorizer
from formcast.tasks.examples import Examples
from formcast.tasks.extraction.extractor import Extractor
from formcast.tasks.generation.calls import ToolRouter
from formcast.tasks.generation.completer import Completer
from formcast.tasks.generation.names import NameTagger
from formcast.tasks.labels.classifier import Classifier, ClassifierWeights
from formcast.tasks.labels.labeller import Labeller, classifier_for, label_slots
from formcast.tasks.language_model import LanguageModel
from formcast.tasks.learning.novelty import Novelty
from formcast.tasks.schema.description import paragraph
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.schema.view import SchemaView


@dataclass(frozen=True)
class Learned:
    """Plain data that holds no model. Task files store it, under these fields' names."""

    projection: Projection | None = None
    """`None` if no component uses hidden states."""
    vectorizer: TextVectorizer | None = None
    novelty: Novelty | None = None
    classifiers: dict[str, ClassifierWeights] = field(default_factory=dict)
    extractor: Extractor | None = None
    name_tagger: NameTagger | None = None
    calibration: Calibration | None = None
    """For generated values. The classifiers and the extractor calibrate their own."""


class Pipeline:
    def __init__(
        self,
        model: LanguageModel,
        grammar: Grammar | None,
        instructions: str,
        examples: Examples,
        options: Options,
        classified: list[str] | None = None,
    ) -> None:
        """`classified` names the slots that get a classifier. By default the examples decide."""
        self.model, self.examples = model, examples
        self._grammar, self._instructions, self._options = grammar, instructions, options
        self.codec = codec = codec_of(grammar)
        self.training_examples = known = Examples(examples.without_images().distinct().shuffled())
        self.completer = Completer(model, grammar, codec, instructions, examples)
        self.router: ToolRouter | None = None
        # After reasoning, or with no scorer, the model writes the whole answer as one slot.
        scorer = None if has_reasoning(grammar) else model.scorer
        has_slots = scorer and isinstance(codec, JsonCodec)
        self.root = Slot.of(codec.view if has_slots else SchemaView.of({}))

        about, classifiers = paragraph(instructions, codec.view.description), []
        whole = Slot("", "", Kind.LABEL, codec.view)
        if scorer and isinstance(codec, ChoiceCodec):
            values = ((example.document, example.value) for example in known)
            classifiers = [Classifier(model, scorer, whole, codec.labels, about, values)]
        elif scorer and isinstance(codec, CallsCodec):
            # A fold of a cross-validation is routed only if the whole task is.
            if classified != [] and ToolRouter.suits(model, codec, examples, options):
                self.router = router = ToolRouter(model, codec, instructions, examples)
                values = ((example.document, router.label_of(example.value)) for example in known)
                classifiers = [Classifier(model, scorer, whole, router.labels, about, values)]
        elif scorer:
            slots = label_slots(self.root, known)
            if classified is not None:
                slots = [slot for slot in self.root.walk() if slot.pointer in classified]
            classifiers = [classifier_for(model, scorer, slot, about, known) for slot in slots]
        self.labeller = Labeller(model, classifiers, about)
        self.classified = [classifier.slot.pointer for classifier in classifiers]

    def with_examples(self, examples: Examples) -> Pipeline:
        """A pipeline that reads texts as this one does, so that it can reuse the encodings."""
        other = Pipeline(
            self.model, self._grammar, self._instructions, examples, self._options, self.classified
        )
        other.labeller.encoder = self.labeller.encoder
        return other

    def root_classifier(self) -> Classifier:
        """Raises unless the whole answer is a label or a set of labels."""
        if self.model.scorer is None:
            raise OptionError(
                "probabilities needs the model's logits, which a server does not give\n"
                "Use run(), whose confidence is that of the label chosen"
            )
        if self.classified != [""] or self.router:
            raise OptionError(
                "probabilities needs labels: use grammars.choice, a Literal, an Enum or bool, or "
                "for a text a set of them"
            )
        return self.labeller.classifiers[0]

    def labels_of(self, value: Any) -> Answer:
        """The part of a right answer that the classifiers predict."""
        if self.router:
            return Answer(self.router.label_of(value))
        answer = Answer.of(value)
        return record_of(self.root, {p: answer.select(p)[0] for p in self.classified})
