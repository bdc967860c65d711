"""The models of the generation benchmark: from the hub, or with random weights."""

import json
import sys
from pathlib import Path

import tokenizers
import torch
import transformers

WORKLOADS = Path(__file__).with_name("workloads.json")

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "gpt2"
HYBRID = "A random LFM2"
# As published checkpoints are.
HYBRID_IN_16_BITS = "A random LFM2 saved in 16 bits"
STORED = {
    SMOL: torch.bfloat16,
    GPT2: torch.float32,
    HYBRID: torch.float32,
    HYBRID_IN_16_BITS: torch.bfloat16,
}

_SMOL_SIZES = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
_SHAPES = {
    SMOL: ("llama", {**_SMOL_SIZES, "num_hidden_layers": 30}),
    GPT2: ("gpt2", {}),
    HYBRID: (
        "lfm2",
        {
            **_SMOL_SIZES,
            "num_hidden_layers": 12,
            "layer_types": ["conv", "conv", "full_attention"] * 4,
            "block_auto_adjust_ff_dim": False,
        },
    ),
}
_CHAT_TEMPLATE = "{% for message in messages %}{{ message.content }}\n{% endfor %}"


def load(name, dtype):
    """The weights and the tokenizer. If the hub is out of reach, random ones of the same shape."""
    if name == HYBRID_IN_16_BITS:
        weights, tokenizer = load(HYBRID, torch.bfloat16)
        return weights.to(dtype), tokenizer
    if name != HYBRID:
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype), tokenizer
        except OSError:
            print(f"{name} cannot be fetched: its figures are for random weights", file=sys.stderr)
    kind, sizes = _SHAPES[name]
    ends = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0)
    config = transformers.AutoConfig.for_model(kind, **sizes, **ends)
    torch.manual_seed(0)
    weights = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    return weights.eval(), _trained_tokenizer(config.vocab_size)


def _trained_tokenizer(size):
    """Byte-level BPE learned from the workload, and filled up to `size` with made-up tokens."""
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator([WORKLOADS.read_text()], special_tokens=["<end>"], show_progress=False)
    state = json.loads(bpe.to_str())
    vocabulary = state["model"]["vocab"]
    vocabulary |= {f"w{token}x": token for token in range(len(vocabulary), size)}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(json.dumps(state)),
        eos_token="<end>",
        chat_template=_CHAT_TEMPLATE,
    )
