"""What the kernels should compute, in plain NumPy and float64."""

import numpy as np

FLOAT_FORMATS = ["float32", "float16", "bfloat16"]


def stored(values, name):
    """`values` in the format `name`, as the kernels take it."""
    if name != "bfloat16":
        return np.asarray(values, name)
    bits = np.asarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def widened(array):
    if array.dtype == np.uint16:
        array = (array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float64)


def attention(query, keys, values, table, window, scale, softcap=0, sinks=None):
    """For the last tokens of one row. `query` is (token, head, dim)."""
    outputs, group = [], query.shape[1] // len(keys)
    for end, heads in enumerate(query, len(table) - len(query) + 1):
        seen = table[max(0, end - window) if window else 0 : end]
        its_keys, its_values = (widened(it[:, seen]).repeat(group, 0) for it in (keys, values))
        scores = np.einsum("hd,hkd->hk", heads, its_keys) * scale
        if softcap:
            scores = np.tanh(scores / softcap) * softcap
        total = np.logaddexp.reduce(scores, axis=1)
        if sinks is not None:
            total = np.logaddexp(total, sinks)
        outputs.append(np.einsum("hk,hkd->hd", np.exp(scores - total[:, None]), its_values))
    return np.array(outputs)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)
