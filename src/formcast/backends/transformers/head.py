"""The output head: a fifth or more of a small model's work, most of it for tokens ruled out."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from formcast.backends.transformers.clone import is_plain
from formcast.backends.transformers.forward_batch import EarlyExit, current_batch
from formcast.backends.transformers.layers import ModuleProxy, is_dense
from formcast.backends.transformers.matrix_weight import is_native

# Gathering a row costs several times what multiplying by it does.
_LARGEST_CUT = 1 / 8


class Head(ModuleProxy):
    """The output head, for only the positions and the tokens that the pass asks for.

    What the model does to its logits afterwards, such as scaling or capping them, still happens.
    """

    def __init__(self, inner: nn.Module, whole: nn.Module) -> None:
        super().__init__(inner)
        vars(self)["_whole"] = whole

    def can_cut(self, ids: torch.Tensor) -> bool:
        """Whether computing only `ids` is both possible and cheaper."""
        inner = self.inner
        native = type(inner) is nn.Linear and is_plain(inner) and is_native(inner.weight)
        return (native or is_dense(inner)) and len(ids) <= _LARGEST_CUT * len(self.weight)

    def forward(self, hidden: torch.Tensor) -> Any:
        batch = current_batch.get()
        if batch.wanted is not None:
            if not len(batch.wanted):
                raise EarlyExit
            hidden = hidden.index_select(-2, batch.wanted.to(hidden.device))
        if batch.ids is None:
            return self._whole(hidden)
        ids = batch.ids.to(self.weight.device)
        bias = None if self.bias is None else self.bias[ids]
        if is_native(self.weight):
            logits = self.weight.product(hidden, ids.numpy())
            return logits if bias is None else logits.add_(bias)
        return nn.functional.linear(hidden, self.weight.index_select(0, ids), bias)
