"""What the engine does for torch's sake. It imports torch only where a back end has."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray


def inference_mode() -> AbstractContextManager[Any]:
    """A back end is called with no gradients, whether or not it turns them off itself."""
    torch = sys.modules.get("torch")
    return nullcontext() if torch is None else torch.inference_mode()


def as_tensor(ids: NDArray[np.intp]) -> Any:
    """`ids` for a back end that may work in tensors, which it cannot if torch is not loaded."""
    torch = sys.modules.get("torch")
    return ids if torch is None else torch.from_numpy(ids)
