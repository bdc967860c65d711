"""The indices and masks by which a pass's attention reads the cache, made once for all layers.

A row is padded with copies of its own last page and query. Masking alone would not keep out the
NaN of another row, or of a page's last holder, since 0 times NaN is NaN.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from formcast.backends.transformers.attention_plan import Block, Group, Planner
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
    """One group's attention. Its pages are a slice, or indices into (head * page, dim)."""

    rows: int
    size: int
    queries: Tensor
    """Indices into (token * head, dim), in the order (key head, row, token, query)."""
    shared: Tensor | slice | None
    own: Tensor | slice
    mask: Tensor | None
    """(1, row, token * query, own page), to add to the scores. A lone row's has no query axis."""


class Tables(NamedTuple):
    new_pages: Tensor
    calls: Sequence[Call]
    outputs: Tensor
    """Where each (token, head) is among the outputs of the calls."""


def tables_for(batch: ForwardBatch, window: Window, shape: LayerShape) -> Tables:
    new_pages = batch.once(_allocate, window.size)
    planner = Planner(batch.costs, window.size, shape.width, shape.queries)
    groups = list(planner.groups(list(_blocks(batch, window))))
    queries = [_query_indices(group, shape) for group in groups]
    # A padding query repeats the one before it, so the first of each is the real one.
    _, outputs = np.unique(np.concatenate(queries), return_index=True)
    on_device = upload([new_pages, outputs, *queries], shape.device)
    capacity = batch.cache.attention[window.size].capacity
    calls = [
        _call(group, indices, window, shape, capacity)
        for group, indices in zip(groups, on_device[2:], strict=True)
    ]
    return Tables(on_device[0], calls, on_device[1])


def _allocate(batch: ForwardBatch, window: int | None) -> Pages:
    return batch.cache.attention[window].append(batch.slots, [piece.size for piece in batch.pieces])


def _blocks(batch: ForwardBatch, window: Window) -> Iterator[Block]:
    tables, place = batch.cache.attention[window.size].tables, 0
    for slot, piece in zip(batch.slots, batch.pieces, strict=True):
        most = piece.size if piece.is_image else batch.costs.block_tokens
        for start in range(piece.start, piece.end, most):
            size = min(most, piece.end - start)
            oldest = 0 if window.size is None else max(0, start + 1 - window.size)
            yield Block(place, size, tables[slot][oldest : start + size])
            place += size


def _steps(group: Group) -> Pages:
    """(row, token): 0, 1, 2 and so on, and then each row's last number again."""
    sizes = np.array([block.size for block in group.blocks])
    return np.minimum(np.arange(sizes.max()), sizes[:, None] - 1)


def _query_indices(group: Group, shape: LayerShape) -> Pages:
    places = np.array([[block.place] for block in group.blocks]) + _steps(group)
    heads = np.arange(shape.heads * shape.queries).reshape(shape.heads, 1, 1, shape.queries)
    indices: Pages = places[:, :, None] * heads.size + heads
    return indices.reshape(-1)


def _call(group: Group, queries: Tensor, window: Window, shape: LayerShape, capacity: int) -> Call:
    blocks, shared = group
    own = np.empty((len(blocks), max(len(block.pages) for block in blocks) - shared), np.int64)
    for row, block in zip(own, blocks, strict=True):
        row[:] = block.pages[-1]
        row[: len(block.pages) - shared] = block.pages[shared:]
    # Where each token's own page is in its row.
    selves = np.array([[len(b.pages) - shared - b.size] for b in blocks]) + _steps(group)
    return Call(
        len(blocks),
        selves.shape[1],
        queries,
        _located(blocks[0].pages[None, :shared], shape, capacity) if shared else None,
        _located(own, shape, capacity),
        None if selves.size == 1 else _mask(selves, own.shape[1], window, shape),
    )


def _located(pages: Pages, shape: LayerShape, capacity: int) -> Tensor | slice:
    """How to read `pages`, as (row, page). One row whose pages lie in order is read in place."""
    if len(pages) == 1 and (np.diff(pages) == 1).all():
        return slice(int(pages[0, 0]), int(pages[0, -1]) + 1)
    starts, on_device = upload(
        [np.arange(shape.heads)[:, None, None] * capacity, pages], shape.device
    )
    return (starts + on_device).view(-1)


def _mask(selves: Pages, length: int, window: Window, shape: LayerShape) -> Tensor:
    if len(selves) > 1:
        selves = selves.repeat(shape.queries, axis=1)
    pages, selves_there = upload([np.arange(length), selves[None, :, :, None]], shape.device)
    hidden = pages > selves_there
    if window.size is not None:
        hidden |= pages <= selves_there - window.size
    if window.within_image is not None:
        hidden[..., -selves.size :] = ~window.within_image.to(shape.device)
    return torch.zeros_like(hidden, dtype=shape.dtype).masked_fill_(hidden, -torch.inf)
