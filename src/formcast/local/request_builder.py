"""`RequestBuilder`: turns an output type, a prompt and options into a request for the engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from formcast.api.options import Options
from formcast.api.prompts import Prompt
from formcast.backends.protocol import Message
from formcast.chat.binding import Binding, bind, needs_format
from formcast.engine.detokenizer import Detokenizer, StopConditions
from formcast.engine.grammar_state import GrammarState
from formcast.engine.jump_forward import can_outgrow
from formcast.engine.loops import LoopDetector
from formcast.engine.request import Budget, GenerationRequest, Output, Usage
from formcast.engine.token_index import LEFT_CONTEXT
from formcast.engine.tokens import TokenPrompt
from formcast.errors import BudgetError, TokenRejected
from formcast.ir import Grammar, Reader
from formcast.ir.nodes import ANY_TEXT
from formcast.local.choices import spell
from formcast.local.context import Context, chat_context, context_of
from formcast.local.healing import Healing, healing_for
from formcast.local.loaded_model import LoadedModel
from formcast.masks import Matcher
from formcast.outputs import grammar_for
from formcast.outputs.quotes import with_source
from formcast.sampling import RngKey

MAX_SEARCHED_OPTIONS = 10_000
"""With more options than this, a greedy choice is made token by token, to spare tokenizing each."""

_FREE_TEXT = Grammar(ANY_TEXT)


class PreparedRequest(NamedTuple):
    """A request, and what its caller needs to read the output or to go on from it."""

    request: GenerationRequest
    reader: Reader
    options: Options
    healing: Healing
    restart: GenerationRequest | None = None
    """For a resumed output, where a retry begins: at the output's start, with its whole budget."""
    lacks_template: bool = False
    """Whether a chat model is asked for free text after a raw prompt with no chat markup."""
    followed_by: Callable[[Sequence[Message]], PreparedRequest] | None = None
    """For a chat, gives the same request with more messages after its prompt."""

    def changed(self, **changes: Any) -> PreparedRequest:
        restart = self.restart and replace(self.restart, **changes)
        return self._replace(request=replace(self.request, **changes), restart=restart)


