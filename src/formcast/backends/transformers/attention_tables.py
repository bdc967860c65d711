"""The indices and masks by which a pass's attention reads the cache, made once for all layers.

A row is padded with copies of its own last page and query. Masking alone would not keep out the
NaN of another row, or of a page's last holder, since 0 times NaN is NaN.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from formcast.backends.transformers.attention_plan import FEW_TOKENS, Block, Group, Planner, Prefix
from formcast.backends.transformers.forward_batch import ForwardBatch, upload
from formcast.backends.transformers.pool import Pages


@dataclass(frozen=True, slots=True, eq=False)
class Window:
    """Stands in for a layer's mask: how many tokens each one sees, itself included, if not all."""

    size: int | None
    within_image: Tensor | None = None
    """In an image's pass, which of its tokens see which. Gemma's see each other both ways."""

    def __getitem__(self, index: tuple[slice, ...]) -> Window:
        # Gemma 4 cuts its masks to the positions whose logits are kept, which here is all of them.
        if any(part not in (slice(None), slice(0, None)) for part in index):
            raise NotImplementedError("it cuts its attention mask")
        return self


class LayerShape(NamedTuple):
    """What must be the same for two layers to use the same tables."""

    heads: int
    """Of the keys."""
    queries: int
    """The query heads for each key head."""
    width: int
    """The numbers in a token's keys and values."""
    device: torch.device
    dtype: torch.dtype


class Call(NamedTuple):
    """Attention over the axes (key head, batch, query or page, dim).

    The batch is a group's rows, with each token's query heads as so many queries. For one long row
    it is the query heads, which then need only one copy of a large mask.
    """

    queries: Tensor
    """(key head, batch, query): indices into (token * head, dim)."""
    pages: Tensor | slice
    """(key head, row, page): indices into (head * page, dim). Or pages that lie in order."""
    mask: Tensor | None
    """(1, row, query, page), to add to the scores."""
    partial: bool
    """Whether its queries see more pages in another call."""


class Tables(NamedTuple):
    new_pages: Tensor
    groups: Sequence[Call]
    """The partial ones come first."""
    prefixes: Sequence[tuple[Call, Tensor]]
    """Each with where its queries are among the outputs of the groups."""
    outputs: Tensor
    """Where each (token, head) is among the outputs of the groups."""


def tables_for(batch: ForwardBatch, window: Window, shape: LayerShape) -> Tables:
    new_pages = batch.new_pages(window.size)
    planner = Planner(batch.costs, window.size, shape.width, shape.queries)
    plan = planner.plan(list(_blocks(batch, window)))
    maker = _CallMaker(window, shape, batch.cache.attention[window.size].capacity)

    groups = [*plan.partial, *plan.whole]
    of_groups = [maker.group_queries(group) for group in groups]
    of_prefixes = [maker.prefix_queries(prefix) for prefix in plan.prefixes]
    # A padding query repeats the one before it, so the first of each is the real one.
    _, outputs = np.unique(np.concatenate(of_groups, axis=None), return_index=True)
    merges = [(queries, outputs[queries.reshape(-1)]) for queries in of_prefixes]
    tensors = iter(upload([new_pages, *of_groups, *chain(*merges), outputs], shape.device))
    return Tables(
        next(tensors),
        [maker.group(each, next(tensors), n < len(plan.partial)) for n, each in enumerate(groups)],
        [(maker.prefix(each, next(tensors)), next(tensors)) for each in plan.prefixes],
        next(tensors),
    )


def _blocks(batch: ForwardBatch, window: Window) -> Iterator[Block]:
    tables, place = batch.cache.attention[window.size].tables, 0
    for slot, piece in zip(batch.slots, batch.pieces, strict=True):
        most = piece.size if piece.is_image else batch.costs.block_tokens
        for start in range(piece.start, piece.end, most):
            size = min(most, piece.end - start)
            oldest = 0 if window.size is None else max(0, start + 1 - window.size)
            yield Block(place, size, tables[slot][oldest : start + size])
            place += size


@dataclass(frozen=True, slots=True)
class _CallMaker:
    window: Window
    shape: LayerShape
    capacity: int

    def group_queries(self, group: Group) -> Pages:
        queries = self._queries(np.array([[block.place] for block in group]) + _steps(group))
        if self._is_long_row(group):
            return queries[:, 0].transpose(0, 2, 1)
        return queries.reshape(self.shape.heads, len(group), -1)

    def prefix_queries(self, prefix: Prefix) -> Pages:
        places = [block.place + step for block in prefix.blocks for step in range(block.size)]
        return self._queries(np.array([places])).reshape(self.shape.heads, 1, -1)

    def group(self, group: Group, queries: Tensor, partial: bool) -> Call:
        pages = np.empty((len(group), max(len(block.pages) for block in group)), np.int64)
        for row, block in zip(pages, group, strict=True):
            row[:] = block.pages[-1]
            row[: len(block.pages)] = block.pages
        # Where each token's own page is in its row.
        own = np.array([[len(block.pages) - block.size] for block in group]) + _steps(group)
        if own.size == 1:
            return Call(queries, self._located(pages), None, partial)
        if not self._is_long_row(group):
            own = own.repeat(self.shape.queries, axis=1)
        return Call(queries, self._located(pages), self._mask(own, pages.shape[1]), partial)

    def prefix(self, prefix: Prefix, queries: Tensor) -> Call:
        return Call(queries, self._located(prefix.pages[None]), None, partial=True)

    def _is_long_row(self, group: Group) -> bool:
        is_image = self.window.within_image is not None
        return len(group) == 1 and (group[0].size > FEW_TOKENS or is_image)

    def _queries(self, places: Pages) -> Pages:
        """(key head, row, token, query head) for the tokens at `places`, which are (row, token)."""
        heads = np.arange(self.shape.heads * self.shape.queries).reshape(self.shape.heads, 1, 1, -1)
        indices: Pages = places[:, :, None] * heads.size + heads
        return indices

    def _located(self, pages: Pages) -> Tensor | slice:
        if len(pages) == 1 and (np.diff(pages) == 1).all():
            return slice(int(pages[0, 0]), int(pages[0, -1]) + 1)
        starts = np.arange(self.shape.heads)[:, None, None] * self.capacity
        return torch.add(*upload([starts, pages], self.shape.device))

    def _mask(self, own: Pages, length: int) -> Tensor:
        window, device = self.window, self.shape.device
        pages, newest = upload([np.arange(length), own[None, :, :, None]], device)
        hidden = pages > newest
        if window.size is not None:
            hidden |= pages <= newest - window.size
        if window.within_image is not None:
            hidden[..., -own.size :] = ~window.within_image.to(device)
        return torch.zeros_like(hidden, dtype=self.shape.dtype).masked_fill_(hidden, -torch.inf)


def _steps(group: Group) -> Pages:
    """(row, token): 0, 1, 2 and so on, and then each row's last number again."""
    sizes = np.array([block.size for block in group])
    steps: Pages = np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)
    return steps
