"""Where a call's seeds come from, and how a session keeps one."""

from __future__ import annotations

import secrets
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from formcast.api.options import Options
from formcast.errors import OptionError

if TYPE_CHECKING:
    import torch

# Large and odd, so that nearby seeds do not give the same rows one position apart.
_STRIDE = 0x9E3779B97F4A7C15


class KeptSeed(NamedTuple):
    """A session's seed. It stays, so that ten short calls draw as one long one does."""

    value: int
    rng: torch.Generator | None = None
    given: bool = True
    """Whether it goes back to a `seed` or an `rng`, and not to torch's global generator."""

    def branch(self, number: int) -> KeptSeed:
        """An unrelated seed that is a function of this one and `number`."""
        [value] = np.random.SeedSequence([self.value % 2**64, number]).generate_state(1, np.uint64)
        return self._replace(value=int(value))


def seed_to_keep(kept: KeptSeed | None, options: Options) -> KeptSeed | None:
    """The seed for a session's call, given the one so far. `None` while no call has needed one."""
    if options.seed is None:
        same_source = kept is not None and options.rng in (None, kept.rng)
        if same_source or not options.random:
            return kept
    [value] = seeds_for(options, 1)
    return KeptSeed(value, options.rng, given=options.seed is not None or options.rng is not None)


def seeds_for(options: Options, prompts: int) -> Sequence[int]:
    """A seed for each prompt. A call that cannot sample leaves torch's generators as they are."""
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
