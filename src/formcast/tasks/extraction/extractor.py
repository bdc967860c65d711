"""`Extractor`: the fitted models that find a type's values in a text."""

from __future__ import annotations

from dataclasses import dataclass

from formcast.tasks.alignment.stated_values import StatedValues
from formcast.tasks.answers.answer import Answer
from formcast.tasks.answers.calibration import Calibration
from formcast.tasks.encoding.encoder import Encoding
from formcast.tasks.extraction.assembly import Assembly
from formcast.tasks.extraction.candidates import CandidateReader, TextCandidates
from formcast.tasks.extraction.profile import Profile
from formcast.tasks.extraction.span_finder import SpanFinder
from formcast.tasks.extraction.span_selector import SpanScores
from formcast.tasks.extraction.words import WordBatch, Words, WordWeights
from formcast.tasks.learning.arrays import Array
from formcast.tasks.learning.linear import LinearModel
from formcast.tasks.learning.ranker import Ranker
from formcast.tasks.schema.slots import Slot


@dataclass(frozen=True)
class SpanModels:
    """The models that are trained directly on hidden states."""

    lexical_vocabulary: Array
    selector: WordWeights | None
    finders: list[SpanFinder]
    """One for each of the profile's `tagger_groups`."""
    row_classifiers: dict[str, LinearModel]
    """For the labels within rows, by the slot's pointer."""

    def find(
        self, root: Slot, profile: Profile, words: Words, stated: StatedValues
    ) -> TextCandidates:
        batch = WordBatch([words], self.lexical_vocabulary)
        slots = {slot.pointer: slot for slot in root.walk()}

        def reader(pointer: str) -> CandidateReader:
            return CandidateReader(slots[pointer], profile.slots[pointer], words, stated)

        by_slot, absent = {}, {}
        if self.selector is not None:
            scores = SpanScores(batch, self.selector)
            for field, pointer in enumerate(profile.single_span_slots):
                by_slot[pointer] = reader(pointer).from_selector(scores, field)
                absent[pointer] = scores.absent_probability(field)
        for finder, group in zip(self.finders, profile.tagger_groups, strict=True):
            for pointer, spans in zip(group, finder.spans(batch, len(group)), strict=True):
                by_slot[pointer] = reader(pointer).from_finder(spans)
        return TextCandidates(words, stated, by_slot, absent)


@dataclass(frozen=True)
class Extractor:
    profile: Profile
    models: SpanModels
    linkers: dict[str, Ranker]
    """For each field of a row, by its pointer: ranks the spans that the field could take."""
    calibration: Calibration | None

    def extract(self, root: Slot, encoding: Encoding) -> Answer:
        """The slots that are not in the profile are `UNKNOWN`."""
        stated = StatedValues(encoding.text, self.profile.conventions)
        found = self.models.find(root, self.profile, Words(encoding), stated)
        assembly = Assembly(root, self.profile, self.linkers, self.models.row_classifiers, found)
        answer = assembly.answer()
        return self.calibration.apply(answer) if self.calibration else answer
