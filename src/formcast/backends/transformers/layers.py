"""Faster stand-ins for a model's layers, which give the same results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from formcast.backends.transformers.clone import is_plain
from formcast.backends.transformers.loading import memory_bytes

Product: TypeAlias = Callable[[torch.Tensor], torch.Tensor]

# Below this many weights, calling a packed kernel costs more than its layout saves.
_SMALLEST_PACKED = 1 << 15
# The number of rows that oneDNN lays the weights out for. The layout serves any number.
_TYPICAL_ROWS = 16


class ModuleProxy(nn.Module):
    """Takes the place of `inner`. Models read their layers' `weight` and the like."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.training = False
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        inner = self._modules["inner"]
        return inner if name == "inner" else getattr(inner, name)


class PackedLinear(ModuleProxy):
    """A float32 linear layer on a CPU, with its weights laid out once and not at every call."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__(inner)
        self._product: Product = inner.forward
        self._packed_from: list[tuple[int, int]] = []
        self.refresh()

    def refresh(self) -> None:
        """Packs again if the user has trained, replaced or moved the weights."""
        inner = self.inner
        tensors = [tensor for tensor in inner._parameters.values() if tensor is not None]
        state = [(t.data_ptr(), 0 if t.is_inference() else t._version) for t in tensors]
        if state != self._packed_from:
            self._product = (can_pack(inner) and _packed(inner)) or inner.forward
            self._packed_from = state

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._product(hidden)

    # The clone's own layers have no hooks to run, and there are hundreds of calls in a pass.
    __call__ = forward


class Speedups:
    """Chooses the stand-ins for `model`'s layers, and keeps them true to its weights."""

    def __init__(self, model: nn.Module, prepack: bool | None) -> None:
        weights = sum(parameter.nbytes for parameter in model.parameters() if parameter.is_cpu)
        if prepack is None:
            prepack = weights <= memory_bytes() // 4
        self.nbytes = 2 * weights if prepack else weights
        """The most that the weights and their packed copies take on the host."""
        self._prepack = prepack
        self._linears: dict[nn.Module, PackedLinear] = {}
        # PEFT switches adapters by setting attributes on its layers, so those must stay shared.
        self._adapted = {
            part
            for module in model.modules()
            if hasattr(module, "base_layer")
            for part in module.modules()
        }

    def swap(self, module: nn.Module) -> nn.Module | None:
        if type(module) is NewGELUActivation and is_plain(module):
            # The same function in one step, where GPT-2's takes eight.
            return nn.GELU(approximate="tanh")
        if self._prepack and module not in self._adapted and can_pack(module):
            if module not in self._linears:
                self._linears[module] = PackedLinear(module)
            return self._linears[module]
        return None

    def refresh(self) -> None:
        for linear in self._linears.values():
            linear.refresh()


def is_dense(module: Any) -> bool:
    """Whether `module` is a matrix product and no more: not quantized, adapted or hooked."""
    return (
        type(module) in (nn.Linear, Conv1D)
        and is_plain(module)
        and type(module.weight) is nn.Parameter
        and module.weight.is_floating_point()
    )


def can_pack(module: Any) -> bool:
    return (
        is_dense(module)
        and module.weight.is_cpu
        and module.weight.dtype == torch.float32
        and module.weight.numel() >= _SMALLEST_PACKED
    )


def _packed(module: Any) -> Product | None:
    """The fastest kernel here that gives `module`'s results.

    These are torch's private operators, which a build may lack and a release may change, so each
    must first reproduce the layer.
    """
    weight = module.weight.detach().T if type(module) is Conv1D else module.weight.detach()
    bias = None if module.bias is None else module.bias.detach()
    trial = torch.linspace(-1, 1, 2 * weight.shape[1], device="cpu").view(1, 2, -1)
    expected = nn.functional.linear(trial, weight, bias)
    for pack in (_in_half_the_bytes, _for_onednn):
        try:
            product = pack(weight.contiguous(), bias)
            if product and (product(trial) - expected).norm() <= 1e-4 * expected.norm():
                return product
        except (AttributeError, RuntimeError, TypeError):
            continue
    return None


def _in_half_the_bytes(weight: torch.Tensor, bias: torch.Tensor | None) -> Product | None:
    """FBGEMM keeps weights as float16 and computes in float32, which halves a pass's reading.

    That suits a checkpoint that was saved in 16 bits, and only such a one: no weight may move by
    more than float32 rounds one of average size.
    """
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return None
    if (weight.half().float() - weight).abs().max() > 2**-20 * weight.abs().mean():
        return None
    packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)
    multiply = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda hidden: multiply(hidden, packed)


def _for_onednn(weight: torch.Tensor, bias: torch.Tensor | None) -> Product | None:
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return None
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda hidden: multiply(hidden, packed, bias, "none", [], "")
