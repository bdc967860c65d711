"""`HiddenStates`: reads a text for the hidden states of its last tokens, and asks for no logits.

The text's prefix is read as any prompt is, and is shared and kept in the same way. The model may
take the other tokens only as deep as their states are wanted, so no other text may use their cache.
"""

from collections import abc
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from formcast.engine.cache import KVCacheManager
from formcast.engine.request import HiddenStatesRequest, Update
from formcast.engine.sequence import Position, Sequence, SequenceGroup, Speculation, Verdict
from formcast.errors import broken_numbers


class HiddenStatesSequence(Sequence):
    def __init__(self, request: HiddenStatesRequest) -> None:
        prompt = request.prompt
        # One token is read even for a count of 0, since only the model knows the states' shape.
        self.prefix = prompt.outside_media(len(prompt.tokens) - max(request.count, 1))
        super().__init__(replace(prompt, shareable=self.prefix))
        self.depths = request.depths
        self.chunks: dict[int, NDArray[np.float32]] = {}
        """The states so far, by the place at which each pass ended."""

    def record(self, end: int, states: NDArray[np.float32]) -> None:
        """Takes the states of the tokens before place `end`."""
        if end - len(states) == self.prefix:
            # A text that loses its slot to another is read again from here.
            self.chunks.clear()
        self.chunks[end] = states
        if not np.isfinite(states).all():
            self.error = broken_numbers("hidden states")

    def plan(self, speculation: Speculation) -> list[Position]:
        return []

    def advance(self, plan: list[Position], verdicts: abc.Iterator[Verdict]) -> None:
        """There are no positions, and so no verdicts."""


class HiddenStates(SequenceGroup):
    request: HiddenStatesRequest

    def __init__(self, request: HiddenStatesRequest, caller: object, cache: KVCacheManager) -> None:
        super().__init__(request, caller, cache)
        self._sequence = HiddenStatesSequence(request)
        self.sequences = [self._sequence]
        if "prefix" in request.shortcuts and not cache.backend.cheap_rewind:
            self._sequence.snapshot_at = self._sequence.prefix

    def settle(self) -> Update | None:
        sequence = self._sequence
        if sequence.error is None and len(sequence.text.tokens) not in sequence.chunks:
            return None
        self.retire(sequence, keep=True)
        if sequence.error is not None:
            return Update(self.request, exception=sequence.error)
        states = np.concatenate(list(sequence.chunks.values()))
        return Update(self.request, hidden_states=states[len(states) - self.request.count :])

    def abort(self) -> None:
        self.retire(self._sequence, keep=False)
