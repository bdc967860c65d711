"""`GrammarState`: a place in the output, and what the grammar says about the next token."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from formcast.engine.jump_forward import forced_tokens
from formcast.engine.token_index import LEFT_CONTEXT, TokenIndex
from formcast.masks import Matcher


@dataclass(frozen=True, slots=True, eq=False)
class GrammarState:
    """Immutable, so that drafts, beams and forks go on from one without copying or undoing."""

    index: TokenIndex
    matcher: Matcher | None = None
    """`None` in free text."""
    jumps: bool = False
    """Whether to look for forced tokens."""
    before: tuple[int, ...] = ()
    """The last few tokens."""
    free_after: int | None = None
    """For healed free text, how many healed bytes are left. After them it needs no matcher."""
    openers: tuple[int, ...] = ()
    """The tokens that open a tool call, where a typed answer may come in the call's place."""
    _run: tuple[int, ...] | None = field(default=None, repr=False)
    """The forced tokens ahead, once computed. Later states inherit them, and so their split."""

    @property
    def forced(self) -> int | None:
        """The next token, if there is no choice about it."""
        run = self._forced_run()
        return run[0] if run and self.allows(run[0]) else None

    @property
    def must_end(self) -> bool:
        return self.matcher is not None and self.matcher.must_end

    @property
    def can_end(self) -> bool:
        return self.matcher is None or self.matcher.can_end

    @property
    def closing(self) -> bool:
        """Whether the budget forbids tokens here that the grammar allows."""
        return self.matcher is not None and self.matcher.closing

    def allows(self, token: int) -> bool:
        return self.matcher is None or self.matcher.allows(token)

    def ends_with(self, token: int) -> bool:
        """Whether `token` ends the output. A grammar may also name an end token as a part."""
        return token in self.index.ends and self.can_end

    def after(self, token: int) -> GrammarState:
        if self.matcher is None:
            return self
        free_after = self.free_after
        if free_after is not None:
            free_after -= len(self.index.pieces[token])
            if free_after <= 0:
                return GrammarState(self.index)
        matcher = self.matcher.copy()
        matcher.accept(token)
        before, run = (*self.before, token)[-LEFT_CONTEXT:], self._run or ()
        rest = run[1:] if run[:1] == (token,) else ()
        return GrammarState(
            self.index, matcher, self.jumps, before, free_after, self.openers, rest or None
        )

    def copy(self) -> GrammarState:
        """The same state for another thread, since a matcher serves one at a time."""
        return self if self.matcher is None else replace(self, matcher=self.matcher.copy())

    def _forced_run(self) -> tuple[int, ...]:
        if self.matcher is None or not self.jumps:
            return ()
        run = self._run
        if run is None:
            run = forced_tokens(self.matcher, self.before, self.index)
            object.__setattr__(self, "_run", run)
        return run
