"""Sends a pass's logits to the sampler for the place where they are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from formcast.sampling import host
from formcast.sampling.query import Answer, Query


def sample(
    logits: Any, queries: Sequence[tuple[int, Query]], ids: NDArray[np.intp] | None, width: int
) -> list[Answer]:
    """Answers each query, which comes with the number of its row of `logits`.

    `logits` is a NumPy array or a tensor. It has a column for each of the vocabulary's `width`
    tokens or, in main memory, perhaps only for each of `ids`.
    """
    if not isinstance(logits, np.ndarray):
        if not logits.is_cpu:
            from formcast.sampling import device

            return device.answers(logits, queries)
        logits = logits.detach().float().numpy()
    if ids is not None:
        cut, logits = logits, np.full((len(logits), width), -np.inf, np.float32)
        logits[:, ids] = cut
    return [host.answer(logits[row], query) for row, query in queries]
