"""`KVCacheManager`: one model's key-value cache, shared by all its rows, sessions and threads.

A row says which tokens it wants the logits after. What is already computed, in the row's own slot
or in any other, is not computed again. Any slot outside the running pass may be taken away, at the
price of computing it again, so no caller ever waits for another to finish.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from formcast.backends.protocol import Backend, Extension, Slot
from formcast.engine.prefix_cache import best_cut
from formcast.masks.sequences import common_length

MAX_KEPT_PREFIXES = 8


@dataclass(slots=True, eq=False)
class CacheHandle:
    """A claim on a slot, and what the slot holds. It starts empty, and may be emptied again."""

    pinned: bool = False
    """Whether it belongs to a session, and so outlives the rows that use it."""
    slot: Slot | None = None
    source: tuple[int, ...] | None = None
    tokens: list[int] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Request:
    """Asks for the logits after each of the last `logits` of `tokens`."""

    lease: CacheHandle
    source: tuple[int, ...] | None
    tokens: list[int]
    logits: int
    reused: int = 0
    """In answer: how many tokens of the prompt and the output were not computed for it."""
    passes: int = 0
    """In answer: how many forward passes were."""

    @property
    def reusable(self) -> int:
        return len(self.tokens) - self.logits


class KVCacheManager:
    def __init__(self, backend: Backend, prefix_tokens: int) -> None:
        self._backend = backend
        self._prefix_tokens = prefix_tokens
        self._lock = threading.Lock()
        # Ordered sets, the least recently used first.
        self._held: dict[CacheHandle, None] = {}
        self._kept: dict[CacheHandle, None] = {}
        self._released: deque[tuple[CacheHandle, int]] = deque()

    def extend(
        self, requests: Sequence[Request], ids: torch.Tensor | None = None, *, share: bool = True
    ) -> torch.Tensor:
        """The logits asked for, in order. Unless `share`, a request uses only its own slot."""
        with self._locked():
            try:
                parts = [self._serve(group, ids, share) for group in self._groups(requests)]
            except BaseException:
                # After a failed or interrupted pass, there is no telling what the slots hold.
                for request in requests:
                    self._empty(request.lease)
                raise
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def fork(self, lease: CacheHandle, *, pinned: bool = False) -> CacheHandle:
        """A lease on the same tokens, or an empty one if no slot is free."""
        twin = CacheHandle(pinned)
        with self._locked():
            if lease.slot is not None and not self._full:
                self._copy(lease, twin, len(lease.tokens))
        return twin

    def release(self, lease: CacheHandle, keep: int = 0) -> None:
        """Gives the slot back. Its first `keep` tokens may stay cached for later prompts.

        Never blocks: the garbage collector calls this, also in the middle of a pass.
        """
        self._released.append((lease, keep))
        self._collect()

    def clear(self) -> None:
        with self._locked():
            for lease in list(self._kept):
                self._empty(lease)

    def fit(self, lengths: Sequence[int]) -> int:
        """How many of the first sequences of these lengths fit in one pass. At least one."""
        lengths = lengths[: self._backend.max_slots]
        room = self._backend.max_cached_tokens
        if room is not None:
            for count, length in enumerate(lengths):
                if (room := room - length) < 0:
                    return max(count, 1)
        return len(lengths)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            with self._lock, torch.inference_mode():
                yield
        finally:
            self._collect()

    def _collect(self) -> None:
        while self._released and self._lock.acquire(blocking=False):
            try:
                with torch.inference_mode():
                    while self._released:
                        self._keep(*self._released.popleft())
            finally:
                self._lock.release()

    def _groups(self, requests: Sequence[Request]) -> Iterator[Sequence[Request]]:
        while requests:
            count = self.fit([len(request.tokens) for request in requests])
            yield requests[:count]
            requests = requests[count:]

    def _serve(
        self, group: Sequence[Request], ids: torch.Tensor | None, share: bool
    ) -> torch.Tensor:
        busy = {request.lease for request in group}
        new = [r for r in group if r.lease.slot is None or r.lease.source != r.source]
        for request in new:
            self._empty(request.lease)
        for request in group:
            if request in new:
                self._seat(request, busy, share)
            else:
                self._rewind(request)
        self._make_room(sum(len(request.tokens) for request in group), busy)
        if share:
            self._fill_shared(new)
        return self._run([(request, len(request.tokens), request.logits) for request in group], ids)

    def _run(self, work: list[tuple[Request, int, int]], ids: torch.Tensor | None) -> torch.Tensor:
        """One forward pass, which takes each request to a length and gives so many logits."""
        extensions = []
        for request, length, logits in work:
            lease = request.lease
            assert lease.slot is not None
            extensions.append(
                Extension(lease.slot, request.tokens[len(lease.tokens) : length], logits)
            )
            lease.tokens = request.tokens[:length]
            request.passes += 1
            self._held[lease] = self._held.pop(lease)
        return self._backend.extend(extensions, ids)

    def _rewind(self, request: Request) -> None:
        length = min(common_length(request.lease.tokens, request.tokens), request.reusable)
        self._truncate(request.lease, length)
        request.reused = len(request.source or ()) + length

    def _seat(self, request: Request, busy: set[CacheHandle], share: bool) -> None:
        """Finds a slot for a new request, holding as much of its tokens as any slot does."""
        lease = request.lease
        donor, length = self._best_donor(request) if share else (None, 0)
        if self._full:
            idle = self._idle(busy)
            victim = next((other for other in idle if other is not donor), idle[0])
            if victim is donor:
                self._truncate(donor, length)
                self._move(donor, lease)
            else:
                self._empty(victim)
        if donor is None:
            lease.slot, lease.source = self._backend.open(request.source), request.source
            self._held[lease] = None
            return
        if lease.slot is None:
            self._copy(donor, lease, length)
        if donor in self._kept:
            self._kept[donor] = self._kept.pop(donor)
        request.reused = len(request.source or ()) + length

    def _best_donor(self, request: Request) -> tuple[CacheHandle | None, int]:
        # The same source is worth a fork even with no token in common: it spares the encoder.
        donor, best = None, 0 if request.source is None else -1
        for lease in self._held:
            if lease.source == request.source:
                length = min(common_length(lease.tokens, request.tokens), request.reusable)
                if length > best and (self._backend.cheap_rewind or length == len(lease.tokens)):
                    donor, best = lease, length
        return donor, max(best, 0)

    def _fill_shared(self, new: list[Request]) -> None:
        """Computes once what several new requests start with, and forks it for the others."""
        for place, leader in enumerate(new):
            others = [other for other in new[place + 1 :] if other.source == leader.source]
            shared = [
                min(common_length(leader.tokens, other.tokens), leader.reusable, other.reusable)
                for other in others
            ]
            while cut := best_cut(len(leader.lease.tokens), shared, leader.reusable):
                self._run([(leader, cut, 0)], None)
                for other, length in zip(others, shared, strict=True):
                    length = min(length, cut)
                    usable = self._backend.cheap_rewind or length == cut
                    if usable and length > len(other.lease.tokens):
                        self._empty(other.lease)
                        self._copy(leader.lease, other.lease, length)
                        other.reused = len(other.source or ()) + length
                if not self._backend.cheap_rewind and not self._full:
                    # This model cannot go back to the cut later, so the copy is made now.
                    self._copy(leader.lease, snapshot := CacheHandle(), cut)
                    self._keep(snapshot, cut)

    def _keep(self, lease: CacheHandle, length: int) -> None:
        """Moves the start of a lease's tokens to the prefix cache, and empties the lease."""
        room = self._prefix_tokens - len(lease.source or ())
        length = min(length, len(lease.tokens), room)
        if length <= 0 or (length < len(lease.tokens) and not self._backend.cheap_rewind):
            self._empty(lease)
            return
        self._truncate(lease, length)
        self._move(lease, prefix := CacheHandle())
        for older in list(self._kept):
            if self._supersedes(prefix, older):
                self._empty(older)
        self._kept[prefix] = None
        while len(self._kept) > MAX_KEPT_PREFIXES or self._kept_tokens > self._prefix_tokens:
            self._empty(next(iter(self._kept)))

    def _supersedes(self, newer: CacheHandle, older: CacheHandle) -> bool:
        """Whether most of `older` can be had from `newer`, as with many rows of one template."""
        if newer.source != older.source:
            return False
        if not self._backend.cheap_rewind:
            return newer.tokens == older.tokens
        return 4 * common_length(newer.tokens, older.tokens) >= 3 * len(older.tokens)

    def _make_room(self, tokens: int, busy: set[CacheHandle]) -> None:
        room = self._backend.max_cached_tokens
        if room is None:
            return
        idle = self._idle(busy)
        tokens += sum(len(lease.tokens) for lease in idle)
        for lease in idle:
            if tokens <= room:
                return
            tokens -= len(lease.tokens)
            self._empty(lease)

    def _idle(self, busy: set[CacheHandle]) -> list[CacheHandle]:
        """The leases that may be emptied, those that nobody waits on first."""
        owned = (lease for lease in self._held if lease not in busy and lease not in self._kept)
        return [*self._kept, *owned]

    @property
    def _full(self) -> bool:
        return self._backend.max_slots is not None and len(self._held) >= self._backend.max_slots

    @property
    def _kept_tokens(self) -> int:
        return sum(len(lease.tokens) + len(lease.source or ()) for lease in self._kept)

    def _copy(self, donor: CacheHandle, lease: CacheHandle, length: int) -> None:
        assert donor.slot is not None
        lease.slot = self._backend.fork(donor.slot, length)
        lease.source, lease.tokens = donor.source, donor.tokens[:length]
        self._held[lease] = None

    def _move(self, donor: CacheHandle, lease: CacheHandle) -> None:
        lease.slot, lease.source, lease.tokens = donor.slot, donor.source, donor.tokens
        self._held[lease] = None
        self._forget(donor)

    def _truncate(self, lease: CacheHandle, length: int) -> None:
        if lease.slot is not None and length < len(lease.tokens):
            self._backend.truncate(lease.slot, length)
            lease.tokens = lease.tokens[:length]

    def _empty(self, lease: CacheHandle) -> None:
        if (slot := lease.slot) is not None:
            self._forget(lease)
            self._backend.drop(slot)

    def _forget(self, lease: CacheHandle) -> None:
        lease.slot, lease.source, lease.tokens = None, None, []
        self._held.pop(lease, None)
        self._kept.pop(lease, None)
