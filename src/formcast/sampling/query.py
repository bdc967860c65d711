"""What is asked of one row of logits, and what comes back."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from formcast.sampling.params import SamplingParams
from formcast.sampling.penalties import Adjustment
from formcast.sampling.rng import RngKey

Mask: TypeAlias = NDArray[np.int32]
"""A bit for each token, packed as the kernel writes them."""

LARGEST_LOGIT = 1e30
"""Logits are clamped to this, so that an allowed token always beats a masked one."""

LOWEST_TEMPERATURE = 1e-10


class Query(NamedTuple):
    params: SamplingParams = SamplingParams(temperature=0)
    key: RngKey = RngKey()
    adjustment: Adjustment | None = None
    mask: Mask | None = None
    token: int | None = None
    """The token to pick, where that is settled already."""
    best: int = 0
    """For beam search: how many of the best tokens to pick, in place of one draw."""
    top: int | None = None
    """How many of the likeliest tokens to list. `None` asks for no log-probabilities at all."""
    targets: Sequence[int] = ()
    """Tokens whose log-probabilities are wanted."""

    @property
    def draws(self) -> bool:
        return self.params.temperature > 0 and self.token is None and not self.best


class Pick(NamedTuple):
    """A token that the sampler chose. The numbers are there if the query had a `top`."""

    token: int
    logprob: float = 0.0
    allowed_logprob: float = 0.0
    """The log-probability among the tokens that the mask allowed."""
    score: float = 0.0
    """What beams are ranked by: `logprob`, after any penalties and biases."""
    top: Sequence[tuple[int, float]] = ()


class Answer(NamedTuple):
    picks: Sequence[Pick]
    """The best first."""
    targets: Sequence[float] = ()
    broken: bool = False
    """Whether any logit is NaN or infinity, or all are minus infinity. The rest is then void."""
