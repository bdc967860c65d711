"""Each kind of architecture, tiny and random, against its own plain forward pass."""

from dataclasses import replace

import pytest
import torch

from formcast import ModelError, models
from formcast.backends.transformers import cache
from formcast.backends.transformers.fused_layer import FusedLayer
from formcast.backends.transformers.packed import PackedBackend
from formcast.backends.transformers.rowwise import Feeding
from tests.backends.helpers import (
    WIDE,
    WIDTH,
    byte_tokenizer,
    check_against_full_passes,
    tiny_model,
)

BOTH_LAYERS = ["sliding_attention", "full_attention"]
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
}

PACKED = {
    "learned positions": ("gpt2", {}),
    "offset positions": ("opt", {}),
    "one key head": ("gpt_bigcode", {}),
    "parallel blocks": ("gpt_neox", {}),
    "grouped heads": ("llama", {}),
    "normed keys": ("qwen3", {}),
    "a head with a bias": ("phi", {}),
    "scaled logits": ("cohere", {}),
    "divided logits": ("granite", {"logits_scaling": 4.0}),
    "capped scores and logits": (
        "gemma2",
        {
            "attn_logit_softcapping": 0.1,
            "final_logit_softcapping": 1.0,
            "attn_implementation": "eager",
        },
    ),
    "a sliding window": ("mistral", {}),
    "some sliding layers": ("gemma3_text", {"layer_types": BOTH_LAYERS}),
    "layers that share keys": (
        "gemma4_text",
        {
            "num_hidden_layers": 4,
            "layer_types": BOTH_LAYERS * 2,
            "num_kv_shared_layers": 2,
            "vocab_size_per_layer_input": WIDTH,
            "hidden_size_per_layer_input": 8,
        },
    ),
    "attention sinks": ("gpt_oss", {}),
    "experts": ("mixtral", {}),
    "attention twice in a layer": ("diffllama", {}),
    "keys wider than values": ("deepseek_v3", {"num_key_value_heads": 4}),
}

MIXED = {"layer_types": ["linear_attention", "full_attention"]}
DELTA_RULE = {
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 8),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
}
MAMBA_2 = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8}

HYBRID = {
    "LFM2": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
    "Mamba": ("mamba", {}),
    "Mamba 2": ("mamba2", {"head_dim": 16, "state_size": 8, "chunk_size": 8, "n_groups": 2}),
    "Jamba": ("jamba", {"attn_layer_period": 2, "attn_layer_offset": 1}),
    "Qwen3-Next": ("qwen3_next", MIXED | DELTA_RULE),
    "Qwen3.5": ("qwen3_5_text", MIXED | DELTA_RULE),
    "Granite-H": ("granitemoehybrid", MIXED | MAMBA_2 | {"shared_intermediate_size": 48}),
    "Falcon-H1": ("falcon_h1", MAMBA_2 | {"mamba_d_ssm": 64}),
    "Nemotron-H": (
        "nemotron_h",
        {
            "layers_block_type": ["linear_attention", "mlp", "full_attention"],
            "mamba_num_heads": 4,
            "mamba_head_dim": 16,
            "ssm_state_size": 8,
            "n_groups": 2,
            "chunk_size": 8,
        },
    ),
}

ROWWISE = {
    "ALiBi": ("bloom", {}),
    "ALiBi in Falcon": ("falcon", {"alibi": True}),
    "local attention of its own": ("gpt_neo", {"attention_types": [[["global", "local"], 1]]}),
    "a mask that the model alters": ("doge", {}),
    "chunked attention": ("llama4_text", {"intermediate_size_mlp": 48}),
    "positions from the padding id": ("roberta", {"pad_token_id": 1}),
    "positions rescaled with length": (
        "phi3",
        {"rope_parameters": LONGROPE, "original_max_position_embeddings": 20},
    ),
    "a recurrent network": ("rwkv", {"attention_hidden_size": 32}),
    "an encoder with relative positions": ("t5", {}),
    "an encoder with learned positions": ("bart", {}),
}


