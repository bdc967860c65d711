"""`BestFirstSearch`: the option of a choice that is likeliest as a whole.

Taking the likeliest token each time can miss it: " bill" may beat " tech" while " billing" loses to
" technical". A token can only lower an option's probability, so its tokens so far bound it from
above. The options with the highest bounds are scored until one that is whole beats every other's
bound. Usually the pass over the prompt settles that, or the next one.
"""

from formcast.engine.cache import KVCacheManager
from formcast.engine.generation import GeneratingSequence
from formcast.engine.request import GenerationRequest, Update
from formcast.engine.strategies.sample import Sampling
from formcast.engine.strategies.trie import ContinuationTrie

_FIRST_MARGIN = 1.0
"""The pass after the prompt scores the options whose bounds are this near to the best, in nats.

The margin doubles with each later pass.
"""


class BestFirstSearch(Sampling):
    """Once the option is found, it is written out as any output is, with its stops and records."""

    def __init__(self, request: GenerationRequest, caller: object, cache: KVCacheManager) -> None:
        super().__init__(request, caller, cache)
        self._trie = ContinuationTrie(self, request.choices)
        self._margin = _FIRST_MARGIN

    def settle(self) -> Update | None:
        if self.sequence is None:
            best = self._search()
            if best is None and self._trie.error is None:
                return None
            self._write(best or 0)
        return super().settle()

    def abort(self) -> None:
        self._trie.close(keep=False)
        super().abort()

    def _search(self) -> int | None:
        """The number of the best option, once that is certain."""
        trie, options = self._trie, self.request.choices
        numbers = range(len(options))
        if len(options) == 1:
            return 0
        if trie.first is None:
            # The longest option goes in with the prompt, as a draft, where that may save a pass.
            longest = max(numbers, key=lambda number: len(options[number].tokens))
            trie.begin(longest, self.request.cache, chance=1 / len(options))
        elif trie.error is None and not trie.running():
            ranked = sorted(numbers, key=trie.bound, reverse=True)
            if trie.is_scored(ranked[0]):
                return ranked[0]
            least = trie.bound(ranked[0]) - self._margin
            self._margin *= 2
            for number in ranked[: self.request.batch_size]:
                if trie.is_scored(number) or trie.bound(number) < least:
                    break
                trie.follow(number)
        self.sequences = trie.running()
        return None

    def _write(self, number: int) -> None:
        trie, tokens = self._trie, self.request.choices[number].tokens
        handle = self.request.cache if trie.first is None else trie.first.handle
        if self.request.budget.on_limit != "close" or self._fits(tokens):
            sequence = GeneratingSequence(self.request, handle, tokens)
        else:
            # The masks lead to the likeliest option that the budget can hold.
            sequence = GeneratingSequence(self.request, handle)
            sequence.cut_short = True
        sequence.counts, sequence.error = trie.counts, trie.error
        trie.first = None
        trie.close(keep=False)
        self.begin(sequence)

    def _fits(self, tokens: tuple[int, ...]) -> bool:
        state = self.request.start.grammar_state.copy()
        for token in tokens:
            if not state.allows(token):
                return False
            state = state.after(token)
        return len(tokens) <= self.request.budget.most
