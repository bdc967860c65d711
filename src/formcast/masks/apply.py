"""`apply_masks`: applies packed token masks to logits, on the CPU or an accelerator."""

from __future__ import annotations

import sys
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from formcast.errors import OptionError

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray


def apply_masks(logits: NDArray[Any] | torch.Tensor, words: NDArray[Any] | torch.Tensor) -> None:
    """Sets the logits of the tokens that `words` does not allow to minus infinity, in place.

    `logits` is one row or a batch. `words` holds a mask for each row, as `fill_mask` writes them,
    or one mask for all rows. Either may be a NumPy array or a torch tensor. Logits past the end
    of a mask are not allowed, and bits past the end of the logits are ignored.

    On an accelerator the packed masks are copied over once, and nothing is copied back.
    """
    if not _is_tensor(words):
        words = np.asarray(words)
    _check(logits, words)
    if words.ndim > logits.ndim:
        words = words[0]
    if isinstance(logits, np.ndarray):
        _apply_on_host(logits, words)
    elif (shared := _as_array(logits)) is not None:
        _apply_on_host(shared, words)
    else:
        _apply_on_device(logits, words)


def _is_tensor(value: object) -> bool:
    # Whoever holds a tensor has imported torch already.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _check(logits: Any, words: Any) -> None:
    if isinstance(logits, np.ndarray):
        usable = logits.dtype.kind == "f" and logits.flags.writeable
    else:
        usable = _is_tensor(logits) and logits.is_floating_point()
    if not usable or logits.ndim not in (1, 2):
        raise OptionError(
            f"logits is {_describe(logits)}: give a writable floating-point NumPy array or torch "
            "tensor, of shape (tokens,) or (rows, tokens)"
        )
    if str(words.dtype).removeprefix("torch.") not in ("int32", "uint32") or not 0 < words.ndim < 3:
        raise OptionError(
            f"words is {_describe(words)}: give int32 masks, of shape (words,) or (rows, words)"
        )
    rows = len(logits) if logits.ndim == 2 else 1
    if words.ndim == 2 and len(words) not in (1, rows):
        raise OptionError(
            f"there are {len(words)} masks for {rows} rows: give one a row, or one for all"
        )


def _describe(value: Any) -> str:
    if hasattr(value, "dtype"):
        return f"{value.dtype} of shape {tuple(value.shape)}"
    return f"a {type(value).__name__}"


def _as_array(logits: torch.Tensor) -> NDArray[Any] | None:
    """A NumPy view of a CPU tensor. `None` for half precision, where NumPy is slow."""
    if logits.is_cpu and logits.element_size() >= 4 and not logits.requires_grad:
        return logits.numpy()
    return None


@cache
def _ceilings() -> NDArray[np.float32]:
    """Eight bounds for `np.fmin` for each byte of a mask: NaN keeps a logit, and -inf bans it."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    return np.where(bits, np.nan, -np.inf).astype(np.float32)


def _apply_on_host(logits: NDArray[Any], words: NDArray[Any] | torch.Tensor) -> None:
    if not isinstance(words, np.ndarray):
        words = words.cpu().numpy()
    logits = np.atleast_2d(logits)
    masks = np.atleast_2d(np.ascontiguousarray(words)).view(np.uint8)
    width = min(logits.shape[1], 8 * masks.shape[1])
    logits[:, width:] = -np.inf
    # `fmin` has no branches, so it is up to ten times faster than a masked assignment. Going row by
    # row keeps the bounds in the processor's cache.
    targets = [logits[:, :width]] if len(masks) == 1 else logits[:, :width]
    for target, mask in zip(targets, masks, strict=True):
        np.fmin(target, _ceilings().take(mask, axis=0).reshape(-1)[:width], out=target)


def _apply_on_device(logits: torch.Tensor, words: NDArray[Any] | torch.Tensor) -> None:
    import torch

    if isinstance(words, np.ndarray):
        words = torch.from_numpy(np.require(words, requirements=["C", "W"]).view(np.int32))
    masks = words.to(logits.device).contiguous().view(torch.uint8)
    bits = 1 << torch.arange(8, dtype=torch.uint8, device=logits.device)
    forbidden = (masks.unsqueeze(-1) & bits).flatten(-2) == 0
    width = min(logits.shape[-1], forbidden.shape[-1])
    logits[..., :width].masked_fill_(forbidden[..., :width], -torch.inf)
    logits[..., width:] = -torch.inf
