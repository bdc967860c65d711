"""Tiny random models, and a check of a back end against the model's plain forward pass."""

import random
from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from formcast.models import Extension

WIDTH = 320
WINDOW = 12

# Each architecture takes those of these settings that it has.
TINY = {
    "vocab_size": WIDTH,
    "bos_token_id": 256,
    "eos_token_id": 256,
    "pad_token_id": 257,
    "decoder_start_token_id": 257,
    "initializer_range": 0.2,
    "init_std": 0.2,
    "sliding_window": WINDOW,
    "window_size": WINDOW,
    "attention_chunk_size": WINDOW,
    "is_decoder": True,
    "rotary_dim": 4,
    "num_key_value_heads": 2,
    "num_experts_per_tok": 2,
    **dict.fromkeys(["hidden_size", "n_embd", "d_model", "word_embed_proj_dim"], 32),
    **dict.fromkeys(["intermediate_size", "moe_intermediate_size", "ffn_dim", "d_ff"], 48),
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim", "shared_expert_intermediate_size"], 48),
    **dict.fromkeys(["num_hidden_layers", "n_layer", "n_layers", "num_layers"], 2),
    **dict.fromkeys(["encoder_layers", "decoder_layers", "num_decoder_layers"], 2),
    **dict.fromkeys(["num_attention_heads", "n_head", "n_heads", "num_heads"], 4),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 4),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 4),
    **dict.fromkeys(["head_dim", "d_kv", "v_head_dim", "kv_lora_rank", "q_lora_rank"], 8),
    **dict.fromkeys(["qk_rope_head_dim", "qk_nope_head_dim"], 8),
    **dict.fromkeys(["n_group", "topk_group"], 1),
}
# Wide enough for the linear layers to be packed.
WIDE = {"hidden_size": 192, "intermediate_size": 192, "initializer_range": 0.05}


def tiny_model(kind, **settings):
    config_class = transformers.CONFIG_MAPPING[kind]
    default = config_class()
    known = {name: value for name, value in TINY.items() if name in vars(default)}
    auto = transformers.AutoModelForCausalLM
    if default.is_encoder_decoder:
        auto = transformers.AutoModelForSeq2SeqLM
        known.update(is_decoder=False, decoder_start_token_id=TINY["decoder_start_token_id"])
    torch.manual_seed(0)
    return auto.from_config(config_class(**known | settings)).eval()


@cache
def byte_tokenizer():
    """A token for each byte, then an end token and a padding token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({char: token for token, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<eos>", pad_token="<pad>"
    )


def full_pass(model, tokens, source=None):
    """The logits after each of `tokens`, with no cache, no padding and no other row."""
    inputs = {"input_ids": torch.tensor([source or tokens], device=model.device)}
    if source:
        inputs["decoder_input_ids"] = torch.tensor([tokens], device=model.device)
    with torch.no_grad():
        return model(**inputs, use_cache=False).logits[0, -len(tokens) :].float()


def check_against_full_passes(backend, model, *, steps=12, seed=0, tolerance=1e-3):
    """Extends, forks, truncates and drops slots at random, and compares all the logits."""
    rng = random.Random(seed)

    def some_tokens(most):
        return [rng.randrange(3, 256) for _ in range(rng.randint(1, most))]

    rows = {}
    for _ in range(3):
        source = None if backend.decoder_start is None else some_tokens(9)
        rows[backend.open(source)] = ([], source)

    for step in range(steps):
        extensions, expected = [], []
        for slot in rng.sample(list(rows), rng.randint(1, len(rows))):
            tokens, source = rows[slot]
            new = some_tokens(rng.choice([1, 4, 2 * WINDOW]))
            wanted = rng.choice([0, 1, 1, len(new)]) if extensions else 1
            tokens += new
            extensions.append(Extension(slot, new, wanted))
            expected.append(full_pass(model, tokens, source)[len(tokens) - wanted :])
        expected, ids = torch.cat(expected), None
        if step % 2:
            ids = torch.tensor(rng.sample(range(256), rng.choice([5, 200])))
            expected, ids = expected[:, ids], ids.numpy()
        logits = torch.as_tensor(backend.extend(extensions, ids)).cpu()
        assert logits.dtype == torch.float32
        scale = expected.abs().max().item()
        torch.testing.assert_close(logits, expected, rtol=0, atol=tolerance * scale)

        slot = rng.choice(list(rows))
        tokens, source = rows[slot]
        length = rng.choice([len(tokens), rng.randint(0, len(tokens))])
        if step % 3 == 1:
            backend.truncate(slot, length)
            del tokens[length:]
        else:
            rows[backend.fork(slot, length)] = (tokens[:length], source)
        if len(rows) > 4:
            slot = rng.choice(list(rows))
            backend.drop(slot)
            del rows[slot]
    for slot in rows:
        backend.drop(slot)
