"""Sampling in main memory, with NumPy. A row at a time stays in the processor's cache."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from formcast.masks.apply import apply_masks
from formcast.sampling.params import SamplingParams
from formcast.sampling.penalties import Adjustment
from formcast.sampling.query import LARGEST_LOGIT, LOWEST_TEMPERATURE, Answer, Pick, Query
from formcast.sampling.rng import RngKey, block_size

Scores: TypeAlias = NDArray[np.float32]
"""A number for each token."""


@np.errstate(over="ignore", under="ignore")
def answer(logits: NDArray[np.floating], query: Query) -> Answer:
    if not np.isfinite(logits.max()):
        return Answer((), broken=True)
    scores = logits.clip(-LARGEST_LOGIT, LARGEST_LOGIT).astype(np.float32, copy=False)
    if query.top is None:
        return Answer([Pick(token) for token in _choose(scores, query)])

    logprobs = _log_softmax(scores)
    if query.best:
        scores = logprobs.copy()
    tokens = _choose(scores, query)
    allowed = logprobs
    if query.mask is not None:
        apply_masks(allowed := logprobs.copy(), query.mask)
        allowed = _log_softmax(allowed)
    top = [(token, float(logprobs[token])) for token in _highest(logprobs, query.top)]
    picks = [Pick(t, float(logprobs[t]), float(allowed[t]), float(scores[t]), top) for t in tokens]
    return Answer(picks, logprobs[list(query.targets)].tolist())


def _choose(scores: Scores, query: Query) -> list[int]:
    """The tokens that `query` picks. `scores` are adjusted and masked in place."""
    if query.token is not None:
        return [query.token]
    if query.adjustment is not None:
        _adjust(scores, query.adjustment)
    if query.mask is not None:
        apply_masks(scores, query.mask)
    if query.best:
        return [token for token in _highest(scores, query.best) if scores[token] > -np.inf]
    return [_race(weigh(scores, query.params), query.key) if query.draws else int(scores.argmax())]


def _adjust(scores: Scores, adjustment: Adjustment) -> None:
    tokens, divisors, shifts = adjustment
    old = scores.take(tokens)
    if divisors is not None:
        old = np.where(old < 0, old * divisors, old / divisors)
    scores[tokens] = (old + shifts).clip(-LARGEST_LOGIT, LARGEST_LOGIT)


def weigh(scores: Scores, params: SamplingParams) -> Scores:
    """Each token's weight in a draw, the heaviest being 1. Ties at a cut-off are kept."""
    weights: Scores = scores - scores.max()
    if params.temperature != 1:
        weights /= max(params.temperature, LOWEST_TEMPERATURE)
    np.exp(weights, out=weights)
    least = params.min_p
    if params.top_k is not None or params.top_p < 1:
        heaviest = np.sort(weights)[::-1]
        if params.top_k is not None and params.top_k < len(heaviest):
            heaviest = heaviest[: np.count_nonzero(weights >= heaviest[params.top_k - 1])]
        if params.top_p < 1:
            mass = heaviest.cumsum(dtype=np.float64)
            heaviest = heaviest[: mass.searchsorted(params.top_p * mass[-1]) + 1]
        least = max(least, heaviest[-1])
    if least > 0:
        weights *= weights >= least
    return weights


def _race(weights: Scores, key: RngKey) -> int:
    size = block_size(len(weights))
    among, within = key.noise(size)
    totals = np.add.reduceat(weights, np.arange(0, len(weights), size))
    start = size * int((totals / among[: len(totals)]).argmax())
    block = weights[start : start + size]
    return start + int((block / within[: len(block)]).argmax())


def _log_softmax(scores: Scores) -> Scores:
    shifted: Scores = scores - scores.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


def _highest(scores: Scores, count: int) -> list[int]:
    if not count:
        return []
    some = np.sort(np.argpartition(scores, -min(count, len(scores)))[-count:])
    tokens: list[int] = some[np.argsort(-scores[some], kind="stable")].tolist()
    return tokens
