"""`GrammarState`: a place in the output, and what the grammar says about the next token."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from formcast.engine.jump_forward import forced_tokens
from formcast.engine.token_index import LEFT_CONTEXT, TokenIndex
from formcast.masks import Matcher


@dataclass(frozen=True, eq=False)
class GrammarState:
    """Immutable, so that drafts, beams and forks go on from one without copying or undoing."""

    lexicon: TokenIndex
    matcher: Matcher | None = None
    """`None` in free text."""
    forcing: bool = False
    before: tuple[int, ...] = ()
    """The last few tokens."""
    queued: tuple[int, ...] = ()
    """The rest of a run of forced tokens. A run is split once, wherever it is interrupted."""
    free_after: int | None = None
    """For healed free text, how many more bytes the matcher has a say in."""

    @property
    def forced(self) -> int | None:
        """The next token, if there is no choice about it."""
        return self._run[0] if self._run and self.allows(self._run[0]) else None

    @property
    def must_end(self) -> bool:
        return self.matcher is not None and self.matcher.must_end

    @property
    def can_end(self) -> bool:
        return self.matcher is None or self.matcher.can_end

    @property
    def closing(self) -> bool:
        return self.matcher is not None and self.matcher.closing

    def allows(self, token: int) -> bool:
        return self.matcher is None or self.matcher.allows(token)

    def ends_with(self, token: int) -> bool:
        """Whether `token` ends the output. A grammar may also name an end token as a part."""
        return token in self.lexicon.ends and self.can_end

    def after(self, token: int) -> GrammarState:
        if self.matcher is None:
            return self
        free_after = self.free_after
        if free_after is not None:
            free_after -= len(self.lexicon.pieces[token])
            if free_after <= 0:
                return GrammarState(self.lexicon)
        matcher = self.matcher.copy()
        matcher.accept(token)
        return replace(
            self,
            matcher=matcher,
            before=(*self.before, token)[-LEFT_CONTEXT:],
            queued=self._run[1:] if self._run[:1] == (token,) else (),
            free_after=free_after,
        )

    @cached_property
    def _run(self) -> tuple[int, ...]:
        if self.matcher is None or not self.forcing:
            return ()
        return self.queued or forced_tokens(self.matcher, self.before, self.lexicon)
