"""`Completer`: from a partial answer to a whole one, by prompting the model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from formcast.api.options import Options
from formcast.ir import Grammar
from formcast.tasks.alignment.stated_values import StatedValues, conventions_of
from formcast.tasks.answers.answer import UNKNOWN, Answer, Result
from formcast.tasks.answers.codecs import Codec, JsonCodec
from formcast.tasks.answers.containers import record_of
from formcast.tasks.examples import Examples
from formcast.tasks.generation.draft import Draft
from formcast.tasks.generation.grounding import drop_repeats, ground
from formcast.tasks.generation.merging import merge_drafts
from formcast.tasks.generation.names import NameSorter, NameTagger
from formcast.tasks.generation.quote_search import QuoteSearch, is_searchable
from formcast.tasks.generation.revision import revise
from formcast.tasks.generation.writer import Writer
from formcast.tasks.language_model import LanguageModel
from formcast.tasks.mentions import Conventions, conventions_of_text
from formcast.tasks.schema.description import paragraph
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.texts.documents import Document
from formcast.tasks.texts.parts import Part, split

# In tokens: the longest text that is read whole, and the size of a longer text's parts.
_LIST_TOKENS = 1536, 1024  # A model that writes a list from a longer text misses items.
_RECORD_TOKENS = 4096, 2048
_OTHER_PART_TOKENS = 2048  # A summary or a count needs the whole text, for as long as that fits.


class Completer:
    def __init__(
        self,
        model: LanguageModel,
        grammar: Grammar | None,
        codec: Codec,
        instructions: str,
        examples: Examples,
        *,
        scores_quotes: bool = True,
    ) -> None:
        self._model, self._grammar, self._codec, self._examples = model, grammar, codec, examples
        self.writer = Writer(model, grammar, codec, instructions, examples)
        self._root = root = Slot.of(codec.view)
        self._quote_search = self.name_sorter = None
        is_record = root.kind is Kind.RECORD and not root.may_be_absent
        if is_record and self.writer.is_plain_json and scores_quotes and (scorer := model.scorer):
            about = paragraph(instructions, codec.view.description)
            if quotes := [slot for slot in root.fields if is_searchable(slot)]:
                self._quote_search = QuoteSearch(model, scorer, quotes, about, examples)
            lists = [slot for slot in root.fields if slot.kind is Kind.SPANS and slot.item.is_quote]
            if len(lists) > 1 and model.state_reader:
                self.name_sorter = NameSorter(model, scorer, lists, about)

    def complete(
        self,
        documents: Sequence[Document],
        partials: Sequence[Answer],
        options: Options,
        name_tagger: NameTagger | None = None,
    ) -> list[Result]:
        """Fills in each `UNKNOWN` of the `partials`."""
        by_text = [*map(self._drafts, documents, partials)]
        drafts = [draft for text_drafts in by_text for draft in text_drafts]
        if self._quote_search:
            self._search_quotes(self._quote_search, drafts, options)
        written = self.writer.write(drafts, options)
        if isinstance(self._codec, JsonCodec):
            revise(written, self._root, self._model, options, rescore=self.writer.is_plain_json)
        for draft in written:
            ground(draft, self._codec)
            drop_repeats(draft, self._codec)
        if self.name_sorter and name_tagger:
            self.name_sorter.sort(name_tagger, drafts, options)
        return [merge_drafts(text_drafts, self._codec) for text_drafts in by_text]

    def generate(self, documents: Sequence[Document], options: Options) -> list[Result]:
        """Whole answers under the type's own masks. No later step changes their values."""
        by_text = [self._drafts(document, UNKNOWN) for document in documents]
        drafts = [draft for text_drafts in by_text for draft in text_drafts]
        for draft in self.writer.write(drafts, options, verbatim=True):
            ground(draft, self._codec)
        return [merge_drafts(text_drafts, self._codec) for text_drafts in by_text]

    def prompts(
        self, document: Document, partial: Answer, name_tagger: NameTagger | None = None
    ) -> list[str]:
        """The prompts that `complete` gives the model for one text."""
        render, search, prompts = self._model.render, self._quote_search, list[str]()
        for part in (part.document for part in self._parts(document)):
            known = partial
            if search and search.suits(part, known):
                prompts += map(render, search.prompts(part))
                # The writer's prompt depends on which values are known, not on what they are.
                found = {slot.pointer: Answer("") for slot in search.slots}
                known = known.filled_from(record_of(self._root, found))
            if not known.is_complete:
                prompts.append(render(self.writer.prompt(part, known), self._grammar))
            if self.name_sorter and name_tagger and part.is_plain_text:
                prompts += map(render, self.name_sorter.prompts(part))
        return prompts

    def _parts(self, document: Document) -> list[Part]:
        steps = (self.writer.prompter, self._quote_search, self.name_sorter)
        limit = min(step.max_text_tokens for step in steps if step)
        whole, size = limit, _OTHER_PART_TOKENS
        if any(slot.kind in (Kind.SPANS, Kind.ROWS) for slot in self._root.walk()):
            whole, size = _LIST_TOKENS
        elif self._root.kind is Kind.RECORD:
            whole, size = _RECORD_TOKENS
        count = self._model.count_tokens
        return split(document, count, whole=min(whole, limit), size=min(size, limit // 2))

    @cached_property
    def _conventions(self) -> Conventions:
        return conventions_of(self._examples, self._codec.view)

    def _drafts(self, document: Document, partial: Answer) -> list[Draft]:
        parts, conventions = self._parts(document), self._conventions
        if len(parts) > 1:
            # A 31/12 in one part shows how to read the 04/06 in another.
            conventions = conventions_of_text(document.text, conventions)
        return [
            Draft(part, StatedValues(part.document.text, conventions), _known_in(part, partial))
            for part in parts
        ]

    def _search_quotes(
        self, search: QuoteSearch, drafts: Sequence[Draft], options: Options
    ) -> None:
        drafts = [draft for draft in drafts if search.suits(draft.part.document, draft.known)]
        found = search.search((draft.part.document for draft in drafts), options)
        for draft, values in zip(drafts, found, strict=True):
            quotes = record_of(self._root, values).map_spans(draft.part.in_whole)
            draft.known = draft.known.filled_from(quotes)


def _known_in(part: Part, partial: Answer) -> Answer:
    """`partial` without the list items that the text states outside this part."""
    if isinstance(partial.content, dict):
        members = {key: _known_in(part, member) for key, member in partial.members}
        return replace(partial, content=members)
    if isinstance(partial.content, list):
        start, end = part.span
        inside = [i for i in partial.content if not i.spans or start <= min(i.spans)[0] < end]
        return replace(partial, content=inside)
    return partial
