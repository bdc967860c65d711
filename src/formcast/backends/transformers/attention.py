"""Attention for a pass in which the new tokens of all rows lie end to end in one sequence.

The model's other layers treat each token alone, so they run on that sequence unchanged and pay
for no padding. Only attention must tell the rows apart, and transformers lets us supply it.

A layer writes its new keys and values to their pages. Then, for each group of rows that
`attention_plan` chose, it gathers their pages and attends with one call. The query heads that share
a key head are laid out as that many queries for each token, so that they read its keys once.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils

from formcast.backends.transformers.attention_plan import FEW_TOKENS
from formcast.backends.transformers.attention_tables import Call, LayerShape, Window, tables_for
from formcast.backends.transformers.forward_batch import current_batch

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


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Window,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Takes (1, head, token, dim) and gives (1, token, head, dim), as transformers' own do."""
    if unknown := [name for name in others.keys() - _IGNORED if others[name] is not None]:
        raise NotImplementedError(f"its attention takes {min(unknown)}")
    batch = current_batch.get()
    _, heads, length, dim = key.shape
    width = heads * (dim + value.shape[-1])
    shape = LayerShape(heads, query.shape[1] // heads, width, key.device, query.dtype)
    # The window is read from the mask, as in transformers' own: not every model passes the number.
    tables = batch.once(tables_for, attention_mask, shape)

    pool, layer = batch.cache.attention[attention_mask.size], next(batch.layers)
    key, value = key[0], value[0]
    keys, values = pool.tensor((layer, "keys"), key), pool.tensor((layer, "values"), value)
    keys[:, tables.new_pages], values[:, tables.new_pages] = key, value

    attend = _Layer(keys, values, dim**-0.5 if scaling is None else scaling, softcap, s_aux)
    queries = query.transpose(1, 2).reshape(-1, dim)
    outputs = [attend(call, queries) for call in tables.calls]
    output = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
    return output.index_select(0, tables.outputs).view(1, length, -1, value.shape[-1]), None


@dataclass(slots=True)
class _Layer:
    keys: Tensor
    values: Tensor
    scale: float
    softcap: float | None
    sinks: Tensor | None

    def __call__(self, call: Call, all_queries: Tensor) -> Tensor:
        """One output for each of the call's queries."""
        queries = all_queries.index_select(0, call.queries)
        queries = queries.view(len(self.keys), call.rows, -1, queries.shape[-1])
        kernel_lacks = call.shared is not None or self.softcap is not None or self.sinks is not None
        # On a CPU, plain products take half the time of torch's kernel for a few tokens.
        kernel_slower = queries.is_cpu and queries.itemsize == 4 and call.size <= FEW_TOKENS
        method = self._by_products if kernel_lacks or kernel_slower else self._by_kernel
        return method(call, queries).reshape(len(call.queries), -1)

    def _by_kernel(self, call: Call, queries: Tensor) -> Tensor:
        """By torch's kernel, which accumulates in float32 and never holds all the scores."""
        keys, values = (_read(part, call.own, call.rows) for part in (self.keys, self.values))
        heads, mask = len(keys), call.mask
        if mask is None or call.rows > 1 or call.size == 1:
            return self._kernel(queries, keys, values, mask)
        # One long row. With its query heads side by side, they need only one copy of the mask.
        queries = queries.view(heads, call.size, -1, queries.shape[-1]).transpose(1, 2)
        keys, values = (part.expand(-1, queries.shape[1], -1, -1) for part in (keys, values))
        return self._kernel(queries, keys, values, mask).transpose(1, 2)

    def _kernel(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        if queries.is_mps:
            # Its kernel has been silently wrong on other layouts.
            queries, keys, values = queries.contiguous(), keys.contiguous(), values.contiguous()
        return scaled_dot_product_attention(queries, keys, values, mask, scale=self.scale)

    def _by_products(self, call: Call, queries: Tensor) -> Tensor:
        """By plain products, in float32: 16 bits lose the differences of Qwen 2's large scores."""
        dtype = queries.dtype
        queries = queries.float().mul_(self.scale)
        heads, rows, count, _ = queries.shape
        scores = queries @ _read(self.keys, call.own, rows).float().mT
        own, shared = scores.shape[-1], 0
        if call.shared is not None:
            keys = _read(self.keys, call.shared, 1)[:, 0].float()
            shared = keys.shape[1]
            of_shared = torch.bmm(queries.view(heads, rows * count, -1), keys.mT)
            scores = torch.cat((scores, of_shared.view(heads, rows, count, shared)), dim=-1)
        if self.softcap is not None:
            scores.div_(self.softcap).tanh_().mul_(self.softcap)
        if call.mask is not None:
            by_token = scores.view(heads, rows, call.mask.shape[2], -1, own + shared)
            by_token[..., :own].add_(call.mask[:, :, :, None])
        if self.sinks is not None:
            # A sink is a score for attending to nothing.
            sinks = self.sinks.float().view(heads, 1, -1, 1).repeat(1, rows, call.size, 1)
            scores = torch.cat((scores, sinks), dim=-1)
        weights = scores.softmax(dim=-1)
        output = weights[..., :own] @ _read(self.values, call.own, rows).float()
        if call.shared is not None:
            values = _read(self.values, call.shared, 1)[:, 0].float()
            of_shared = weights[..., own : own + shared].view(heads, rows * count, shared)
            output.view(heads, rows * count, -1).baddbmm_(of_shared, values)
        return output.to(dtype)


def _read(tensor: Tensor, pages: Tensor | slice, rows: int) -> Tensor:
    """Keys or values as (head, row, page, dim)."""
    if isinstance(pages, slice):
        return tensor[:, None, pages]
    heads, _, dim = tensor.shape
    return tensor.view(-1, dim).index_select(0, pages).view(heads, rows, -1, dim)


def _window(*, local_size: int | None = None, **arguments: Any) -> Window:
    if current_batch.get().pieces[0].is_image:
        if local_size is None and arguments.get("use_vmap"):
            # Gemma writes an image's window into the mask function, and does not pass its size.
            local_size = getattr(arguments["config"], "sliding_window", None)
        whole = {**arguments, "attention_mask": None, "allow_is_causal_skip": False}
        return Window(local_size, masking_utils.sdpa_mask(**whole))
    if arguments.get("use_vmap"):
        raise NotImplementedError("it lays a mask of its own over the causal one")
    return Window(local_size)


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, _window)
