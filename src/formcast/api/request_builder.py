"""`RequestBuilder`: an output type for a model. It starts rows, and reads their values."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from formcast.api.completion import Completion, Usage
from formcast.api.options import Options
from formcast.api.prompts import Context, Prompt, context_of
from formcast.engine.cache import CacheHandle
from formcast.engine.detokenizer import Detokenizer
from formcast.engine.grammar_state import GrammarState
from formcast.engine.jump_forward import can_outgrow
from formcast.engine.sequence import Row
from formcast.engine.token_index import LEFT_CONTEXT
from formcast.errors import BudgetError, FormcastError, OutputError, TokenRejected
from formcast.ir import Grammar, Reader, Span
from formcast.ir.nodes import ANY_TEXT, Concat, Repeat
from formcast.masks import Matcher
from formcast.outputs import after_prompt, grammar_for

if TYPE_CHECKING:
    from formcast.api.model import Model

_FREE_TEXT = Grammar(ANY_TEXT)
_PROMPT_END = 16


class RequestBuilder:
    def __init__(self, model: Model, output_type: Any) -> None:
        self.grammar = grammar_for(output_type)
        self.reader = Reader() if self.grammar is None else self.grammar.reader
        self._backend = model.backend
        self._lexicon = model._lexicon

    def context(self, prompt: Prompt) -> Context:
        return context_of(prompt, self._backend, self.reader.tools())

    def start(self, context: Context, options: Options) -> Row:
        """A row at the start of its output. Raises if the prompt or the budget cannot work."""
        if healed := self.healed(context, options):
            # Healing is a courtesy: it gives way where it is of no use, or would not fit.
            with suppress(BudgetError):
                row = self._start(context, options, healed)
                assert row.cursor.matcher is not None
                if can_outgrow(row.cursor.matcher, b"", healed, self._lexicon):
                    return row
        return self._start(context, options, b"")

    def resume(self, paused: Row, options: Options, lease: CacheHandle) -> Row:
        """A copy of a row that ran out of budget, with a new budget."""
        row = paused.copy(lease)
        context = replace(row.context, tokens=row.tokens)
        row.options, row.finish, row.usage = options, None, Usage(prompt_tokens=len(context))
        row.limit = row.length + self._budget(context, options)
        row.least = row.length + options.min_tokens
        row.transcript.stop_at, row.transcript.stop_when = options.stop_at, options.stop_when
        row.hidden = self._hidden(options)
        row.cursor = replace(row.cursor, forcing="forced" in options.shortcuts)
        if row.grammar is not None and options.on_limit == "close":
            row.cursor = replace(row.cursor, matcher=self._replayed_within_budget(row))
        return row

    def healed(self, context: Context, options: Options) -> bytes:
        """The bytes of the prompt's last token, if it is to be generated again."""
        # The model would only choose its own token again, and a session would never move on.
        wanted = context.written and (context.last == " " if options.heal is None else options.heal)
        if not wanted or len(context.tokens) < 2 or context.tokens[-1] in self._lexicon.specials:
            return b""
        return self._lexicon.pieces[context.tokens[-1]]

    def may_lead(self, context: Context) -> bool:
        """Whether the output may begin with a space that is no part of its text."""
        stripped = self._backend.tokenizer.strips_leading_space and not context.last
        if (choices := self.reader.choices()) is not None:
            ambiguous = any(choice.startswith(" ") for choice in choices)
            return (stripped or context.wants_space) and not ambiguous
        return stripped and (self.grammar is None or b" " not in self.grammar.probe().next_bytes)

    def partial(self, row: Row, text: str) -> Any:
        if row.grammar is None or row.error is not None:
            return None
        return row.grammar.reader.partial(text, _spans(row))

    def complete(self, row: Row) -> Completion:
        assert row.finish is not None
        value, error, reasoning = None, row.error, None
        if error is None:
            try:
                spans = _spans(row)
                reasoning = None if row.grammar is None else row.grammar.reader.reasoning(spans)
                value = self._value(row, spans)
            except FormcastError as failure:
                error = failure
        logprob = row.logprob if row.options.logprobs else None
        text = row.text
        return Completion(text, row.finish, row.output, row.usage, reasoning, logprob, error, value)

    def _start(self, context: Context, options: Options, healed: bytes) -> Row:
        budget = self._budget(context, options)
        tokens = context.tokens[: len(context.tokens) - bool(healed)]
        grammar, may_lead = self.grammar, self.may_lead(context)
        cursor = GrammarState(
            self._lexicon,
            forcing="forced" in options.shortcuts,
            before=tuple(tokens[-LEFT_CONTEXT:]),
        )
        if grammar is not None:
            prompt_end = self._lexicon.spell(context.tokens[-_PROMPT_END:])
            grammar = after_prompt(grammar, prompt_end.decode(errors="ignore"))
            matcher = self._matcher(_led(grammar, healed, may_lead), budget, options)
            cursor = replace(cursor, matcher=matcher)
        elif healed:
            matcher = Matcher(_led(_FREE_TEXT, healed, False), self._lexicon.vocabulary)
            cursor = replace(cursor, matcher=matcher, free_after=len(healed))
        return Row(
            context=context,
            grammar=grammar,
            options=options,
            cursor=cursor,
            transcript=Detokenizer(options.stop_at, options.stop_when, len(healed), may_lead),
            tokens=tokens,
            start=len(tokens),
            limit=budget,
            least=options.min_tokens,
            usage=Usage(prompt_tokens=len(context)),
            hidden=self._hidden(options),
        )

    def _hidden(self, options: Options) -> frozenset[int]:
        """Free text leaves out the special tokens, but for those that a stop string spells."""
        if self.grammar is not None:
            return frozenset()
        specials, pieces = self._lexicon.specials, self._lexicon.pieces
        for stop in options.stop_at:
            spelled = stop.encode(errors="surrogatepass")
            specials = frozenset(token for token in specials if pieces[token] not in spelled)
        return specials

    def _budget(self, context: Context, options: Options) -> int:
        room = context.room(self._backend)
        return min(options.max_tokens or room, room)

    def _matcher(self, grammar: Grammar, budget: int, options: Options) -> Matcher:
        vocabulary = self._lexicon.vocabulary
        if options.on_limit == "pause":
            return Matcher(grammar, vocabulary)
        try:
            bounded = Matcher(grammar, vocabulary, budget)
        except BudgetError as error:
            if budget == options.max_tokens:
                raise
            raise BudgetError(
                f"the prompt leaves {budget:,} tokens of the model's context, which is too few "
                "for any valid output\nShorten it, or use a model with a longer context"
            ) from error
        return bounded if options.on_limit == "close" else Matcher(grammar, vocabulary)

    def _replayed_within_budget(self, row: Row) -> Matcher:
        assert row.grammar is not None
        healed = self._lexicon.spell(row.context.tokens[row.start :])
        grammar = _led(row.grammar, healed, self.may_lead(row.context))
        try:
            return self._replayed(grammar, row.output, row.limit)
        except (BudgetError, TokenRejected):
            raise BudgetError(
                f"the paused output cannot be finished in {row.limit - row.length:,} more tokens: "
                "raise max_tokens",
                row.text,
            ) from None

    def _replayed(self, grammar: Grammar, tokens: Sequence[int], budget: int | None) -> Matcher:
        matcher = Matcher(grammar, self._lexicon.vocabulary, budget)
        for token in tokens:
            matcher.accept(token)
        return matcher

    def _value(self, row: Row, spans: Sequence[Span]) -> Any:
        text = row.text
        if row.finish == "length" and row.options.on_limit == "raise":
            raise BudgetError(
                f"the output is not finished after {row.length:,} tokens: "
                'raise max_tokens, or use on_limit="close"',
                text,
            )
        if row.grammar is None:
            return text
        if row.finish == "length" and not (row.cursor.can_end and text == row.transcript.text):
            raise BudgetError("the output is paused, and has no value yet: call resume()", text)
        if row.stopped_short:
            raise OutputError(
                f"the output was stopped at {text[-40:]!r}, before it was valid\n"
                "Leave out stop_at and stop_when: the output type ends by itself",
                text,
            )
        if spans and row.transcript.cut:
            spans = self._replayed(row.grammar, self._lexicon.encode_raw(text), None).spans()
        return row.grammar.reader.value(text, spans)


def _spans(row: Row) -> Sequence[Span]:
    return () if row.cursor.matcher is None else row.cursor.matcher.spans()


def _led(grammar: Grammar, healed: bytes, may_lead: bool) -> Grammar:
    """`grammar` after a healed token's bytes and an optional space."""
    return _with_lead(grammar, healed, may_lead) if healed or may_lead else grammar


@lru_cache(maxsize=16)
def _with_lead(grammar: Grammar, healed: bytes, may_lead: bool) -> Grammar:
    return Grammar(Concat((healed, Repeat(b" ", 0, 1) if may_lead else b"", grammar.root)))
