"""Fits arrays of weights to a loss, by L-BFGS."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from formcast.tasks.learning.arrays import Array

Loss: TypeAlias = Callable[[list[Array]], tuple[float, Sequence[Array]]]
"""From some arrays of weights to the loss, and its gradient for each array."""


def minimize(
    loss: Loss,
    shapes: Sequence[tuple[int, ...]],
    *,
    variance: float,
    iterations: int = 40,
    tolerance: float = 1e-4,
) -> list[Array]:
    """The weights that are likeliest under `loss` and a normal prior of this `variance`."""
    from scipy import optimize

    ends = np.cumsum([math.prod(shape) for shape in shapes])

    def unpacked(flat: Array) -> list[Array]:
        pieces = np.split(flat.astype(np.float32), ends[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def objective(flat: Array) -> tuple[float, Array]:
        value, gradients = loss(unpacked(flat))
        gradient = np.concatenate([part.ravel() for part in gradients]) + flat / variance
        return value + flat @ flat / (2 * variance), gradient

    settings = {"maxiter": iterations, "maxcor": 6, "ftol": tolerance}
    found = optimize.minimize(
        objective, np.zeros(ends[-1]), jac=True, method="L-BFGS-B", options=settings
    )
    return unpacked(found.x)
