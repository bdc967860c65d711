"""Tensor arithmetic for sampling. None of it sorts, or leaves the device."""

from __future__ import annotations

import math

import torch

LARGEST_LOGIT = 1e30


def finite(logits: torch.Tensor) -> torch.Tensor:
    """A copy with no NaN or infinity, so that an allowed token always beats a masked one."""
    return logits.nan_to_num(-LARGEST_LOGIT, LARGEST_LOGIT, -LARGEST_LOGIT)


def penalize(scores: torch.Tensor, seen: torch.Tensor, penalty: float) -> None:
    """Makes the tokens in each row of `seen` less likely, in place."""
    old = scores.gather(1, seen)
    scores.scatter_(1, seen, finite(torch.where(old < 0, old * penalty, old / penalty)))


def weigh(scores: torch.Tensor, temperature: float) -> torch.Tensor:
    """Probabilities up to a factor: the likeliest token of a row has weight 1."""
    weights = scores - scores.amax(1, keepdim=True)
    if temperature != 1:
        weights /= max(temperature, 1e-10)
    return weights.exp_()


def keep_top_k(weights: torch.Tensor, k: int) -> None:
    if k < weights.shape[1]:
        keep_from(weights, weights.topk(k, sorted=False).values.amin(1, keepdim=True))


def keep_top_p(weights: torch.Tensor, p: float) -> None:
    """Keeps the fewest heaviest tokens that make up `p` of each row.

    Floats from 0 to 1 compare as their 30 low bits do, so the lightest weight to keep is found
    ten bits at a time, from a histogram of the weights that agree with the bits found so far.
    """
    bits = weights.view(torch.int32)
    missing = p * weights.sum(1, keepdim=True)
    found = torch.zeros_like(missing, dtype=torch.int32)
    for shift in (20, 10, 0):
        # Bins 1 to 1024 are in question; 0 takes all that is lighter, 1025 all that is heavier.
        bins = ((bits >> shift) - (found * 1024 - 1)).clamp_(0, 1025).long()
        mass = weights.new_zeros(len(weights), 1026).scatter_add_(1, bins, weights)
        from_the_top = mass.flip(1).cumsum(1)[:, 1:-1]
        found = found * 1024 + ((from_the_top >= missing).sum(1, keepdim=True) - 1).clamp_(min=0)
    keep_from(weights, found.int().view(torch.float32))


def keep_from(weights: torch.Tensor, least: torch.Tensor | float) -> None:
    weights.mul_(weights >= least)


def block_size(width: int) -> int:
    """`race` wants twice this many numbers for each row."""
    return math.isqrt(width - 1) + 1


def race(weights: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
    """Draws a column from each row in proportion to its weight, given exponential `noise`.

    The largest weight over its noise wins, first among blocks of tokens and then within the block.
    Logits move in their last digits with the shape of a batch. That changes such a race only in a
    near tie, whereas it would shift every boundary of a cumulative sum.
    """
    rows, width = weights.shape
    size = block_size(width)
    blocks = torch.nn.functional.pad(weights, (0, size * size - width)).view(rows, size, size)
    block = (blocks.sum(2) / noise[:, :size]).argmax(1)
    within = blocks[torch.arange(rows, device=weights.device), block]
    return block * size + (within / noise[:, size:]).argmax(1)
