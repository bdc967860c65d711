"""The arithmetic of shared prefixes."""

from __future__ import annotations

from collections.abc import Sequence

# A pass of its own costs about as much as this many more tokens in another pass.
_PASS_COST = 16


def best_cut(held: int, shared: Sequence[int], whole: int) -> int:
    """How far to take one sequence alone, so that others can fork from it; 0 if it does not pay.

    `held` of its tokens are computed, and each of the others has `shared` tokens in common with it.
    Those that share the `whole` of it, as samples of one prompt do, always compute it once.
    """
    lengths = sorted((length for length in shared if length > held), reverse=True)
    savings = (((length - held) * count, length) for count, length in enumerate(lengths, 1))
    saved, cut = max(savings, default=(0, 0))
    if saved >= _PASS_COST:
        return cut
    return whole if whole in lengths else 0
