"""`KVCacheManager`: one model's key-value cache, shared by its sequences, sessions and prefixes.

Whoever wants tokens cached holds a `CacheHandle`. Any handle outside the running pass may be
emptied to make room, at the price of computing it again, so nobody waits for an idle holder.
Each slot counts in full, even where a back end stores a shared prefix once.
"""

from collections import abc
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from formcast.backends.protocol import Backend, Capabilities, Extension, HiddenStatesBackend, Slot
from formcast.engine.prefix_cache import PrefixCache, longest_prefix
from formcast.engine.tensors import inference_mode
from formcast.engine.tokens import TokenPrompt


@dataclass(slots=True, eq=False)
class CacheHandle:
    """A claim on a slot, and what the slot holds. It starts empty, and may be emptied again."""

    slot: Slot | None = None
    held: TokenPrompt = field(default_factory=lambda: TokenPrompt([]))

    @property
    def length(self) -> int:
        return len(self.held.tokens)


class Append(NamedTuple):
    """Adds `tokens` to a handle, and asks for the logits after each of the last `logits`."""

    handle: CacheHandle
    tokens: list[int]
    logits: int


class KVCacheManager:
    """Holds all slots to `capacity` tokens, and the kept prefixes among them to `prefix_tokens`."""

    def __init__(self, backend: Backend, capacity: int, prefix_tokens: int) -> None:
        self.capacity = capacity
        self.tokens = 0
        self.backend = backend
        max_rows = Capabilities.of(backend).max_rows
        self._prefixes: PrefixCache[CacheHandle] = PrefixCache(prefix_tokens, max_rows)
        self._owned: dict[CacheHandle, None] = {}
        """The handles of sequences and sessions that have a slot, the least recently used first."""

    def allocate(
        self, handle: CacheHandle, text: TokenPrompt, busy: abc.Set[CacheHandle], *, share: bool
    ) -> int:
        """Gives `handle` a slot with the longest cached prefix of `text`, less its last token.

        `handle` must be empty or hold a prefix of `text`. No `busy` handle is evicted for it.
        Returns the most that any slot had in common with `text`, which is more than `handle` gets
        if the model cannot go back to that place.
        """
        donor, length, common = None, 0, 0
        if share:
            others = ((other, other.held) for other in chain(self._owned, self._prefixes))
            donor, length, common = longest_prefix(text, others, self.backend.cheap_rewind)
        # An encoder-decoder model gains from a fork with no token in common: its encoder has run.
        if donor is not None and (length > handle.length or (text.source and handle.slot is None)):
            self._prefixes.touch(donor)
            self.copy(donor, handle, length, busy)
        if handle.slot is None:
            self.make_room(len(text.source or ()), busy, slots=1)
            with inference_mode():
                self._fill(handle, self.backend.open(text.source), TokenPrompt([], text.source))
        handle.held = replace(text, tokens=handle.held.tokens)
        return common

    def copy(
        self, donor: CacheHandle, handle: CacheHandle, length: int, busy: abc.Set[CacheHandle]
    ) -> None:
        """Gives `handle` the start of `donor`: by a fork, or else by taking an idle one's slot."""
        self.release(handle)
        self.make_room(length + len(donor.held.source or ()), {*busy, donor}, slots=1)
        if not self._fork(donor, handle, length) and donor not in busy:
            self.truncate(donor, length)
            self._move(donor, handle)

    def fork(self, donor: CacheHandle, handle: CacheHandle) -> None:
        """Gives an empty `handle` a copy of `donor`, if evicting kept prefixes makes it fit."""
        if donor.slot is not None:
            self.make_room(len(donor.held), self._owned.keys(), slots=1)
            self._fork(donor, handle, donor.length)

    def extend(self, appends: abc.Sequence[Append], ids: NDArray[np.intp] | None) -> Any:
        """One forward pass, and its logits."""
        extensions = self._appended(appends)
        with inference_mode():
            return self.backend.extend(extensions, ids)

    def hidden_states(
        self, appends: abc.Sequence[Append], depths: abc.Sequence[float]
    ) -> NDArray[np.float32]:
        """One forward pass, and the hidden states in place of its logits."""
        extensions = self._appended(appends)
        with inference_mode():
            return cast(HiddenStatesBackend, self.backend).hidden_states(extensions, depths)

    def truncate(self, handle: CacheHandle, length: int) -> None:
        if handle.slot is not None and length < handle.length:
            with inference_mode():
                self.backend.truncate(handle.slot, length)
            self.tokens -= handle.length - length
            del handle.held.tokens[length:]

    def release(self, handle: CacheHandle) -> None:
        if (slot := handle.slot) is not None:
            self._forget(handle)
            with inference_mode():
                self.backend.drop(slot)

    def keep(self, handle: CacheHandle, prompt_tokens: int, caller: object) -> None:
        """Empties `handle` into the prefix cache. Its first `prompt_tokens` are a prompt."""
        length = handle.held.outside_media(self._prefixes.capacity - len(handle.held.source or ()))
        length, rewinds = min(length, handle.held.shareable), self.backend.cheap_rewind
        if not handle.length or length <= 0 or (length < handle.length and not rewinds):
            self.release(handle)
            return
        self.truncate(handle, length)
        self._move(handle, prefix := CacheHandle())
        del self._owned[prefix]
        for older in self._prefixes.add(prefix, prefix.held, prompt_tokens, caller, rewinds):
            self.release(older)

    def clear(self) -> None:
        """Forgets the kept prefixes."""
        for prefix in list(self._prefixes):
            self.release(prefix)

    def release_all(self) -> None:
        """Empties every handle. What is still needed is computed again."""
        for handle in [*self._prefixes, *self._owned]:
            self.release(handle)

    def make_room(self, tokens: int, busy: abc.Set[CacheHandle], slots: int = 0) -> None:
        """Empties what is not `busy` until this much more fits, kept prefixes first."""
        if self._fits(tokens, slots):
            return
        for handle in [*self._prefixes, *self._owned]:
            if handle not in busy:
                self.release(handle)
                if self._fits(tokens, slots):
                    return

    def _appended(self, appends: abc.Sequence[Append]) -> list[Extension]:
        """Makes room for a pass, and notes its tokens in the handles."""
        self.make_room(sum(len(it.tokens) for it in appends), {it.handle for it in appends})
        extensions = []
        for handle, tokens, logits in appends:
            assert handle.slot is not None
            start, end = handle.length, handle.length + len(tokens)
            media = tuple(image for image in handle.held.media if start <= image.start < end)
            extensions.append(Extension(handle.slot, tokens, logits, media))
            handle.held.tokens.extend(tokens)
            self.tokens += len(tokens)
            self._owned[handle] = self._owned.pop(handle)
        return extensions

    def _fits(self, tokens: int, slots: int) -> bool:
        most, used = self.backend.max_slots, len(self._owned) + len(self._prefixes)
        return self.tokens + tokens <= self.capacity and (most is None or used + slots <= most)

    def _fork(self, donor: CacheHandle, handle: CacheHandle, length: int) -> bool:
        held = TokenPrompt(donor.held.tokens[:length], donor.held.source, donor.held.media)
        if donor.slot is None or not self._fits(len(held), 1):
            return False
        with inference_mode():
            self._fill(handle, self.backend.fork(donor.slot, length), held)
        return True

    def _move(self, donor: CacheHandle, handle: CacheHandle) -> None:
        slot, held = donor.slot, donor.held
        self._forget(donor)
        self._fill(handle, slot, held)

    def _fill(self, handle: CacheHandle, slot: Slot | None, held: TokenPrompt) -> None:
        handle.slot, handle.held = slot, held
        self._owned[handle] = None
        self.tokens += len(held)

    def _forget(self, handle: CacheHandle) -> None:
        self.tokens -= len(handle.held)
        handle.slot, handle.held = None, TokenPrompt([])
        self._owned.pop(handle, None)
        self._prefixes.remove(handle)