def backend_of(model):
    return models.transformers(model, tokenizer=byte_tokenizer()).backend


@pytest.mark.parametrize(("kind", "settings"), PACKED.values(), ids=PACKED)
def test_rows_in_one_pass(kind, settings):
    model = tiny_model(kind, **settings)
    backend = backend_of(model)
    assert isinstance(backend, PackedBackend)
    assert backend.cuts_head
    check_against_full_passes(backend, model)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("mistral", {}),
        ("qwen2", {}),
        ("qwen3", {}),
    ],
)
def test_fused_layers(kind, settings):
    model = tiny_model(kind, **WIDE, **settings)
    for name, parameter in model.named_parameters():
        if "norm" in name or "bias" in name:
            parameter.data += 0.3 * torch.randn_like(parameter)
    backend = backend_of(model)
    assert all(isinstance(layer, FusedLayer) for layer in backend._model.model.layers)
    check_against_full_passes(backend, model, tolerance=1e-5)


def test_a_layer_that_was_changed_is_not_fused(monkeypatch):
    model = tiny_model("llama", **WIDE)
    model.model.layers[0].mlp.act_fn.register_forward_hook(lambda _, __, out: 2 * out)
    backend = backend_of(model)
    assert [isinstance(layer, FusedLayer) for layer in backend._model.model.layers] == [False, True]

    mlp = type(model.model.layers[0].mlp)
    monkeypatch.setattr(mlp, "forward", lambda self, hidden: self.down_proj(self.up_proj(hidden)))
    backend = backend_of(model)
    assert isinstance(backend, PackedBackend)
    check_against_full_passes(backend, model, steps=3)


@pytest.mark.parametrize(("kind", "settings"), HYBRID.values(), ids=HYBRID)
def test_hybrid_and_recurrent_rows_in_one_pass(kind, settings):
    model = tiny_model(kind, **settings)
    backend = backend_of(model)
    assert isinstance(backend, PackedBackend)
    backend.step_tokens = 30
    check_against_full_passes(backend, model)
    assert backend.cache.nbytes == 0


@pytest.mark.parametrize("kind", ["gpt2", "mistral", "gpt_oss"])
@pytest.mark.parametrize(
    "costs",
    [{"call": 0}, {"call": 500, "block_tokens": 5}, {"call": 1e9}],
    ids=["shared prefixes", "short blocks", "one group"],
)
def test_rows_may_be_grouped_in_any_way(monkeypatch, kind, costs):
    monkeypatch.setattr(cache, "_REWIND_TOKENS", 3)
    model = tiny_model(kind)
    backend = backend_of(model)
    backend.costs = replace(backend.costs, **costs)
    backend.step_tokens = 20
    check_against_full_passes(backend, model, steps=30, seed=int(costs["call"]))
    assert backend.cache.nbytes == 0


@pytest.mark.parametrize(("kind", "settings"), ROWWISE.values(), ids=ROWWISE)
def test_a_row_at_a_time_on_the_models_own_cache(kind, settings):
    model = tiny_model(kind, **settings)
    backend = backend_of(model)
    assert backend.feeding is not Feeding.WHOLE
    check_against_full_passes(backend, model)


def test_a_model_with_no_cache():
    model = tiny_model("openai-gpt")
    backend = backend_of(model)
    assert not backend.cheap_rewind
    check_against_full_passes(backend, model)


@pytest.mark.parametrize(("kind", "cheap"), [("bloom", True), ("t5", True), ("mamba", False)])
def test_rewinding_is_cheap_only_where_the_cache_can_be_cut(kind, cheap):
    assert backend_of(tiny_model(kind)).cheap_rewind == cheap


def test_a_model_that_reads_both_ways_is_refused():
    with pytest.raises(ModelError, match="does not read from left to right"):
        backend_of(tiny_model("bert", is_decoder=False))


def test_a_model_with_no_head_is_refused():
    with pytest.raises(ModelError, match="AutoModelForCausalLM"):
        backend_of(tiny_model("gpt2").transformer)
