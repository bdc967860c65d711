"""Chooses faster stand-ins for a model's layers, and reuses each until its weights change."""

from __future__ import annotations

from weakref import WeakValueDictionary

from torch import nn
from transformers.activations import NewGELUActivation

from formcast.backends.transformers.clone import is_plain
from formcast.backends.transformers.decoder_parts import decoder_parts
from formcast.backends.transformers.fused_layer import FusedLayer, can_fuse
from formcast.backends.transformers.layers import (
    PackedLinear,
    ShortNorm,
    can_pack,
    can_shorten,
)
from formcast.backends.transformers.loading import memory_bytes
from formcast.backends.transformers.native_layer import NativeLayer, can_run_natively
from formcast.backends.transformers.weights import Weights


class Speedups:
    """For one back end. `fuse` allows whole decoder layers, which need Formcast's attention."""

    def __init__(self, weights: Weights, prepack: bool | None, *, fuse: bool = False) -> None:
        nbytes = weights.nbytes
        self._prepack = nbytes <= memory_bytes() // 4 if prepack is None else prepack
        self.nbytes = 2 * nbytes if self._prepack and not weights.is_native else nbytes
        """The most that the weights and their packed copies take on the host."""
        self._fuse = fuse
        # A stand-in is freed when no clone of the model holds it.
        self._packed: WeakValueDictionary[nn.Module, nn.Module] = WeakValueDictionary()
        self._adapted = _adapted_modules(weights.model)

    def swap(self, module: nn.Module) -> nn.Module | None:
        """The stand-in for `module`, or `None` if it should run as it is."""
        if type(module) is NewGELUActivation and is_plain(module):
            # The same function in one step, where GPT-2's takes eight.
            return nn.GELU(approximate="tanh")
        if module in self._adapted:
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

    def _pack(self, module: nn.Module) -> nn.Module | None:
        parts = decoder_parts(module) if self._fuse else None
        if parts is not None and can_run_natively(parts):
            return NativeLayer(module, parts)
        if not self._prepack:
            return None
        if can_pack(module):
            return PackedLinear(module)
        if can_shorten(module):
            return ShortNorm(module)
        return FusedLayer(module, parts) if parts is not None and can_fuse(parts) else None


def _adapted_modules(model: nn.Module) -> set[nn.Module]:
    """PEFT's layers and all within them. PEFT reads and merges into their weights itself."""
    return {
        part
        for module in model.modules()
        if hasattr(module, "base_layer") or hasattr(module, "original_module")
        for part in module.modules()
    }
