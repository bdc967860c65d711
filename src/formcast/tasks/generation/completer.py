"""`Completer`: from a partial answer to a whole one, by prompting the model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from formcast.api.completion import Completion
from formcast.api.options import Options
from formcast.api.prompts import Prompt
from formcast.engine.request import Usage
from formcast.errors import BudgetError, GrammarError
from formcast.ir import Grammar
from formcast.outputs.quotes import Unwrapped
from formcast.replies.reasoning import ReasoningReader
from formcast.tasks.alignment.aligner import align
from formcast.tasks.alignment.stated_values import StatedValues, conventions_of
from formcast.tasks.answers.answer import UNKNOWN, Answer, Result, total_usage
from formcast.tasks.answers.codecs import CallsCodec, Codec, JsonCodec
from formcast.tasks.answers.containers import record_of
from formcast.tasks.examples import Examples
from formcast.tasks.generation import revision
from formcast.tasks.generation.grounding import before_loop, grounded, without_repeats
from formcast.tasks.generation.merging import merged
from formcast.tasks.generation.names import NameSorter, NameTagger
from formcast.tasks.generation.pinning import filled, pinned_grammar, within_span
from formcast.tasks.generation.quote_search import QuoteSearch, is_searchable
from formcast.tasks.generation.writer import Writer, Written
from formcast.tasks.language_model import LanguageModel, Request
from formcast.tasks.mentions import Conventions, conventions_of_text
from formcast.tasks.schema.description import paragraph
from formcast.tasks.schema.slots import Kind, Slot
from formcast.tasks.schema.view import SchemaView
from formcast.tasks.texts.documents import Document
from formcast.tasks.texts.parts import Part, split

_LIST_TOKENS = 1536, 1024
"""The longest text that is read whole, and the size of a longer one's parts, if there are lists to
find. A model that writes a list from a longer text misses items."""
_RECORD_TOKENS = 4096, 2048
_OTHER_PART_TOKENS = 2048
"""Any other answer, such as a summary or a count, needs the whole text for as long as that fits."""


@dataclass(slots=True)
class _Draft:
    """The work on one part of one text."""

    part: Part
    stated: StatedValues
    known: Answer
    """Its spans count from the start of the whole text."""
    prompt: Prompt = ""
    written: Written | None = None
    answer: Answer = UNKNOWN
    """What was written, as it is mended. Its spans count from the start of the part."""
    replies: list[Completion] = field(default_factory=list)
    is_pinned: bool = False
    """Whether it is written under a grammar of its own, and not under the type's."""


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
        self._writer = Writer(model, grammar, codec, instructions, examples)
        self._root = root = Slot.of(codec.view)
        reasons = grammar is not None and isinstance(grammar.reader, ReasoningReader)
        self._is_plain_json = isinstance(codec, JsonCodec) and not reasons
        self._quote_search = self.name_sorter = None
        is_record = root.kind is Kind.RECORD and not root.may_be_absent and self._is_plain_json
        if is_record and scores_quotes and (scorer := model.scorer):
            about = paragraph(instructions, codec.view.description)
            if quotes := [slot for slot in root.fields if is_searchable(slot)]:
                self._quote_search = QuoteSearch(model, scorer, quotes, about, examples)
            lists = [it for it in root.fields if it.kind is Kind.SPANS and it.item.is_quote]
            if len(lists) > 1 and model.state_reader:
                self.name_sorter = NameSorter(model, scorer, lists, about)

    def prompts(self, document: Document, partial: Answer) -> list[str]:
        """Where `partial` is not `UNKNOWN`, only its shape matters."""
        model, rendered = self._model, list[str]()
        for part in self._parts(document):
            known = partial
            if self._quote_search and self._searches(part.document, known):
                rendered += map(model.render, self._quote_search.prompts(part.document))
                searched = (slot.pointer for slot in self._root.fields if is_searchable(slot))
                known = filled(known, record_of(self._root, dict.fromkeys(searched, Answer(""))))
            if not known.is_complete:
                rendered.append(
                    model.render(self._writer.prompt(part.document, known), self._grammar)
                )
            if self.name_sorter and self._sorts_names(part.document, known):
                rendered += map(model.render, self.name_sorter.prompts(part.document))
        return rendered

    def complete(
        self,
        documents: Sequence[Document],
        partials: Sequence[Answer],
        options: Options,
        names: NameTagger | None = None,
    ) -> list[Result]:
        by_text = [*map(self._drafts, documents, partials)]
        drafts = [draft for its in by_text for draft in its]
        self._search_quotes(drafts, options)
        self._write(drafts, options, exact=False)
        self._revise([draft for draft in drafts if draft.written], options)
        if self.name_sorter and names:
            self._sort_names(self.name_sorter, names, drafts, options)
        return [*map(self._result, by_text)]

    def generate(self, documents: Sequence[Document], options: Options) -> list[Result]:
        """Whole answers under the type's own masks, which no later step changes."""
        by_text = [self._drafts(document, UNKNOWN) for document in documents]
        drafts = [draft for its in by_text for draft in its]
        self._write(drafts, options, exact=True)
        for draft in (draft for draft in drafts if draft.written):
            draft.answer = self._grounded(draft.answer, draft)
        return [*map(self._result, by_text)]

    def prompt(self, document: Document) -> Prompt:
        return self._writer.prompt(document)

    def _parts(self, document: Document) -> list[Part]:
        readers = (self._writer.prompter, self._quote_search, self.name_sorter)
        room = min(reader.max_text_tokens for reader in readers if reader)
        whole, size = room, _OTHER_PART_TOKENS
        if any(slot.kind in (Kind.SPANS, Kind.ROWS) for slot in self._root.walk()):
            whole, size = _LIST_TOKENS
        elif self._root.kind is Kind.RECORD:
            whole, size = _RECORD_TOKENS
        count = self._model.count_tokens
        return split(document, count, whole=min(whole, room), size=min(size, room // 2))

    @cached_property
    def _conventions(self) -> Conventions:
        return conventions_of(self._examples, self._codec.view)

    def _drafts(self, document: Document, partial: Answer) -> list[_Draft]:
        parts = self._parts(document)
        conventions = self._conventions
        if len(parts) > 1:
            # What the whole text shows of its conventions holds for each part.
            shown = conventions_of_text(document.text)
            conventions = Conventions(
                conventions.decimal_mark or shown.decimal_mark,
                conventions.date_order or shown.date_order,
            )
        return [
            _Draft(
                part,
                StatedValues(part.document.text, conventions),
                within_span(partial, *part.span),
            )
            for part in parts
        ]

    def _searches(self, document: Document, known: Answer) -> bool:
        quotes = (slot for slot in self._root.fields if is_searchable(slot))
        is_open = known is UNKNOWN or all(known.select(it.pointer) == [UNKNOWN] for it in quotes)
        # In a page, the search takes three times as long as writing, and does no better.
        return is_open and document.is_short and bool(document.text.strip()) and not document.images

    def _sorts_names(self, document: Document, known: Answer) -> bool:
        lists = (slot for slot in self._root.fields if slot.kind is Kind.SPANS)
        is_open = known is UNKNOWN or all(known.select(it.pointer) == [UNKNOWN] for it in lists)
        return is_open and bool(document.text.strip()) and not document.images

    def _search_quotes(self, drafts: Sequence[_Draft], options: Options) -> None:
        if self._quote_search is None:
            return
        drafts = [draft for draft in drafts if self._searches(draft.part.document, draft.known)]
        found = self._quote_search.search((draft.part.document for draft in drafts), options)
        for draft, values in zip(drafts, found, strict=True):
            draft.known = filled(draft.known, _in_whole(record_of(self._root, values), draft.part))

    def _write(self, drafts: Sequence[_Draft], options: Options, *, exact: bool) -> None:
        options = replace(options, logprobs=True, progress=False)
        while drafts := [draft for draft in drafts if not draft.known.is_complete]:
            replies = self._model.generate([self._request(it, exact) for it in drafts], options)
            for draft, reply in zip(drafts, replies, strict=True):
                draft.replies.append(reply.completion)
                if written := self._writer.read(reply):
                    draft.written, draft.answer = written, self._aligned(written.answer, draft)
            drafts = [it for it in drafts if self._is_plain_json and not exact and self._rescue(it)]

    def _rescue(self, draft: _Draft) -> bool:
        """Prepares another try at an output that spent its budget on repeats or on white space."""
        error, view = draft.replies[-1].error, self._codec.view
        if not isinstance(error, BudgetError):
            return False
        if start := before_loop(error.text, view, draft.stated):
            start = _in_whole(grounded(start, view, draft.stated), draft.part)
            known, draft.known = draft.known, filled(draft.known, start)
            return draft.known != known
        is_padded = 2 * len("".join(error.text.split())) < len(error.text)
        if is_padded and len(draft.replies) == 1 and not draft.is_pinned:
            draft.is_pinned = True
            return True
        return False

    def _request(self, draft: _Draft, exact: bool) -> Request:
        document, pinned = draft.part.document, None
        if draft.is_pinned or draft.known is not UNKNOWN:
            pinned = pinned_grammar(draft.known, self._codec.view)
        draft.is_pinned = pinned is not None
        draft.prompt = self._writer.prompt(document, draft.known if pinned else UNKNOWN)
        source = document.text if exact else Unwrapped(document.text)
        return Request(draft.prompt, pinned or self._grammar, source or None, document.seed)

    def _views(self, answer: Answer) -> dict[str, SchemaView]:
        """The JSON within an answer, by its pointer: all of it, or each call's arguments."""
        codec = self._codec
        if isinstance(codec, CallsCodec) and codec.is_calls(calls := answer.value):
            return {f"/{n}/arguments": codec.tools[it["name"]].view for n, it in enumerate(calls)}
        inner = codec.answer if isinstance(codec, CallsCodec) else codec
        return {"": inner.view} if isinstance(inner, JsonCodec) else {}

    def _aligned(self, answer: Answer, draft: _Draft) -> Answer:
        views = self._views(answer).items()
        return answer.updated({p: align(answer.select(p)[0], it, draft.stated) for p, it in views})

    def _grounded(self, answer: Answer, draft: _Draft) -> Answer:
        if draft.part.document.images and not draft.part.document.text:
            return answer
        views = self._views(answer).items()
        return answer.updated(
            {p: grounded(answer.select(p)[0], it, draft.stated) for p, it in views}
        )

    def _revise(self, drafts: Sequence[_Draft], options: Options) -> None:
        doubts = [(draft, doubt) for draft in drafts for doubt in self._doubts(draft)]
        scorer = self._model.scorer if self._is_plain_json else None
        asked = [n for n, (_, doubt) in enumerate(doubts) if scorer and len(doubt.options) > 1]
        logprobs = {}
        if scorer and asked:
            questions = (
                revision.question_for(
                    doubt, it.written.json_text, it.written.answer, it.prompt, scorer
                )
                for it, doubt in map(doubts.__getitem__, asked)
                if it.written and it.written.json_text
            )
            scores = scorer.score(questions, options)
            logprobs = {n: [*map(sum, it)] for n, it in zip(asked, scores, strict=True)}
        for n, (draft, doubt) in enumerate(doubts):
            chosen = revision.resolved(doubt, logprobs.get(n))
            if self._model.scorer is None:
                # Nothing has scored the new value, so it is no surer than the one that it replaces.
                [written] = draft.answer.select(doubt.pointer)
                chosen = replace(chosen, confidence=written.confidence)
            draft.answer = draft.answer.updated({doubt.pointer: chosen})
        for draft in drafts:
            draft.answer = self._grounded(draft.answer, draft)
            if isinstance(self._codec, JsonCodec) and not _has_rows(draft.known):
                draft.answer = without_repeats(draft.answer, self._codec.view)

    def _doubts(self, draft: _Draft) -> list[revision.Doubt]:
        """An image may state what its text does not."""
        if not isinstance(self._codec, JsonCodec) or draft.part.document.images:
            return []
        known = {pointer for pointer, leaf in draft.known.leaves() if leaf is not UNKNOWN}
        doubts = revision.doubts_in(draft.answer, self._root, draft.stated)
        return [doubt for doubt in doubts if doubt.pointer not in known]

    def _sort_names(
        self, sorter: NameSorter, tagger: NameTagger, drafts: Sequence[_Draft], options: Options
    ) -> None:
        drafts = [
            it
            for it in drafts
            if _has_answer(it) and it.part.document.text.strip() and not it.part.document.images
        ]
        # Lists that were cut off at a loop are known already, and are sorted with the rest.
        written = [_in_part(self._part_answer(draft), draft.part) for draft in drafts]
        documents = [draft.part.document for draft in drafts]
        for draft, answer in zip(
            drafts, sorter.sort(tagger, documents, written, options), strict=True
        ):
            draft.known = _in_whole(answer, draft.part)

    def _part_answer(self, draft: _Draft) -> Answer:
        return filled(draft.known, _in_whole(draft.answer, draft.part))

    def _result(self, drafts: Sequence[_Draft]) -> Result:
        replies = [reply for draft in drafts for reply in draft.replies]
        usage = total_usage([Usage(), *(reply.usage for reply in replies)])
        failed = [draft.replies[-1] for draft in drafts if not _has_answer(draft)]
        # A part may have nothing that a required quote could be. Any other fault is the text's.
        fatal = [it for it in failed if not isinstance(it.error, GrammarError)]
        if fatal or len(failed) == len(drafts):
            [done, *_] = fatal or failed
            return Result(UNKNOWN, usage, done.error, done.finish_reason, done)

        answers = [self._part_answer(draft) for draft in drafts if _has_answer(draft)]
        if self._codec.is_free_text and len(answers) > 1:
            text = "\n\n".join(answer.content for answer in answers)
            answer = Answer(text, min(answer.confidence for answer in answers))
        else:
            answer = merged(answers, self._codec.view)
        [first, *others] = drafts
        written = None if others or first.is_pinned else first.written
        is_verbatim = written is not None and written.answer.value == answer.value
        is_closed = any(reply.finish_reason == "closed" for reply in replies)
        return Result(
            answer,
            usage,
            finish_reason="closed" if is_closed else "complete",
            generation=replies[-1] if is_verbatim else None,
            reasoning=paragraph(*(reply.reasoning for reply in replies)) or None,
            is_scored=all(reply.tokens is not None for reply in replies if reply.error is None),
        )


def _has_answer(draft: _Draft) -> bool:
    return draft.written is not None or draft.known.is_complete


def _has_rows(known: Answer) -> bool:
    """Whether it has a list that is written item for item, so that none may be dropped."""
    if isinstance(known.content, list):
        return not known.is_complete
    return any(_has_rows(member) for _, member in known.members)


def _in_whole(answer: Answer, part: Part) -> Answer:
    leaves = ((pointer, leaf, leaf.span) for pointer, leaf in answer.leaves() if leaf.span)
    return answer.updated({p: replace(it, span=part.in_whole(span)) for p, it, span in leaves})


def _in_part(answer: Answer, part: Part) -> Answer:
    leaves = ((pointer, leaf, leaf.span) for pointer, leaf in answer.leaves() if leaf.span)
    return answer.updated({p: replace(it, span=part.in_part(span)) for p, it, span in leaves})
