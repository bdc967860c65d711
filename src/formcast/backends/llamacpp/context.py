"""A llama.cpp context with many sequences in one cache, beside the weights of a `Llama`."""

from __future__ import annotations

import ctypes
import logging
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import llama_cpp
import numpy as np
from llama_cpp._internals import LlamaContext
from numpy.typing import NDArray

from formcast.errors import ModelError, OptionError

_CACHE_FULL = 1
_SEQUENCES = 64
# Each sequence of a recurrent model has its whole state set aside, up to hundreds of megabytes.
_RECURRENT_SEQUENCES = 8
_FLASH_ATTENTION = {
    None: llama_cpp.LLAMA_FLASH_ATTN_TYPE_AUTO,
    False: llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED,
    True: llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED,
}
# The types that llama.cpp's own tools offer for a cache. It crashes on several of ggml's others.
_PLAIN_CACHES = {0: "f32", 1: "f16", 30: "bf16"}
_QUANTIZED_CACHES = {2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0", 20: "iq4_nl"}


class Run(NamedTuple):
    """Tokens that go on from `position` of a sequence, and where the last ones' outputs go."""

    sequence: int
    position: int
    tokens: Sequence[int]
    outputs: NDArray[np.float32]
    """A row for each: its logits, or its hidden state."""


def check_open(llama: Any) -> None:
    if llama.model is None:
        raise ModelError("the llama_cpp.Llama under this model has been closed: load it again")


def check_generates(llama: Any) -> None:
    """Refuses a `Llama` that gives no next token, or on which llama.cpp would crash."""
    check_open(llama)
    if llama_cpp.llama_model_has_encoder(llama.model):
        raise ModelError(f"{llama.model_path} has an encoder: load it with models.transformers")
    if not llama_cpp.llama_get_memory(llama.ctx) or llama.model_params.vocab_only:
        raise ModelError(
            f"{llama.model_path} does not generate text token by token: give a causal language "
            "model, loaded with its weights"
        )
    if not llama_cpp.llama_get_causal_attn(llama.ctx):
        raise ModelError(
            f"{llama.model_path} is loaded with non-causal attention, which cannot generate text "
            "token by token: give a causal language model, and leave attention_type out"
        )
    # An adapter that failed to load is a null pointer, which llama-cpp-python takes for success.
    if llama.lora_path and not llama._lora_adapter:
        raise ModelError(
            f"llama.cpp cannot load the adapter {llama.lora_path}: give as lora_path a GGUF file "
            "of a LoRA adapter for this model, or load with verbose=True to see why"
        )
    check_cache_types(llama.context_params.type_k, llama.context_params.type_v)


def check_cache_types(type_k: object, type_v: object, flash_attn: bool | None = None) -> None:
    known = _PLAIN_CACHES | _QUANTIZED_CACHES
    for name, kind in (("type_k", type_k), ("type_v", type_v)):
        if kind is not None and not (isinstance(kind, int) and kind in known):
            choices = ", ".join(f"{number} ({known[number]})" for number in sorted(known))
            raise OptionError(f"{name}={kind!r} is no type for llama.cpp's cache: give {choices}")
    if is_quantized(type_v) and flash_attn is not None and not flash_attn:
        raise OptionError(
            f"type_v={type_v} is quantized, which needs flash attention: "
            "leave out flash_attn=False, or type_v"
        )


def is_quantized(cache_type: object) -> bool:
    return cache_type in _QUANTIZED_CACHES


class BatchContext:
    """`sizes` replace the parameters of the `Llama`'s own context, which is left as it is."""

    def __init__(self, llama: Any, sizes: Mapping[str, int], flash_attn: bool | None) -> None:
        check_generates(llama)
        check_cache_types(llama.context_params.type_k, llama.context_params.type_v, flash_attn)
        self._llama = llama
        model = llama.model
        self.path: str = llama.model_path
        self.recurrent = bool(
            llama_cpp.llama_model_is_recurrent(model) or llama_cpp.llama_model_is_hybrid(model)
        )
        self.offloaded = bool(
            llama.model_params.n_gpu_layers and llama_cpp.llama_supports_gpu_offload()
        )
        self.hidden_size: int = llama_cpp.llama_model_n_embd_out(model)
        self._window: int = llama_cpp.llama_model_n_swa(model)

        trained: int = llama_cpp.llama_model_n_ctx_train(model)
        params = type(llama.context_params).from_buffer_copy(llama.context_params)
        params.n_seq_max = _RECURRENT_SEQUENCES if self.recurrent else _SEQUENCES
        for name, size in sizes.items():
            setattr(params, name, size)
        self.cache_tokens: int = params.n_ctx or trained
        stretched = params.rope_freq_scale or params.rope_freq_base or params.yarn_orig_ctx
        self.length = self.cache_tokens if stretched else min(self.cache_tokens, trained)
        self.batch_tokens: int = min(params.n_batch, self.cache_tokens)
        # llama.cpp asserts that a batch can hold a token of every sequence.
        self.sequences: int = min(params.n_seq_max, params.n_ubatch, self.batch_tokens)

        params.n_ctx, params.n_batch = self.cache_tokens, self.batch_tokens
        params.n_seq_max = self.sequences
        params.embeddings, params.pooling_type = False, llama_cpp.LLAMA_POOLING_TYPE_NONE
        # Only in one cache do sequences share a prefix, and only there may a part be copied.
        params.kv_unified = True
        params.swa_full = True
        # Plain attention costs each token the whole cache; flash attention skips others' tokens.
        params.flash_attn_type = _FLASH_ATTENTION[flash_attn]
        try:
            with _quiet(llama):
                native = LlamaContext(model=llama._model, params=params, verbose=False)
        except ValueError as error:
            quantized = is_quantized(params.type_k) or is_quantized(params.type_v)
            raise ModelError(
                f"llama.cpp cannot make a context of {self.cache_tokens:,} tokens for {self.path}: "
                f"give a smaller n_ctx{', or leave out type_k and type_v' if quantized else ''}"
            ) from error
        self._context = native.ctx
        self._memory = llama_cpp.llama_get_memory(native.ctx)
        self._batch = llama_cpp.llama_batch_init(self.batch_tokens, 0, 1)
        weakref.finalize(self, _free, native, self._batch)
        if llama.lora_path:
            _apply_adapter(llama, native.ctx)

    def copy(self, source: int, target: int, length: int) -> None:
        """Lets the empty sequence `target` share the first `length` tokens of `source`."""
        check_open(self._llama)
        # Some caches end the process when given a range, even one that covers the sequence.
        is_whole = length > llama_cpp.llama_memory_seq_pos_max(self._memory, source)
        start, end = (-1, -1) if is_whole else (0, length)
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, start, end)

    def truncate(self, sequence: int, length: int) -> None:
        if self._llama.model is not None:
            llama_cpp.llama_memory_seq_rm(self._memory, sequence, length, -1)

    def can_rewind(self, sequence: int, length: int) -> bool:
        """Whether the cache still holds all that is needed to go on from an earlier `length`."""
        check_open(self._llama)
        if self.recurrent:
            return False
        # Tokens that have left a sliding window may have been overwritten.
        oldest: int = llama_cpp.llama_memory_seq_pos_min(self._memory, sequence)
        return oldest <= (max(0, length - self._window) if self._window else 0)

    def decode(self, runs: Sequence[Run], *, hidden_states: bool) -> bool:
        """One pass over at most `batch_tokens` tokens. False, with nothing done, if out of room."""
        check_open(self._llama)
        batch = self._batch
        outputs: list[tuple[int, NDArray[np.float32]]] = []
        index = 0
        for run in runs:
            for position, token in enumerate(run.tokens, run.position):
                batch.token[index] = token
                batch.pos[index] = position
                batch.n_seq_id[index] = 1
                batch.seq_id[index][0] = run.sequence
                batch.logits[index] = False
                index += 1
            outputs += enumerate(run.outputs, index - len(run.outputs))
        for place, _ in outputs:
            batch.logits[place] = True
        batch.n_tokens = index

        llama_cpp.llama_set_embeddings(self._context, hidden_states)
        with _quiet(self._llama):
            status = llama_cpp.llama_decode(self._context, batch)
        if status == _CACHE_FULL:
            return False
        if status != 0:
            raise ModelError(
                f"llama.cpp failed to run the model (status {status}): "
                "load it with verbose=True to see why, or with a smaller n_batch"
            )
        read = (
            llama_cpp.llama_get_embeddings_ith if hidden_states else llama_cpp.llama_get_logits_ith
        )
        for place, row in outputs:
            ctypes.memmove(row.ctypes.data, read(self._context, place), row.nbytes)
        return True


@contextmanager
def _quiet(llama: Any) -> Iterator[None]:
    """Even a quiet `Llama` prints llama.cpp's warnings, such as that the cache is full."""
    logger = logging.getLogger("llama-cpp-python")
    level = logger.level
    if not llama.verbose:
        logger.level = logging.CRITICAL
    try:
        yield
    finally:
        logger.level = level


def _apply_adapter(llama: Any, context: Any) -> None:
    adapters = (llama_cpp.llama_adapter_lora_p_ctypes * 1)(llama._lora_adapter)
    scales = (ctypes.c_float * 1)(llama.lora_scale)
    if llama_cpp.llama_set_adapters_lora(context, adapters, 1, scales):
        raise ModelError(f"llama.cpp cannot apply {llama.lora_path}: check that it fits the model")


def _free(native: Any, batch: Any) -> None:
    native.close()
    llama_cpp.llama_batch_free(batch)
