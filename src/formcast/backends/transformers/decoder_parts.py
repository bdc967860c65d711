"""Finds the parts of Llama's decoder layer in the families that have it, to be fused."""

from __future__ import annotations

from typing import Any, NamedTuple

from torch import nn

from formcast.backends.transformers.clone import is_plain

_LAYERS = {
    f"transformers.models.{name.lower()}.modeling_{name.lower()}.{name}DecoderLayer"
    for name in ("Granite", "GraniteMoeHybrid", "Llama", "Mistral", "Qwen2", "Qwen3")
}
_STOCK = ("transformers.activations", "torch.nn.modules.activation", "torch.nn.modules.linear")


class DecoderParts(NamedTuple):
    attention_norm: Any
    attention: Any
    head_norms: tuple[Any, ...]
    """Qwen 3 norms each query and each key."""
    mlp_norm: Any
    mlp_in: tuple[Any, ...]
    """The gate and the up projection, which in Granite 4 are the halves of one linear layer."""
    activation: nn.Module
    mlp_out: Any
    residual_scale: float
    """Granite scales what a block adds to the residual stream."""

    @property
    def attention_in(self) -> tuple[Any, Any, Any]:
        return self.attention.q_proj, self.attention.k_proj, self.attention.v_proj

    @property
    def linears(self) -> tuple[Any, ...]:
        return (*self.attention_in, self.attention.o_proj, *self.mlp_in, self.mlp_out)


def decoder_parts(layer: Any) -> DecoderParts | None:
    """If `layer` is one of these as transformers made it, with nothing hooked or replaced."""
    home = type(layer).__module__
    if f"{home}.{type(layer).__name__}" not in _LAYERS:
        return None
    if layer.self_attn is None or getattr(layer, "has_experts", False):
        return None
    if not all(type(it).__module__ in (home, *_STOCK) and is_plain(it) for it in layer.modules()):
        return None
    attention, mlp_in = layer.self_attn, tuple[Any, ...]()
    if (mlp := getattr(layer, "shared_mlp", None)) is not None:
        mlp_in, activation, mlp_out = (mlp.input_linear,), mlp.activation, mlp.output_linear
    else:
        mlp = layer.mlp
        mlp_in, activation, mlp_out = (mlp.gate_proj, mlp.up_proj), mlp.act_fn, mlp.down_proj
    return DecoderParts(
        layer.input_layernorm,
        attention,
        (attention.q_norm, attention.k_norm) if hasattr(attention, "q_norm") else (),
        layer.post_attention_layernorm,
        mlp_in,
        activation,
        mlp_out,
        getattr(layer, "residual_multiplier", 1.0),
    )
