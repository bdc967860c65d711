"""`Row`: one output as it grows. It plans what to ask the model, and takes in the answers."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from formcast.api.completion import FinishReason, Usage
from formcast.api.options import Options
from formcast.api.prompts import Context
from formcast.engine.cache import CacheHandle, Request
from formcast.engine.detokenizer import Detokenizer
from formcast.engine.grammar_state import GrammarState
from formcast.engine.prompt_lookup import AcceptanceStats, Drafter, DraftToken
from formcast.errors import FormcastError
from formcast.ir import Grammar
from formcast.sampling.rng import RngKey

MAX_POSITIONS = 24
"""The most logits that one row asks for in one pass."""


class Pick(NamedTuple):
    """A token that the sampler chose."""

    token: int
    logprob: float = 0.0
    score: float = 0.0
    """What beams are ranked by: `logprob`, after any repetition penalty."""
    displaced: bool = False
    """Whether the model's first choice here did not fit in the budget."""


@dataclass(frozen=True, slots=True, eq=False)
class Position:
    """A place where a row wants a token: its next, or one further on if `drafts` come true."""

    row: Row
    drafts: tuple[int, ...]
    cursor: GrammarState
    guess: DraftToken | None
    closing: bool
    """Whether the budget forbids tokens here that the grammar allows."""

    @property
    def index(self) -> int:
        return self.row.length + len(self.drafts)


@dataclass(slots=True, eq=False)
class Row:
    context: Context
    grammar: Grammar | None
    options: Options
    cursor: GrammarState
    transcript: Detokenizer
    tokens: list[int]
    """The context, less a healed token, and then the output."""
    start: int
    """Where the output starts in `tokens`."""
    limit: int
    """The length at which the output's budget is spent."""
    least: int
    """The length below which the output may not end, if it can go on."""
    usage: Usage
    hidden: frozenset[int]
    """The special tokens that are left out of the text."""
    resumable: bool = False
    """Whether a later call can go on from where the budget is spent."""
    dice: RngKey = RngKey(0)  # noqa: RUF009 (immutable)
    lease: CacheHandle = field(default_factory=CacheHandle)
    logprob: float = 0.0
    score: float = 0.0
    displaced: bool = False
    finish: FinishReason | None = None
    error: FormcastError | None = None
    restart: Row | None = None
    """For a resumed row, its output's start with the whole budget, from which a retry begins."""
    _drafter: Drafter | None = None

    @property
    def length(self) -> int:
        return len(self.tokens) - self.start

    @property
    def output(self) -> list[int]:
        return self.tokens[self.start :]

    @property
    def text(self) -> str:
        """What the caller may see: while more can follow, not what may begin a stop string."""
        open_ended = self.finish is None or (self.finish == "length" and self.resumable)
        text = self.transcript.text
        return text[: self.transcript.settled] if open_ended else text

    @property
    def temperature(self) -> float:
        # A greedy retry would only give the rejected text again.
        return self.options.temperature or float(self.dice.attempt > 0)

    @property
    def stopped_short(self) -> bool:
        """Whether the caller's stop came where the text is not valid."""
        if self.finish != "stop" or self.grammar is None:
            return False
        return not self.grammar.matches(self.transcript.text)

    def copy(self, lease: CacheHandle) -> Row:
        transcript, tokens = copy(self.transcript), self.tokens.copy()
        return replace(self, lease=lease, transcript=transcript, tokens=tokens, _drafter=None)

    def count(self, **more: int) -> None:
        sums = {name: getattr(self.usage, name) + number for name, number in more.items()}
        self.usage = replace(self.usage, **sums)

    def fail(self, error: FormcastError) -> None:
        self.finish, self.error = "error", error

    def plan(self, odds: AcceptanceStats, least_chance: float | None) -> list[Position]:
        """The next position, and those after it as far as they are forced or likely enough."""
        positions: list[Position] = []
        drafts: tuple[int, ...] = ()
        cursor, chance = self.cursor, 1.0
        while True:
            token, guess = cursor.forced, None
            if token is None and least_chance is not None:
                guess = self._guess(drafts, cursor)
                if guess is not None and (chance := chance * odds.chance(guess)) >= least_chance:
                    token = guess.token
            positions.append(Position(self, drafts, cursor, guess, cursor.closing))
            last = len(positions) == MAX_POSITIONS or self.length + len(positions) >= self.limit
            if token is None or last or self.options.beams > 1:
                return positions
            drafts, cursor = (*drafts, token), cursor.after(token)
            if cursor.must_end:
                return positions

    def request(self, plan: Sequence[Position]) -> Request:
        tokens = [*self.tokens, *plan[-1].drafts]
        return Request(self.lease, self.context.source, tokens, len(plan))

    def charge(self, request: Request, *, cut: bool) -> None:
        cached = 0 if self.usage.forward_passes else min(request.reused, self.usage.prompt_tokens)
        self.count(cached_tokens=cached, forward_passes=request.passes, cut_passes=cut)

    def advance(
        self, plan: Sequence[Position], picks: Sequence[Pick], odds: AcceptanceStats
    ) -> None:
        """Takes the picks in turn, for as long as they bear out the drafts."""
        drafts = plan[-1].drafts
        for place, (position, pick) in enumerate(zip(plan, picks, strict=True)):
            drafted = drafts[place : place + 1] == (pick.token,)
            self.take(pick, plan[place + 1].cursor if drafted else None)
            if position.guess is not None:
                odds.record(position.guess, pick.token)
                self.count(drafted_tokens=drafted)
            if self.finish or not drafted:
                break
        self.skip_ahead()

    def skip_ahead(self) -> None:
        """Goes as far as it can without the model. Forced tokens go in with the next pass."""
        self._check_finished()
        while not (self.finish or self.options.scored or self.length == self.limit):
            if (token := self.cursor.forced) is None:
                return
            self.take(Pick(token))

    def take(self, pick: Pick, cursor_after: GrammarState | None = None) -> None:
        self.displaced |= pick.displaced
        self.score += pick.score
        if self.cursor.ends_with(pick.token):
            self._end()
        elif self.length == self.limit:
            self._run_out()
        else:
            self.count(output_tokens=1, forced_tokens=self.cursor.forced is not None)
            self.logprob += pick.logprob
            self.tokens.append(pick.token)
            self.cursor = cursor_after or self.cursor.after(pick.token)
            if pick.token not in self.hidden:
                self.transcript.add(self.cursor.lexicon.pieces[pick.token])
            self._check_finished()

    def _guess(self, drafts: Sequence[int], cursor: GrammarState) -> DraftToken | None:
        if self._drafter is None:
            self._drafter = Drafter(cursor.lexicon)
        self._drafter.read([*(self.context.source or ()), *self.tokens])
        return self._drafter.guess(drafts, cursor)

    def _check_finished(self) -> None:
        if self.transcript.stopped:
            self.finish = "stop"
        elif self.cursor.must_end:
            self._end()
        elif self.length == self.limit and not self._last_word_matters:
            self._run_out()

    @property
    def _last_word_matters(self) -> bool:
        """Whether the outcome hangs on whether the model would end just where the budget does."""
        if self.options.on_limit == "raise":
            return self.cursor.can_end
        return self._closes and not self.displaced

    @property
    def _closes(self) -> bool:
        return self.options.on_limit == "close" and self.grammar is not None

    def _end(self) -> None:
        self.finish = "closed" if self.displaced else "complete"

    def _run_out(self) -> None:
        self.finish = "closed" if self._closes else "length"
