"""The back end for any model: a row at a time, on the model's own cache.

ALiBi, encoders and some recurrent layers make padding or packing wrong, so here nothing is padded.
A slot keeps its tokens, and a cache that cannot be cut back is rebuilt from them when next needed.
"""

from __future__ import annotations

import copy
import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from transformers import DynamicCache, DynamicLayer, EncoderDecoderCache

from formcast.backends.protocol import Extension, Media, Slot, Tokenizer
from formcast.backends.transformers.base import TransformersBackend
from formcast.backends.transformers.clone import clone_sharing_weights
from formcast.backends.transformers.media import Piece, before, next_piece
from formcast.backends.transformers.memory import how_many_fit
from formcast.backends.transformers.model_info import ModelInfo, bare
from formcast.backends.transformers.speedups import Speedups
from formcast.backends.transformers.vision import Vision
from formcast.backends.transformers.weights import Weights
from formcast.errors import ModelError

_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")


class Feeding(Enum):
    """How a model takes the tokens that follow those in its cache."""

    CHUNKS = "several tokens at a time"
    TOKENS = "one token at a time"
    WHOLE = "the whole text each time"


@dataclass(slots=True)
class _Row:
    source: Sequence[int] = ()
    encoded: Mapping[str, Any] = field(default_factory=dict)
    """An encoder's input and output, which forks share."""
    tokens: list[int] = field(default_factory=list)
    media: tuple[Media, ...] = ()
    cache: Any = None
    cached: int = 0
    """How many of `tokens` the cache holds."""

    def truncate(self, length: int) -> None:
        del self.tokens[length:]
        self.media = before(length, self.media)

    def forget(self) -> None:
        self.cache, self.cached = None, 0


