"""`GeneratingSequence`: one output as it grows. It plans what to ask, and takes in the answers."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Self

from formcast.engine.cache import CacheHandle
from formcast.engine.grammar_state import GrammarState
from formcast.engine.loops import CHECK_EVERY
from formcast.engine.prompt_lookup import AcceptanceStats, Drafter, DraftToken
from formcast.engine.request import FinishReason, GenerationRequest, Output, Usage
from formcast.engine.sequence import Position, Sequence, Speculation, Verdict
from formcast.sampling import Penalties, Pick, Query

MAX_POSITIONS = 24
"""The most logits that one output asks for in one pass."""


class GeneratingSequence(Sequence):
    def __init__(
        self,
        request: GenerationRequest,
        handle: CacheHandle | None,
        fixed: tuple[int, ...] | None = None,
    ) -> None:
        """If `fixed` is given, the output is those tokens, and the model only scores them."""
        start, prompt = request.start, request.prompt
        super().__init__(replace(prompt, tokens=prompt.tokens + start.tokens), handle)
        self.request = request
        self.finish: FinishReason | None = None
        self._fixed = fixed
        self._state = start.grammar_state.copy()
        self._detokenizer = start.detokenizer
        self._picks = list(start.picks)
        self.cut_short = start.cut_short
        self._forced = self._drafted = 0
        self._repeats_from = request.budget.least
        """The loop check starts here. `min_tokens` or the grammar required any earlier repeats."""
        self._stats: AcceptanceStats | None = None
        self._drafter: Drafter | None = None
        self._penalties: Penalties | None = None
        if request.sampling.adjusts_logits:
            self._penalties = Penalties(request.sampling, prompt.tokens)
            for pick in self._picks:
                self._penalties.add(pick.token)

    @property
    def done(self) -> bool:
        return self.finish is not None or self.error is not None

    def output(self) -> Output:
        """The output so far. This takes the same time however long it is."""
        request, finish = self.request, "error" if self.error else self.finish
        more_can_follow = finish is None or (finish == "length" and request.budget.resumable)
        detokenizer, before = self._detokenizer, request.start.usage
        usage = Usage(
            prompt_tokens=before.prompt_tokens,
            cached_tokens=min(self.counts.cached_tokens, before.prompt_tokens),
            output_tokens=len(self._picks) - request.start.length,
            forced_tokens=self._forced,
            drafted_tokens=self._drafted,
            forward_passes=self.counts.forward_passes,
            cut_passes=self.counts.cut_passes,
        )
        return Output(
            grammar_state=self._state.copy(),
            detokenizer=detokenizer,
            usage=usage,
            history=self._picks,
            length=len(self._picks),
            visible=detokenizer.settled(request.stops)
            if more_can_follow
            else len(detokenizer.text),
            cut_short=self.cut_short,
            finish=finish,
            error=self.error,
        )

    def branch(self) -> Self:
        """A copy for another beam. It shares this sequence's handle until it is given its own."""
        other = copy(self)
        other.text = replace(self.text, tokens=self.text.tokens.copy())
        other.counts, other._picks = copy(self.counts), self._picks.copy()
        other._penalties = self._penalties and self._penalties.copy()
        other._drafter = None
        return other

    def plan(self, speculation: Speculation) -> list[Position]:
        """The next position, and those after it as far as they are forced or likely enough."""
        self._stats = speculation.stats
        tokens_left = self.request.budget.most - len(self._picks)
        most = min(speculation.positions, MAX_POSITIONS, tokens_left)
        positions: list[Position] = []
        drafts: tuple[int, ...] = ()
        state, chance = self._state, 1.0
        while True:
            draft, guess = self._known_token(state, len(drafts)), None
            if draft is None and (guess := self._guess(drafts, state, speculation)) is not None:
                chance *= speculation.stats.chance(guess)
                draft = guess.token if chance >= (speculation.least_chance or 0) else None
            position = self.position(state, drafts)._replace(guess=guess)
            if draft is None or len(positions) + 1 >= most:
                return [*positions, position]
            drafts, state = (*drafts, draft), state.after(draft)
            if self._must_end(state, len(drafts)):
                return [*positions, position]
            positions.append(position._replace(draft=draft))

    def position(self, state: GrammarState, drafts: tuple[int, ...] = ()) -> Position:
        """What to ask of the logits that come after `drafts`."""
        request, place = self.request, len(self._picks) + len(drafts)
        query = Query(
            request.sampling,
            request.key.ahead(place),
            None if self._penalties is None else self._penalties.after(drafts),
            token=None if self._fixed is None else self._fixed[place],
            top=request.top_logprobs,
        )
        recent = b""
        if request.grammar is not None and self._fixed is None:
            recent = state.index.spell(state.before[len(state.before) - min(place, 2) :])[-2:]
        return Position(query, state, may_end=place >= request.budget.least, recent=recent)

    def advance(self, plan: list[Position], verdicts: Iterator[Verdict]) -> None:
        for place, (position, (answer, cut_short)) in enumerate(zip(plan, verdicts, strict=True)):
            pick = answer.picks[0]
            drafted = position.draft == pick.token
            self.take(pick, cut_short, plan[place + 1].state if drafted else None)
            if position.guess is not None and self._stats is not None:
                self._stats.record(position.guess, pick.token)
                self._drafted += drafted
            if self.finish or not drafted:
                break
        self.jump_forward()

    def jump_forward(self) -> None:
        """Goes as far as it can without the model. Forced tokens go in with the next pass."""
        self._check_finished()
        if self.request.top_logprobs is not None or self.request.beams > 1:
            return
        while not self.finish and len(self._picks) < self.request.budget.most:
            if (token := self._known_token(self._state, 0)) is None:
                return
            self.take(Pick(token))

    def take(self, pick: Pick, cut_short: bool = False, after: GrammarState | None = None) -> None:
        """Adds a token, or ends. `after` is the grammar's state after it, if that is known."""
        token, stops = pick.token, self.request.stops
        self.cut_short |= cut_short
        if self._state.ends_with(token):
            self._end()
        elif len(self._picks) == self.request.budget.most:
            self._run_out()
        else:
            self._forced += self._state.forced is not None
            self._state = after or self._state.after(token)
            self._picks.append(pick)
            self.text.tokens.append(token)
            for follower in (self._penalties, self._drafter):
                if follower is not None:
                    follower.add(token)
            if token not in stops.hidden:
                self._detokenizer = self._detokenizer.after(self._state.index.pieces[token], stops)
            self._check_finished()
            if self.finish is None and len(self._picks) % CHECK_EVERY == 0:
                self._check_for_loop()

    def _known_token(self, state: GrammarState, ahead: int) -> int | None:
        """The token that must come `ahead` places from here, where the grammar is at `state`."""
        return state.forced if self._fixed is None else self._fixed[len(self._picks) + ahead]

    def _must_end(self, state: GrammarState, ahead: int) -> bool:
        if self._fixed is None:
            return state.must_end
        return len(self._picks) + ahead == len(self._fixed)

    def _guess(
        self, drafts: tuple[int, ...], state: GrammarState, speculation: Speculation
    ) -> DraftToken | None:
        if speculation.least_chance is None or "drafts" not in self.request.shortcuts:
            return None
        if self._drafter is None:
            self._drafter = Drafter(state.index, [*(self.text.source or ()), *self.text.tokens])
        return self._drafter.guess(drafts, state)

    def _check_for_loop(self) -> None:
        loops, detokenizer = self.request.loops, self._detokenizer
        if loops is None or self._fixed is not None:
            return
        if loops.skips_reasoning and detokenizer.answer is None:
            self._repeats_from = max(self._repeats_from, len(self._picks))
            return
        tokens = self.text.tokens[len(self.request.prompt.tokens) :]
        self._repeats_from = loops.check(tokens, self._repeats_from, detokenizer.text)

    def _check_finished(self) -> None:
        if self._detokenizer.stopped:
            self.finish = "stop"
        elif self._must_end(self._state, 0):
            self._end()
        elif len(self._picks) == self.request.budget.most and not self._needs_end_token:
            self._run_out()

    @property
    def _needs_end_token(self) -> bool:
        """Whether one more pass must show if the model would have ended right at the budget."""
        if self.request.budget.on_limit == "raise":
            return self._state.can_end
        return self._closes and not self.cut_short

    @property
    def _closes(self) -> bool:
        return self.request.budget.on_limit == "close" and self.request.grammar is not None

    def _end(self) -> None:
        self.finish = "closed" if self.cut_short else "complete"

    def _run_out(self) -> None:
        self.finish = "closed" if self._closes else "length"
