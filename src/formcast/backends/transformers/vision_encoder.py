"""One image by itself: the tokens that stand for it, and the features that take their place.

transformers gives each vision-language model a processor, which scales an image and says how many
placeholder tokens it takes, and a `get_image_features`, which runs the vision tower. The model's
forward pass takes those features as `mm_encoder_outputs`. Nothing here knows a family by name.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from cachetools import cached

from formcast.backends.transformers.clone import clone_sharing_weights
from formcast.backends.transformers.model_info import bare
from formcast.chat.images import Image
from formcast.errors import ModelError

# An image's tensors can take 100 MB, so only those of the last few are kept.
_KEPT_TENSORS = 4
_PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids")
_PIXELS = ("pixel_values", "image_patches")


@dataclass(frozen=True, slots=True, eq=False)
class ImageLayout:
    """What the processor writes for an image: `before`, then `tokens`, then `after`."""

    before: list[int]
    """White space, which belongs with the text around the image. So does `after`."""
    tokens: list[int]
    after: list[int]
    token_types: Mapping[str, torch.Tensor]
    """Which of `tokens` are patches of the image and not marks around them, each (1, token)."""
    positions: torch.Tensor | None
    """(axis, 1, token) counted from 0, if the model places patches by row and column (M-RoPE)."""


def takes_image_features(model_class: type[Any]) -> bool:
    return "mm_encoder_outputs" in inspect.signature(model_class.forward).parameters


class VisionEncoder:
    """Any thread may call it: layouts are made by the caller, and features by the engine."""

    def __init__(self, model: Any, processor: Any, device: torch.device) -> None:
        self.model = bare(clone_sharing_weights(model))
        self.placeholder = str(processor.image_token)
        self.placeholder_id: int = processor.tokenizer.convert_tokens_to_ids(self.placeholder)
        self.has_own_positions = hasattr(self.model.base_model, "get_rope_index")
        self._processor = processor
        self._device = device
        self._lock = threading.Lock()
        self._alone = lru_cache(_KEPT_TENSORS)(lambda image: self.process(self.placeholder, image))
        self._features = lru_cache(_KEPT_TENSORS)(self._run_tower)
        # A conversation places all of its images again at each turn.
        self.layout = cached(WeakKeyDictionary(), key=lambda image: image)(self._find_layout)

    def follow(self, model: Any, device: torch.device) -> None:
        self.model, self._device = bare(clone_sharing_weights(model)), device
        self._features.cache_clear()

    def inputs(self, image: Image) -> dict[str, Any]:
        """What the forward pass takes for `image`, apart from what it takes for each token."""
        others = taken_by(self.model.forward, self._alone(image))
        return {
            **self.on_device({k: v for k, v in others.items() if _describes_image(k)}),
            "mm_encoder_outputs": {"image": self._features(image)},
        }

    def process(self, text: str, image: Image) -> Mapping[str, Any]:
        """The processor's tensors for `text`, which holds the placeholder once."""
        pixels = image.pixels()
        try:
            # Each call sets the tokenizer's padding and truncation.
            with self._lock:
                processed: Mapping[str, Any] = self._processor(
                    text=[text], images=[[pixels]], add_special_tokens=False, return_tensors="pt"
                )
        except Exception as error:  # Such as for a shape that is too thin to cut into patches.
            raise ModelError(
                f"the model's processor refused an image of {pixels.width} by {pixels.height}: "
                f"{error}"
            ) from error
        return processed

    def tokenize(self, text: str) -> list[int]:
        return list(self._processor.tokenizer.encode(text, add_special_tokens=False))

    def positions(self, processed: Mapping[str, Any]) -> torch.Tensor | None:
        """The positions of `processed`'s tokens, if they are not 0, 1, 2 and so on."""
        if not self.has_own_positions:
            return None
        find = self.model.base_model.get_rope_index
        positions: torch.Tensor = find(**taken_by(find, processed))[0]
        return positions

    def on_device(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        def moved(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            return value.to(self._device, self.model.dtype if value.is_floating_point() else None)

        return {name: moved(value) for name, value in inputs.items()}

    def _find_layout(self, image: Image) -> ImageLayout:
        processed = self._alone(image)
        tokens = processed["input_ids"][0].tolist()
        blank = {token for token in set(tokens) if not self._processor.decode([token]).strip()}
        solid = [place for place, token in enumerate(tokens) if token not in blank]
        start, end = solid[0], solid[-1] + 1
        positions = self.positions(processed)
        return ImageLayout(
            tokens[:start],
            tokens[start:end],
            tokens[end:],
            {name: types[:, start:end] for name, types in token_types(processed).items()},
            None if positions is None else positions[..., start:end] - start,
        )

    def _run_tower(self, image: Image) -> Any:
        run = self.model.base_model.get_image_features
        with torch.no_grad():
            return run(**self.on_device(taken_by(run, self._alone(image))), return_dict=True)


def token_types(processed: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    return {name: types for name, types in processed.items() if name.endswith("token_type_ids")}


def taken_by(function: Callable[..., Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: inputs[name] for name in inspect.signature(function).parameters if name in inputs}


def _describes_image(name: str) -> bool:
    """Whether an input is such as the image's size, which the pass may need beside its features."""
    return not name.endswith(_PER_TOKEN) and not name.startswith(_PIXELS)
