"""`Scheduler`: which sequences run in the next pass, and how far. This is continuous batching.

The oldest sequences that fit in the cache together are admitted, and the others wait. Those that
are decoding all run. Prompts are read in chunks within a budget of tokens (chunked prefill), so
that a long one holds the others up for no longer than a short one does. Where several prompts start
alike, one leads: the others sit out until it has computed what they share, and then fork from it.
"""

from collections import Counter, abc
from dataclasses import dataclass, field

from formcast.backends.protocol import Backend, Capabilities
from formcast.engine.cache import CacheHandle, KVCacheManager
from formcast.engine.prefix_cache import PASS_COST, best_cut
from formcast.engine.sequence import Sequence, SequenceGroup
from formcast.masks.sequences import common_length

MAX_ROWS = 256

# A sequence with at most this many uncached tokens counts as decoding: they are forced tokens.
_DECODING_TOKENS = 16


@dataclass(slots=True, eq=False)
class Row:
    """A sequence in a pass, which takes its cache up to `end` tokens."""

    group: SequenceGroup
    sequence: Sequence
    end: int
    followers: list[tuple[Sequence, int]] = field(default_factory=list)
    """The sequences that wait to fork from this one, each at its own length."""

    @property
    def new_tokens(self) -> int:
        return self.end - self.sequence.handle.length

    @property
    def reaches_end(self) -> bool:
        """Whether the pass reads all of the sequence, so that it can have logits."""
        return self.end == len(self.sequence.text.tokens)

    @property
    def gives_hidden_states(self) -> bool:
        """Whether the sequence wants hidden states, and is past the prefix that needs none."""
        return self.sequence.handle.length >= self.sequence.text.shareable

    @property
    def shares(self) -> bool:
        return "prefix" in self.group.request.shortcuts


