"""How many tokens or recurrent states the cache may hold, given each device's free memory."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from formcast.backends.transformers.loading import memory_bytes

# The rest is for the passes, and for the room that a growing cache takes ahead of its need.
_CACHE_SHARE = 0.5


def how_many_fit(sizes: Mapping[torch.device, int], weights: int, shares: int = 1) -> int | None:
    """How many things that take `sizes` bytes on each device fit in one of `shares` of the cache.

    `weights` is the bytes that the model takes on the host. `None` if no limit is known.
    """
    counts = [
        max(1, int(free * _CACHE_SHARE / shares / size))
        for device, size in sizes.items()
        if (free := _free_bytes(device, weights)) is not None
    ]
    return min(counts, default=None)


def _free_bytes(device: torch.device, weights: int) -> int | None:
    if device.type == "cpu":
        # Weights that are mapped from a file can exceed the memory, and still leave some of it.
        return max(memory_bytes() - weights, memory_bytes() // 8)
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    module = torch.get_device_module(device)
    if not hasattr(module, "mem_get_info"):
        return None
    unused = module.memory_reserved(device) - module.memory_allocated(device)
    return int(module.mem_get_info(device)[0] + unused)
