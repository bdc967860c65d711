"""Slots over llama.cpp's sequences, of which there are few, in a cache that can fill up."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, NDArray

from formcast.backends.llamacpp.context import BatchContext, Run
from formcast.backends.native import check_extensions
from formcast.backends.protocol import Extension, Slot, Tokenizer
from formcast.errors import ModelError


@dataclass(slots=True, eq=False)
class _SlotState:
    """A slot's tokens, of which the first `cached` are in one of llama.cpp's sequences."""

    tokens: list[int]
    cached: int = 0


@dataclass(slots=True)
class _Job:
    """A text to compute up to its end, and where the outputs for its last tokens go."""

    text: _SlotState
    outputs: NDArray[np.float32]


class LlamaCppBackend:
    """When sequences or cache cells run out, the least recently used slot is evicted.

    It keeps its tokens and computes them again when it is next extended. A recurrent model, which
    cannot go back, rewinds the same way.
    """

    device = "cpu"
    max_slots = None
    decoder_start = None

    def __init__(self, context: BatchContext, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.context_length = context.length
        self.max_cached_tokens = context.cache_tokens
        self.cache_tokens = context.cache_tokens
        self.step_tokens = context.batch_tokens
        self.max_rows = context.sequences
        self.cheap_rewind = not context.recurrent
        # Measured on a CPU, where one token leaves less of the arithmetic idle than on a GPU.
        self.token_cost = 0.1 if context.offloaded else 0.6
        self._context = context
        self._texts: dict[Slot, _SlotState] = {}
        self._names = count()
        self._free = list(reversed(range(context.sequences)))
        self._sequences: dict[_SlotState, int] = {}  # In the order of their last use.

    def __repr__(self) -> str:
        return f"<llama.cpp {self._context.path}>"

    def open(self, source: Sequence[int] | None = None) -> Slot:
        slot = next(self._names)
        self._texts[slot] = _SlotState([])
        return slot

    def fork(self, slot: Slot, length: int) -> Slot:
        parent = self._texts[slot]
        name = self.open()
        child = self._texts[name] = _SlotState(parent.tokens[:length])
        shared = min(len(child.tokens), parent.cached)
        if self._holds(parent, shared) and self._admit(child, [parent]):
            self._context.copy(self._sequences[parent], self._sequences[child], shared)
            child.cached = shared
        return name

    def truncate(self, slot: Slot, length: int) -> None:
        text = self._texts[slot]
        del text.tokens[length:]
        kept = len(text.tokens)
        if kept >= text.cached:
            return
        if self._holds(text, kept):
            self._context.truncate(self._sequences[text], kept)
            text.cached = kept
        else:
            self._evict(text)

    def drop(self, slot: Slot) -> None:
        self._evict(self._texts.pop(slot))

    def extend(
        self, extensions: Sequence[Extension], ids: ArrayLike | None = None
    ) -> NDArray[np.float32]:
        logits = self._outputs(extensions, hidden_states=False)
        return logits if ids is None else logits.take(np.asarray(ids, np.int64), axis=1)

    def hidden_states(
        self, extensions: Sequence[Extension], depths: Sequence[float]
    ) -> NDArray[np.float32]:
        """llama.cpp gives only the last layer's output, after the final norm."""
        return self._outputs(extensions, hidden_states=True)[:, None]

    def _outputs(
        self, extensions: Sequence[Extension], *, hidden_states: bool
    ) -> NDArray[np.float32]:
        tokens = len(self.tokenizer.vocabulary)
        check_extensions(
            extensions, lambda slot: len(self._texts[slot].tokens), self.context_length, tokens
        )
        width = self._context.hidden_size if hidden_states else tokens
        outputs = np.empty((sum(e.logits for e in extensions), width), np.float32)
        shares = np.split(outputs, np.cumsum([e.logits for e in extensions], dtype=int))
        texts = [self._texts[extension.slot] for extension in extensions]
        lengths = [len(text.tokens) for text in texts]
        try:
            jobs: deque[_Job] = deque()
            for text, extension, share in zip(texts, extensions, shares, strict=False):
                if len(extension.tokens):
                    text.tokens += extension.tokens
                    jobs.append(_Job(text, share))
            self._compute(jobs, hidden_states)
        except BaseException:
            # An interrupt can fall between a pass and the note of it, so trust none of the cache.
            for text, length in zip(texts, lengths, strict=True):
                del text.tokens[length:]
                self._evict(text)
            raise
        return outputs

    def _compute(self, jobs: deque[_Job], hidden_states: bool) -> None:
        most_jobs = len(jobs)
        while jobs:
            runs = self._next_runs(jobs, most_jobs)
            if self._context.decode(list(runs.values()), hidden_states=hidden_states):
                for text, run in runs.items():
                    text.cached += len(run.tokens)
                while jobs and jobs[0].text.cached == len(jobs[0].text.tokens):
                    jobs.popleft()
            elif not self._evict_oldest(runs):
                if len(runs) == 1:
                    raise ModelError("llama.cpp's cache is full: load it with a larger n_ctx")
                most_jobs = len(runs) // 2

    def _next_runs(self, jobs: deque[_Job], most_jobs: int) -> dict[_SlotState, Run]:
        """As much of the first jobs as one pass can take."""
        runs: dict[_SlotState, Run] = {}
        tokens_left = self._context.batch_tokens
        for job in jobs:
            text = job.text
            if not tokens_left or len(runs) == most_jobs or not self._admit(text, runs):
                break
            start, end = text.cached, min(len(text.tokens), text.cached + tokens_left)
            first = len(text.tokens) - len(job.outputs)
            outputs = job.outputs[max(0, start - first) : max(0, end - first)]
            runs[text] = Run(self._sequences[text], start, text.tokens[start:end], outputs)
            tokens_left -= end - start
        return runs

    def _holds(self, text: _SlotState, length: int) -> bool:
        """Whether the cache can go on from the first `length` of the text's cached tokens."""
        if length == 0:
            return False
        return length == text.cached or self._context.can_rewind(self._sequences[text], length)

    def _admit(self, text: _SlotState, in_use: Collection[_SlotState]) -> bool:
        """Gives the text a sequence, unless all belong to texts in use."""
        if text in self._sequences:
            self._sequences[text] = self._sequences.pop(text)
        elif self._free or self._evict_oldest(in_use):
            self._sequences[text] = self._free.pop()
        return text in self._sequences

    def _evict_oldest(self, in_use: Collection[_SlotState]) -> bool:
        oldest = next((text for text in self._sequences if text not in in_use), None)
        if oldest is not None:
            self._evict(oldest)
        return oldest is not None

    def _evict(self, text: _SlotState) -> None:
        text.cached = 0
        if (sequence := self._sequences.pop(text, None)) is not None:
            self._context.truncate(sequence, 0)
            self._free.append(sequence)
