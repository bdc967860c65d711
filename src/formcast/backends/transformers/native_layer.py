"""Runs a whole decoder layer as one native call, if all its weights are `MatrixWeight`s."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers.activations import SiLUActivation

from formcast import _cpu
from formcast.backends.transformers.attention import NAME
from formcast.backends.transformers.attention_tables import Window
from formcast.backends.transformers.clone import clone_sharing_weights
from formcast.backends.transformers.cpu import floats, shared_array
from formcast.backends.transformers.decoder_parts import DecoderParts
from formcast.backends.transformers.forward_batch import ForwardBatch, current_batch
from formcast.backends.transformers.layers import ModuleProxy
from formcast.backends.transformers.matrix_weight import is_native
from formcast.backends.transformers.native_attention import paged_rows


def can_run_natively(parts: DecoderParts) -> bool:
    return type(parts.activation) in (nn.SiLU, SiLUActivation) and all(
        type(linear) is nn.Linear and is_native(linear.weight) for linear in parts.linears
    )


class NativeLayer(ModuleProxy):
    """Stands in for the decoder layer `inner`, whose weights it shares."""

    def __init__(self, inner: nn.Module, parts: DecoderParts) -> None:
        super().__init__(inner)
        # An image's tokens may attend to later ones, and the native layer is only causal.
        self._unfused = clone_sharing_weights(inner, attention=NAME).forward
        attention = parts.attention
        query, key, value = map(_linear, parts.attention_in)
        query_norm, key_norm = map(_norm, parts.head_norms) if parts.head_norms else (None, None)
        gate, *up = map(_linear, parts.mlp_in)
        self._layer = _cpu.DecoderLayer(
            attention_norm=_norm(parts.attention_norm),
            query=query,
            key=key,
            value=value,
            attention_out=_linear(attention.o_proj),
            query_norm=query_norm,
            key_norm=key_norm,
            head_dim=attention.head_dim,
            attention_scale=attention.scaling,
            mlp_norm=_norm(parts.mlp_norm),
            gate=gate,
            up=up[0] if up else None,
            down=_linear(parts.mlp_out),
            residual_scale=parts.residual_scale,
        )
        self._page_shape = (
            attention.k_proj.out_features // attention.head_dim,
            0,
            attention.head_dim,
        )

    def forward(
        self,
        hidden: Tensor,
        *,
        attention_mask: Window,
        position_embeddings: tuple[Tensor, Tensor] | None,
        **_: Any,
    ) -> Tensor:
        if attention_mask.within_image is not None:
            unfused: Tensor = self._unfused(
                hidden, attention_mask=attention_mask, position_embeddings=position_embeddings
            )
            return unfused
        batch = current_batch.get()
        rows = batch.once(paged_rows, attention_mask.size)
        like = batch.once(_no_pages, self._page_shape, hidden.dtype)
        keys, values = map(shared_array, batch.next_layer(attention_mask.size, like, like))
        rotations = position_embeddings and batch.once(_rotations, position_embeddings)
        inputs = floats(hidden)
        outputs = np.empty_like(inputs)
        threads = torch.get_num_threads()
        self._layer.run(inputs[0], rotations, rows, keys, values, outputs[0], threads)
        return torch.from_numpy(outputs).to(hidden.dtype)


def _no_pages(_: ForwardBatch, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """An empty tensor, which tells the cache the shape and dtype of this layer's pages."""
    return torch.empty(shape, dtype=dtype, device="cpu")


def _rotations(
    _: ForwardBatch, embeddings: tuple[Tensor, Tensor]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    cos, sin = embeddings
    return floats(cos[0]), floats(sin[0])


def _linear(linear: Any) -> tuple[_cpu.Matrix, NDArray[np.float32] | None]:
    return linear.weight.matrix, None if linear.bias is None else floats(linear.bias)


def _norm(norm: Any) -> tuple[NDArray[np.float32], float]:
    return floats(norm.weight), norm.variance_epsilon
