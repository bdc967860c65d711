"""The transformers back end: picks the fastest way of running a model that gives its own logits.

`PackedBackend` runs every row in one pass, with Formcast's attention and cache. A model that it
cannot reproduce goes to `RowwiseBackend`, which runs a row at a time on the model's own cache.
"""

from __future__ import annotations

import logging
import os
from typing import Any

import torch

from formcast.backends.hf_tokenizer import HuggingFaceTokenizer
from formcast.backends.protocol import Backend, Tokenizer
from formcast.backends.transformers import loading
from formcast.backends.transformers.layers import Speedups
from formcast.backends.transformers.model_info import ModelInfo, why_not_packed
from formcast.backends.transformers.packed import PackedBackend
from formcast.backends.transformers.probe import Probe
from formcast.backends.transformers.rowwise import Feeding, RowwiseBackend
from formcast.errors import ModelError, OptionError

_log = logging.getLogger("formcast")


def load(
    source: Any,
    device: str | torch.device | None,
    tokenizer: Any,
    prepack: bool | None,
    model_kwargs: dict[str, Any],
) -> Backend:
    if isinstance(source, str | os.PathLike):
        model = loading.load_model(os.fspath(source), device, model_kwargs)
        tokenizer = source if tokenizer is None else tokenizer
    else:
        model = _checked(source, device, tokenizer, model_kwargs)
        tokenizer = model.config.name_or_path if tokenizer is None else tokenizer
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = loading.load_tokenizer(os.fspath(tokenizer), model_kwargs)

    info = ModelInfo.of(model)
    probe = Probe(model, info)
    wrapped = HuggingFaceTokenizer(
        tokenizer,
        width=probe.width,
        eos_ids=info.eos_ids,
        for_encoder=info.decoder_start is not None,
    )

    return _fastest(model, wrapped, info, Speedups(model, prepack), probe)


def _fastest(
    model: Any, tokenizer: Tokenizer, info: ModelInfo, speedups: Speedups, probe: Probe
) -> Backend:
    name = type(model).__name__
    if (reason := why_not_packed(model)) is None:
        packed = PackedBackend(model, tokenizer, info, speedups)
        if (reason := probe.fault(packed)) is None:
            packed.cuts_head = probe.fault(packed, some_ids=True) is None
            return packed
    _log.info("%s runs one row at a time: %s", name, reason)
    for feeding in Feeding:
        rowwise = RowwiseBackend(model, tokenizer, info, speedups, feeding)
        if (reason := probe.fault(rowwise)) is None:
            return rowwise
        _log.info("%s cannot be fed %s: %s", name, feeding.value, reason)
    raise ModelError(
        f"cannot run {name} a token at a time: {reason}\n"
        "Wrap it in a function that gives the next token's logits, for models.from_function"
    )


def _checked(
    model: Any, device: str | torch.device | None, tokenizer: Any, model_kwargs: dict[str, Any]
) -> Any:
    """The user's own model, if the other arguments make sense beside it."""
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config"):
        raise ModelError(
            f"cannot use a {type(model).__name__} as a model\n"
            "Give a hub name, a folder or a transformers model, or use models.from_function"
        )
    # torch.compile would compile again for each shape of pass.
    model = getattr(model, "_orig_mod", model)
    if model_kwargs:
        raise OptionError(
            f"{', '.join(model_kwargs)}: the model is already loaded\n"
            "Give these to from_pretrained, or give the model's name here"
        )
    if device is not None:
        wanted, actual = loading.checked_device(device), ModelInfo.of(model).device
        if wanted.type != actual.type or wanted.index not in (None, actual.index or 0):
            raise OptionError(
                f"device={str(wanted)!r}, but the model is on {actual}\n"
                f"Formcast never moves your model: call model.to({str(wanted)!r}) first"
            )
    if tokenizer is None and not model.config.name_or_path:
        raise ModelError("this model has no name to find its tokenizer by: pass tokenizer=...")
    return model
