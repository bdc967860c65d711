"""`Scoring`: the log-probabilities of every one of some continuations."""

from formcast.engine.cache import KVCacheManager
from formcast.engine.request import ScoreRequest, Update
from formcast.engine.sequence import SequenceGroup
from formcast.engine.strategies.trie import ContinuationTrie


class Scoring(SequenceGroup):
    request: ScoreRequest

    def __init__(self, request: ScoreRequest, caller: object, cache: KVCacheManager) -> None:
        super().__init__(request, caller, cache)
        continuations = request.continuations
        self._trie = ContinuationTrie(self, continuations)
        # Taken from the end, the longest first, so that a prefix of another needs no branch.
        self._ahead = sorted(range(len(continuations)), key=lambda n: len(continuations[n].tokens))

    def settle(self) -> Update | None:
        trie = self._trie
        if error := trie.error:
            self.abort()
            return Update(self.request, exception=error)
        if trie.first is None and self._ahead:
            trie.begin(self._ahead[-1])
        else:
            free_rows = self.request.batch_size - len(trie.running())
            while free_rows > 0 and self._ahead:
                free_rows -= trie.follow(self._ahead.pop()) is not None
        self.sequences = trie.running()
        if self.sequences:
            return None
        trie.close(keep=True)
        return Update(self.request, scores=trie.scores())

    def abort(self) -> None:
        self._trie.close(keep=False)
