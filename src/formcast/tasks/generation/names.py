"""`NameSorter`: fills several lists of names, where no tagger has been learned for them.

Asked for the people, the bands and the albums in a text, a small model misses most, and writes the
same few into every list. It is good at each half of the job by itself, though. A tagger that is
trained on a few built-in sentences finds the names, and the model then says what each one is:

    In this text, "Sun Ra" is one of the        musicians / bands / albums / others

What the model wrote is weighed too, since a list may hold things that are no names, such as styles.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from formcast.api.options import Options
from formcast.api.prompts import Prompt
from formcast.tasks.answers.answer import Answer
from formcast.tasks.answers.containers import within_bounds
from formcast.tasks.encoding.encoder import Encoder
from formcast.tasks.encoding.projection import Projection
from formcast.tasks.examples import CheckedExample
from formcast.tasks.extraction.extractor import Extractor, Training, survey_of
from formcast.tasks.language_model import LanguageModel, Question, Scorer
from formcast.tasks.learning.ranker import Ranker
from formcast.tasks.prompts import demonstrations
from formcast.tasks.prompts.prompter import Prompter
from formcast.tasks.schema.description import in_words, listing, paragraph
from formcast.tasks.schema.slots import Slot
from formcast.tasks.schema.view import SchemaView
from formcast.tasks.texts.documents import Document
from formcast.tasks.texts.spans import overlap

WEIGHTS = {"logprob": 1.0, "was_written": 1.0, "none": -4.0, "none_for_no_name": 5.0}
"""Of each list for one candidate, and of "none". `bench/ablations.py` shows what each is worth."""

_NAMES = Slot.of(SchemaView.of({"type": "array", "items": {"type": "string", "x-quote": True}}))
_MAX_NAME_TOKENS = 64
_PARAGRAPHS = 4


@dataclass(frozen=True)
class NameTagger:
    projection: Projection | None
    extractor: Extractor


class NameSorter:
    def __init__(
        self, model: LanguageModel, scorer: Scorer, slots: Sequence[Slot], about: str
    ) -> None:
        self._scorer, self._slots, self._encoder = scorer, slots, Encoder(model)
        kinds = [(in_words(slot.key), slot.view.description) for slot in slots]
        self._kinds = [scorer.tokenize(f" {name}") for name, _ in kinds]
        reserve = _MAX_NAME_TOKENS + max(map(len, self._kinds)) + 32
        self._prompter = Prompter(model, paragraph(about, listing("Kinds", kinds)), reserve=reserve)

    @property
    def max_text_tokens(self) -> int:
        return self._prompter.max_text_tokens

    def learn(self, options: Options) -> NameTagger:
        examples = [*_named_sentences()]
        texts = [example.document.text for example in examples]
        projection, encodings = self._encoder.fit_encode(texts, replace(options, progress=False))
        return NameTagger(
            projection, Training(_NAMES, *survey_of(_NAMES, examples), encodings).fit()
        )

    def prompts(self, document: Document) -> list[Prompt]:
        return [*self._encoder.prompts(document.text), self._prompt(document)]

    def sort(
        self,
        tagger: NameTagger,
        documents: Sequence[Document],
        written: Sequence[Answer],
        options: Options,
    ) -> list[Answer]:
        """`written` has the record that the model wrote for each text, with its spans."""
        texts = [document.text for document in documents]
        encodings = self._encoder.encode(texts, tagger.projection, options)
        names = [tagger.extractor.extract(_NAMES, encoding).content for encoding in encodings]
        candidates = [*map(self._candidates, names, written)]
        questions = (
            Question(
                prompt, self._kinds, self._scorer.tokenize(f' "{_one_line(it)}" is one of the')
            )
            for prompt, its in zip(map(self._prompt, documents), candidates, strict=True)
            for it in its
        )
        logprobs = iter(self._scorer.score(questions, options))
        return [
            self._sorted(record, [(it, [*map(sum, next(logprobs))]) for it in its], its_names)
            for record, its, its_names in zip(written, candidates, names, strict=True)
        ]

    def _prompt(self, document: Document) -> Prompt:
        return self._prompter.prompt(document, (), "\nIn this text,")

    def _written(self, record: Answer) -> list[list[Answer]]:
        return [[it for it in record.select(slot.fact_pointer) if it.span] for slot in self._slots]

    def _candidates(self, names: list[Answer], record: Answer) -> list[Answer]:
        """The names, and what was written apart from them. Each spelling comes once."""
        candidates = [*names]
        items = (item for its in self._written(record) for item in its)
        for item in sorted(items, key=lambda it: -it.confidence):
            if not any(overlap(item.spans[0], other.spans[0]) for other in candidates):
                candidates.append(item)
        first: dict[str, Answer] = {}
        for candidate in sorted(candidates, key=lambda it: it.spans):
            if len(self._scorer.tokenize(candidate.content)) <= _MAX_NAME_TOKENS:
                first.setdefault(candidate.content, candidate)
        return [*first.values()]

    def _sorted(
        self, record: Answer, scored: Sequence[tuple[Answer, list[float]]], names: list[Answer]
    ) -> Answer:
        written = [{item.content for item in items} for items in self._written(record)]
        lists: list[list[Answer]] = [[] for _ in self._slots]
        for candidate, logprobs in scored:
            is_name = candidate in names
            features = {
                "logprob": [*logprobs, 0],
                "was_written": [*(candidate.content in items for items in written), 0],
                "none": (is_none := np.arange(len(lists) + 1) == len(lists)),
                "none_for_no_name": is_none * (not is_name),
            }
            shares = Ranker(WEIGHTS).choice_probabilities(features)
            best = int(shares.argmax())
            if best < len(lists) and self._slots[best].accepts(candidate.content):
                confidence = candidate.confidence * float(shares[best])
                lists[best].append(replace(candidate, confidence=confidence))
        found = {
            slot.key: within_bounds(Answer(items), slot.view)
            for slot, items in zip(self._slots, lists, strict=True)
            if items or record.select(slot.pointer)[0].content is not None
        }
        return replace(record, content=record.content | found)


def _named_sentences() -> Iterator[CheckedExample]:
    """Each alone and in a paragraph, since a token's state depends on all that came before it."""
    lines = demonstrations.NAMED.splitlines()
    paragraphs = [" ".join(lines[start::_PARAGRAPHS]) for start in range(_PARAGRAPHS)]
    for marked in lines + paragraphs:
        names = re.findall(r"\[(.*?)\]", marked)
        yield CheckedExample(Document(re.sub(r"[\[\]]", "", marked)), names)


def _one_line(candidate: Answer) -> str:
    return " ".join(candidate.content.split())