class RequestBuilder:
    def __init__(self, model: LoadedModel, output_type: Any) -> None:
        self.grammar = grammar_for(output_type)
        self.reader = Reader() if self.grammar is None else self.grammar.reader
        self._model = model
        self._index = model.token_index
        self._spellings = cache(partial(spell, self.reader.choices() or (), index=self._index))

    def context(self, prompt: Prompt, options: Options) -> Context:
        return context_of(prompt, self._model, self.reader, options.chat_template_kwargs)

    def build(self, context: Context, options: Options) -> PreparedRequest:
        """A request at the start of its output. Raises if the prompt or the budget cannot work."""
        prepared = self._started(context, options)
        if context.chat is None:
            return prepared
        return prepared._replace(followed_by=partial(self._followed_by, context, options))

    def _followed_by(
        self, context: Context, options: Options, messages: Sequence[Message]
    ) -> PreparedRequest:
        assert context.chat is not None
        chat = context.chat.extended(messages)
        longer = chat_context(chat, chat.tokens(), self._model)
        return self._started(replace(longer, quotable=context.quotable), options)

    def _started(self, context: Context, options: Options) -> PreparedRequest:
        context.tokens_left(self._model)
        binding = self._bound(context)
        healing = healing_for(context, binding.grammar, options.heal, self._model)
        if healing.healed:
            # Healing is skipped if no legal token extends the last one, or if it does not fit.
            with suppress(BudgetError):
                prepared = self._build(context, binding, healing, options)
                matcher = prepared.request.start.grammar_state.matcher
                assert matcher is not None
                if can_outgrow(matcher, b"", healing.healed, self._index):
                    return prepared
        return self._build(context, binding, healing._replace(healed=b""), options)

    def resume(self, earlier: PreparedRequest, paused: Output, options: Options) -> PreparedRequest:
        """A request that goes on from an output that ran out of budget, with a new budget."""
        old = earlier.request
        context = Context(old.prompt.tokens + paused.tokens, old.prompt.source)
        most, least = self._budget(context, options), options.min_tokens
        budget = _budget_of(old.grammar, paused.length + most, paused.length + least, options)
        state = replace(paused.grammar_state.copy(), jumps="forced" in options.shortcuts)
        if old.grammar is not None and options.on_limit == "close":
            grammar = earlier.healing.before(old.grammar)
            state = replace(state, matcher=self._replayed_within(budget.most, grammar, paused))
        usage = Usage(prompt_tokens=len(context))
        start = replace(paused, grammar_state=state, usage=usage, finish=None)
        binding = Binding(old.grammar, earlier.reader)
        loops = self._loop_detector(binding, earlier.healing, old.prompt, options)
        settings = self._settings(binding, options)
        request = replace(old, start=start, budget=budget, loops=loops, choices=(), **settings)
        return earlier._replace(request=request, options=options, restart=None)

    def _bound(self, context: Context) -> Binding:
        """The type with this model's markers for tools and reasoning, and this prompt's quotes."""
        grammar, reader = self.grammar, self.reader
        if context.format is not None or needs_format(reader):
            format, ending = (
                context.format or self._model.chat_format(),
                context.ending(self._model),
            )
            grammar, reader = bind(grammar, format, context.place, ending)
        return Binding(grammar and with_source(grammar, context.quotable), reader)

    def _build(
        self, context: Context, binding: Binding, healing: Healing, options: Options
    ) -> PreparedRequest:
        grammar, reader = binding
        budget = self._budget(context, options)
        tokens = context.tokens[: len(context.tokens) - bool(healing.healed)]
        jumps, before = "forced" in options.shortcuts, tuple(tokens[-LEFT_CONTEXT:])
        state = GrammarState(self._index, None, jumps, before, openers=self._openers(binding))
        if grammar is not None:
            state = replace(state, matcher=self._matcher(healing.before(grammar), budget, options))
        elif healing.healed:
            matcher = Matcher(Healing(healing.healed).before(_FREE_TEXT), self._index.vocabulary)
            state = replace(state, matcher=matcher, free_after=len(healing.healed))
        detokenizer = Detokenizer(len(healing.healed), healing.optional_space)
        prompt = TokenPrompt(tokens, context.source, context.media)
        request = GenerationRequest(
            prompt=prompt,
            start=Output(state, detokenizer, Usage(prompt_tokens=len(context))),
            grammar=grammar,
            budget=_budget_of(grammar, budget, options.min_tokens, options),
            key=RngKey(),
            loops=self._loop_detector(binding, healing, prompt, options),
            **self._settings(binding, options),
        )
        request = self._with_choices(request, reader, healing, context.tokens_left(self._model))
        lacks_template = grammar is None and self._lacks_template(context)
        return PreparedRequest(request, reader, options, healing, lacks_template=lacks_template)

    def _lacks_template(self, context: Context) -> bool:
        is_raw = context.format is None and context.source is None and context.user_wrote_last
        # Control tokens after the start token mean that the user has applied a template.
        is_plain = is_raw and self._index.specials.isdisjoint(context.tokens[1:])
        return is_plain and self._model.backend.tokenizer.has_chat_template

    def _loop_detector(
        self, binding: Binding, healing: Healing, prompt: TokenPrompt, options: Options
    ) -> LoopDetector | None:
        """None for free text, or where the caller has asked for whatever fits in `max_tokens`."""
        if binding.grammar is None or (options.max_tokens and options.on_limit == "close"):
            return None
        return LoopDetector(
            healing.before(binding.grammar),
            self._index,
            prompt.source or prompt.tokens,
            self._model.context_length,
            skips_reasoning=binding.block is not None and binding.block.max_tokens is not None,
        )

    def _openers(self, binding: Binding) -> tuple[int, ...]:
        """The tokens that can open a tool call in a typed answer's place, the usual one first."""
        trigger = binding.rival_of_answer
        usual = self._index.encode_raw(trigger)[:1] if trigger else []
        if self._index.specials.issuperset(usual):
            return tuple(usual)
        starts = [trigger[:size] for size in range(1, len(trigger) + 1)]
        found = (
            self._index.find((lead + start).encode()) for start in starts for lead in ("", " ")
        )
        return (*usual, *(token for token in found if token is not None))

    def _settings(self, binding: Binding, options: Options) -> dict[str, Any]:
        """The fields of a request that do not depend on its prompt."""
        options.check_tokens(len(self._index.pieces))
        shown = [*options.stop_at, *binding.markers]
        hidden = self._hidden(shown) if binding.grammar is None else frozenset()
        block = binding.block
        reasoning = None if block is None else (block.start.lstrip(), block.end)
        return {
            "stops": StopConditions(options.stop_at, options.stop_when, reasoning, hidden),
            "sampling": options,
            "top_logprobs": options.top_logprobs if options.recorded else None,
            "beams": options.beams,
            # Beam search gives spare texts, to replace those that validators reject.
            "outputs": (options.samples or 1) + (options.retries or 0),
            "shortcuts": options.shortcuts,
            "batch_size": options.batch_size,
        }

    def _with_choices(
        self, request: GenerationRequest, reader: Reader, healing: Healing, left: int
    ) -> GenerationRequest:
        """A greedy choice gets its options' spellings, so that the likeliest whole one wins."""
        choices, sampling = reader.choices() or (), request.sampling
        steered = sampling.temperature > 0 or sampling.adjusts_logits or request.budget.least
        if steered or request.beams > 1 or not 1 < len(choices) <= MAX_SEARCHED_OPTIONS:
            return request
        heals, options = self._spellings(healing)
        if heals != bool(healing.healed) or any(len(it.tokens) > left for it in options.values()):
            return request
        return replace(request, choices=tuple(options.values()))

    def _hidden(self, shown: Sequence[str]) -> frozenset[int]:
        """The special tokens that free text leaves out: all that no string in `shown` spells."""
        specials, pieces = self._index.specials, self._index.pieces
        for text in shown:
            spelled = text.encode(errors="surrogatepass")
            specials = frozenset(token for token in specials if pieces[token] not in spelled)
        return specials

    def _budget(self, context: Context, options: Options) -> int:
        left = context.tokens_left(self._model)
        return min(options.max_tokens or left, left)

    def _matcher(self, grammar: Grammar, budget: int, options: Options) -> Matcher:
        vocabulary = self._index.vocabulary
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

    def _replayed_within(self, budget: int, grammar: Grammar, paused: Output) -> Matcher:
        try:
            return replayed(Matcher(grammar, self._index.vocabulary, budget), paused.tokens)
        except (BudgetError, TokenRejected):
            raise BudgetError(
                f"the paused output cannot be finished in {budget - paused.length:,} more tokens: "
                "raise max_tokens",
                paused.detokenizer.text,
            ) from None


def _budget_of(grammar: Grammar | None, most: int, least: int, options: Options) -> Budget:
    # Free text has nothing to close, so "close" only ends it with the finish reason "length".
    return Budget(most, least, options.on_limit or ("close" if grammar is None else "raise"))


def replayed(matcher: Matcher, tokens: Sequence[int]) -> Matcher:
    for token in tokens:
        matcher.accept(token)
    return matcher
