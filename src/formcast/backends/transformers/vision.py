"""Images among a row's tokens: where they lie, and what a pass over them gives the model.

An image is a run of placeholder tokens, and the model swaps their embeddings for the image's
features. Once that pass has run, the image is keys and values like any text. So a back end needs
only to give each image a pass of its own, with the further inputs that `Vision.inputs` names.

Qwen-VL and its kin also place patches by row and column (M-RoPE), so an image takes fewer positions
than tokens, and the text after it is shifted back. For an image of two patches by two:

    token    a  b  <p> <p> <p> <p>  c  d
    place    0  1   2   3   4   5   6  7
    row      0  1   2   2   3   3   4  5
    column   0  1   2   3   2   3   4  5      the shift after the image is -2
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import pad
from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

from formcast.backends.protocol import Media, Tokenizer
from formcast.backends.transformers.media import Piece
from formcast.backends.transformers.model_info import ModelInfo, bare
from formcast.backends.transformers.vision_encoder import (
    ImageLayout,
    VisionEncoder,
    takes_image_features,
)
from formcast.chat.images import Image, no_vision_error
from formcast.errors import ModelError


@dataclass(frozen=True, slots=True)
class _Placed:
    """The `data` of a `Media`."""

    image: Image
    layout: ImageLayout
    shift: int
    """What is added to a token's place to give its position, from the image's end on."""


class Vision:
    """Vision support for a back end. `trial` tests it on the first image, and names any fault."""

    def __init__(
        self,
        encoder: VisionEncoder,
        tokenizer: Tokenizer,
        trial: Callable[[Vision, Image], str | None],
    ) -> None:
        self.encoder = encoder
        self._tokenizer = tokenizer
        self._trial = trial
        self._trial_lock = threading.Lock()
        self._trusted = False

    def place_images(
        self, tokens: Sequence[int], images: Sequence[Image]
    ) -> tuple[list[int], list[Media]]:
        """As `expand`, for a back end that is known to run images as the model itself does."""
        if not images:
            return list(tokens), []
        placed = self.expand(tokens, images)
        with self._trial_lock:
            if not self._trusted:
                if (fault := self._trial(self, images[0])) is not None:
                    raise no_vision_error(f"it fails a trial against its own forward pass: {fault}")
                self._trusted = True
        return placed

    def expand(
        self, tokens: Sequence[int], images: Sequence[Image]
    ) -> tuple[list[int], list[Media]]:
        """`tokens` with each placeholder widened to its image's tokens, and where those lie."""
        marks = [at for at, token in enumerate(tokens) if token == self.encoder.placeholder_id]
        if len(marks) != len(images):
            raise ModelError(
                f"the messages hold {len(images)} image(s), but the model's chat template left a "
                f"place for {len(marks)}\nPut images in the user's messages, and use the chat "
                "template of the model's processor"
            )
        expanded = list(tokens[: marks[0]])
        media: list[Media] = []
        for image, mark, end in zip(images, marks, [*marks[1:], len(tokens)], strict=True):
            layout = self.encoder.layout(image)
            expanded = self._joined(expanded, layout.before)
            shift = _shift_at(len(expanded), media)
            if layout.positions is not None:
                shift += int(layout.positions.max()) + 1 - len(layout.tokens)
            data = _Placed(image, layout, shift)
            media.append(Media(len(expanded), len(layout.tokens), image.digest, data))
            expanded += layout.tokens + self._joined(layout.after, tokens[mark + 1 : end])
        return expanded, media

    def inputs(self, pieces: Sequence[Piece], cached: int) -> dict[str, Any]:
        """Further inputs for a pass over `pieces`, after `cached` tokens in the model's own cache.

        The pieces are all text, or there is one and it is an image.
        """
        if pieces[0].is_image:
            return self._image_inputs(pieces[0], cached)
        if not self.encoder.has_own_positions:
            return {}
        positions = [position for piece in pieces for position in _positions(piece)]
        return self.encoder.on_device({"position_ids": torch.tensor([positions])})

    def follow(self, model: Any, device: torch.device) -> None:
        """Takes up a model that has changed, and forgets the features of earlier images."""
        self.encoder.follow(model, device)

    def _image_inputs(self, piece: Piece, cached: int) -> dict[str, Any]:
        placed: _Placed = piece.media[-1].data
        layout = placed.layout
        # The model looks a token's type up by its place in the cache.
        inputs = {name: pad(types, (cached, 0)) for name, types in layout.token_types.items()}
        if layout.positions is not None:
            inputs["position_ids"] = layout.positions + _positions(piece)[0]
        return self.encoder.on_device(inputs) | self.encoder.inputs(placed.image)

    def _joined(self, left: Sequence[int], right: Sequence[int]) -> list[int]:
        """Both lists, with the white space where they meet tokenized as one text.

        Gemma's processor puts two line breaks before an image, and its template one. The model
        was trained on the single token that the three make.
        """
        spelled = self._tokenizer.vocabulary.tokens
        if not (left and right and spelled[left[-1]].isspace() and spelled[right[0]].isspace()):
            return [*left, *right]
        space = (spelled[left[-1]] + spelled[right[0]]).decode()
        return [*left[:-1], *self._tokenizer.encode_text(space), *right[1:]]


def has_vision_tower(model: Any) -> bool:
    config = model.config
    return type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING or hasattr(config, "vision_config")


def no_vision_reason(model: Any, processor: Any, info: ModelInfo) -> str | None:
    """Why this vision-language model cannot be given images, if that is known without a trial."""
    if not hasattr(processor, "image_processor"):
        return "it was given no processor\nPass tokenizer=AutoProcessor.from_pretrained(name)"
    if model.config.is_encoder_decoder:
        return "it has an encoder"
    if not takes_image_features(type(bare(model))):
        return "it reads images by cross-attention or by code of its own, not as mm_encoder_outputs"
    if info.rescales_after is not None:
        return "its positions depend on the length of the text"
    if str(getattr(processor, "image_token", None)) not in processor.tokenizer.get_added_vocab():
        return "its processor has no placeholder token for an image"
    return None


def _positions(piece: Piece) -> range:
    first = piece.start + _shift_at(piece.start, piece.media)
    return range(first, first + piece.size)


def _shift_at(place: int, media: Sequence[Media]) -> int:
    return next((image.data.shift for image in reversed(media) if image.start < place), 0)
