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

# Up to this many tokens of a row, two plain products are faster on a CPU than torch's kernel.
_FEW_TOKENS = 32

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

    def mask(
        self, size: int, seen: int, window: int | None, copies: int, like: torch.Tensor
    ) -> torch.Tensor:
        """What to add to the scores of the last `size` of `seen` tokens, each `copies` times."""
        key = size, seen, window, copies, like.device, like.dtype
        if key not in self.masks:
            hidden = like.new_full((size, seen), -torch.inf)
            mask = hidden.triu(seen - size + 1)
            if window is not None:
                mask += hidden.tril(seen - size - window)
            self.masks[key] = mask.repeat_interleave(copies, dim=0)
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
    _, heads, length, dim = key.shape
    group = query.shape[1] // heads
    scale = dim**-0.5 if scaling is None else scaling
    unusual = softcap is not None or s_aux is not None
    float32_on_cpu = query.is_cpu and query.dtype == torch.float32

    # The query heads that share a key head read its keys once, as that many queries a token.
    queries = query.reshape(heads, group, length, dim).transpose(1, 2).reshape(heads, -1, dim)
    sizes = [span.size for span in this.spans]
    outputs = []
    for span, asked, new_keys, new_values in zip(
        this.spans,
        queries.split_with_sizes([size * group for size in sizes], dim=1),
        key[0].split_with_sizes(sizes, dim=1),
        value[0].split_with_sizes(sizes, dim=1),
        strict=True,
    ):
        keys, values = span.store.layer(layer, new_keys, new_values)
        keys.narrow(1, span.start, span.size).copy_(new_keys)
        values.narrow(1, span.start, span.size).copy_(new_values)
        first = 0 if window is None else max(0, span.start + 1 - window)
        seen = span.start + span.size - first
        keys, values = keys.narrow(1, first, seen), values.narrow(1, first, seen)

        if unusual or (float32_on_cpu and span.size <= _FEW_TOKENS):
            mask = this.mask(span.size, seen, window, group, asked)
            outputs.append(_spelled_out(asked, keys, values, mask, scale, softcap, s_aux))
        elif span.size == 1:
            batch = asked[None], keys[None], values[None]
            outputs.append(scaled_dot_product_attention(*batch, scale=scale)[0])
        else:
            mask = this.mask(span.size, seen, window, 1, asked)
            outputs.append(_fused(asked, keys, values, mask, scale))

    output = outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)
    output = output.reshape(heads, length, group, -1).transpose(0, 1)
    return output.reshape(1, length, heads * group, -1).contiguous(), None


def _fused(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor,
    scale: float,
) -> torch.Tensor:
    """By torch's kernel, which never holds all the scores at once."""
    heads, _, dim = queries.shape
    grouped = queries.view(heads, len(mask), -1, dim).transpose(1, 2)
    shape = heads, grouped.shape[1], -1, -1
    output = scaled_dot_product_attention(
        grouped, keys[:, None].expand(shape), values[:, None].expand(shape), mask, scale=scale
    )
    return output.transpose(1, 2).flatten(1, 2)


def _spelled_out(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    mask: torch.Tensor,
    scale: float,
    softcap: float | None,
    sinks: torch.Tensor | None,
) -> torch.Tensor:
    """With what torch's kernel lacks: a cap on scores, and a score for attending to nothing."""
    if softcap is None:
        scores = torch.baddbmm(mask, queries, keys.mT, alpha=scale)
    else:
        scores = torch.tanh(torch.bmm(queries, keys.mT) * (scale / softcap)) * softcap + mask
    if sinks is None:
        return torch.bmm(scores.softmax(dim=-1), values)
    sinks = sinks.view(len(keys), -1, 1).to(scores.dtype)
    scores = torch.cat((scores, sinks.repeat(1, len(mask) // sinks.shape[1], 1)), dim=-1)
    return torch.bmm(scores.softmax(dim=-1)[..., :-1], values)


def _window(*, local_size: int | None = None, use_vmap: bool = False, **_: Any) -> Window:
    if use_vmap:
        raise NotImplementedError("it lays a mask of its own over the causal one")
    return Window(local_size)


AttentionInterface.register(NAME, attend)
AttentionMaskInterface.register(NAME, _window)
