"""`Labeller`: the classifiers for all of a type's labels, which share one pass over the text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from formcast.api.options import Options
from formcast.tasks.answers.answer import Answer
from formcast.tasks.encoding.encoder import Encoder, Encoding
from formcast.tasks.encoding.text_vectors import TextVectorizer
from formcast.tasks.examples import Examples
from formcast.tasks.labels.classifier import ENOUGH_EXAMPLES, Classifier, ClassifierWeights
from formcast.tasks.language_model import LanguageModel, Scorer
from formcast.tasks.learning.arrays import Array
from formcast.tasks.prompts import demonstrations
from formcast.tasks.schema.description import in_words, paragraph
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.schema.view import Label
from formcast.tasks.texts.documents import Document


def label_slots(root: Slot, examples: Examples) -> list[Slot]:
    """The slots outside any list that are classified. Other labels are generated.

    With few examples, only the top-level labels and sets are, since a question for them is easy to
    word. With more, so are the labels of nested records, and lists that never repeat a label.
    """
    has_enough = len(examples) >= ENOUGH_EXAMPLES
    answers = [Answer.of(example.value) for example in examples]

    def is_set(slot: Slot) -> bool:
        is_named = all(isinstance(label.value, str) for label in slot.item.labels)
        if slot.view.main.get("uniqueItems") is True and is_named and not slot.view.nullable:
            return True
        lists = ([item.content for item in a.select(slot.fact_pointer)] for a in answers)
        return has_enough and all(len(set(items)) == len(items) for items in lists)

    def within(slot: Slot) -> Iterator[Slot]:
        if slot.kind is Kind.LABEL or (slot.kind is Kind.LABELS and is_set(slot)):
            yield slot
        elif slot.kind is Kind.RECORD and not slot.may_be_absent and (slot is root or has_enough):
            yield from (inner for field in slot.fields for inner in within(field))

    return [slot for slot in within(root) if slot is root or len(slot.item.labels) > 1]


def classifier_for(
    model: LanguageModel, scorer: Scorer, slot: Slot, about: str, examples: Examples
) -> Classifier:
    values = [(e.document, Answer.of(e.value).select(slot.pointer)[0].value) for e in examples]
    labels = slot.item.labels
    is_left_out = not slot.is_list and any(value is None for _, value in values)
    if is_left_out and all(label.value is not None for label in labels):
        labels = [*labels, Label(None)]
    name, description = in_words(slot.key), slot.view.description
    if slot.pointer:
        about = paragraph(about, f"{name}: {description}" if description else f"{name}?")
    return Classifier(model, scorer, slot, labels, about, values)


class Labeller:
    def __init__(self, model: LanguageModel, classifiers: Sequence[Classifier], about: str) -> None:
        self.classifiers = classifiers
        self._with_similarity = [member for member in classifiers if member.has_similarity]
        wordings = [classifier.questions.wording for classifier in self._with_similarity]
        if len(wordings) == 1:
            [(header, shots, question)] = wordings
            questions = [question]
        else:
            questions = [_own_question(classifier) for classifier in self._with_similarity]
            header, shots = about if questions else "", []
        is_needed = any(classifier.needs_answers for classifier in self._with_similarity)
        self.encoder = Encoder(model, header, shots, questions, with_last_layer=is_needed)

    @property
    def reference_texts(self) -> list[str]:
        """What is encoded besides the examples: the labels' descriptions, and unrelated texts."""
        descriptions = [text for c in self._with_similarity for text, _ in c.descriptions]
        return [*descriptions, *demonstrations.UNRELATED] if self._with_similarity else []

    @property
    def first_question(self) -> int | None:
        return 0 if self._with_similarity else None

    def learn(
        self, vectorizer: TextVectorizer | None, encodings: Mapping[str, Encoding], options: Options
    ) -> dict[str, ClassifierWeights]:
        weights, questions = {}, {member: n for n, member in enumerate(self._with_similarity)}
        for classifier in self.classifiers:
            learned = classifier.learn(vectorizer, questions.get(classifier, 0), encodings, options)
            weights[classifier.slot.pointer] = learned
        return weights

    def probabilities(
        self,
        weights: Mapping[str, ClassifierWeights],
        vectorizer: TextVectorizer | None,
        documents: Sequence[Document],
        encodings: Sequence[Encoding],
        options: Options,
    ) -> list[dict[Classifier, Array]]:
        """For each text and each classifier, the probabilities of its labels."""
        by_text: list[dict[Classifier, Array]] = [{} for _ in documents]
        for classifier in self.classifiers:
            own = weights[classifier.slot.pointer]
            rows = classifier.probabilities(own, vectorizer, documents, encodings, options)
            for found, row in zip(by_text, rows, strict=True):
                found[classifier] = row
        return by_text


def _own_question(classifier: Classifier) -> str:
    """A question that names its slot, for when several questions follow the same text."""
    slot, questions = classifier.slot, classifier.questions
    if questions.is_yes_or_no:
        return questions.wording.question
    listed = f" ({', '.join(questions.names)})" if len(questions.names) <= 12 else ""
    return f"{in_words(slot.key).capitalize()}{listed}:"
