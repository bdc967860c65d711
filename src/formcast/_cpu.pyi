"""A model's products and attention on a CPU. The source is in `cpu/`.

Arrays are contiguous. Those of `uint16` hold the bits of bfloat16 numbers.
"""

from collections.abc import Sequence
from enum import Enum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float32]
_Indices: TypeAlias = NDArray[np.int64]
_Linear: TypeAlias = tuple[Matrix, _Floats | None]
"""Weights and a bias."""
_Norm: TypeAlias = tuple[_Floats, float]
"""Weights and an epsilon."""

STRIP: int
"""A product computes this many outputs together."""

def instruction_sets() -> list[str]:
    """Those that this processor has, the best first."""

def use_instruction_set(name: str) -> None: ...
def discard(array: NDArray[Any]) -> None:
    """Frees the memory of an array that will not be read again, even one mapped from a file."""

class Format(Enum):
    float32 = 0
    float16 = 1
    bfloat16 = 2
    int8 = 3

class Matrix:
    def __init__(
        self, weights: NDArray[Any], format: Format, exact: bool = False, threads: int = 1
    ) -> None:
        """`weights` is (output, input). With `exact`, inputs are never rounded to bfloat16."""

    @property
    def outputs(self) -> int: ...
    @property
    def inputs(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def multiply(
        self, inputs: _Floats, strips: _Indices | None, outputs: _Floats, threads: int
    ) -> None:
        """Writes `STRIP` outputs for each of `strips`, or for each strip that there is."""

    def read(self, indices: _Indices, outputs: _Floats, threads: int) -> None:
        """Writes the weights of some outputs, as an embedding looks them up."""

class PagedRows:
    def __init__(self, tables: Sequence[_Indices], sizes: Sequence[int], window: int) -> None:
        """The last `sizes[row]` pages of each table are new. A `window` of 0 hides nothing."""

    def attend(
        self,
        query: _Floats,
        key: _Floats,
        value: _Floats,
        keys: NDArray[Any],
        values: NDArray[Any],
        outputs: _Floats,
        scale: float,
        softcap: float,
        sinks: _Floats | None,
        threads: int,
    ) -> None:
        """Writes `key` and `value` to their pages of `keys` and `values`, and then attends.

        The cache is (head, page, dim), and the other arrays are (token, head, dim).
        """

class DecoderLayer:
    def __init__(
        self,
        attention_norm: _Norm,
        query: _Linear,
        key: _Linear,
        value: _Linear,
        attention_out: _Linear,
        query_norm: _Norm | None,
        key_norm: _Norm | None,
        head_dim: int,
        attention_scale: float,
        mlp_norm: _Norm,
        gate: _Linear,
        up: _Linear | None,
        down: _Linear,
        residual_scale: float,
    ) -> None:
        """Without `up`, that is the second half of `gate`."""

    def run(
        self,
        hidden: _Floats,
        rotations: tuple[_Floats, _Floats] | None,
        rows: PagedRows,
        keys: NDArray[Any],
        values: NDArray[Any],
        outputs: _Floats,
        threads: int,
    ) -> None:
        """`rotations` are the cosines and sines of the rotary embedding, each (token, dim)."""
