"""Sampling on an accelerator: all rows in each operator, and one read from the device.

It gives what `host.py` does. A step there is bound by its launches, so each row's settings
become a column of numbers, and the operators do not grow with the rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from formcast.masks.apply import apply_masks
from formcast.sampling.query import LARGEST_LOGIT, LOWEST_TEMPERATURE, Answer, Pick, Query
from formcast.sampling.rng import block_size


@torch.inference_mode()
def answers(logits: Tensor, numbered: Sequence[tuple[int, Query]]) -> list[Answer]:
    rows, queries = [row for row, _ in numbered], [query for _, query in numbered]
    if rows != list(range(len(logits))):
        logits = logits.index_select(0, _upload(rows, logits))
    scores = logits.float()
    # Not every device's maximum passes NaN on.
    highest = scores.nan_to_num(math.inf, math.inf, -math.inf).amax(1, keepdim=True)
    broken = highest.isinf()
    scores = scores.clamp(-LARGEST_LOGIT, LARGEST_LOGIT)
    # A broken row is thrown away, but must not give an index out of range meanwhile.
    scores.masked_fill_(broken, 0)
    masks = _masks(queries, scores)
    if all(query.top is None for query in queries):
        columns = _read(broken, _choose(scores, masks, queries))
        return [Answer([Pick(int(token))], broken=bool(nan)) for [nan], [token] in columns]

    logprobs = scores.log_softmax(1)
    if any(query.best for query in queries):
        scores = torch.where(_upload([[q.best > 0] for q in queries], scores), logprobs, scores)
    tokens = _choose(scores, masks, queries)
    allowed = logprobs.clone()
    if masks is not None:
        apply_masks(allowed, masks)
    top = logprobs.topk(min(max(query.top or 1 for query in queries), logprobs.shape[1]))
    most = max(len(query.targets) for query in queries) or 1
    targets = [[*query.targets, *[0] * (most - len(query.targets))] for query in queries]
    columns = _read(
        broken,
        logprobs.gather(1, _upload(targets, scores)),
        top.indices,
        top.values,
        tokens,
        *(values.gather(1, tokens) for values in (logprobs, allowed.log_softmax(1), scores)),
    )
    return [_answer(query, *row) for query, row in zip(queries, columns, strict=True)]


def _answer(query: Query, nan: list[float], targets: list[float], *columns: list[float]) -> Answer:
    top_tokens, top_logprobs, *picked = columns
    top = list(zip(map(int, top_tokens), top_logprobs, strict=True))[: query.top or 0]
    picks = [
        Pick(int(token), logprob, allowed, score, top)
        for token, logprob, allowed, score in zip(*picked, strict=True)
        if score > -math.inf or not query.best
    ]
    return Answer(picks[: query.best or 1], targets[: len(query.targets)], bool(nan[0]))


def _choose(scores: Tensor, masks: Tensor | None, queries: Sequence[Query]) -> Tensor:
    """A row of tokens for each query, the best first. `scores` are adjusted and masked in place."""
    _adjust(scores, queries)
    if masks is not None:
        apply_masks(scores, masks)
    most = min(max(query.best for query in queries), scores.shape[1])
    tokens = scores.topk(most).indices if most > 1 else scores.argmax(1, keepdim=True)
    if any(query.draws for query in queries):
        drawn = _race(_weigh(scores, queries), queries)
        tokens = torch.where(_upload([[query.draws] for query in queries], scores), drawn, tokens)
    if any(query.token is not None for query in queries):
        settled = _upload([[-1 if q.token is None else q.token] for q in queries], scores)
        tokens = torch.where(settled < 0, tokens, settled)
    return tokens


def _masks(queries: Sequence[Query], scores: Tensor) -> Tensor | None:
    if all(query.mask is None for query in queries):
        return None
    free = np.full((scores.shape[1] + 31) // 32, -1, np.int32)
    return _upload([free if query.mask is None else query.mask for query in queries], scores)


def _adjust(scores: Tensor, queries: Sequence[Query]) -> None:
    adjusted = [(row, q.adjustment) for row, q in enumerate(queries) if q.adjustment is not None]
    if not adjusted:
        return
    width, flat = scores.shape[1], scores.view(-1)
    places = _upload(np.concatenate([row * width + it.tokens for row, it in adjusted]), scores)
    numbers = [
        [np.ones_like(it.shifts) if it.divisors is None else it.divisors, it.shifts]
        for _, it in adjusted
    ]
    divisors, shifts = _upload(np.concatenate(numbers, axis=1), scores)
    old = flat.gather(0, places)
    new = torch.where(old < 0, old * divisors, old / divisors) + shifts
    flat.scatter_(0, places, new.clamp(-LARGEST_LOGIT, LARGEST_LOGIT))


def _weigh(scores: Tensor, queries: Sequence[Query]) -> Tensor:
    width, all_params = scores.shape[1], [query.params for query in queries]
    settings = [
        [max(p.temperature, LOWEST_TEMPERATURE), min(p.top_k or width, width), p.top_p, p.min_p]
        for p in all_params
    ]
    temperature, top_k, top_p, least = _upload(np.array(settings, np.float32), scores).unbind(1)
    weights = (scores - scores.amax(1, keepdim=True)).div_(temperature[:, None]).exp_()
    least = least[:, None]
    if any(params.top_k is not None or params.top_p < 1 for params in all_params):
        heaviest = weights.sort(descending=True).values
        kth = heaviest.gather(1, top_k.long()[:, None] - 1)
        mass = (heaviest * (heaviest >= kth)).cumsum(1)
        last = (mass < top_p[:, None] * mass[:, -1:]).sum(1, keepdim=True)
        # Rounding hides the lightest tokens from a sum, so a `top_p` of 1 must not go by it.
        nucleus = heaviest.gather(1, last) * (top_p[:, None] < 1)
        least = torch.maximum(least, torch.maximum(kth, nucleus))
    return weights.mul_(weights >= least)


def _race(weights: Tensor, queries: Sequence[Query]) -> Tensor:
    rows, size = len(weights), block_size(weights.shape[1])
    among, within = _upload([query.key.noise(size) for query in queries], weights).unbind(1)
    blocks = torch.nn.functional.pad(weights, (0, size * size - weights.shape[1]))
    blocks = blocks.view(rows, size, size)
    winner = (blocks.sum(2) / among).argmax(1, keepdim=True)
    block = blocks.gather(1, winner[:, :, None].expand(rows, 1, size))[:, 0]
    return winner * size + (block / within).argmax(1, keepdim=True)


def _upload(values: Any, like: Tensor) -> Tensor:
    return torch.from_numpy(np.asarray(values)).to(like.device)


def _read(*parts: Tensor) -> list[tuple[list[float], ...]]:
    """For each row, its share of each part. Token ids are exact in float32, up to 16 million."""
    table = torch.cat([part.float() for part in parts], dim=1).cpu()
    columns = table.split_with_sizes([part.shape[1] for part in parts], dim=1)
    return list(zip(*(column.tolist() for column in columns), strict=True))
