"""Attention for a pass in which the new tokens of all rows lie end to end in one sequence.

The model's other layers treat each token alone, so they run on that sequence unchanged and pay
for no padding. Only attention must tell the rows apart, and transformers lets us supply it.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from formcast.models._transformers.cache import Store

NAME = "formcast"

# What models hand to an attention function that has no bearing on its result.
_IGNORED = {
    "cache_position",
    "dropout",
    "logits_to_keep",
    "output_attentions",
    "output_hidden_states",
    "output_router_logits",
    "position_ids",
    "return_dict",
    "use_cache",
}


@dataclass(frozen=True, slots=True)
class Span:
    """`size` tokens of a pass that go at `start` in `store`."""

    store: Store
    start: int
    size: int


@dataclass(frozen=True, slots=True)
class Window:
    """Stands in for a layer's mask: how many tokens each one sees, itself included, if not all."""

    size: int | None


@dataclass(slots=True)
class Pass:
    """One call of the model."""

    spans: Sequence[Span]
    rows: torch.Tensor | None
    """The places in the pass whose logits are wanted, if not all."""
    ids: torch.Tensor | None
    """The tokens whose logits are wanted, if not all."""
    layer: int = 0
    masks: dict[tuple[Any, ...], torch.Tensor] = field(default_factory=dict)

    def mask(self, size: int, seen: int, window: int | None, like: torch.Tensor) -> torch.Tensor:
        """What to add to the scores of the last `size` of `seen` tokens against them all."""
        key = size, seen, window, like.device, like.dtype
        if key not in self.masks:
            hidden = like.new_full((size, seen), -torch.inf)
            self.masks[key] = hidden.triu(seen - size + 1)
            if window is not None:
                self.masks[key] += hidden.tril(seen - size - window)
        return self.masks[key]


current_pass: ContextVar[Pass] = ContextVar("formcast_pass")


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: Window,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: torch.Tensor | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    """Takes (1, head, token, dim) and gives (1, token, head, dim), as transformers' own do."""
    if unknown := [name for name in others.keys() - _IGNORED if others[name] is not None]:
        raise NotImplementedError(f"its attention takes {min(unknown)}")
    this = current_pass.get()
    layer = this.layer
    this.layer += 1
    # The mask is what transformers' own attention goes by; not every model passes the number.
    window = attention_mask.size
    _, heads, _, key_dim = key.shape
    dims = key_dim, value.shape[-1]
    scale = key_dim**-0.5 if scaling is None else scaling

    sizes = [span.size for span in this.spans]
    entries = torch.cat((key[0], value[0]), dim=-1).split_with_sizes(sizes, dim=1)
    # Query heads that share a key head form a group: (head, group, token, dim).
    queries = query[0].unflatten(0, (heads, -1)).split_with_sizes(sizes, dim=2)
    outputs = []
    for span, entry, grouped in zip(this.spans, entries, queries, strict=True):
        stored = span.store.layer(layer, entry)
        end = span.start + span.size
        stored[:, span.start : end] = entry
        first = 0 if window is None else max(0, span.start + 1 - window)
        keys, values = stored[:, None, first:end].split_with_sizes(dims, dim=-1)
        mask = None if span.size == 1 else this.mask(span.size, end - first, window, grouped)
        if softcap is None and s_aux is None:
            outputs.append(_fused(grouped, keys, values, mask, scale))
        else:
            outputs.append(_spelled_out(grouped, keys, values, mask, scale, softcap, s_aux))
    output = outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=2)
    return output.flatten(0, 1).transpose(0, 1).contiguous()[None], None


def _fused(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor | None,
    scale: float,
) -> torch.Tensor:
    if mask is None:
        # One token: its group reads the keys once, as that many queries of one head.
        output = scaled_dot_product_attention(query.transpose(1, 2), keys, values, scale=scale)
        return output.transpose(1, 2)
    shape = -1, query.shape[1], -1, -1
    return scaled_dot_product_attention(
        query, keys.expand(shape), values.expand(shape), mask, scale=scale
    )


def _spelled_out(
    query: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor | None,
    scale: float,
    softcap: float | None,
    sinks: torch.Tensor | None,
) -> torch.Tensor:
    """With what torch's kernel lacks: a cap on scores, and a score for attending to nothing."""
    heads, group, size, _ = query.shape
    scores = (query.flatten(1, 2) @ keys[:, 0].mT).unflatten(1, (group, size)) * scale
    if softcap is not None:
        scores = torch.tanh(scores / softcap) * softcap
    if mask is not None:
        scores = scores + mask
    if sinks is not None:
        scores = torch.cat((scores, sinks.view(heads, group, 1, 1).expand(-1, -1, size, 1)), dim=-1)
    weights = scores.softmax(dim=-1, dtype=torch.float32)[..., : keys.shape[2]].to(values.dtype)
    return (weights.flatten(1, 2) @ values[:, 0]).unflatten(1, (group, size))


def _window(*, local_size: int | None = None, use_vmap: bool = False, **_: Any) -> Window:
    if use_vmap:
        raise NotImplementedError("it lays a mask of its own over the causal one")
    return Window(local_size)


AttentionInterface.register(NAME, attend)
AttentionMaskInterface.register(NAME, _window)
