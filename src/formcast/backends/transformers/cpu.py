"""Connects torch to `_cpu`, Formcast's kernels for a CPU: which set runs, and tensors as arrays."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from formcast import _cpu

FORMATS = {
    torch.float32: _cpu.Format.float32,
    torch.float16: _cpu.Format.float16,
    torch.bfloat16: _cpu.Format.bfloat16,
}
NARROW_DTYPES = (torch.bfloat16, torch.float16)


@cache
def instruction_set() -> str:
    """Selects the best kernels that torch's own choice allows, so `ATEN_CPU_CAPABILITY` applies."""
    allowed = {"AVX512": _cpu.instruction_sets(), "AVX2": ["avx2"]}
    names = allowed.get(torch.backends.cpu.get_cpu_capability(), [])
    name = next((name for name in _cpu.instruction_sets() if name in names), "portable")
    _cpu.use_instruction_set(name)
    return name


def is_vectorized() -> bool:
    """Whether the kernels were written for this processor. If not, torch's are the faster."""
    return instruction_set() != "portable"


def multiplies_bfloat16() -> bool:
    return instruction_set() == "avx512_bf16"


def shared_array(tensor: Tensor) -> NDArray[Any]:
    """The tensor's own memory. NumPy has no bfloat16, so that comes as its bits."""
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(np.uint16)
    return tensor.numpy()


def floats(tensor: Tensor) -> NDArray[np.float32]:
    """The tensor as a contiguous float32 array, which is a copy only if it has to be."""
    return np.ascontiguousarray(tensor.float().numpy(force=True))
