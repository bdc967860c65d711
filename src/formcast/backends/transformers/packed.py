"""The fast back end: the new tokens of all rows go through the model as one sequence."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from formcast.backends.protocol import Extension, Slot, Tokenizer
from formcast.backends.transformers import attention, cpu
from formcast.backends.transformers.attention_plan import ACCELERATOR_COSTS, CPU_COSTS
from formcast.backends.transformers.base import TransformersBackend
from formcast.backends.transformers.cache import PagedCache
from formcast.backends.transformers.clone import clone_sharing_weights, is_plain
from formcast.backends.transformers.forward_batch import (
    EarlyExit,
    ForwardBatch,
    current_batch,
    upload,
)
from formcast.backends.transformers.head import Head
from formcast.backends.transformers.media import Piece, next_piece
from formcast.backends.transformers.memory import how_many_fit
from formcast.backends.transformers.model_info import ModelInfo, bare
from formcast.backends.transformers.recurrent import Mixer, cache_keyword
from formcast.backends.transformers.speedups import Speedups
from formcast.backends.transformers.vision import Vision
from formcast.backends.transformers.weights import Weights


@dataclass(slots=True)
class _Pass:
    """The input of one call of the model. `wanted` are the places in it that give logits."""

    slots: list[Slot] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    wanted: list[int] = field(default_factory=list)

    def add(self, slot: Slot, piece: Piece, tokens: Sequence[int], logits: int) -> None:
        """Adds a piece of the slot's `tokens`, of which the last `logits` are wanted."""
        shift = len(self.tokens) - piece.start
        self.slots.append(slot)
        self.pieces.append(piece)
        self.tokens += tokens[piece.start : piece.end]
        self.positions += range(piece.start, piece.end)
        self.wanted += range(shift + max(piece.start, len(tokens) - logits), shift + piece.end)


