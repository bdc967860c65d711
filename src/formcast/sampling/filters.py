"""Tensor arithmetic for sampling. It stays on the device, and never sorts a whole row."""

from __future__ import annotations

import math

import torch

LARGEST_LOGIT = 1e30
_USUAL_NUCLEUS = 128


def finite(logits: torch.Tensor) -> torch.Tensor:
    """A copy with no NaN or infinity, so that an allowed token always beats a masked one."""
    return logits.nan_to_num(-LARGEST_LOGIT, LARGEST_LOGIT, -LARGEST_LOGIT)


def penalize(scores: torch.Tensor, seen: torch.Tensor, penalty: float) -> None:
    """Makes the tokens in each row of `seen` less likely, in place."""
    old = scores.gather(1, seen)
    scores.scatter_(1, seen, finite(torch.where(old < 0, old * penalty, old / penalty)))


def weigh(scores: torch.Tensor, temperature: float) -> torch.Tensor:
    if temperature != 1:
        # Shifted first, or a low temperature could take a whole row to minus infinity.
        scores = (scores - scores.amax(1, keepdim=True)).div_(max(temperature, 1e-10))
    return scores.softmax(1)


def keep_top_k(weights: torch.Tensor, k: int) -> None:
    if k < weights.shape[1]:
        _keep_from(weights, weights.topk(k, sorted=False).values.amin(1, keepdim=True))


def keep_min_p(weights: torch.Tensor, p: float) -> None:
    _keep_from(weights, p * weights.amax(1, keepdim=True))


def keep_top_p(weights: torch.Tensor, p: float) -> None:
    """Keeps the fewest heaviest tokens that make up `p` of each row."""
    wanted = p * weights.sum(1, keepdim=True)
    heaviest = weights.topk(min(_USUAL_NUCLEUS, weights.shape[1])).values
    short = heaviest.cumsum(1) < wanted
    least = heaviest.gather(1, short[:, :-1].sum(1, keepdim=True))
    if (flat := short[:, -1]).any():
        least[flat] = _lightest_needed(weights[flat], wanted[flat])
    _keep_from(weights, least)


def block_size(width: int) -> int:
    """`race` wants twice this many numbers for each row."""
    return math.isqrt(width - 1) + 1


def race(weights: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
    """Draws a column from each row in proportion to its weight, given exponential `noise`.

    The largest weight over its noise wins, first among blocks of tokens and then within the block.
    Logits move in their last digits with the shape of a batch. That changes such a race only in a
    near tie, whereas it would shift every boundary of a cumulative sum.
    """
    blocks = _in_blocks(weights, 0)
    size = blocks.shape[2]
    block = (blocks.sum(2) / noise[:, :size]).argmax(1)
    return block * size + (_chosen(blocks, block) / noise[:, size:]).argmax(1)


def best(scores: torch.Tensor) -> torch.Tensor:
    """`argmax` of each row, by way of `amax`, which a CPU runs many times faster."""
    blocks = _in_blocks(scores, -math.inf)
    block = blocks.amax(2).argmax(1)
    return block * blocks.shape[2] + _chosen(blocks, block).argmax(1)


def _in_blocks(rows: torch.Tensor, padding: float) -> torch.Tensor:
    size = block_size(rows.shape[1])
    padded = torch.nn.functional.pad(rows, (0, size * size - rows.shape[1]), value=padding)
    return padded.view(len(rows), size, size)


def _chosen(blocks: torch.Tensor, block: torch.Tensor) -> torch.Tensor:
    return blocks[torch.arange(len(blocks), device=blocks.device), block]


def _keep_from(weights: torch.Tensor, least: torch.Tensor) -> None:
    weights.mul_(weights >= least)


def _lightest_needed(weights: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """In each row, the largest weight that adds up to `wanted` with all those above it.

    Floats from 0 to 1 compare as their 30 low bits do, so it is found ten bits at a time, from a
    histogram of the weights that agree with the bits found so far.
    """
    bits = weights.view(torch.int32)
    found = torch.zeros_like(wanted, dtype=torch.int32)
    for shift in (20, 10, 0):
        # Bins 1 to 1024 are in question; 0 takes all that is lighter, 1025 all that is heavier.
        bins = (bits >> shift).sub_(found * 1024 - 1).clamp_(0, 1025).long()
        mass = weights.new_zeros(len(weights), 1026).scatter_add_(1, bins, weights)
        enough = mass.flip(1).cumsum(1)[:, 1:-1] >= wanted
        found = found * 1024 + (enough.sum(1, keepdim=True) - 1).clamp_(min=0).int()
    return found.view(torch.float32)
