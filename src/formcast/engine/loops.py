"""`LoopDetector`: tells an output that has fallen into a loop from one that repeats for a reason.

A greedy model that has written `"n/a", ` a few times goes on until the context ends. An output is
in a loop if its last tokens are one *unit* over and over, for longer than all of these explain:

- Chance: any output may repeat itself for `_LEAST_TOKENS` tokens.
- The prompt: if it has "pen" 300 times, a row with "pen" may come 300 times more.
- The grammar: while `minItems` or a regex's count still asks for more, the repeats do not count.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high

from formcast.engine.token_index import TokenIndex
from formcast.errors import BudgetError, TokenRejected
from formcast.ir import Grammar
from formcast.masks import Matcher

CHECK_EVERY = 64
"""How many tokens an output grows between two checks."""

_LEAST_TOKENS = 768
_LEAST_REPEATS = 6
_LONGEST_UNIT = 1024
_SHORT_UNIT = 8
"""A unit of up to this many tokens may be the answer to any one item of a list in the prompt."""

_JSON_KEY = re.compile(r'"[^"]*"\s*:')
_WORD = re.compile(r"\w+")


@dataclass(frozen=True, slots=True)
class LoopDetector:
    grammar: Grammar
    """What the output's tokens follow, with any healed bytes in front."""
    index: TokenIndex
    prompt: Sequence[int]
    context_length: int
    skips_reasoning: bool = False
    """Whether the reasoning has a cap of its own, which ends a loop there."""

    def check(self, tokens: list[int], start: int, text: str) -> int:
        """Raises if `tokens[start:]` end in a loop. Gives the `start` for the next check."""
        period = _period(tokens) if len(tokens) - start >= _LEAST_TOKENS else None
        if period is None:
            return start
        unit = self.index.spell(tokens[-period:]).decode(errors="ignore")
        run = max(_LEAST_TOKENS, _LEAST_REPEATS * period) + period * self._prompted(unit, period)
        if run > len(tokens) - start or tokens[period - run :] != tokens[-run:-period]:
            return start
        earlier = tokens[: -(run // period // 2) * period]
        if self._tokens_to_finish(tokens) < self._tokens_to_finish(earlier):
            return len(tokens)
        shown = unit if len(unit) <= 60 else f"{unit[:60]}..."
        raise BudgetError(
            f"the output has fallen into a loop: it repeats {shown!r} {run // period:,} times\n"
            "Bound the type, as with max_length, or try a repetition_penalty or another prompt. "
            'If the repeats are meant, give max_tokens and on_limit="close"',
            text,
        )

    def _prompted(self, unit: str, period: int) -> int:
        """How many repeats of `unit` the prompt could account for."""
        if period <= _SHORT_UNIT:
            # Items have a separator, so there are no more of them than of the commonest token.
            return max(Counter(self.prompt).values())
        prompt = self.index.spell(self.prompt).decode(errors="ignore").casefold()
        counts = Counter(_WORD.findall(prompt))
        # The unit may start in the middle of a word or a key. The second of three is whole.
        words = _WORD.findall(_JSON_KEY.sub(" ", 3 * unit.casefold()))
        found = [counts[word] for word in words[len(words) // 3 : -(len(words) // 3)]]
        # A row with none of the prompt's words, such as {"paid": false}, may stand for a line.
        return median_high([count for count in found if count] or [prompt.count("\n")])

    def _tokens_to_finish(self, tokens: list[int]) -> int:
        """The fewest more tokens that make the output valid."""

        def can_finish(more: int) -> bool:
            try:
                matcher = Matcher(self.grammar, self.index.vocabulary, len(tokens) + more)
                for token in tokens:
                    matcher.accept(token)
            except (BudgetError, TokenRejected):
                return False
            return True

        most = 1
        while most < self.context_length and not can_finish(most):
            most *= 4
        return bisect_left(range(most), True, key=can_finish)


def _period(tokens: list[int]) -> int | None:
    """The length of the shortest unit whose repeats make up the last few hundred tokens."""
    size = _LEAST_TOKENS // 2
    tail = tokens[-size:]
    for period in range(1, min(_LONGEST_UNIT, len(tokens) - size) + 1):
        if tokens[-1 - period] == tail[-1] and tokens[-size - period : -period] == tail:
            return period
    return None
