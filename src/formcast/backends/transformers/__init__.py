"""The transformers back end: loads a model or checks the user's, and sets it up to be run."""

from __future__ import annotations

import os
from functools import partial
from typing import Any, cast

import torch

from formcast.backends.hf_tokenizer import HuggingFaceTokenizer
from formcast.backends.protocol import Backend
from formcast.backends.transformers import loading
from formcast.backends.transformers.model_info import ModelInfo
from formcast.backends.transformers.probe import Probe
from formcast.backends.transformers.selection import fastest_backend
from formcast.backends.transformers.vision import Vision, has_vision_tower, no_vision_reason
from formcast.backends.transformers.vision_encoder import VisionEncoder
from formcast.backends.transformers.vision_trial import image_fault
from formcast.backends.transformers.weights import Weights, wants_native
from formcast.errors import ModelError, OptionError


def load(
    source: Any,
    device: str | torch.device | None,
    tokenizer: Any,
    quantize: str | None,
    prepack: bool | None,
    model_kwargs: dict[str, Any],
) -> Backend:
    if quantize not in (None, "int8"):
        raise OptionError(f"quantize={quantize!r} is not a precision: give 'int8' or None")
    if owned := isinstance(source, str | os.PathLike):
        native = quantize is not None or wants_native(prepack)
        model = loading.load_model(os.fspath(source), device, model_kwargs, native=native)
        tokenizer = source if tokenizer is None else tokenizer
    else:
        model = _checked(source, device, tokenizer, model_kwargs)
        tokenizer = model.config.name_or_path if tokenizer is None else tokenizer
    no_processor = None
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer, no_processor = _processor_or_tokenizer(os.fspath(tokenizer), model, model_kwargs)

    weights = Weights(model, owned=owned, quantize=quantize is not None, prepack=prepack)
    model = weights.model
    info = ModelInfo.of(model)
    probe = Probe(model, info, is_rounded=weights.is_rounded)
    wrapped = HuggingFaceTokenizer(
        tokenizer,
        width=probe.width,
        eos_ids=info.eos_ids,
        for_encoder=info.decoder_start is not None,
    )
    new_backend = partial(fastest_backend, weights, wrapped, info, probe)
    backend: Any
    if not has_vision_tower(model):
        backend = new_backend(prepack)
    elif (reason := no_processor or no_vision_reason(model, tokenizer, info)) is None:
        trial = partial(image_fault, partial(new_backend, False), probe)
        vision = Vision(VisionEncoder(model, tokenizer, info.device), wrapped, trial)
        backend = new_backend(prepack, vision)
        backend.place_images = vision.place_images
    else:
        backend = new_backend(prepack)
        backend.why_blind = reason
    if not probe.gives_hidden_states(backend):
        backend.hidden_states = None
    return cast(Backend, backend)


def _processor_or_tokenizer(
    name: str, model: Any, model_kwargs: dict[str, Any]
) -> tuple[Any, str | None]:
    """The processor if `model` can use one, else the tokenizer. Also why a processor failed."""
    failure = None
    if has_vision_tower(model):
        try:
            return loading.load_processor(name, model_kwargs), None
        except ModelError as error:  # The model's text needs none.
            failure = str(error)
    return loading.load_tokenizer(name, model_kwargs), failure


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
