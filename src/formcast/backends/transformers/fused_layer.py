"""Llama's decoder layer for a CPU, in a third of the operators. Mistral and Qwen have it too.

Each product pushes the interpreter out of the processor's caches, so the small operators between
them cost far more than their arithmetic. Here projections that read the same input are one product,
and the rotary embedding is one complex multiplication.

transformers rotates a head's dimension i with i + half. Complex numbers need them side by side, so
the rows of the query and key weights are interleaved: 0 1 2 3 becomes 0 2 1 3. Both move alike, so
their dot products stay the same.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from formcast.backends.transformers.attention import attend
from formcast.backends.transformers.attention_tables import Window
from formcast.backends.transformers.clone import is_plain
from formcast.backends.transformers.forward_batch import ForwardBatch, current_batch
from formcast.backends.transformers.layers import (
    Prepacked,
    Product,
    can_pack,
    is_dense,
    product,
    rms_norm,
)

_LAYERS = {
    f"transformers.models.{name.lower()}.modeling_{name.lower()}.{name}DecoderLayer"
    for name in ("Llama", "Mistral", "Qwen2", "Qwen3")
}


def can_fuse(layer: Any) -> bool:
    """Whether `layer` is one of these as transformers made it, with nothing hooked or replaced."""
    home = type(layer).__module__
    if f"{home}.{type(layer).__name__}" not in _LAYERS:
        return False

    def is_stock(part: nn.Module) -> bool:
        own = type(part).__module__ in (
            home,
            "transformers.activations",
            "torch.nn.modules.activation",
        )
        return is_dense(part) or (own and is_plain(part))

    return all(map(is_stock, layer.modules())) and can_pack(layer.mlp.down_proj)


class FusedLayer(Prepacked):
    def pack(self) -> None:
        layer = self.inner
        attention, mlp = layer.self_attn, layer.mlp
        self._dim, self._scale = attention.head_dim, attention.scaling
        inputs = attention.q_proj, attention.k_proj, attention.v_proj
        self._heads = [linear.out_features // self._dim for linear in inputs]
        order = torch.arange(self._dim).view(2, -1).T.flatten()
        rows = torch.arange(sum(self._heads) * self._dim).view(-1, self._dim)
        rows[: -self._heads[2]] = rows[: -self._heads[2], order]

        self._attention_norm = _norm(layer.input_layernorm)
        self._attention_in = _joined(*inputs, rows=rows.flatten())
        # Qwen 3 norms each query and key.
        norms = [getattr(attention, name, None) for name in ("q_norm", "k_norm")]
        self._head_norms = [_norm(norm, order) for norm in norms if norm is not None]
        self._attention_out = _joined(attention.o_proj)
        self._mlp_norm = _norm(layer.post_attention_layernorm)
        self._mlp_in = _joined(mlp.gate_proj, mlp.up_proj)
        self._activation: Product = mlp.act_fn.forward
        self._mlp_out = _joined(mlp.down_proj)

    def forward(
        self,
        hidden: Tensor,
        *,
        attention_mask: Window,
        position_embeddings: tuple[Tensor, Tensor],
        **_: Any,
    ) -> Tensor:
        length = hidden.shape[1]
        heads = self._attention_in(self._attention_norm(hidden)).view(length, -1, self._dim)
        query, key, value = heads.split_with_sizes(self._heads, dim=1)
        for part, norm in zip((query, key), self._head_norms, strict=False):
            part.copy_(norm(part))
        rotations = current_batch.get().once(_rotations, position_embeddings)
        heads[:, : -self._heads[2]].view(torch.complex64).mul_(rotations)
        attended = attend(query, key, value, attention_mask, self._scale)
        hidden = self._attention_out(attended.view(1, length, -1)).add_(hidden)

        gate, up = self._mlp_in(self._mlp_norm(hidden)).chunk(2, dim=-1)
        return self._mlp_out(self._activation(gate).mul_(up)).add_(hidden)


def _rotations(_: ForwardBatch, embeddings: tuple[Tensor, Tensor]) -> Tensor:
    """(token, 1, pair), from cosines and sines that repeat after half a head."""
    cos, sin = (part[0, :, None].chunk(2, dim=-1)[0] for part in embeddings)
    return torch.complex(cos, sin)


def _joined(*linears: Any, rows: Tensor | slice = slice(None)) -> Product:
    """One product that gives the outputs of `linears` end to end, in the order of `rows`."""
    weight = torch.cat([linear.weight.detach() for linear in linears])[rows]
    if linears[0].bias is None:
        return product(weight, None)
    return product(weight, torch.cat([linear.bias for linear in linears])[rows])


def _norm(norm: Any, order: Tensor | slice = slice(None)) -> Product:
    return rms_norm(norm.weight[order], norm.variance_epsilon)
