"""From the positions of a pass to the sampler's queries, and from its answers back.

A mask must not change an answer more than the grammar needs, so a position may ask more than once:

- After a digit, the model first chooses with every token that would leave the number let in. If it
  writes "1989" and wants a comma, the number has ended, though the grammar has no comma there: the
  second query picks among the ways out that it has. A plain mask would leave only digits likely.
- Between a tool call and a typed answer, the model first chooses with no mask. If it wants to say
  "It is 21 degrees", it wants no call: the second query picks among the answer's first tokens. A
  plain mask would weigh two unlikely tokens, and the model would often call the tool for ever.
- Near the end of the budget, it first chooses as if there were none. That is how an output knows
  that it was closed early.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from formcast.engine.grammar_state import GrammarState
from formcast.engine.sequence import Position, Verdict
from formcast.engine.token_index import TokenIndex, has_token
from formcast.errors import broken_numbers
from formcast.sampling import Answer, Mask, Query

# Computing only some logits copies their rows of the output head, which pays only for a few.
_LARGEST_CUT = 1 / 8


class MaskedPosition(NamedTuple):
    position: Position
    query: Query
    """With the grammar's mask, or a wider one."""
    allowed: Mask | None = None
    leaving: Query | None = None
    """What to pick if `query` picks a token that is not `allowed`."""
    fitting: Query | None = None
    """What to pick if the model's choice does not fit in the budget."""

    @property
    def queries(self) -> list[Query]:
        return [query for query in (self.query, self.leaving, self.fitting) if query is not None]

    def verdict(self, answers: Sequence[Answer]) -> Verdict:
        """Takes an answer for each of `queries`."""
        wanted = answers[0]
        if wanted.broken:
            raise broken_numbers("logits")
        if self.leaving is not None and self.allowed is not None:
            wanted = wanted if has_token(self.allowed, wanted.picks[0].token) else answers[1]
        if self.fitting is None or self.position.state is None:
            return Verdict(wanted)
        fitting = answers[-1]
        if not self.position.state.allows(wanted.picks[0].token):
            return Verdict(fitting if fitting.picks else Answer(wanted.picks[:1]), cut_short=True)
        return Verdict(fitting if self.query.best else wanted)


def masked(position: Position) -> MaskedPosition:
    query, state = position.query, position.state
    if state is None or (state.matcher is None and position.may_end):
        return MaskedPosition(position, query)
    if (forced := state.forced) is not None and query.token in (None, forced):
        return MaskedPosition(position, query._replace(mask=state.index.mask_of([forced])))
    closing = state.closing
    allowed = _mask(state, position.may_end, within_budget=not closing)
    fitting = query._replace(mask=_mask(state, position.may_end, True)) if closing else None
    if not query.best and (others := _other_than_call(state, allowed)) is not None:
        return MaskedPosition(position, query, allowed, query._replace(mask=others), fitting)
    ways_out = None if query.best else _ways_out_of_number(position.recent, allowed, state.index)
    if ways_out is None:
        return MaskedPosition(position, query._replace(mask=allowed), fitting=fitting)
    wider = query._replace(mask=allowed | ~state.index.digit_mask)
    return MaskedPosition(position, wider, allowed, query._replace(mask=ways_out), fitting)


def verdicts(plan: Sequence[MaskedPosition], answers: Sequence[Answer]) -> Iterator[Verdict]:
    """Lazily, so that NaN after a wrong draft fails nothing."""
    start = 0
    for position in plan:
        end = start + len(position.queries)
        yield position.verdict(answers[start:end])
        start = end


def allowed_ids(queries: Sequence[Query], width: int) -> NDArray[np.intp] | None:
    """The only tokens whose logits the queries need, if they are few."""
    masks = [query.mask for query in queries if query.mask is not None and query.top is None]
    if not masks or len(masks) < len(queries):
        return None
    bits = np.unpackbits(np.bitwise_or.reduce(masks).view(np.uint8), bitorder="little")[:width]
    return np.flatnonzero(bits) if 0 < np.count_nonzero(bits) <= _LARGEST_CUT * width else None


def _mask(state: GrammarState, may_end: bool, within_budget: bool) -> Mask:
    mask = np.full(state.index.vocabulary.mask_words, -1, np.int32)
    if state.matcher is not None:
        (state.matcher.fill_mask if within_budget else state.matcher.fill_grammar_mask)(mask.data)
    if may_end or not state.can_end:
        return mask
    # `min_tokens` holds the end tokens back only where something else is allowed.
    going_on: Mask = mask & ~state.index.end_mask
    return going_on if going_on.any() else mask


def _other_than_call(state: GrammarState, allowed: Mask) -> Mask | None:
    """The allowed tokens that open no call, if one could open here and they are few."""
    if not state.openers or not has_token(allowed, state.openers[0]):
        return None
    others: Mask = allowed & ~state.index.mask_of(state.openers)
    count = np.count_nonzero(np.unpackbits(others.view(np.uint8)))
    # Within a string, such a token is only more text.
    return others if 0 < count < len(state.index.pieces) // 2 else None


def _ways_out_of_number(recent: bytes, allowed: Mask, index: TokenIndex) -> Mask | None:
    """The allowed tokens that end the number in `recent`, if the grammar lets it go on too."""
    after_point = recent[:1].isdigit() and recent[1:] == b"."
    if not (after_point or recent[-1:].isdigit()):
        return None
    others: Mask = allowed & ~index.digit_mask
    if after_point:
        # The point of "42." ended a sentence, and the nearest number is 42.0.
        zero = index.find(b"0")
        needs_digit = zero is not None and has_token(allowed, zero) and not others.any()
        return index.mask_of([zero]) if zero is not None and needs_digit else None
    if not others.any() or np.array_equal(others, allowed):
        return None
    ending: Mask = others & ~index.starting_with(b".eE")
    return ending if ending.any() else others
