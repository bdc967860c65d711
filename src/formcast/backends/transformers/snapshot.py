"""`ModelSnapshot`: enough of a model's state to tell later which of its modules have changed.

Users go on working with a model that they have wrapped: they train it, load other weights, switch
adapters, add hooks or move it. torch counts a tensor's changes in place, but not those made through
`.data` or by a fused optimizer, so a few numbers of each tensor are compared too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from operator import ne

import torch
from torch import Tensor, nn

from formcast.backends.transformers.clone import forward_hooks

_SAMPLES = 16
_PLAIN_TENSORS = (Tensor, nn.Parameter)
# The attributes by which PEFT says which adapters are in force.
_ADAPTER_SWITCHES = frozenset(
    {"active_adapter", "_active_adapter", "_disable_adapters", "_adapters_disabled"}
)
_ADAPTER_SETTINGS = (*_ADAPTER_SWITCHES, "merged_adapters", "scaling")


class ModelSnapshot:
    def __init__(self, model: nn.Module) -> None:
        self._modules = list(model.modules())
        self._modes = [module.training for module in self._modules]
        self._structures = list(map(_structure, self._modules))
        self._adapted = [it for it in self._modules if not _ADAPTER_SWITCHES.isdisjoint(vars(it))]
        self._adapters = list(map(_adapters, self._adapted))
        self._owners = [module for module in self._modules for _ in _weights(module)]
        self._tensors = [tensor for module in self._modules for tensor in _weights(module)]
        self._versions = list(map(_version, self._tensors))
        self._samples = _samples(self._tensors)

    def has_changed_plainly(self) -> bool:
        """Whether a tensor or an adapter has changed. This is quick enough to ask at each pass."""
        versions, adapters = map(_version, self._tensors), map(_adapters, self._adapted)
        return list(versions) != self._versions or list(adapters) != self._adapters

    def has_changed_mode(self) -> bool:
        """Whether `train()` or `eval()` was called, which changes no weight."""
        return [module.training for module in self._modules] != self._modes

    def changed_modules(self) -> set[nn.Module]:
        """Those whose own weights, children, hooks or adapters are not what they were."""
        comparisons = [
            (self._modules, map(ne, self._structures, map(_structure, self._modules))),
            (self._adapted, map(ne, self._adapters, map(_adapters, self._adapted))),
            (self._owners, map(ne, self._versions, map(_version, self._tensors))),
            (self._owners, map(ne, self._samples, _samples(self._tensors))),
        ]
        return {module for modules, differs in comparisons for module in compress(modules, differs)}


def _weights(module: nn.Module) -> list[Tensor]:
    """Not the buffers that the model rewrites as it runs, or weights that are offloaded to disk."""
    tensors: list[Tensor | None] = [*module._parameters.values()]
    if module._buffers:
        scratch = module._non_persistent_buffers_set
        tensors += [buffer for name, buffer in module._buffers.items() if name not in scratch]
    return [tensor for tensor in tensors if tensor is not None and not tensor.is_meta]


def _structure(module: nn.Module) -> tuple[object, ...]:
    weights, forward = map(id, _weights(module)), vars(module).get("forward")
    return (*module._modules.values(), *weights, *forward_hooks(module), forward)


def _adapters(module: nn.Module) -> str:
    """As text, since PEFT changes these lists and dicts in place."""
    return repr(list(map(vars(module).get, _ADAPTER_SETTINGS)))


def _version(tensor: Tensor) -> tuple[object, int]:
    # A quantized tensor may have no memory of its own.
    place = tensor.data_ptr() if type(tensor) in _PLAIN_TENSORS else (tensor.device, tensor.dtype)
    return place, 0 if tensor.is_inference() else tensor._version


@torch.no_grad()
def _samples(tensors: Sequence[Tensor]) -> list[bytes]:
    """Evenly spaced numbers of each tensor, with one read for each device and dtype."""
    kinds: dict[object, dict[int, Tensor]] = defaultdict(dict)
    for place, tensor in enumerate(tensors):
        if type(tensor) in _PLAIN_TENSORS and tensor.numel() and tensor.is_contiguous():
            step = (tensor.numel() - 1) // (_SAMPLES - 1)
            kinds[tensor.device, tensor.dtype][place] = tensor.as_strided((_SAMPLES,), (step,))
    samples = [b""] * len(tensors)
    for views in kinds.values():
        rows = torch.stack(list(views.values())).cpu().view(torch.uint8).numpy()
        for place, row in zip(views, rows, strict=True):
            samples[place] = row.tobytes()
    return samples
