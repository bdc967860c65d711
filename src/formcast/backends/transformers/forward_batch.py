"""What one call of the model is for. The layers that must know read it from `current_batch`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from formcast.backends.protocol import Slot
from formcast.backends.transformers.attention_plan import Costs
from formcast.backends.transformers.cache import PagedCache
from formcast.backends.transformers.media import Piece
from formcast.backends.transformers.pool import Pages

T = TypeVar("T")


class EarlyExit(Exception):
    """Ends a pass from within the model, once it has computed all that is wanted of it."""


@dataclass(slots=True)
class ForwardBatch:
    cache: PagedCache
    costs: Costs
    slots: Sequence[Slot]
    pieces: Sequence[Piece]
    """One for each slot. Their tokens lie end to end."""
    wanted: torch.Tensor | None
    """The places in the pass whose logits are wanted, if not all."""
    ids: torch.Tensor | None
    """The tokens whose logits are wanted, if not all."""
    native_attention: bool
    """Whether attention on a CPU is left to the native kernels."""
    layers: Iterator[int] = field(default_factory=count)
    """Numbers the calls that use the cache, of which some models make two in a layer."""
    _made: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, make: Callable[..., T], *arguments: Hashable) -> T:
        """`make(self, *arguments)`, made for the first layer that asks and kept for the rest."""
        key = make, *arguments
        if key not in self._made:
            self._made[key] = make(self, *arguments)
        made: T = self._made[key]
        return made

    def new_pages(self, window: int | None) -> Pages:
        """The pages of the pass's tokens, for the layers with this window."""
        return self.once(_allocate, window)

    def next_layer(
        self, window: int | None, key: torch.Tensor, value: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The cached keys and values of the layer that attends next. All are (head, page, dim)."""
        pool, number, dtype = self.cache.attention[window], next(self.layers), self.cache.dtype
        keys = pool.tensor((number, "keys"), key, dtype)
        return keys, pool.tensor((number, "values"), value, dtype)


def _allocate(batch: ForwardBatch, window: int | None) -> Pages:
    return batch.cache.attention[window].append(batch.slots, [piece.size for piece in batch.pieces])


# Not every model hands extra arguments down to its layers.
current_batch: ContextVar[ForwardBatch] = ContextVar("formcast_pass")


def upload(arrays: Sequence[NDArray[np.int64]], device: torch.device) -> list[torch.Tensor]:
    """The arrays on `device`, in one transfer."""
    joined = torch.from_numpy(np.concatenate(arrays, axis=None)).to(device)
    parts = joined.split_with_sizes([array.size for array in arrays])
    return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]
