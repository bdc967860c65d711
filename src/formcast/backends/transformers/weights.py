"""Lays a model's weights out for the native kernels, in their own precision or in int8.

The weights of linear layers and embeddings stay as narrow as they were. The other parameters are
few, and are widened to float32, so that the residual stream, the norms and the softmax are too.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from formcast import _cpu
from formcast.backends.transformers import cpu
from formcast.backends.transformers.clone import copy_of_modules, is_plain
from formcast.backends.transformers.loading import memory_bytes
from formcast.backends.transformers.matrix_weight import MatrixWeight
from formcast.errors import OptionError


class Weights:
    """The model to run, for one that Formcast loaded (`owned`) or for the user's own.

    An owned model is converted in place, a tensor at a time, so its weights are never there twice.
    The user's is left as it is. It gets a converted copy if it is in 16 bits or is to be quantized.
    """

    def __init__(self, source: Any, *, owned: bool, quantize: bool, prepack: bool | None) -> None:
        if quantize and (reason := _why_not_native(source)):
            raise OptionError(f"quantize='int8' cannot be used: {reason}\nLeave quantize out")
        cpu.instruction_set()  # The first call selects the kernels.
        self.source = source
        self._owned, self._quantize, self._prepack = owned, quantize, prepack
        self.refresh()

    def refresh(self) -> None:
        """Makes `model`, the one to run, from the current weights of `source`."""
        self.model = source = self.source
        self.is_native = self._wants_native() and _why_not_native(source) is None
        narrow = _is_narrow(source)
        self.is_rounded = narrow or (self.is_native and self._quantize)
        """Whether the products are less exact than float32's."""
        self.cache_dtype: torch.dtype | None = None
        """The dtype of the cached keys and values, if it is not the activations' dtype."""
        if self.is_native:
            self.model = source if self._owned else copy_of_modules(source)
            widen = narrow and _can_widen(source)
            # Keys and values are small numbers, and float16 has three more bits for them.
            self.cache_dtype = torch.float16 if widen else None
            _convert(self.model, quantize=self._quantize, widen=widen, consume=self._owned)

    @property
    def watched(self) -> nn.Module:
        """The model to watch for changes. Nobody else holds an owned one, once it is converted."""
        return nn.Module() if self._owned and self.is_native else self.source

    @property
    def nbytes(self) -> int:
        """The bytes that the source's weights and the converted ones take on the host."""
        tensors = {id(it): it for model in (self.source, self.model) for it in model.parameters()}
        return sum(
            it.matrix.nbytes if isinstance(it, MatrixWeight) else it.nbytes
            for it in tensors.values()
            if it.is_cpu
        )

    def _wants_native(self) -> bool:
        if self._quantize:
            return True
        if not wants_native(self._prepack) or not (self._owned or _is_narrow(self.source)):
            return False
        # Weights that are mapped from a file can exceed the memory, which converted ones cannot.
        share = 3 / 4 if self._owned else 1 / 4
        return bool(self._prepack) or self.nbytes <= share * memory_bytes()


def wants_native(prepack: bool | None) -> bool:
    return cpu.is_vectorized() and prepack is not False


def _why_not_native(model: Any) -> str | None:
    parameters = list(model.parameters())
    if not all(parameter.is_cpu for parameter in parameters):
        return "it is for a CPU, and the model has weights elsewhere"
    if getattr(model, "hf_quantizer", None) or any(
        type(it) is not nn.Parameter for it in parameters
    ):
        return "the model is quantized already"
    if others := {parameter.dtype for parameter in parameters} - cpu.FORMATS.keys():
        return f"the model has weights in {others.pop()}"
    if any(hasattr(module, "_hf_hook") for module in model.modules()):
        return "accelerate moves the model's weights as it runs"
    return None


def _is_narrow(model: nn.Module) -> bool:
    """Whether any of its weights has fewer than 32 bits."""
    return any(parameter.dtype.itemsize < 4 for parameter in model.parameters())


def _has_matrix(module: nn.Module) -> bool:
    """Whether `module` is a linear layer or an embedding, whose weight the kernels can take."""
    is_known = type(module) in (nn.Linear, Conv1D) or isinstance(module, nn.Embedding)
    weight = module._parameters.get("weight")
    return is_known and weight is not None and weight.ndim == 2 and weight.numel() > 0


def _can_widen(model: Any) -> bool:
    """Whether to run all but the matrices of a 16-bit model in float32."""
    if not all(map(is_plain, model.modules())):
        return False  # A hook may hold 16-bit tensors of its own.
    matrices = {module.weight for module in model.modules() if _has_matrix(module)}
    total = sum(parameter.numel() for parameter in model.parameters())
    others = sum(parameter.numel() for parameter in set(model.parameters()) - matrices)
    if 4 * others <= total:
        return True
    # A mixture's experts are most of its weights. They are widened only where torch would be slow.
    is_fast = cpu.multiplies_bfloat16() and model.dtype == torch.bfloat16
    return not is_fast and 4 * total <= memory_bytes() // 2


def _convert(model: nn.Module, *, quantize: bool, widen: bool, consume: bool) -> None:
    """Replaces the parameters of `model`. With `consume`, it frees each old one as it goes."""
    # Tied weights are one piece of memory in several places.
    places: dict[object, list[tuple[nn.Module, str]]] = defaultdict(list)
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            places[parameter.data_ptr(), parameter.shape, parameter.stride()].append((module, name))
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
            if widen and buffer.dtype in cpu.NARROW_DTYPES:
                module._buffers[name] = buffer.float()

    in_use = [_addresses(getattr(*holders[0])) for holders in places.values()]
    in_use += map(_addresses, model.buffers())
    for holders in places.values():
        old = getattr(*holders[0]).detach()
        dtype = torch.float32 if widen else old.dtype
        kinds = {
            type(module) for module, name in holders if name == "weight" and _has_matrix(module)
        }
        new: Any
        if kinds:
            # An embedding that is only looked up would be no faster in int8.
            in_int8 = quantize and not kinds.isdisjoint((nn.Linear, Conv1D))
            matrix = _matrix(old.T if Conv1D in kinds else old, in_int8)
            new = MatrixWeight.of(matrix, dtype, transposed=Conv1D in kinds)
        elif dtype != old.dtype:
            new = nn.Parameter(old.to(dtype), requires_grad=False)
        else:
            continue
        for module, name in holders:
            module._parameters[name] = new
        # A checkpoint is mapped as one piece, so dropping a tensor would not free its pages.
        # Discarding them zeroes every view of them too, such as a head tied to some of the rows.
        if consume and old.is_contiguous() and _overlaps(_addresses(old), in_use) == 1:
            _cpu.discard(cpu.shared_array(old))


def _addresses(tensor: Tensor) -> range:
    return range(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes)


def _overlaps(addresses: range, others: list[range]) -> int:
    return sum(it.start < addresses.stop and addresses.start < it.stop for it in others)


def _matrix(weight: Tensor, in_int8: bool) -> _cpu.Matrix:
    exact = weight.dtype == torch.float32
    stored = _cpu.Format.int8 if in_int8 else cpu.FORMATS[_narrowest(weight)]
    return _cpu.Matrix(
        cpu.shared_array(weight.contiguous()), stored, exact, torch.get_num_threads()
    )


def _narrowest(weight: Tensor) -> torch.dtype:
    """The dtype that holds `weight` with no loss: a float32 model may come from a 16-bit file."""
    for dtype in cpu.NARROW_DTYPES if weight.dtype == torch.float32 else ():
        if all(torch.equal(part.to(dtype).float(), part) for part in torch.split(weight, 64)):
            return dtype
    return weight.dtype
