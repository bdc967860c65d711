"""A trial of a back end on an image, against the model's own forward pass.

A back end runs the text before an image, the image and the text after it as three passes. That is
wrong for a model whose text sees a later image, or that counts positions in a way of its own. The
trial takes the first image that a user gives: its features serve both sides and then the user's
prompt, so the vision tower, which is most of the work, runs once.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from formcast.backends.protocol import Backend, Extension
from formcast.backends.transformers.probe import Probe
from formcast.backends.transformers.vision import Vision
from formcast.backends.transformers.vision_encoder import VisionEncoder, taken_by, token_types
from formcast.chat.images import Image
from formcast.errors import FormcastError

_TEXT = "Look at this:{}Say what it shows."
_COMPARED = 4


def image_fault(
    new_backend: Callable[[Vision], Backend], probe: Probe, vision: Vision, image: Image
) -> str | None:
    """How a back end fails to give the model's logits after `image`, if it does.

    It is tried on a new back end, since the engine may be using the model's own.
    """
    encoder = vision.encoder
    text = _TEXT.format(encoder.placeholder)
    whole = encoder.process(text, image)
    tokens, media = vision.expand(encoder.tokenize(text), [image])
    if tokens != whole["input_ids"][0].tolist():
        return "its processor changes the text around an image"
    try:
        backend = new_backend(vision)
        extension = Extension(backend.open(), tokens, _COMPARED, media)
        logits = torch.as_tensor(backend.extend([extension]))
        return probe.difference(logits, _plain_pass(encoder, whole, image).to(logits))
    except (FormcastError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as failure:  # The model met an input that it was not written for.
        return f"{type(failure).__name__}: {failure}"


def _plain_pass(encoder: VisionEncoder, whole: Mapping[str, Any], image: Image) -> torch.Tensor:
    inputs = {"input_ids": whole["input_ids"], "position_ids": encoder.positions(whole)}
    inputs |= token_types(whole) | taken_by(encoder.model.forward, {"logits_to_keep": _COMPARED})
    with torch.no_grad():
        output = encoder.model(
            **encoder.on_device(inputs), **encoder.inputs(image), use_cache=False, return_dict=True
        )
    logits: torch.Tensor = output.logits[0, -_COMPARED:]
    return logits
