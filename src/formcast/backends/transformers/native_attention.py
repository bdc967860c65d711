"""Attention on a CPU by the native kernels, which read each row's pages where they lie."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from formcast import _cpu
from formcast.backends.transformers.cpu import floats, shared_array
from formcast.backends.transformers.forward_batch import ForwardBatch, current_batch


def attend_natively(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    window: int | None,
    scale: float,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    """Caches the new keys and values, and attends. Each tensor is (token, head, dim)."""
    batch = current_batch.get()
    rows = batch.once(paged_rows, window)
    keys, values = batch.next_layer(window, key.transpose(0, 1), value.transpose(0, 1))
    outputs = np.empty((*query.shape[:2], value.shape[2]), np.float32)
    rows.attend(
        floats(query),
        floats(key),
        floats(value),
        shared_array(keys),
        shared_array(values),
        outputs,
        scale,
        softcap or 0.0,
        None if sinks is None else floats(sinks),
        torch.get_num_threads(),
    )
    return torch.from_numpy(outputs).to(query.dtype)


def paged_rows(batch: ForwardBatch, window: int | None) -> _cpu.PagedRows:
    """The pass's rows, each with pages for its new tokens."""
    batch.new_pages(window)
    tables, sizes = batch.cache.attention[window].tables, [piece.size for piece in batch.pieces]
    return _cpu.PagedRows([tables[slot] for slot in batch.slots], sizes, window or 0)