class Scheduler:
    def __init__(self, backend: Backend, cache: KVCacheManager) -> None:
        self._backend = backend
        self._cache = cache
        self.reset_limits()

    def reset_limits(self) -> None:
        """Lets a pass be as large as the back end allows."""
        capabilities = Capabilities.of(self._backend)
        self._step_tokens = capabilities.step_tokens
        self.max_rows = min(
            filter(None, (MAX_ROWS, self._backend.max_slots, capabilities.max_rows))
        )

    def shrink(self, admitted: list[Row]) -> bool:
        """Halves the size of passes, after one ran out of memory. False if it is at its least."""
        tokens = min(self._step_tokens, sum(len(row.sequence.text) for row in admitted))
        if len(admitted) == 1 and tokens <= _DECODING_TOKENS:
            return False
        self.max_rows = max(len(admitted) // 2, 1)
        self._step_tokens = max(tokens // 2, _DECODING_TOKENS)
        return True

    def admit(self, groups: abc.Iterable[SequenceGroup]) -> list[Row]:
        """The oldest sequences that fit together. None may overtake, so that none starves."""
        rows: list[Row] = []
        of_caller: Counter[object] = Counter()
        tokens_left = self._cache.capacity
        for group in groups:
            for sequence in group.sequences[: group.request.batch_size - of_caller[group.caller]]:
                tokens_left -= len(sequence.text)
                if rows and (tokens_left < 0 or len(rows) == self.max_rows):
                    return rows
                rows.append(Row(group, sequence, len(sequence.text.tokens)))
                of_caller[group.caller] += 1
        return rows

    def prepare(self, admitted: list[Row]) -> list[Row]:
        """Gives each of `admitted` a slot, and returns those that run in this pass."""
        busy = {row.sequence.handle for row in admitted}
        for row in admitted:
            self._rewind(row.sequence)
        for row in admitted:
            self._allocate(row, busy)
        rows = self._without_followers(admitted)
        for row in rows:
            if not row.gives_hidden_states:
                row.end = min(row.end, row.sequence.text.shareable)
        self._chunk(rows)
        return [row for row in rows if row.new_tokens]

    def share(self, rows: list[Row], admitted: list[Row]) -> None:
        """After a pass: forks the followers that have what they waited for."""
        busy = {row.sequence.handle for row in admitted}
        for row in rows:
            leader = row.sequence
            for follower, length in row.followers:
                if length <= row.end:
                    self._cache.copy(leader.handle, follower.handle, length, busy)
                    follower.verified = 0
            if leader.snapshot_at == row.end:
                self._cache.copy(leader.handle, snapshot := CacheHandle(), row.end, busy)
                self._cache.keep(snapshot, row.end, row.group.caller)

    def _rewind(self, sequence: Sequence) -> None:
        """Drops cached tokens that are not the sequence's, such as rejected drafts."""
        handle, text = sequence.handle, sequence.text
        most = len(text.tokens) - 1
        if handle.held.source != text.source:
            self._cache.release(handle)
        elif start := min(sequence.verified, handle.length):
            length = start + common_length(handle.held.tokens[start:], text.tokens[start:])
            self._cache.truncate(handle, text.outside_media(min(length, most)))
        else:
            self._cache.truncate(handle, text.shared_with(handle.held, most))

    def _allocate(self, row: Row, busy: set[CacheHandle]) -> None:
        sequence = row.sequence
        if sequence.verified and sequence.handle.slot is not None:
            return
        common = self._cache.allocate(sequence.handle, sequence.text, busy, share=row.shares)
        length = sequence.verified = sequence.handle.length
        if common >= length + PASS_COST and not self._backend.cheap_rewind:
            sequence.snapshot_at = common
        if not sequence.counts.forward_passes:
            sequence.counts.cached_tokens = len(sequence.handle.held)

    def _without_followers(self, admitted: list[Row]) -> list[Row]:
        reading = [row for row in admitted if row.shares and row.new_tokens > 1]
        following: set[Row] = set()
        for place, row in enumerate(reading):
            if row not in following:
                others = [other for other in reading[place + 1 :] if other not in following]
                following.update(self._lead(row, others))
        return [row for row in admitted if row not in following]

    def _lead(self, row: Row, others: list[Row]) -> list[Row]:
        """Makes followers of those among `others` that gain by waiting for `row`."""
        leader = row.sequence
        shared = {}
        for other in others:
            length = leader.text.shared_with(other.sequence.text, min(row.end, other.end) - 1)
            if length > max(other.sequence.handle.length, leader.handle.length):
                shared[other] = length
        cut = best_cut(leader.handle.length, list(shared.values()), row.end - 1)
        if not cut:
            shared = {}
        elif not self._backend.cheap_rewind:
            leader.snapshot_at = cut
            shared = {other: cut for other, length in shared.items() if length >= cut}
        if leader.snapshot_at > leader.handle.length:
            row.end = leader.snapshot_at
        row.followers = [(other.sequence, length) for other, length in shared.items()]
        return list(shared)

    def _chunk(self, rows: list[Row]) -> None:
        """Cuts the prompts down to the step's budget.

        The oldest is sure of half of it, so that it ends. The rest goes to the shortest first.
        """
        prompts = [row for row in rows if row.new_tokens > _DECODING_TOKENS]
        if not prompts:
            return
        budget = self._step_tokens
        if len(prompts) < len(rows) and len({row.group.caller for row in rows}) > 1:
            # Another caller is waiting for each token.
            budget //= 4
        oldest, *others = prompts
        reserved = min(oldest.new_tokens, budget // 2)
        budget -= reserved
        for row in sorted(others, key=lambda row: row.new_tokens):
            budget -= _cut_to(row, max(budget, 0))
        _cut_to(oldest, max(reserved + max(budget, 0), 1))


def _cut_to(row: Row, tokens: int) -> int:
    """Limits `row` to `tokens` new tokens, without splitting an image. Returns how many it has."""
    end = row.sequence.text.outside_media(row.sequence.handle.length + tokens, forward=True)
    row.end = min(row.end, end)
    return row.new_tokens
