"""A logits processor for llama-cpp-python's own loop."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from formcast.errors import OptionError
from formcast.integrations._cursor import first_cursor
from formcast.masks import Vocabulary
from formcast.masks.apply import apply_masks
from formcast.models._native import import_extra

__all__ = ["LogitsProcessor"]

# Processors for one model share its vocabulary, and with it the masks found so far.
_vocabularies: WeakKeyDictionary[Any, Vocabulary] = WeakKeyDictionary()


class LogitsProcessor:
    """Keeps the output of a `llama_cpp.Llama` within `output_type`, for any number of calls.

    With `max_tokens`, only tokens that leave room to finish are allowed: give the same number to
    the call. A prompt that is exactly the last one and its unfinished output goes on with it.
    """

    def __init__(self, output_type: Any, llama: Any, *, max_tokens: int | None = None) -> None:
        if not isinstance(llama, import_extra("llama_cpp", "llamacpp").Llama):
            raise OptionError(f"llama is a {type(llama).__name__}: give a llama_cpp.Llama")
        if llama.draft_model is not None:
            raise OptionError(
                "with a draft_model, llama-cpp-python does not tell a processor which position it "
                "is at: load the Llama without one, or use models.llamacpp, which drafts itself"
            )
        from formcast.models._llamacpp.tokenizer import read_tokenizer

        if llama not in _vocabularies:
            _vocabularies[llama] = read_tokenizer(llama).vocabulary
        vocabulary = _vocabularies[llama]
        self._first = first_cursor(output_type, vocabulary, max_tokens)
        self._words = np.empty(vocabulary.mask_words, np.int32)
        self.reset()

    def reset(self) -> None:
        """Says that the next call starts a new output, whatever its prompt."""
        self._cursor = self._first
        self._last_ids: NDArray[np.intc] | None = None

    def __call__(
        self, input_ids: NDArray[np.intc], scores: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        if self._first is None or self._cursor is None:
            return scores
        goes_on = self._last_ids is not None and np.array_equal(input_ids[:-1], self._last_ids)
        if goes_on:
            self._cursor.advance([int(input_ids[-1])])
        if not goes_on or not self._cursor.running:
            self._cursor = self._first.branch(())
        # The ids are a view of the Llama's buffer, which the next prompt overwrites.
        self._last_ids = np.array(input_ids)

        self._cursor.fill_mask(self._words)
        masked = np.array(scores)
        apply_masks(masked, self._words)
        return masked
