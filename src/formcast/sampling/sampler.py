"""`Sampler`: from a pass's logits to tokens, with one transfer each way for all rows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from formcast.api.options import Options
from formcast.engine.masking import Masks, masks_for
from formcast.engine.sequence import Pick, Position
from formcast.masks import Vocabulary
from formcast.masks.apply import apply_masks
from formcast.sampling import filters


class Sampler:
    def __init__(self, options: Options, vocabulary: Vocabulary) -> None:
        self._options = options
        self._vocabulary = vocabulary

    def sample(
        self,
        logits: torch.Tensor,
        ids: torch.Tensor | None,
        masks: Masks | None,
        positions: Sequence[Position],
    ) -> list[list[Pick]]:
        """The pick for each position; for beams, the best few. `ids` name the logits' columns."""
        scores = filters.finite(logits)
        if ids is not None:
            whole = scores.new_full((len(scores), len(self._vocabulary)), -filters.LARGEST_LOGIT)
            scores = whole.index_copy_(1, ids, scores)
        logprobs = scores.log_softmax(1) if self._options.scored else None
        if logprobs is not None and self._options.beams > 1:
            scores = logprobs.clone()
        if self._options.repetition_penalty != 1:
            filters.penalize(scores, _seen(positions, scores), self._options.repetition_penalty)

        picks = self._pick(scores, logprobs, masks, positions)
        if closing := [place for place, position in enumerate(positions) if position.closing]:
            tight = [positions[place] for place in closing]
            masks = masks_for(tight, self._vocabulary, within_budget=True)
            logprobs = None if logprobs is None else logprobs[closing]
            fitting = self._pick(scores[closing], logprobs, masks, tight)
            for place, others in zip(closing, fitting, strict=True):
                picks[place] = self._within_budget(positions[place], picks[place], others)
        return picks

    def _within_budget(self, at: Position, wanted: list[Pick], fitting: list[Pick]) -> list[Pick]:
        if not at.cursor.allows(wanted[0].token):
            return [pick._replace(displaced=True) for pick in fitting or wanted[:1]]
        return fitting if self._options.beams > 1 else wanted

    def _pick(
        self,
        scores: torch.Tensor,
        logprobs: torch.Tensor | None,
        masks: Masks | None,
        positions: Sequence[Position],
    ) -> list[list[Pick]]:
        if masks is not None:
            apply_masks(scores, masks)
        if self._options.beams > 1:
            # Twice the beams, so that enough go on however many of these end.
            tokens = scores.topk(min(2 * self._options.beams, scores.shape[1])).indices
        else:
            tokens = self._draw(scores, positions)[:, None]
        if logprobs is None:
            return [[Pick(token)] for [token] in tokens.tolist()]
        numbers = torch.stack([logprobs.gather(1, tokens), scores.gather(1, tokens)]).tolist()
        rows = (map(Pick, *columns) for columns in zip(tokens.tolist(), *numbers, strict=True))
        return [[pick for pick in row if pick.score > -math.inf] for row in rows]

    def _draw(self, scores: torch.Tensor, positions: Sequence[Position]) -> torch.Tensor:
        options = self._options
        greedy = [position.row.temperature == 0 for position in positions]
        if all(greedy):
            return filters.best(scores)
        weights = filters.weigh(scores, max(position.row.temperature for position in positions))
        if options.top_k is not None:
            filters.keep_top_k(weights, options.top_k)
        if options.top_p < 1:
            filters.keep_top_p(weights, options.top_p)
        if options.min_p > 0:
            filters.keep_min_p(weights, options.min_p)
        count = 2 * filters.block_size(scores.shape[1])
        noise = np.stack([position.row.dice.roll(position.index, count) for position in positions])
        tokens = filters.race(weights, torch.from_numpy(noise).to(scores.device))
        if any(greedy):
            tokens = torch.where(scores.new_tensor(greedy) > 0, filters.best(scores), tokens)
        return tokens


def _seen(positions: Sequence[Position], scores: torch.Tensor) -> torch.Tensor:
    """The tokens before each position, padded to one length with a repeat."""
    seen = [list({*position.row.tokens, *position.drafts}) for position in positions]
    width = max(map(len, seen))
    padded = [tokens + tokens[:1] * (width - len(tokens)) for tokens in seen]
    return torch.from_numpy(np.array(padded, dtype=np.int64)).to(scores.device)
