"""Where a call's seeds come from."""

from __future__ import annotations

import secrets
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from formcast.api.options import Options
from formcast.errors import OptionError

if TYPE_CHECKING:
    import torch

# Large and odd, so that nearby seeds do not give the same rows one position apart.
_STRIDE = 0x9E3779B97F4A7C15


def derived_seed(seed: int, number: int) -> int:
    """An unrelated seed that depends only on these two, as for each sample of a prompt."""
    [value] = np.random.SeedSequence([seed % 2**64, number]).generate_state(1, np.uint64)
    return int(value)


def seeds_for(options: Options, prompts: int) -> Sequence[int]:
    """A seed for each prompt. A call that does not sample draws nothing from torch."""
    seed = options.seed
    if isinstance(seed, tuple):
        if len(seed) != prompts:
            raise OptionError(
                f"seed has length {len(seed)}, not {prompts}: give one int a prompt, or just one"
            )
        return seed
    if seed is None:
        seed = _drawn(options.rng) if options.random else 0
    return range(seed, seed + prompts * _STRIDE, _STRIDE)


def _drawn(rng: torch.Generator | None) -> int:
    # A program that has not imported torch cannot have called `torch.manual_seed`.
    if (torch := sys.modules.get("torch")) is None:
        return secrets.randbits(63)
    device = "cpu" if rng is None else rng.device
    return int(torch.randint(2**63 - 1, (), generator=rng, device=device))
