"""Faster stand-ins for a model's layers, which give the same results."""

from __future__ import annotations

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import nn
from torch.linalg import vector_norm
from transformers.pytorch_utils import Conv1D

from formcast.backends.transformers.clone import is_plain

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
        self.inner: Any = inner

    def __getattr__(self, name: str) -> Any:
        inner = self._modules["inner"]
        return inner if name == "inner" else getattr(inner, name)


class Prepacked(ModuleProxy, ABC):
    """A stand-in that holds a copy of `inner`'s weights, laid out for a CPU."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__(inner)
        self.pack()

    @abstractmethod
    def pack(self) -> None:
        """Lays the weights out as they are now."""


class PackedLinear(Prepacked):
    """A float32 linear layer on a CPU, with its weights laid out once and not at every call."""

    def pack(self) -> None:
        inner = self.inner
        self._product: Product = inner.forward
        if can_pack(inner):
            self._product = product(
                inner.weight.T if type(inner) is Conv1D else inner.weight, inner.bias
            )

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._product(hidden)

    # The clone's own layers have no hooks to run, and there are hundreds of calls in a pass.
    __call__ = forward


class ShortNorm(Prepacked):
    """An RMSNorm on a CPU, in half the operators."""

    def pack(self) -> None:
        inner = self.inner
        self._norm: Product = inner.forward
        epsilon = getattr(inner, "variance_epsilon", None) or getattr(inner, "eps", None)
        if epsilon and can_shorten(inner):
            # Its output for ones shows the scale, which in Gemma is 1 + weight.
            ones = torch.ones_like(inner.weight)[None, None]
            short = rms_norm(inner(ones)[0, 0] * math.sqrt(1 + epsilon), epsilon)
            trial = ones.cumsum(-1).log() * math.sqrt(epsilon)
            if torch.allclose(short(trial), inner(trial), rtol=1e-5):
                self._norm = short

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._norm(hidden)

    __call__ = forward


def can_shorten(module: Any) -> bool:
    weight = module._parameters.get("weight")
    return (
        type(module).__name__.endswith("RMSNorm")
        and is_plain(module)
        and len(inspect.signature(module.forward).parameters) == 1
        and type(weight) is nn.Parameter
        and (weight.device.type, weight.dtype, weight.ndim) == ("cpu", torch.float32, 1)
    )


def rms_norm(weight: torch.Tensor, epsilon: float) -> Product:
    """In four operators, since sqrt(mean(x²) + e) is hypot(|x|, sqrt(n e)) / sqrt(n)."""
    weight = weight.detach() * math.sqrt(len(weight))
    least = weight.new_tensor(math.sqrt(len(weight) * epsilon))
    return lambda x: (x * weight).div_(vector_norm(x, dim=-1, keepdim=True).hypot_(least))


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


def product(weight: torch.Tensor, bias: torch.Tensor | None) -> Product:
    """A linear layer by the fastest kernel here that gives its results.

    These are torch's private operators, which a build may lack and a release may change, so each
    must first reproduce the layer.
    """
    weight, bias = weight.detach(), None if bias is None else bias.detach()
    plain = partial(nn.functional.linear, weight=weight, bias=bias)
    trial = torch.linspace(-1, 1, 2 * weight.shape[1], device="cpu").view(1, 2, -1)
    expected = plain(trial)
    for pack in (_in_half_the_bytes, _for_onednn):
        try:
            packed = pack(weight.contiguous(), bias)
            if packed and (packed(trial) - expected).norm() <= 1e-4 * expected.norm():
                return packed
        except (AttributeError, RuntimeError, TypeError):
            continue
    return plain


def _in_half_the_bytes(weight: torch.Tensor, bias: torch.Tensor | None) -> Product | None:
    """FBGEMM keeps weights as float16 and computes in float32, which halves a pass's reading.

    That suits a checkpoint that was saved in 16 bits, and only such a one. bfloat16's tiniest
    weights do move, but in all by less than a float32 product rounds.
    """
    if torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return None
    if (weight.half().float() - weight).norm() > 2**-22 * weight.norm():
        return None
    packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)
    multiply = torch.ops.quantized.linear_dynamic_fp16.default
    # Its wrapper searches the arguments in Python at each call, for the sake of tracing.
    multiply = getattr(multiply, "_op", multiply)
    return lambda hidden: multiply(hidden, packed)


def _for_onednn(weight: torch.Tensor, bias: torch.Tensor | None) -> Product | None:
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return None
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda hidden: multiply(hidden, packed, bias, "none", [], "")