class PackedBackend(TransformersBackend):
    def __init__(
        self,
        weights: Weights,
        tokenizer: Tokenizer,
        info: ModelInfo,
        speedups: Speedups,
        vision: Vision | None = None,
    ) -> None:
        super().__init__(weights, tokenizer, info, speedups, vision)
        self.cache = PagedCache(weights.cache_dtype)
        self.cuts_head = True
        """Whether the model's logits for some tokens can be had without those for the others."""
        self._recurrent = any(map(cache_keyword, weights.model.modules()))
        self.cheap_rewind = not self._recurrent
        self._suit_device()

    def _suit_device(self) -> None:
        on_cpu = self.device.type == "cpu"
        self.native_attention = on_cpu and (cpu.is_vectorized() or self._weights.is_native)
        self.costs = CPU_COSTS if on_cpu else ACCELERATOR_COSTS
        self.step_tokens = 512 if on_cpu else 2048
        """The most tokens in one pass, which bounds the memory that a long prompt needs."""
        # Measured on a CPU. An accelerator's pass is bound by its launches and by the weights.
        self.token_cost = 0.1 if on_cpu else 0.02

    def _clone(self) -> Any:
        speedups, head = self._speedups, self._original.get_output_embeddings()
        self._head = (
            None if head is None else Head(head, clone_sharing_weights(head, swap=speedups.swap))
        )
        scans_on: dict[type, bool] = {}

        def swap(module: nn.Module) -> nn.Module | None:
            if module is head:
                return self._head
            if keyword := cache_keyword(module):
                return Mixer(clone_sharing_weights(module, swap=speedups.swap), keyword, scans_on)
            return speedups.swap(module)

        return clone_sharing_weights(self._original, attention=attention.NAME, swap=swap)

    def _follow(self, changed: set[nn.Module]) -> None:
        self.cache.clear()
        device = self.device
        super()._follow(changed)
        self.cache.dtype = self._weights.cache_dtype
        if self.device != device:
            self._suit_device()
        # A hook on the whole model sees the logits, and may need them all.
        source = self._weights.source
        if not all(map(is_plain, changed & {source, bare(source)})):
            self.cuts_head = False

    @cached_property
    def cache_tokens(self) -> int | None:
        return how_many_fit(self.cache.token_bytes(), self._speedups.nbytes, shares=self._shares)

    @cached_property
    def max_rows(self) -> int | None:
        return how_many_fit(self.cache.state_bytes(), self._speedups.nbytes, shares=self._shares)

    @property
    def _shares(self) -> int:
        """A hybrid model's keys and values get half of the cache's memory, and its states half."""
        return 2 if self._recurrent else 1

    def open(self, source: Sequence[int] | None = None) -> Slot:
        return self.cache.open()

    def fork(self, slot: Slot, length: int) -> Slot:
        return self.cache.fork(slot, length)

    def truncate(self, slot: Slot, length: int) -> None:
        self.cache.truncate(slot, length)

    def drop(self, slot: Slot) -> None:
        self.cache.drop(slot)

    def extend(
        self, extensions: Sequence[Extension], ids: NDArray[np.intp] | None = None
    ) -> torch.Tensor:
        columns = None if ids is None else torch.as_tensor(ids, device=self.device)
        parts = self._run_passes(extensions, partial(self._logits, columns))
        if not parts:
            width = len(self.tokenizer.vocabulary) if ids is None else len(ids)
            return torch.empty(0, width, device=self.device)
        # A caller outside inference mode gets a copy, which it may write to.
        as_it_is = len(parts) == 1 and torch.is_inference_mode_enabled()
        return parts[0] if as_it_is else torch.cat(parts)

    def hidden_states(
        self, extensions: Sequence[Extension], depths: Sequence[float]
    ) -> NDArray[np.float32]:
        return torch.cat(self._run_passes(extensions, partial(self._states, depths))).numpy()

    def _run_passes(
        self, extensions: Sequence[Extension], run: Callable[[_Pass], torch.Tensor]
    ) -> list[torch.Tensor]:
        """Appends the tokens to their slots, and gives what `run` makes of each pass."""
        self._before_pass()
        texts = [self.cache.texts[extension.slot] for extension in extensions]
        lengths = [len(text.tokens) for text in texts]
        self._check_fit(extensions, lambda slot: len(self.cache.texts[slot].tokens))
        parts = []
        try:
            for extension, text in zip(extensions, texts, strict=True):
                text.tokens += extension.tokens
                text.media += tuple(extension.media)
            with torch.inference_mode(), self._attention_kernels():
                for this in self._passes(extensions):
                    parts.append(run(this))
                    for slot, piece in zip(this.slots, this.pieces, strict=True):
                        self.cache.advance(slot, piece.end)
        except BaseException:
            # Some layers' states may have moved on, and others' not.
            for extension, length in zip(extensions, lengths, strict=True):
                self.cache.uncache(extension.slot, 0)
                self.cache.truncate(extension.slot, length)
            raise
        for extension, text in zip(extensions, texts, strict=True):
            if extension.logits and text.prompt_end is None:
                text.prompt_end = text.cached
        return parts

    def _passes(self, extensions: Sequence[Extension]) -> Iterator[_Pass]:
        """All that the slots have not cached, in passes of `step_tokens` tokens or of one image."""
        this = _Pass()
        for extension in extensions:
            text = self.cache.texts[extension.slot]
            done = text.cached
            while done < len(text.tokens):
                end = min(len(text.tokens), done + self.step_tokens - len(this.tokens))
                piece = next_piece(done, end, text.media)
                if piece.is_image and this.tokens:
                    yield this
                    this = _Pass()
                this.add(extension.slot, piece, text.tokens, extension.logits)
                done = piece.end
                if piece.is_image or len(this.tokens) == self.step_tokens:
                    yield this
                    this = _Pass()
        if this.tokens:
            yield this

    def _logits(self, ids: torch.Tensor | None, this: _Pass) -> torch.Tensor:
        cut = ids is not None and self.cuts_head and self._head and self._head.can_cut(ids)
        try:
            with self._inputs(this, ids if cut else None) as inputs:
                logits: torch.Tensor = self._model(**inputs).logits[0, : len(this.wanted)]
        except EarlyExit:
            width = len(self.tokenizer.vocabulary) if ids is None else len(ids)
            return torch.empty(0, width, device=self.device)
        if ids is not None and not cut:
            logits = logits.index_select(1, ids.to(logits.device))
        return logits.to(self.device, torch.float32)

    def _states(self, depths: Sequence[float], this: _Pass) -> torch.Tensor:
        with self._inputs(this, None) as inputs:
            states, _ = self._recorder.run(inputs, depths, exit_early=True)
        return states if len(this.wanted) == len(this.tokens) else states[this.wanted]

    @contextmanager
    def _inputs(self, this: _Pass, ids: torch.Tensor | None) -> Iterator[dict[str, Any]]:
        """The keywords to call the model with. Meanwhile, its layers see the pass as current."""
        size = len(this.tokens)
        numbers = [this.tokens], [this.positions], this.wanted
        tokens, positions, wanted = upload([np.array(n, np.int64) for n in numbers], self.device)
        # Without a mask, transformers would read the positions back to find the rows' ends. For
        # recurrent layers it reads a mask of two axes back too, to look for padding.
        mask_shape = (1, 1, size) if self._recurrent else (1, size)
        inputs = {
            "input_ids": tokens,
            "position_ids": positions,
            "attention_mask": torch.ones(mask_shape, dtype=torch.bool, device=self.device),
        }
        if self._vision is not None and any(piece.media for piece in this.pieces):
            inputs |= self._vision.inputs(this.pieces, 0)
        places = None if len(this.wanted) == size else wanted
        batch = ForwardBatch(
            self.cache, self.costs, this.slots, this.pieces, places, ids, self.native_attention
        )
        outer = current_batch.set(batch)
        try:
            yield {**inputs, "use_cache": False, "return_dict": True}
        finally:
            current_batch.reset(outer)
