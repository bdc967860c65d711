"""The back end of `models.from_function`: a slot is just its tokens."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from formcast.arguments import whole
from formcast.backends.hf_tokenizer import HuggingFaceTokenizer
from formcast.backends.protocol import Extension
from formcast.backends.token_slots import TokenSlots
from formcast.errors import ModelError, OptionError

DEFAULT_CONTEXT_LENGTH = 4096
# A tokenizer that knows no limit reports 1e30.
_LONGEST_REAL_CONTEXT = 1 << 24


class FunctionBackend(TokenSlots):
    device = "cpu"
    max_slots = None
    max_cached_tokens = None
    cheap_rewind = True
    decoder_start = None
    token_cost = 1.0
    """Each row of logits is one more call of the function, so a draft can only lose."""

    def __init__(
        self, next_logits: Callable[[list[int]], Any], tokenizer: Any, context_length: int | None
    ) -> None:
        if not callable(next_logits):
            raise OptionError(
                f"next_logits is a {type(next_logits).__name__}: "
                "give a function from a list of token ids to one row of logits"
            )
        if context_length is None:
            stated = getattr(tokenizer, "model_max_length", None) or float("inf")
            is_real = stated <= _LONGEST_REAL_CONTEXT
            context_length = int(stated) if is_real else DEFAULT_CONTEXT_LENGTH
        self.context_length: int = whole(1).parsed("context_length", context_length)
        self.tokenizer = HuggingFaceTokenizer(tokenizer)
        self._next_logits = next_logits
        super().__init__()

        # A model may lack logits for special tokens added after it was trained, but for no others.
        vocabulary = self.tokenizer.vocabulary
        self._width = self._least_width = len(vocabulary)
        optional = set(vocabulary.special_ids).difference(vocabulary.eos_ids)
        while self._least_width - 1 in optional:
            self._least_width -= 1

    def extend(
        self, extensions: Sequence[Extension], ids: ArrayLike | None = None
    ) -> NDArray[np.float32]:
        logits = np.full((sum(e.logits for e in extensions), self._width), -np.inf, np.float32)
        for row, prefix in zip(logits, self._prefixes(extensions), strict=True):
            values = self._as_row(self._next_logits(prefix))
            row[: len(values)] = values
        self._append(extensions)
        if ids is None:
            return logits
        # A row is sound or broken as a whole, even if it rules out every one of `ids`.
        some = logits.take(np.asarray(ids, np.int64), axis=1).clip(min=np.finfo(np.float32).min)
        some[~np.isfinite(logits.max(axis=1))] = np.nan
        return some

    def _as_row(self, result: Any) -> NDArray[np.float32]:
        try:
            # A tensor may be on a device, in a type that NumPy lacks, or part of a graph.
            on_host = result.detach().cpu().float() if hasattr(result, "detach") else result
            row = np.asarray(on_host, np.float32)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ModelError(
                f"next_logits returned a {type(result).__name__} that is not a row of numbers\n"
                "Return a list, an array or a tensor with one logit for each token"
            ) from error
        if row.ndim == 0 or row.size != row.shape[-1] or row.size < self._least_width:
            raise ModelError(
                f"next_logits returned logits of shape {row.shape}\n"
                f"Return one row, for the next token only, of at least {self._width} logits"
            )
        return row.reshape(-1)[: self._width]
