"""The fast back end: the new tokens of all rows go through the model as one sequence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from formcast.backends.protocol import Extension, Slot, Tokenizer
from formcast.backends.transformers import attention
from formcast.backends.transformers.cache import Cache
from formcast.backends.transformers.clone import clone_sharing_weights
from formcast.backends.transformers.forward_batch import ForwardBatch, Segment, current_batch
from formcast.backends.transformers.head import Head
from formcast.backends.transformers.layers import Speedups
from formcast.backends.transformers.model_info import ModelInfo


@dataclass(slots=True)
class _Batch:
    """The input of one pass. `rows` are the places in it whose logits are wanted."""

    spans: list[Segment] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)


class PackedBackend:
    max_slots = None
    max_cached_tokens = None
    cheap_rewind = True
    decoder_start = None

    def __init__(
        self, model: Any, tokenizer: Tokenizer, info: ModelInfo, speedups: Speedups
    ) -> None:
        self.tokenizer = tokenizer
        self.device = info.device
        self.context_length = info.context_length
        self.cache = Cache()
        self.pass_tokens = 512 if self.device.type == "cpu" else 2048
        """The most tokens in one pass, which bounds the memory that a long prompt needs."""
        self._info = info
        self._speedups = speedups
        head = model.get_output_embeddings()
        self._head = (
            None if head is None else Head(head, clone_sharing_weights(head, swap=speedups.swap))
        )
        self._model = clone_sharing_weights(
            model,
            attention=attention.NAME,
            swap=lambda module: self._head if module is head else speedups.swap(module),
        )
        self.cuts_head = True
        """Whether the model's logits for some tokens can be had without those for the others."""

    def open(self, source: Sequence[int] | None = None) -> Slot:
        return self.cache.open()

    def fork(self, slot: Slot, length: int) -> Slot:
        return self.cache.fork(slot, length)

    def truncate(self, slot: Slot, length: int) -> None:
        self.cache.truncate(slot, length)

    def drop(self, slot: Slot) -> None:
        self.cache.drop(slot)

    def extend(
        self, extensions: Sequence[Extension], ids: torch.Tensor | None = None
    ) -> torch.Tensor:
        self._speedups.refresh()
        lengths = {extension.slot: self.cache.length(extension.slot) for extension in extensions}
        for extension in extensions:
            self._info.require_known(list(extension.tokens))
            self._info.require_room(lengths[extension.slot] + len(extension.tokens))
        try:
            with torch.inference_mode():
                parts = [self._run(batch, ids) for batch in self._batches(extensions)]
        except BaseException:
            self.cache.restore(lengths)
            raise
        if not parts:
            width = len(self.tokenizer.vocabulary) if ids is None else len(ids)
            return torch.empty(0, width, device=self.device)
        # Joined outside inference mode, so that the caller may write to the result.
        return torch.cat(parts)

    def _batches(self, extensions: Sequence[Extension]) -> Iterator[_Batch]:
        batch = _Batch()
        for extension in extensions:
            tokens = extension.tokens
            start = self.cache.length(extension.slot)
            store = self.cache.grow(extension.slot, len(tokens))
            bases = tuple(store.bases())
            first_wanted = len(tokens) - extension.logits
            done = 0
            while done < len(tokens):
                end = min(len(tokens), done + self.pass_tokens - len(batch.tokens))
                shift = len(batch.tokens) - done
                batch.spans.append(Segment(store, bases, start + done, end - done))
                batch.tokens += tokens[done:end]
                batch.positions += range(start + done, start + end)
                batch.rows += range(shift + max(done, first_wanted), shift + end)
                done = end
                if len(batch.tokens) == self.pass_tokens:
                    yield batch
                    batch = _Batch()
        if batch.tokens:
            yield batch

    def _run(self, batch: _Batch, ids: torch.Tensor | None) -> torch.Tensor:
        size = len(batch.tokens)
        # One transfer to the device. Not every head takes an empty input, so one row is the least.
        numbers = torch.tensor(
            [*batch.tokens, *batch.positions, *(batch.rows or [0])], device=self.device
        )
        tokens, positions, rows = numbers.tensor_split((size, 2 * size))
        cut = ids is not None and self.cuts_head and self._head and self._head.can_cut(ids)
        this = ForwardBatch(
            batch.spans, None if len(batch.rows) == size else rows, ids if cut else None
        )
        outer = current_batch.set(this)
        try:
            output = self._model(
                input_ids=tokens[None],
                position_ids=positions[None],
                # Without a mask, transformers would search the positions for the rows' ends.
                attention_mask=torch.ones(1, size, dtype=torch.bool, device=self.device),
                use_cache=False,
                return_dict=True,
            )
        finally:
            current_batch.reset(outer)
        logits: torch.Tensor = output.logits[0, : len(batch.rows)]
        if ids is not None and not cut:
            logits = logits.index_select(1, ids.to(logits.device))
        return logits.to(self.device, torch.float32)