class RowwiseBackend(TransformersBackend):
    step_tokens = 512

    def __init__(
        self,
        weights: Weights,
        tokenizer: Tokenizer,
        info: ModelInfo,
        speedups: Speedups,
        feeding: Feeding,
        vision: Vision | None = None,
    ) -> None:
        super().__init__(weights, tokenizer, info, speedups, vision)
        self.feeding = feeding
        self.cheap_rewind = False
        """Learned from the first cache that the model returns. So is `cache_tokens`."""
        self.cache_tokens: int | None = None
        self._parameters = inspect.signature(type(bare(weights.model)).forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._parameters), "")
        self._rows: dict[Slot, _Row] = {}
        self._names = count()

    def open(self, source: Sequence[int] | None = None) -> Slot:
        if self.decoder_start is None:
            return self._add(_Row())
        if not source:
            raise ModelError("an encoder-decoder model needs a prompt: give some text")
        self._check_fit([Extension(0, source)], lambda slot: 0)
        self._before_pass()
        return self._add(_Row(source, self._encoded(source)))

    def fork(self, slot: Slot, length: int) -> Slot:
        row = self._rows[slot]
        child = _Row(row.source, row.encoded, row.tokens[:length], before(length, row.media))
        if self.cheap_rewind:
            child.cache, child.cached = _shallow_copy(row.cache), row.cached
            self._cut_back(child)
        elif row.cached <= length:
            child.cache, child.cached = copy.deepcopy(row.cache), row.cached
        return self._add(child)

    def truncate(self, slot: Slot, length: int) -> None:
        row = self._rows[slot]
        row.truncate(length)
        self._cut_back(row)

    def drop(self, slot: Slot) -> None:
        del self._rows[slot]

    def extend(
        self, extensions: Sequence[Extension], ids: NDArray[np.intp] | None = None
    ) -> torch.Tensor:
        parts = self._run_rows(extensions, None)
        nothing = torch.empty(0, len(self.tokenizer.vocabulary), device=self.device)
        logits = torch.cat([nothing, *parts])
        return logits if ids is None else logits[:, torch.as_tensor(ids, device=self.device)]

    def hidden_states(
        self, extensions: Sequence[Extension], depths: Sequence[float]
    ) -> NDArray[np.float32]:
        return torch.cat(self._run_rows(extensions, depths)).numpy()

    def _clone(self) -> Any:
        return clone_sharing_weights(self._original, swap=self._speedups.swap)

    def _follow(self, changed: set[nn.Module]) -> None:
        for row in self._rows.values():
            row.forget()
            row.encoded = {}
        super()._follow(changed)

    def _encoded(self, source: Sequence[int]) -> dict[str, Any]:
        tokens = self._tensor(source)
        with torch.no_grad(), self._attention_kernels():
            output = self._model.get_encoder()(input_ids=tokens, return_dict=True)
        return {"input_ids": tokens, "encoder_outputs": output}

    def _run_rows(
        self, extensions: Sequence[Extension], depths: Sequence[float] | None
    ) -> list[torch.Tensor]:
        """Appends the tokens to their slots. Gives their logits, or their states at `depths`."""
        self._before_pass()
        rows = [self._rows[extension.slot] for extension in extensions]
        lengths = [len(row.tokens) for row in rows]
        self._check_fit(extensions, lambda slot: len(self._rows[slot].tokens))
        parts = []
        try:
            for extension, row in zip(extensions, rows, strict=True):
                row.tokens += extension.tokens
                row.media += tuple(extension.media)
                parts += self._catch_up(row, extension.logits, depths)
        except BaseException:
            for row, length in zip(rows, lengths, strict=True):
                row.truncate(length)
                row.forget()
            raise
        return parts

    def _catch_up(
        self, row: _Row, wanted: int, depths: Sequence[float] | None
    ) -> list[torch.Tensor]:
        """Feeds the model what its cache lacks, and gives the results of the last `wanted`."""
        if row.source and not row.encoded:
            row.encoded = self._encoded(row.source)
        length = len(row.tokens)
        limit = self._info.rescales_after or length
        rescaled = row.cached <= limit < length
        if rescaled or self.feeding is Feeding.WHOLE:
            row.forget()
        if not wanted and not row.cached and self.feeding is not Feeding.CHUNKS:
            # Such a model reads only a text's start in one pass, so wait for the whole prompt.
            return []
        parts = []
        while row.cached < length:
            if self.feeding is Feeding.CHUNKS and not rescaled:
                end = min(length, row.cached + self.step_tokens)
            else:
                end = row.cached + 1 if row.cached else length
            piece = next_piece(row.cached, end, row.media)
            logits = max(0, piece.end - max(piece.start, length - wanted))
            parts.append(self._feed(row, piece, logits, depths))
        return parts

    def _feed(
        self, row: _Row, piece: Piece, wanted: int, depths: Sequence[float] | None
    ) -> torch.Tensor:
        tokens = self._tensor(row.tokens[piece.start : piece.end])
        inputs = {**row.encoded, "decoder_input_ids" if row.encoded else "input_ids": tokens}
        if "logits_to_keep" in self._parameters:
            inputs["logits_to_keep"] = max(1, wanted)
        if self._vision is not None:
            inputs |= self._vision.inputs([piece], row.cached)
        caching = self.feeding is not Feeding.WHOLE
        if row.cache is not None:
            inputs[self._cache_name] = row.cache
        inputs |= {"use_cache": caching, "return_dict": True}
        with torch.no_grad(), self._attention_kernels():
            if depths is None:
                output = self._model(**inputs)
                results: torch.Tensor = output.logits[0].to(self.device)
            else:
                # The model's own cache is of no use unless every layer has added to it.
                results, output = self._recorder.run(inputs, depths, exit_early=not caching)
        if caching:
            row.cache = output[self._cache_name]
            self.cheap_rewind = _only_grows(row.cache) and self._info.rescales_after is None
            if self.cache_tokens is None:
                self.cache_tokens = how_many_fit(_token_bytes(row.cache), self._speedups.nbytes)
        row.cached = piece.end
        return results[len(results) - wanted :].float()

    def _cut_back(self, row: _Row) -> None:
        extra = row.cached - len(row.tokens)
        if extra > 0 and self.cheap_rewind and row.tokens:
            row.cache.crop(-extra)
            row.cached -= extra
        elif extra > 0:
            row.forget()

    def _add(self, row: _Row) -> Slot:
        slot = next(self._names)
        self._rows[slot] = row
        return slot

    def _tensor(self, tokens: Sequence[int]) -> torch.Tensor:
        return torch.tensor([tokens], device=self.device)


def _token_bytes(cache: Any) -> Counter[torch.device]:
    """What a token's keys and values take on each device, if `cache` has any."""
    sizes: Counter[torch.device] = Counter()
    for layer in getattr(getattr(cache, "self_attention_cache", cache), "layers", ()):
        if isinstance(layer, DynamicLayer) and layer.get_seq_length():
            for tensor in (layer.keys, layer.values):
                assert tensor is not None
                sizes[tensor.device] += tensor.nbytes // tensor.shape[-2]
    return sizes


def _only_grows(cache: Any) -> bool:
    """Whether `cache` holds every token's keys and values, in tensors that it never writes to."""
    if type(cache) is EncoderDecoderCache:
        return _only_grows(cache.self_attention_cache) and _only_grows(cache.cross_attention_cache)
    return type(cache) is DynamicCache and all(type(it) is DynamicLayer for it in cache.layers)


def _shallow_copy(cache: Any) -> Any:
    """A copy of a cache that only grows, sharing its tensors."""
    if cache is None:
        return None
    parts = [cache]
    if type(cache) is EncoderDecoderCache:
        parts = [cache.self_attention_cache, cache.cross_attention_cache]
    tensors = [t for part in parts for layer in part.layers for t in (layer.keys, layer.values)]
    return copy.deepcopy(cache, {id(tensor): tensor for tensor in tensors})
