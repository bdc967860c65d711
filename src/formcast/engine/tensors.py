"""The engine's two uses of torch. Neither imports it, since some back ends do without."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any


def inference_mode() -> AbstractContextManager[Any]:
    """A back end is called with no gradients, whether or not it turns them off itself."""
    torch = sys.modules.get("torch")
    return nullcontext() if torch is None else torch.inference_mode()


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for it only on some devices. On MPS and a CPU, only the text tells."""
    said = str(error) if isinstance(error, RuntimeError) else ""
    return isinstance(error, MemoryError) or "out of memory" in said or "allocate memory" in said
