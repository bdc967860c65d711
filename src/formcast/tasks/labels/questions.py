"""Asks the model about some labels, and reads how likely it finds each answer.

A small model that is asked for a label mostly gives its favourite. So from each log-probability we
take what that label gets for other texts (contextual calibration).
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from formcast.api.options import Options
from formcast.api.prompts import Prompt
from formcast.tasks.examples import Examples
from formcast.tasks.language_model import LanguageModel, Question, Scorer
from formcast.tasks.learning.arrays import Array
from formcast.tasks.prompts import demonstrations
from formcast.tasks.prompts.prompter import Prompter, Shot
from formcast.tasks.schema.description import label_names, listing, paragraph
from formcast.tasks.schema.view import Label
from formcast.tasks.texts.documents import Document

_WHOLE_TOKENS, _PART_TOKENS = 4096, 2048  # The longest text that is read whole; a part's size.
_SHOWN_EXAMPLES = 3
_BIAS_TEXTS = 7  # How many other texts each label's bias is measured on.
_MIN_YES_NO_BIAS = -1.5
"""A good model is sure of its "no" for texts on other matters, and that is no bias."""


class Wording(NamedTuple):
    header: str
    demonstrations: list[Shot]
    question: str


class ChoiceQuestions:
    """For one label of several. Each example's value is a list with that label's index."""

    features: tuple[str, ...] = ("answer", "answer_words")
    """The log-probability of a label's whole name, and the mean of its words' as the first word:
    a model that would never write "report lost card" may yet begin its answer with "lost"."""

    def __init__(
        self,
        model: LanguageModel,
        scorer: Scorer,
        labels: Sequence[Label],
        instructions: str,
        examples: Examples,
    ) -> None:
        self._scorer, self._examples = scorer, examples
        self.names = label_names(labels)
        self.is_yes_or_no = {"yes", "no"} <= set(self.names) and len(labels) <= 3
        self.wording = self._wording(model, labels, instructions)
        self._prompter = self._prompter_for(model)
        self._biases: dict[int, Array] = {}

    def prompts(self, document: Document) -> list[Prompt]:
        """One for each part of the text."""
        parts = self._prompter.split(document, whole=_WHOLE_TOKENS, size=_PART_TOKENS)
        return [self._prompt(part.document) for part in parts]

    def ask(self, asked: Sequence[tuple[Document, Sequence[int]]], options: Options) -> list[Array]:
        """For each text and some labels, a row of `features` for each label."""
        self._measure_biases({label for _, labels in asked for label in labels}, options)
        by_text = [(self.prompts(document), labels) for document, labels in asked]
        by_part = [(prompt, labels) for prompts, labels in by_text for prompt in prompts]
        answers = iter(self._logprobs(by_part, options))
        return [
            self._pooled(np.array([next(answers) for _ in prompts]), labels)
            for prompts, labels in by_text
        ]

    def _wording(self, model: LanguageModel, labels: Sequence[Label], instructions: str) -> Wording:
        if self.is_yes_or_no:
            return _yes_or_no(instructions, labels, self.names)
        return _which_label(model, instructions, labels, self.names)

    def _prompter_for(self, model: LanguageModel) -> Prompter:
        header, shots, question = self.wording
        reserve = model.count_tokens(f"{question} {max(self.names, key=len)}\n\n") + 8
        return Prompter(model, header, shots, reserve=reserve)

    def _prompt(self, document: Document) -> Prompt:
        question = self.wording.question
        nearest = self._examples.nearest(document, _SHOWN_EXAMPLES)
        shots = [Shot(e.document, f"{question} {self.names[e.value[0]]}") for e in nearest]
        return self._prompter.prompt(document, shots, question)

    def _logprobs(
        self, asked: Sequence[tuple[Prompt, Sequence[int]]], options: Options
    ) -> list[Array]:
        scorer, wanted = self._scorer, {label for _, labels in asked for label in labels}
        spellings = {
            label: [
                scorer.tokenize_line(f" {self.names[label]}", "\n\n"),
                *(scorer.tokenize(f" {word}")[:1] for word in self.names[label].split() or "?"),
            ]
            for label in wanted
        }
        questions = (
            Question(prompt, [tokens for label in labels for tokens in spellings[label]])
            for prompt, labels in asked
        )
        results = []
        for (_, labels), logprobs in zip(asked, scorer.score(questions, options), strict=True):
            totals = map(sum, logprobs)
            own = ([*islice(totals, len(spellings[label]))] for label in labels)
            results.append(np.array([(whole, np.mean(words)) for whole, *words in own]))
        return results

    def _pooled(self, parts: Array, labels: Sequence[int]) -> Array:
        """A yes in any part holds for the whole. Else the parts' probabilities are averaged."""
        parts = parts - np.array([self._biases[label] for label in labels])
        parts -= np.logaddexp.reduce(parts, axis=1, keepdims=True)
        if self.is_yes_or_no and (yes := self.names.index("yes")) in labels:
            return np.asarray(parts[parts[:, labels.index(yes), 0].argmax()])
        return np.asarray(np.logaddexp.reduce(parts, axis=0) - np.log(len(parts)))

    def _measure_biases(self, labels: set[int], options: Options) -> None:
        """A label's bias is its median log-probability for some texts that are not its own.

        The names of other labels serve best, being on the same subject, if there are enough.
        """
        if not (new := sorted(labels - self._biases.keys())):
            return
        texts = self.names if len(self.names) >= _BIAS_TEXTS else demonstrations.UNRELATED
        places = np.linspace(0, len(texts) - 1, _BIAS_TEXTS).round().astype(int)
        documents = (Document(texts[place]) for place in places)
        prompts = [self._prompter.prompt(d, (), self.wording.question) for d in documents]
        biases = np.median(self._logprobs([(prompt, new) for prompt in prompts], options), axis=0)
        if self.is_yes_or_no:
            biases = biases.clip(min=_MIN_YES_NO_BIAS)
        self._biases.update(zip(new, biases, strict=True))


