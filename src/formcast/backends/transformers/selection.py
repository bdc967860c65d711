"""Picks the fastest way of running a model that gives the model's own logits.

`PackedBackend` runs every row in one pass, with Formcast's attention and cache. A model that it
cannot reproduce goes to `RowwiseBackend`, which runs a row at a time on the model's own cache.
"""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import Any
from weakref import WeakSet

from formcast.backends.protocol import Backend, Tokenizer
from formcast.backends.transformers.decoder_parts import decoder_parts
from formcast.backends.transformers.model_info import ModelInfo, bare
from formcast.backends.transformers.packed import PackedBackend
from formcast.backends.transformers.probe import Probe
from formcast.backends.transformers.recurrent import cache_keyword
from formcast.backends.transformers.rowwise import Feeding, RowwiseBackend
from formcast.backends.transformers.speedups import Speedups
from formcast.backends.transformers.vision import Vision
from formcast.backends.transformers.weights import Weights
from formcast.errors import ModelError

_log = logging.getLogger("formcast")
_known_slow: WeakSet[Any] = WeakSet()

_ATTENTION_LAYERS = {"full_attention", "sliding_attention"}
_HYBRID_LAYERS = {"conv", "linear_attention", "hybrid", "hybrid_sliding", "mlp", "moe"}


def fastest_backend(
    weights: Weights,
    tokenizer: Tokenizer,
    info: ModelInfo,
    probe: Probe,
    prepack: bool | None,
    vision: Vision | None = None,
) -> Backend:
    model = weights.model
    name = type(model).__name__
    if (why_slow := _why_not_packed(model, info)) is None:
        for fuse in (True, False) if any(map(decoder_parts, model.modules())) else (False,):
            speedups = Speedups(weights, prepack, fuse=fuse)
            packed = PackedBackend(weights, tokenizer, info, speedups, vision)
            if (why_slow := _fault_of_packed(packed, probe)) is None:
                return packed
    speedups = Speedups(weights, prepack)
    for feeding in Feeding:
        rowwise = RowwiseBackend(weights, tokenizer, info, speedups, feeding, vision)
        if (fault := probe.fault(rowwise)) is None:
            if weights.source not in _known_slow:
                _known_slow.add(weights.source)
                how = "" if feeding is Feeding.CHUNKS else f" and is fed {feeding.value}"
                _log.warning(
                    "%s runs one row at a time%s, so batches will be slow: %s", name, how, why_slow
                )
            return rowwise
        _log.info("%s cannot be fed %s: %s", name, feeding.value, fault)
    raise ModelError(
        f"cannot run {name} a token at a time: {fault}\n"
        "Wrap it in a function that gives the next token's logits, for models.from_function"
    )


def _why_not_packed(model: Any, info: ModelInfo) -> str | None:
    """What rules out `PackedBackend` that a trial on a few tokens might not show."""
    config = model.config.get_text_config(decoder=True)
    has_mixers = any(map(cache_keyword, model.modules()))
    known = _ATTENTION_LAYERS | _HYBRID_LAYERS if has_mixers else _ATTENTION_LAYERS
    if model.config.is_encoder_decoder:
        return "it has an encoder"
    if not has_mixers and getattr(bare(model), "_is_stateful", False):
        return "its recurrent layers keep their states in a way of their own"
    if others := set(getattr(config, "layer_types", None) or ()) - known:
        return f"it has {min(others)} layers"
    # Hybrid models say no because of their mixers, though their attention can be replaced.
    if not has_mixers and not getattr(bare(model), "_supports_attention_backend", False):
        return "its attention cannot be replaced"
    if info.rescales_after is not None:
        return "its positions depend on the length of the text"
    if getattr(config, "attn_temperature_tuning", False):
        return "its attention reads positions from the cache"
    return None


def _fault_of_packed(packed: PackedBackend, probe: Probe) -> str | None:
    """Tries each way in which `packed` can attend, and learns whether its head can be cut."""
    usual = packed.costs
    # With calls for free, even the trial's few tokens are read as a shared prefix, and in groups.
    packed.costs = replace(usual, call=0)
    fault = probe.fault(packed)
    packed.costs = usual
    if fault is None and probe.fault(packed, some_ids=True) is not None:
        packed.cuts_head = False
        return probe.fault(packed)
    return fault
