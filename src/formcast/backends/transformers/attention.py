"""Attention for a pass in which the new tokens of all rows lie end to end in one sequence.

The model's other layers treat each token alone, so they run on that sequence unchanged and pay
for no padding. Only attention must tell the rows apart, and transformers lets us supply it.

On a CPU the native kernels do that. This file does it by torch's operators, for other devices, for
images whose tokens see each other both ways, and as the oracle of those kernels.

A layer writes its new keys and values to their pages. Then, for each group of rows that
`attention_plan` chose, it gathers their pages and attends with one call.

A shared prefix has a call of its own. Attention over two parts of a text is the mean of that over
each, weighted by each part's sum of exp(score), so a call also gives the logarithm of that sum, the
*log-sum-exp*. A prefix with a sum of 3 and a rest with a sum of 1 merge as 3/4 and 1/4.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface, masking_utils

from formcast.backends.transformers.attention_tables import Call, LayerShape, Window, tables_for
from formcast.backends.transformers.cpu import FORMATS
from formcast.backends.transformers.forward_batch import current_batch
from formcast.backends.transformers.native_attention import attend_natively

NAME = "formcast"

# The kernel behind torch's attention on a CPU, which also gives the log-sum-exp. It is private, so
# the trial at load checks it.
_cpu_kernel: Any = getattr(torch, "_scaled_dot_product_flash_attention_for_cpu", None)

_MOST_SCORES = 1 << 25
"""Where attention is computed by plain products, this many float32 scores are held at once."""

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


class _Part(NamedTuple):
    """Attention over some pages, with a row for each query."""

    output: Tensor
    log_sum_exp: Tensor | None


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    window: Window,
    scale: float,
    softcap: float | None = None,
    sinks: Tensor | None = None,
) -> Tensor:
    """Takes and gives (token, head, dim)."""
    batch = current_batch.get()
    if (
        batch.native_attention
        and key.is_cpu
        and key.dtype in FORMATS
        and window.within_image is None
    ):
        return attend_natively(query, key, value, window.size, scale, softcap, sinks)
    length, heads, dim = key.shape
    width = heads * (dim + value.shape[-1])
    shape = LayerShape(heads, query.shape[1] // heads, width, key.device, query.dtype)
    tables = batch.once(tables_for, window, shape)

    key, value = key.transpose(0, 1), value.transpose(0, 1)
    keys, values = batch.next_layer(window.size, key, value)
    keys[:, tables.new_pages], values[:, tables.new_pages] = key.to(keys), value.to(values)

    layer = _Layer(query.reshape(-1, dim), keys, values, scale, softcap)
    parts = [layer.run(call, sinks) for call in tables.groups]
    output = _joined([part.output for part in parts])
    if tables.prefixes:
        totals = _joined([part.log_sum_exp for part in parts if part.log_sum_exp is not None])
        for call, places in tables.prefixes:
            prefix, total = layer.run(call)
            assert total is not None
            rest = totals.index_select(0, places)
            share = (total - rest).sigmoid_().to(output.dtype)
            output[places] = output.index_select(0, places).lerp_(prefix, share)
            if len(tables.prefixes) > 1:
                totals[places] = rest.logaddexp(total)
    return output.index_select(0, tables.outputs).view(length, -1, output.shape[-1])


@dataclass(slots=True)
class _Layer:
    queries: Tensor
    keys: Tensor
    values: Tensor
    scale: float
    softcap: float | None

    def run(self, call: Call, sinks: Tensor | None = None) -> _Part:
        queries = embedding(call.queries, self.queries)
        keys, values = _read(self.keys, call).to(queries), _read(self.values, call).to(queries)
        # Each way accumulates scores in float32. Qwen 2's are so large that 16 bits blur them.
        if self.softcap is None and not call.partial and sinks is None:
            return _Part(self._by_kernel(queries, keys, values, call.mask).flatten(0, 2), None)
        if self.softcap is None and _cpu_kernel and keys.is_cpu and keys.shape == values.shape:
            keys, values = _for_each_of(queries, keys), _for_each_of(queries, values)
            output, total = _cpu_kernel(
                queries, keys, values, attn_mask=call.mask, scale=self.scale
            )
        else:
            output, total = self._by_products(queries, keys, values, call.mask)
        output, total = output.flatten(0, 2), total.reshape(-1, 1)
        if sinks is not None:
            # A sink is a head's score for attending to nothing.
            sink = sinks[call.queries.view(-1, 1) % len(sinks)].float()
            output, total = output.mul_((total - sink).sigmoid_()), total.logaddexp(sink)
        return _Part(output, total)

    def _by_kernel(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Any) -> Tensor:
        shares_keys = keys.shape[1] != queries.shape[1]
        keys, values = _for_each_of(queries, keys), _for_each_of(queries, values)
        # Given keys with a stride of 0, CUDA's memory-efficient kernel reads the wrong row of the
        # mask for 33, 65, 129... queries (pytorch 191937). MPS has been wrong on other layouts too.
        if queries.is_mps or (shares_keys and not queries.is_cpu):
            keys, values = keys.contiguous(), values.contiguous()
        return scaled_dot_product_attention(queries, keys, values, mask, scale=self.scale)

    def _by_products(
        self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """A few queries at a time: all their scores at once would take gigabytes in a long text."""
        heads, batch, count, dim = queries.shape
        rows, pages = keys.shape[1:3]
        step = max(_MOST_SCORES // (heads * batch * pages), 1)
        dtype, keys, values = values.dtype, keys.float().mT, values.float()
        outputs, totals = [], []
        for start in range(0, count, step):
            some = queries[:, :, start : start + step].float() * self.scale
            # Query heads that share keys go through one product, which would otherwise copy them.
            scores = (some.reshape(heads, rows, -1, dim) @ keys).view(heads, batch, -1, pages)
            if self.softcap is not None:
                scores.div_(self.softcap).tanh_().mul_(self.softcap)
            if mask is not None:
                scores += mask[:, :, start : start + step]
            output = scores.softmax(dim=-1).view(heads, rows, -1, pages) @ values
            outputs.append(output.view(*some.shape[:-1], -1).to(dtype))
            totals.append(scores.logsumexp(dim=-1))
        return _joined(outputs, dim=2), _joined(totals, dim=2)


def _read(tensor: Tensor, call: Call) -> Tensor:
    """The call's keys or values, as (key head, row, page, dim)."""
    if isinstance(call.pages, slice):
        return tensor[:, None, call.pages]
    # This copies whole rows, where indexing would copy a number at a time.
    return embedding(call.pages, tensor.flatten(0, 1))