class TagQuestions(ChoiceQuestions):
    """For any number of labels. The model says yes or no to each, and we take the log-odds."""

    features = ("answer",)

    def _wording(self, model: LanguageModel, labels: Sequence[Label], instructions: str) -> Wording:
        self.is_yes_or_no = False
        return _which_label(model, instructions, labels, self.names)

    def _prompter_for(self, model: LanguageModel) -> Prompter:
        shots = [
            Shot(Document(text), _verdicts(tags), f"Labels: {', '.join(sorted(tags))}\n")
            for text, tags in demonstrations.TAGGED.items()
        ]
        reserve = model.count_tokens(f"{max(self.names, key=len)}: yes") + 8
        return Prompter(model, self.wording.header, shots, reserve=reserve)

    def _prompt(self, document: Document) -> Prompt:
        shots = []
        for example in self._examples.nearest(document, _SHOWN_EXAMPLES - 1):
            absent = [place for place in range(len(self.names)) if place not in example.value]
            shown = sorted([*example.value, *absent[:: len(absent) // 3 + 1]])
            verdicts = {self.names[place]: place in example.value for place in shown}
            shots.append(Shot(example.document, _verdicts(verdicts)))
        return self._prompter.prompt(document, shots)

    def _logprobs(
        self, asked: Sequence[tuple[Prompt, Sequence[int]]], options: Options
    ) -> list[Array]:
        tokenize = self._scorer.tokenize
        verdicts = tokenize(" yes"), tokenize(" no")
        questions = (
            Question(prompt, [tokenize(f"{self.names[n]}:") + v for n in labels for v in verdicts])
            for prompt, labels in asked
        )
        totals = (np.array([*map(sum, row)]) for row in self._scorer.score(questions, options))
        return [(row[::2] - row[1::2])[:, None] for row in totals]

    def _pooled(self, parts: Array, labels: Sequence[int]) -> Array:
        return np.asarray(parts.max(0))

    def _measure_biases(self, labels: set[int], options: Options) -> None:
        """Log-odds need no correction, since a label's bias cancels out of them."""


def _which_label(
    model: LanguageModel, instructions: str, labels: Sequence[Label], names: Sequence[str]
) -> Wording:
    """The labels are listed with their descriptions, or without, or not at all: as they fit."""
    described = [(name, label.description) for name, label in zip(names, labels, strict=True)]
    lists = (listing("Labels", described), listing("Labels", [(name, "") for name in names]))
    listed = next((s for s in lists if model.count_tokens(s) <= model.context_length // 3), "")
    header = paragraph(instructions, listed)
    shots = [
        Shot(Document(text), f"Label: {name}", "") for text, name in demonstrations.LABELLED.items()
    ]
    return Wording(header and f"{header}\n", shots, "Label:")


def _yes_or_no(instructions: str, labels: Sequence[Label], names: Sequence[str]) -> Wording:
    """The instructions' last line comes after each text, where a small model has it in mind."""
    about, _, question = instructions.strip().rpartition("\n")
    described = [(name, label.description) for name, label in zip(names, labels, strict=True)]
    is_plain = len(labels) == 2 and not any(label.description for label in labels)
    shots = [
        Shot(Document(text), f"Question: {asked}\nAnswer: {'yes' if holds else 'no'}", "")
        for text, asked, holds in demonstrations.ASKED
    ]
    header = paragraph(about, None if is_plain else listing("Answers", described))
    return Wording(header, shots, paragraph(question and f"Question: {question}", "Answer:"))


def _verdicts(tags: dict[str, bool]) -> str:
    return paragraph(*(f"{name}: {'yes' if fits else 'no'}" for name, fits in tags.items()))
