"""Chooses the stand-ins for a model's layers, and keeps them true to its weights."""

from __future__ import annotations

from torch import nn
from transformers.activations import NewGELUActivation

from formcast.backends.transformers.clone import is_plain
from formcast.backends.transformers.fused_layer import FusedLayer, can_fuse
from formcast.backends.transformers.layers import (
    PackedLinear,
    Prepacked,
    ShortNorm,
    can_pack,
    can_shorten,
)
from formcast.backends.transformers.loading import memory_bytes


class Speedups:
    """For one back end. `fuse` allows whole decoder layers, which need Formcast's attention."""

    def __init__(self, model: nn.Module, prepack: bool | None, *, fuse: bool = False) -> None:
        weights = sum(parameter.nbytes for parameter in model.parameters() if parameter.is_cpu)
        self._prepack = weights <= memory_bytes() // 4 if prepack is None else prepack
        self.nbytes = 2 * weights if self._prepack else weights
        """The most that the weights and their packed copies take on the host."""
        self._fuse = fuse
        self._packed: dict[nn.Module, Prepacked] = {}
        # PEFT switches adapters by setting attributes on its layers, so those must stay shared.
        self._adapted = {
            part
            for module in model.modules()
            if hasattr(module, "base_layer") or hasattr(module, "original_module")
            for part in module.modules()
        }

    def swap(self, module: nn.Module) -> nn.Module | None:
        if type(module) is NewGELUActivation and is_plain(module):
            # The same function in one step, where GPT-2's takes eight.
            return nn.GELU(approximate="tanh")
        if self._prepack and module not in self._adapted and module not in self._packed:
            if can_pack(module):
                self._packed[module] = PackedLinear(module)
            elif can_shorten(module):
                self._packed[module] = ShortNorm(module)
            elif self._fuse and can_fuse(module):
                self._packed[module] = FusedLayer(module)
        return self._packed.get(module)

    def refresh(self) -> None:
        for packed in self._packed.values():
            packed.refresh()
