"""A logits processor for transformers' `generate` and `pipeline`."""

import inspect
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import torch
import transformers

from formcast.integrations._follower import Follower, first_follower, in_format_of
from formcast.masks import Vocabulary
from formcast.masks.apply import apply_masks
from formcast.masks.sequences import common_length
from formcast.models import tokenizer_from

__all__ = ["LogitsProcessor"]

_Tokens: TypeAlias = tuple[int, ...]
_GENERATE = inspect.unwrap(transformers.GenerationMixin.generate).__code__
# Processors for one tokenizer share its vocabulary, and with it the masks found so far.
_vocabularies: WeakKeyDictionary[Any, tuple[object, Vocabulary]] = WeakKeyDictionary()


class LogitsProcessor(transformers.LogitsProcessor):
    """Keeps each row of a generation within `output_type`. Use it for any number of calls.

    `tokenizer` may also be a `Vocabulary`. With `max_tokens`, only tokens that leave room to
    finish are allowed: give the same number as `max_new_tokens`.
    """

    def __init__(self, output_type: Any, tokenizer: Any, *, max_tokens: int | None = None) -> None:
        vocabulary = _vocabulary(tokenizer)
        self._mask_words = vocabulary.mask_words
        if isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
            output_type = in_format_of(partial(tokenizer_from, tokenizer), output_type)
        self._first = first_follower(output_type, vocabulary, max_tokens)
        self.reset()

    def reset(self) -> None:
        """For a decoding loop of your own: says that the next call starts a new generation."""
        self._followers: dict[_Tokens, Follower] = {}
        self._last_rows: list[list[int]] = []
        self._last_start = 0

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        """New scores; `scores` itself is left alone, since some callers use it again."""
        calls = _generate_calls()
        if self._first is None or _drafts_in_other_tokens(calls):
            return scores
        start = _prompt_length(calls)
        if start is None:
            start = self._prompt_length_in_own_loop(input_ids.tolist())
        # A row's state depends on its output alone, so beams may be reordered and drafts undone.
        outputs = list(map(tuple, input_ids[:, start:].tolist()))
        earlier = self._followers or {(): self._first}
        self._followers = followers = {output: _reach(output, earlier) for output in set(outputs)}

        words = np.empty((len(outputs), self._mask_words), np.int32)
        for output, row in zip(outputs, words, strict=True):
            followers[output].fill_mask(row)
        bias = torch.zeros_like(scores)
        apply_masks(bias, words)
        masked = torch.where(bias == 0, scores, bias)
        # Where other processors have banned all that the grammar allows, the grammar wins.
        # With `remove_invalid_values`, a ban is the least finite number.
        banned = masked.amax(-1, keepdim=True) <= torch.finfo(masked.dtype).min
        return torch.where(banned, bias, masked)

    def _prompt_length_in_own_loop(self, rows: list[list[int]]) -> int:
        """Rows continue the last call's if each is a prefix of one of those, plus one token."""
        goes_on = all(
            len(row) > self._last_start
            and any(last[: len(row) - 1] == row[:-1] for last in self._last_rows)
            for row in rows
        )
        if not goes_on:
            self._last_start = len(rows[0])
        self._last_rows = rows
        return self._last_start


def _reach(output: _Tokens, earlier: dict[_Tokens, Follower]) -> Follower:
    nearest = earlier.get(output[:-1])
    if nearest is None:
        nearest = earlier[max(earlier, key=lambda tokens: common_length(tokens, output))]
    return nearest.branch(output)


def _generate_calls() -> list[dict[str, Any]]:
    """The local variables of each `generate` on the call stack, the innermost first.

    In assisted decoding, the draft model runs a `generate` of its own inside the main one.
    """
    calls = []
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code is _GENERATE:
            calls.append(frame.f_locals)
        frame = frame.f_back
    return calls


def _drafts_in_other_tokens(calls: list[dict[str, Any]]) -> bool:
    """Whether a draft model with another tokenizer is calling. Its draft is masked on checking."""
    return any(
        "assistant_tokenizer" in call.get("generation_mode_kwargs", ()) for call in calls[1:]
    )


def _prompt_length(calls: list[dict[str, Any]]) -> int | None:
    """The length of the prompts of the outermost `generate`, if there is one.

    transformers does not pass this to a processor, and it cannot be inferred from the ids: a new
    prompt that holds the last call's output looks just like one more step of that call.
    """
    prompts = calls[-1].get("input_ids") if calls else None
    return prompts.shape[-1] if isinstance(prompts, torch.Tensor) else None


def _vocabulary(tokenizer: Any) -> Vocabulary:
    if isinstance(tokenizer, Vocabulary):
        return tokenizer
    if not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        return Vocabulary.from_tokenizer(tokenizer)
    state = (len(tokenizer), tokenizer.eos_token_id, tokenizer.all_special_ids)
    if tokenizer not in _vocabularies or _vocabularies[tokenizer][0] != state:
        _vocabularies[tokenizer] = state, Vocabulary.from_tokenizer(tokenizer)
    return _vocabularies[tokenizer][1]