def _for_each_of(queries: Tensor, pages: Tensor) -> Tensor:
    """For one long row, whose batch is its query heads, a view of `pages` for each of them."""
    batch = queries.shape[1]
    return pages if pages.shape[1] == batch else pages.expand(-1, batch, -1, -1)


def _joined(tensors: list[Tensor], dim: int = 0) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, dim)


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
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    query, key, value = (part[0].transpose(0, 1) for part in (query, key, value))
    # The window is read from the mask, as in transformers' own: not every model passes the number.
    return attend(query, key, value, attention_mask, scale, softcap, s_aux)[None], None


def _window(*, local_size: int | None = None, **arguments: Any) -> Window:
    if current_batch.get().pieces[0].is_image:
        if local_size is None and arguments.get("use_vmap"):
            # Gemma writes an image's window into the mask function, and does not pass its size.
            local_size = getattr(arguments["config"], "sliding_window", None)
        arguments.update(attention_mask=None, allow_is_causal_skip=False)
        return Window(local_size, masking_utils.sdpa_mask(**arguments))
    if arguments.get("use_vmap"):
        raise NotImplementedError("it lays a mask of its own over the causal one")
    return Window(local_size)


AttentionInterface.register(NAME, _attention)
AttentionMaskInterface.register(NAME, _window)
