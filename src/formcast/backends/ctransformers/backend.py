"""Slots over the one sequence that ctransformers holds."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from formcast.backends.native import check_extensions
from formcast.backends.protocol import Extension, Tokenizer
from formcast.backends.token_slots import TokenSlots
from formcast.errors import ModelError

# All models of one type compute in the same static buffer, which a long batch overflows.
_BUFFER_LOCK = threading.Lock()
_MOST_BATCH_TOKENS = 32


class CTransformersBackend(TokenSlots):
    """A slot is its tokens. Extending one reuses whatever it shares with the last text computed.

    That text is the `LLM`'s own record, so the `LLM` can be used directly between calls.
    """

    device = "cpu"
    max_slots = 1
    max_rows = 1
    max_cached_tokens = None
    cheap_rewind = True
    decoder_start = None

    def __init__(self, llm: Any, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.context_length: int = llm.context_length
        self._llm = llm
        super().__init__()

    def __repr__(self) -> str:
        return f"<ctransformers {self._llm.model_path}>"

    def extend(
        self, extensions: Sequence[Extension], ids: ArrayLike | None = None
    ) -> NDArray[np.float32]:
        width = len(self.tokenizer.vocabulary)
        # Past its context, ctransformers would write over the last position and go on.
        check_extensions(extensions, lambda s: len(self._slots[s]), self.context_length, width)
        logits = np.empty((sum(e.logits for e in extensions), width), np.float32)
        with _BUFFER_LOCK:
            for row, prefix in zip(logits, self._prefixes(extensions), strict=True):
                self._compute(prefix)
                # `llm.logits` is the same memory, read through Python one number at a time.
                data, size = self._llm.ctransformers_llm_logits_data(), len(self._llm.logits)
                row[:] = np.ctypeslib.as_array(data, (size,))[-width:]
        self._append(extensions)
        return logits if ids is None else logits.take(np.asarray(ids, np.int64), axis=1)

    def _compute(self, tokens: list[int]) -> None:
        llm = self._llm
        if len(llm._context) > self.context_length:
            # Its owner ran it past the context, so the cache no longer holds what the record says.
            llm._context.clear()
        new = llm.prepare_inputs_for_generation(tokens, reset=True)
        try:
            llm.eval(new, batch_size=min(max(llm.config.batch_size, 1), _MOST_BATCH_TOKENS))
        except RuntimeError as error:
            raise ModelError(f"ctransformers failed: {error} Check that memory is free") from error
