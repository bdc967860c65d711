"""What one call of the model is for. Its attention and its head read that from `current_batch`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import torch

from formcast.backends.transformers.cache import Store


@dataclass(frozen=True, slots=True)
class Segment:
    """`size` tokens of a pass, which follow `start` others in their row and go in `store`."""

    store: Store
    bases: Sequence[tuple[Store, int]]
    start: int
    size: int


@dataclass(slots=True)
class ForwardBatch:
    spans: Sequence[Segment]
    rows: torch.Tensor | None
    """The places in the pass whose logits are wanted, if not all."""
    ids: torch.Tensor | None
    """The tokens whose logits are wanted, if not all."""
    layers: Iterator[int] = field(default_factory=count)
    """Numbers the calls of attention, which some models make twice in a layer."""
    _masks: dict[tuple[Any, ...], torch.Tensor] = field(default_factory=dict)

    def mask(
        self, size: int, seen: int, window: int | None, copies: int, like: torch.Tensor
    ) -> torch.Tensor:
        """What to add to the scores of the last `size` of `seen` tokens, each `copies` times."""
        key = size, seen, window, copies, like.device, like.dtype
        if key not in self._masks:
            hidden = like.new_full((size, seen), -torch.inf)
            mask = hidden.triu(seen - size + 1)
            if window is not None:
                mask += hidden.tril(seen - size - window)
            self._masks[key] = mask.repeat_interleave(copies, dim=0)
        return self._masks[key]


# Not every model hands extra arguments down to its layers.
current_batch: ContextVar[ForwardBatch] = ContextVar("formcast_pass")
