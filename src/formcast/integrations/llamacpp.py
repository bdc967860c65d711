"""A logits processor for llama-cpp-python's own loop."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import cached
from numpy.typing import NDArray

from formcast.backends.native import import_extra
from formcast.errors import BudgetError, FormcastError, OptionError
from formcast.integrations._follower import Follower, first_follower, in_format_of
from formcast.masks import Vocabulary
from formcast.masks.apply import apply_masks

__all__ = ["LogitsProcessor"]

_log = logging.getLogger("formcast")
# `Llama.detokenize` drops a longer token from the text.
_MAX_TOKEN_BYTES = 32


class LogitsProcessor:
    """Keeps the output of a `llama_cpp.Llama` within `output_type`, for any number of calls.

    Pass it as `logits_processor=processor`, not in a list, which llama-cpp-python drops when given
    `logit_bias`. With `max_tokens`, the output is closed in time to be valid: give the call the
    same number. A prompt that equals the last one plus its unfinished output continues that output.
    """

    def __init__(self, output_type: Any, llama: Any, *, max_tokens: int | None = None) -> None:
        if not isinstance(llama, import_extra("llama_cpp", "llamacpp").Llama):
            raise OptionError(f"llama is a {type(llama).__name__}: give a llama_cpp.Llama")
        if llama.draft_model is not None:
            raise OptionError(
                "with a draft_model, llama-cpp-python does not tell a processor which position it "
                "is at: load the Llama without one, or use models.llamacpp, which drafts itself"
            )
        from formcast.backends.llamacpp.context import check_generates
        from formcast.backends.llamacpp.tokenizer import read_tokenizer

        check_generates(llama)
        vocabulary = _writable_vocabulary(llama)
        output_type = in_format_of(partial(read_tokenizer, llama), output_type)
        self._new_follower = partial(first_follower, output_type, vocabulary)
        self._first = self._new_follower(max_tokens)
        self._max_tokens = max_tokens
        self._context_length: int = llama.n_ctx()
        self._vocabulary = vocabulary
        self._words = np.empty(vocabulary.mask_words, np.int32)
        self.reset()

    def reset(self) -> None:
        """Says that the next call starts a new output, whatever its prompt."""
        self._follower: Follower | None = None
        self._last_ids = np.empty(0, np.intc)

    def __iter__(self) -> Iterator[LogitsProcessor]:
        yield self

    def extend(self, processors: Iterable[Any]) -> list[Any]:
        """`processors` and then this one. llama-cpp-python adds its `logit_bias` this way."""
        return [*processors, self]

    def __call__(
        self, input_ids: NDArray[np.intc], scores: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        if self._first is None:
            return scores
        try:
            self._follow(self._first, input_ids).fill_mask(self._words)
        except FormcastError as error:
            # llama-cpp-python would ignore the error, and go on with no mask.
            _log.error("the output is ended where it is, incomplete: %s", error)
            self._follower = Follower.giving_up([], self._vocabulary)
            self._follower.fill_mask(self._words)
        # The ids are a view of the Llama's buffer, which the next prompt overwrites.
        self._last_ids = np.array(input_ids)
        masked = np.array(scores)
        apply_masks(masked, self._words)
        # Where other processors have banned all that the grammar allows, the grammar wins.
        if np.isneginf(masked.max()):
            masked[:] = 0
            apply_masks(masked, self._words)
        return masked

    def _follow(self, first: Follower, input_ids: NDArray[np.intc]) -> Follower:
        follower = self._follower if np.array_equal(input_ids[:-1], self._last_ids) else None
        if follower is not None:
            follower.advance([int(input_ids[-1])])
        if follower is None or not follower.running:
            follower = self._start(first, self._context_length - len(input_ids))
        self._follower = follower
        return follower

    def _start(self, first: Follower, tokens_left: int) -> Follower:
        if self._max_tokens is not None and 0 <= tokens_left < self._max_tokens:
            # If no valid output fits, the loop cuts it off and gives "length" as the reason.
            with suppress(BudgetError):
                first = self._new_follower(tokens_left) or first
        return first.branch(())


@cached(WeakKeyDictionary(), key=lambda llama: llama)
def _writable_vocabulary(llama: Any) -> Vocabulary:
    """Processors for one model share this, and with it the masks that were found so far."""
    from formcast.backends.llamacpp.tokenizer import read_tokenizer

    whole = read_tokenizer(llama).vocabulary
    tokens = [
        data if len(data) <= _MAX_TOKEN_BYTES or token in whole.eos_ids else b""
        for token, data in enumerate(whole.tokens)
    ]
    return Vocabulary(tokens, whole.eos_ids, whole.special_ids)
