"""Llama's decoder layer in a third of the operators, for float32 weights that stay with torch.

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
from formcast.backends.transformers.decoder_parts import DecoderParts
from formcast.backends.transformers.forward_batch import ForwardBatch, current_batch
from formcast.backends.transformers.layers import (
    ModuleProxy,
    Product,
    can_pack,
    is_dense,
    product,
    rms_norm,
)


def can_fuse(parts: DecoderParts) -> bool:
    return all(map(is_dense, parts.linears)) and can_pack(parts.mlp_out)


class FusedLayer(ModuleProxy):
    """It holds a copy of `inner`'s weights."""

    def __init__(self, inner: nn.Module, parts: DecoderParts) -> None:
        super().__init__(inner)
        attention, inputs = parts.attention, parts.attention_in
        self._dim, self._scale = attention.head_dim, attention.scaling
        self._heads = [linear.out_features // self._dim for linear in inputs]
        order = torch.arange(self._dim).view(2, -1).T.flatten()
        rows = torch.arange(sum(self._heads) * self._dim).view(-1, self._dim)
        rows[: -self._heads[2]] = rows[: -self._heads[2], order]

        self._attention_norm = _norm(parts.attention_norm)
        self._attention_in = _joined(*inputs, rows=rows.flatten())
        self._head_norms = [_norm(norm, order) for norm in parts.head_norms]
        self._attention_out = _joined(attention.o_proj)
        self._mlp_norm = _norm(parts.mlp_norm)
        self._mlp_in = _joined(*parts.mlp_in)
        self._activation: Product = parts.activation.forward
        self._mlp_out = _joined(parts.mlp_out)
        self._residual_scale = parts.residual_scale

    def forward(
        self,
        hidden: Tensor,
        *,
        attention_mask: Window,
        position_embeddings: tuple[Tensor, Tensor] | None,
        **_: Any,
    ) -> Tensor:
        length = hidden.shape[1]
        heads = self._attention_in(self._attention_norm(hidden)).view(length, -1, self._dim)
        query, key, value = heads.split_with_sizes(self._heads, dim=1)
        for part, norm in zip((query, key), self._head_norms, strict=False):
            part.copy_(norm(part))
        if position_embeddings is not None:
            rotations = current_batch.get().once(_rotations, position_embeddings)
            heads[:, : -self._heads[2]].view(torch.complex64).mul_(rotations)
        attended = attend(query, key, value, attention_mask, self._scale)
        hidden = hidden.add(
            self._attention_out(attended.view(1, length, -1)), alpha=self._residual_scale
        )

        gate, up = self._mlp_in(self._mlp_norm(hidden)).chunk(2, dim=-1)
        return hidden.add_(
            self._mlp_out(self._activation(gate).mul_(up)), alpha=self._residual_scale
        )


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
