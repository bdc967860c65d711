"""`Array`: a NumPy array within something learned, and a few operations on arrays."""

from __future__ import annotations

from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray


class _StoredByName:
    """Has pydantic serialize an array as a file's name, and put the array in the context."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        def store(array: Any, info: Any) -> str:
            info.context[name := f"arrays/{len(info.context)}.npy"] = array
            return name

        return core_schema.with_info_plain_validator_function(
            lambda name, info: (info.context or {})[name],
            serialization=core_schema.plain_serializer_function_ser_schema(store, info_arg=True),
        )


Array: TypeAlias = Annotated[NDArray[Any], _StoredByName()]


def unit(vectors: Array) -> Array:
    """L2-normalizes each row. A row near zero is only rounding noise, and is not scaled up."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / lengths.clip(min=1e-4))


def softmax(scores: Array) -> Array:
    return np.asarray(np.exp(scores - np.logaddexp.reduce(scores, axis=-1, keepdims=True)))


def sigmoid(scores: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -scores)))


def log_odds(probabilities: Any) -> Array:
    clipped = np.clip(probabilities, 1e-5, 1 - 1e-5)
    return np.asarray(np.log(clipped / (1 - clipped)))


def principal_axes(rows: Array, count: int) -> Array:
    """Up to `count` principal components of the uncentred rows, as columns.

    This is a randomized SVD, so its cost grows in step with the rows.
    """
    if len(rows) <= count:
        return np.linalg.qr(rows.T)[0]
    shape = rows.shape[1], min(count, rows.shape[1])
    axes: Array = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(2):
        axes = np.linalg.qr(rows.T @ (rows @ axes))[0]
    return axes
