"""`Penalties`: what the tokens so far, and the caller's biases, do to the next logits."""

from __future__ import annotations

from array import array
from collections import ChainMap
from collections.abc import Iterable, MutableMapping
from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from formcast.sampling.params import SamplingParams

# Anything smaller would round to 0 in float32.
_SMALLEST_DIVISOR = 1e-30


class Adjustment(NamedTuple):
    """The logit of each of `tokens` is divided, or multiplied if negative, and then shifted."""

    tokens: NDArray[np.int64]
    divisors: NDArray[np.float32] | None
    shifts: NDArray[np.float32]


class Penalties:
    """Kept up token by token, so that a step does not read the whole text again.

    The repetition penalty counts the prompt too, as in transformers. The presence and frequency
    penalties count the output alone, as in OpenAI's API.
    """

    def __init__(self, params: SamplingParams, prompt: Iterable[int]) -> None:
        self._params = params
        self._divisor = max(params.repetition_penalty, _SMALLEST_DIVISOR)
        self._places: MutableMapping[int, int] = {}
        self._tokens, self._generated = array("q"), bytearray()
        self._divisors, self._shifts = array("f"), array("f")
        for token, bias in params.logit_bias:
            self._shifts[self._place(token)] = bias
        if params.repetition_penalty != 1:
            for token in set(prompt):
                self._divisors[self._place(token)] = self._divisor

    def add(self, token: int) -> None:
        place = self._place(token)
        params = self._params
        self._divisors[place] = self._divisor
        self._shifts[place] -= params.frequency_penalty
        if not self._generated[place]:
            self._generated[place] = True
            self._shifts[place] -= params.presence_penalty

    def after(self, drafts: Iterable[int]) -> Adjustment:
        """The adjustment as it will be if `drafts` come next."""
        ahead = self._with(ChainMap({}, self._places))
        for token in drafts:
            ahead.add(token)
        divisors = None if self._params.repetition_penalty == 1 else np.asarray(ahead._divisors)
        return Adjustment(np.asarray(ahead._tokens), divisors, np.asarray(ahead._shifts))

    def copy(self) -> Penalties:
        return self._with(dict(self._places))

    def _with(self, places: MutableMapping[int, int]) -> Penalties:
        other = copy(self)
        other._places = places
        other._tokens, other._generated = self._tokens[:], self._generated[:]
        other._divisors, other._shifts = self._divisors[:], self._shifts[:]
        return other

    def _place(self, token: int) -> int:
        place = self._places.setdefault(token, len(self._tokens))
        if place == len(self._tokens):
            self._tokens.append(token)
            self._generated.append(0)
            self._divisors.append(1)
            self._shifts.append(0)
        return place
