"""Chooses the stand-ins for a model's layers, and keeps each while its weights last."""

from __future__ import annotations

from weakref import WeakValueDictionary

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
        # Each lasts as long as a clone has it.
        self._packed: WeakValueDictionary[nn.Module, Prepacked] = WeakValueDictionary()
        self._adapted = _adapted_modules(model)

    def swap(self, module: nn.Module) -> nn.Module | None:
        if type(module) is NewGELUActivation and is_plain(module):
            # The same function in one step, where GPT-2's takes eight.
            return nn.GELU(approximate="tanh")
        if not self._prepack or module in self._adapted:
            return None
        packed = self._packed.get(module) or self._pack(module)
        if packed is not None:
            self._packed[module] = packed
        return packed

    def forget(self, model: nn.Module, changed: set[nn.Module]) -> None:
        """Drops the stand-ins that were made from `changed` modules, and keeps the others."""
        self._adapted = _adapted_modules(model)
        for module in list(self._packed):
            if not changed.isdisjoint(module.modules()):
                self._packed.pop(module, None)

    def _pack(self, module: nn.Module) -> Prepacked | None:
        if can_pack(module):
            return PackedLinear(module)
        if can_shorten(module):
            return ShortNorm(module)
        return FusedLayer(module) if self._fuse and can_fuse(module) else None


def _adapted_modules(model: nn.Module) -> set[nn.Module]:
    """PEFT's layers and all within them. PEFT reads and merges into their weights itself."""
    return {
        part
        for module in model.modules()
        if hasattr(module, "base_layer") or hasattr(module, "original_module")
        for part in module.modules()
    }
