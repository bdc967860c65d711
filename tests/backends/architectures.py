"""A tiny model of each kind of architecture: its type, and settings for `tiny_model`."""

from tests.backends.helpers import WIDTH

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

_GRANITE = {"residual_multiplier": 0.3, "attention_multiplier": 0.2, "embedding_multiplier": 3}
_DENSE_GRANITE = _GRANITE | {
    "layer_types": ["attention"] * 2,
    "num_local_experts": 0,
    "shared_intermediate_size": 200,
    "mamba_n_heads": 4,
}
# Those whose decoder layers run fused.
FUSED = {
    "Llama": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "Mistral": ("mistral", {}),
    "Qwen 2": ("qwen2", {}),
    "Qwen 3": ("qwen3", {}),
    "Granite 3": ("granite", _GRANITE),
    "Granite 4": ("granitemoehybrid", _DENSE_GRANITE | {"position_embedding_type": "rope"}),
    "Granite 4 without positions": ("granitemoehybrid", _DENSE_GRANITE),
}
