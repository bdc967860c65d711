"""`NameSorter`: fills several lists of names, where no tagger has been learned for them.

Asked for the people, the bands and the albums in a text, a small model misses most, and writes the
same few into every list. It is good at each half of the job by itself, though. A tagger that is
trained on a few built-in sentences finds the names, and the model then says what each one is:

    In this text, "Sun Ra" is one of the        musicians / bands / albums / others

What the model wrote is weighed too, since a list may hold things that are no names, such as styles.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from formcast.api.options import Options
from formcast.api.prompts import Prompt
from formcast.tasks.answers.answer import Answer
from formcast.tasks.answers.containers import cut_to_max_items
from formcast.tasks.encoding.encoder import Encoder
from formcast.tasks.encoding.projection import Projection
from formcast.tasks.examples import CheckedExample
from formcast.tasks.extraction.extractor import Extractor
from formcast.tasks.extraction.profile import profile_examples
from formcast.tasks.extraction.trainer import ExtractorTrainer
from formcast.tasks.generation.draft import Draft
from formcast.tasks.language_model import LanguageModel, Question, Scorer
from formcast.tasks.learning.ranker import Ranker
from formcast.tasks.prompts import demonstrations
from formcast.tasks.prompts.prompter import Prompter
from formcast.tasks.schema.description import in_words, listing, paragraph
from formcast.tasks.schema.slots import Slot
from formcast.tasks.schema.view import SchemaView
from formcast.tasks.texts.documents import Document
from formcast.tasks.texts.spans import overlaps_any

WEIGHTS = {"logprob": 1.0, "was_written": 1.0, "none": -4.0, "none_for_no_name": 5.0}
"""Rank the lists, and "none", for one candidate. `bench/ablations.py` shows what each is worth."""

_NAMES = Slot.of(SchemaView.of({"type": "array", "items": {"type": "string", "x-quote": True}}))
_MAX_NAME_TOKENS = 64
_PARAGRAPHS = 4  # The built-in sentences are also joined into this many longer texts.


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
        profile, aligned = profile_examples(_NAMES, examples)
        return NameTagger(projection, ExtractorTrainer(_NAMES, profile, aligned, encodings).fit())

    def prompts(self, document: Document) -> list[Prompt]:
        return [*self._encoder.prompts(document.text), self._prompt(document)]

    def sort(self, tagger: NameTagger, drafts: Sequence[Draft], options: Options) -> None:
        """Replaces each draft's lists of names, also those that were cut off at a loop."""
        drafts = [d for d in drafts if d.has_answer and d.part.document.is_plain_text]
        records = [draft.whole_answer().map_spans(draft.part.in_part) for draft in drafts]
        texts = [draft.part.document.text for draft in drafts]
        encodings = self._encoder.encode(texts, tagger.projection, options)
        names = [tagger.extractor.extract(_NAMES, encoding).content for encoding in encodings]
        candidates = [*map(self._candidates, names, records)]
        questions = chain.from_iterable(map(self._questions, drafts, candidates))
        scores = iter(self._scorer.score(questions, options))
        for n, draft in enumerate(drafts):
            scored = [(candidate, [*map(sum, next(scores))]) for candidate in candidates[n]]
            draft.known = self._sorted(records[n], scored, names[n]).map_spans(draft.part.in_whole)

    def _questions(self, draft: Draft, candidates: Sequence[Answer]) -> Iterator[Question]:
        prompt = self._prompt(draft.part.document)
        for name in (" ".join(candidate.content.split()) for candidate in candidates):
            yield Question(prompt, self._kinds, self._scorer.tokenize(f' "{name}" is one of the'))

    def _prompt(self, document: Document) -> Prompt:
        return self._prompter.prompt(document, (), "\nIn this text,")

    def _written(self, record: Answer) -> list[list[Answer]]:
        """For each list, the items that the model wrote and the text states."""
        lists = (record.select(slot.fact_pointer) for slot in self._slots)
        return [[item for item in items if item.span] for items in lists]

    def _candidates(self, names: list[Answer], record: Answer) -> list[Answer]:
        """The tagger's names, and the written items that overlap none. Each spelling comes once."""
        candidates = [*names]
        for item in sorted(chain(*self._written(record)), key=lambda item: -item.confidence):
            if not overlaps_any(item.spans[0], (other.spans[0] for other in candidates)):
                candidates.append(item)
        first: dict[str, Answer] = {}
        for candidate in sorted(candidates, key=lambda candidate: candidate.spans):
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
            probabilities = Ranker(WEIGHTS).choice_probabilities(features)
            best = int(probabilities.argmax())
            if best < len(lists) and self._slots[best].accepts(candidate.content):
                confidence = candidate.confidence * float(probabilities[best])
                lists[best].append(replace(candidate, confidence=confidence))
        found = {
            slot.key: cut_to_max_items(Answer(items), slot.view)
            for slot, items in zip(self._slots, lists, strict=True)
            if items or record.select(slot.pointer)[0].content is not None
        }
        return replace(record, content=record.content | found)


def _named_sentences() -> Iterator[CheckedExample]:
    """Each sentence alone and in a paragraph, since a hidden state depends on the text before."""
    lines = demonstrations.NAMED.splitlines()
    paragraphs = [" ".join(lines[start::_PARAGRAPHS]) for start in range(_PARAGRAPHS)]
    for marked in lines + paragraphs:
        names = re.findall(r"\[(.*?)\]", marked)
        yield CheckedExample(Document(re.sub(r"[\[\]]", "", marked)), names)
