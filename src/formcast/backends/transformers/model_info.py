"""What a transformers model says about itself, wherever its architecture keeps each fact."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from formcast.errors import ModelError

_CONTEXT_NAMES = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "max_target_positions",
    "context_length",
    "seq_length",
)
# For recurrent and ALiBi models, which state no limit. It is also their default budget.
_UNSTATED_CONTEXT = 32_768


@dataclass(frozen=True, slots=True)
class ModelInfo:
    device: torch.device
    """Where the model takes its input."""
    input_ids: int
    """The number of token ids that it has an embedding for."""
    context_length: int
    eos_ids: tuple[int, ...]
    decoder_start: tuple[int, ...] | None
    rescales_after: int | None
    """The length past which all positions are encoded anew, so that a cache is void."""

    @classmethod
    def of(cls, model: Any) -> ModelInfo:
        config = model.config.get_text_config(decoder=True)
        embedding = model.get_input_embeddings()
        # An offloaded module's weights are not there until it runs.
        device = getattr(getattr(embedding, "_hf_hook", None), "execution_device", None)
        stated = (getattr(config, name, None) for name in _CONTEXT_NAMES)
        length = next((n for n in stated if isinstance(n, int) and n > 0), _UNSTATED_CONTEXT)
        stretched = [
            int(rope.get("original_max_position_embeddings", length) * (rope.get("factor") or 0))
            for rope in _ropes(config, "yarn")
        ]
        length = max([length, *stretched])
        # RoBERTa and its kin number their positions from the padding id up.
        embeddings = getattr(bare(model).base_model, "embeddings", None)
        padding = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
        return cls(
            device=next(embedding.parameters()).device if device is None else torch.device(device),
            input_ids=getattr(embedding, "num_embeddings", None) or config.vocab_size,
            context_length=length if padding is None else length - padding - 1,
            eos_ids=_generation_ids(model, "eos_token_id"),
            decoder_start=_decoder_start(model) if model.config.is_encoder_decoder else None,
            rescales_after=_rescales_after(config),
        )


def bare(model: Any) -> Any:
    """The transformers model inside a PEFT model."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _ropes(config: Any, kind: str) -> list[dict[str, Any]]:
    """The rotary settings of this kind. A model may have one set, or one for each type of layer."""
    settings = getattr(config, "rope_parameters", None) or {}
    nested = [value for value in settings.values() if isinstance(value, dict)]
    return [rope for rope in (settings, *nested) if rope.get("rope_type") == kind]


def _rescales_after(config: Any) -> int | None:
    lengths = [
        int(rope.get("original_max_position_embeddings", config.max_position_embeddings))
        for rope in _ropes(config, "longrope")
    ]
    return min(lengths, default=None)


def _generation_ids(model: Any, name: str) -> tuple[int, ...]:
    for config in (getattr(model, "generation_config", None), model.config.get_text_config()):
        if (ids := getattr(config, name, None)) is not None:
            return (ids,) if isinstance(ids, int) else tuple(ids)
    return ()


def _decoder_start(model: Any) -> tuple[int, ...]:
    start = _generation_ids(model, "decoder_start_token_id") or _generation_ids(
        model, "bos_token_id"
    )
    if not start:
        raise ModelError(
            "this encoder-decoder model does not say how its output starts\n"
            "Set model.generation_config.decoder_start_token_id"
        )
    return start + _generation_ids(model, "forced_bos_token_id")
