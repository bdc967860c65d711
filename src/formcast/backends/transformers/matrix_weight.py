"""`MatrixWeight`: a weight that is stored only in the layout of the native kernels.

It takes a parameter's place, so the model's own code runs unchanged. That code nearly always hands
a weight to `linear`, `embedding` or `addmm`, which go to the kernels. Any other use of its numbers,
such as RWKV's dividing them in place, turns it into a plain tensor for good.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from formcast import _cpu
from formcast.backends.transformers.cpu import floats

_PROPERTIES = (
    *("device", "dtype", "grad", "is_cpu", "is_cuda", "is_meta", "is_mps", "itemsize"),
    *("layout", "nbytes", "ndim", "requires_grad", "shape"),
)
_METHODS = ("__hash__", "__len__", "dim", "element_size", "is_floating_point", "numel", "size")
_READS_NO_NUMBERS = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(getattr(Tensor, name) for name in _METHODS),
}


class MatrixWeight(Tensor):
    matrix: _cpu.Matrix
    transposed: bool
    """Whether its axes are (input, output), as in GPT-2."""
    plain: Tensor | None
    """The weight as an ordinary tensor, once something has needed one. It supersedes `matrix`."""

    @classmethod
    def of(cls, matrix: _cpu.Matrix, dtype: torch.dtype, *, transposed: bool) -> MatrixWeight:
        """A weight that poses as a tensor of `dtype`, whatever format `matrix` is stored in."""
        shape = (matrix.outputs, matrix.inputs)[:: -1 if transposed else 1]
        # The tensor is one NaN expanded to the weight's shape, so it takes no memory.
        weight = torch.full((), torch.nan, dtype=dtype, device="cpu").expand(shape).as_subclass(cls)
        weight.matrix, weight.transposed, weight.plain = matrix, transposed, None
        return weight

    def product(self, hidden: Tensor, outputs: NDArray[np.int64] | None = None) -> Tensor:
        """A linear layer without its bias. Given `outputs`, it computes little more than those."""
        matrix, strips = self.matrix, None
        count = -(-matrix.outputs // _cpu.STRIP)
        if outputs is not None:
            strips, places = np.unique(outputs // _cpu.STRIP, return_inverse=True)
            count = len(strips)
        inputs = floats(hidden).reshape(-1, hidden.shape[-1])
        result = np.empty((len(inputs), count * _cpu.STRIP), np.float32)
        matrix.multiply(inputs, strips, result, torch.get_num_threads())
        if outputs is None:
            result = np.ascontiguousarray(result[:, : matrix.outputs])
        else:
            result = result.take(places * _cpu.STRIP + outputs % _cpu.STRIP, axis=1)
        result = result.reshape(*hidden.shape[:-1], result.shape[1])
        return torch.from_numpy(result).to(hidden.dtype)

    def look_up(self, indices: NDArray[np.int64]) -> Tensor:
        result = np.empty((indices.size, self.matrix.inputs), np.float32)
        self.matrix.read(indices.ravel(), result, torch.get_num_threads())
        return torch.from_numpy(result.reshape(*indices.shape, self.matrix.inputs)).to(self.dtype)

    def as_plain(self) -> Tensor:
        if self.plain is None:
            with torch.inference_mode(False):
                rows = self.look_up(np.arange(self.matrix.outputs))
                self.plain = rows.T.contiguous() if self.transposed else rows
        return self.plain

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _READS_NO_NUMBERS:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if func in _NATIVE and (result := _NATIVE[func](*args, **kwargs)) is not None:
            return result
        return func(*_plain(args), **{name: _plain(value) for name, value in kwargs.items()})


def is_native(weight: object, *, transposed: bool = False) -> bool:
    """Whether the kernels can run `weight`, which the caller takes to have these axes."""
    return type(weight) is MatrixWeight and weight.plain is None and weight.transposed == transposed


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.as_plain() if isinstance(value, MatrixWeight) else value


# Each of these takes the arguments of torch's function, and gives None if it cannot serve them.


def _linear(input: Tensor, weight: Any, bias: Tensor | None = None) -> Tensor | None:
    if not is_native(weight):
        return None
    result: Tensor = weight.product(input)
    return result if bias is None else result.add_(bias)


def _addmm(input: Tensor, mat1: Tensor, mat2: Any, **scales: Any) -> Tensor | None:
    if scales or not is_native(mat2, transposed=True):
        return None
    result: Tensor = mat2.product(mat1)
    return result.add_(input)


def _embedding(
    input: Tensor, weight: Any, padding_idx: Any = None, max_norm: Any = None, *_: Any, **__: Any
) -> Tensor | None:
    if max_norm is not None or not is_native(weight):
        return None
    result: Tensor = weight.look_up(input.long().numpy())
    return result


def _row(weight: Any, index: Any) -> Tensor | None:
    """Gemma reads its padding token's embedding as `weight[pad, :]`."""
    row, *rest = index if isinstance(index, tuple) and index else (index,)
    if type(row) is not int or row < 0 or not is_native(weight):
        return None
    result: Tensor = weight.look_up(np.array(row))
    return result[tuple(rest)]


_NATIVE: dict[Callable[..., Any], Callable[..., Tensor | None]] = {
    functional.linear: _linear,
    functional.embedding: _embedding,
    torch.addmm: _addmm,
    Tensor.__getitem__: _row,
}
