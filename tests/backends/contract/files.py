"""Writes model files for llama.cpp and ctransformers: from the hub's models, and tiny random ones.

Converted files are kept between runs, in $FORMCAST_TEST_CACHE or the user's cache folder.
"""

import hashlib
import io
import json
import os
import struct
from pathlib import Path

import numpy as np

from tests.conftest import GPT2, SMOL, load_tokenizer, load_weights

GGML_MAGIC = 0x67676D6C
GGJT_MAGIC = 0x67676A74


def cached(name, write):
    """The path of a file that `write` makes, again whenever this module changes."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("FORMCAST_TEST_CACHE") or home / "formcast-tests")
    version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:8]
    path = folder / f"{version}-{name}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob(f"????????-{name}"):
            stale.unlink()
        unfinished = path.with_suffix(f".{os.getpid()}.part")
        write(unfinished)
        unfinished.replace(path)
    return path


def smol_gguf(precision="f16"):
    """SmolLM2-135M-Instruct as GGUF: "f16" or "q8_0"."""
    return cached(f"smol-{precision}.gguf", lambda path: _write_smol(path, precision))


def gpt2_ggml():
    """GPT-2 in the first GGML format, in f16."""
    return cached("gpt2-f16.bin", _write_gpt2)


def _write_smol(path, precision):
    import gguf

    model, tokenizer = load_weights(SMOL), load_tokenizer(SMOL)
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    _describe_transformer(
        writer,
        context=config.max_position_embeddings,
        width=config.hidden_size,
        inner=config.intermediate_size,
        layers=config.num_hidden_layers,
        heads=config.num_attention_heads,
    )
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(float(config.rope_parameters["rope_theta"]))

    ids = range(len(tokenizer))
    control = tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    writer.add_token_types([kinds[token in control] for token in ids])
    writer.add_token_merges([f"{left} {right}" for left, right in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    # transformers rotates the two halves of a head against each other, and llama.cpp neighbours.
    half = config.head_dim // 2
    neighbours = np.stack([np.arange(half), np.arange(half) + half], axis=1).ravel()
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weights = parameter.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            heads = weights.reshape(-1, config.head_dim, config.hidden_size)
            weights = heads[:, neighbours].reshape(weights.shape)
        kind = gguf.GGMLQuantizationType[precision.upper() if weights.ndim == 2 else "F32"]
        target = names.get_name(name.removesuffix(".weight")) + ".weight"
        writer.add_tensor(target, gguf.quantize(weights, kind), raw_dtype=kind)
    _finish(writer)


def _describe_transformer(writer, *, context, width, inner, layers, heads):
    writer.add_context_length(context)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_layer_norm_rms_eps(1e-5)


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _write_gpt2(path):
    from formcast import Vocabulary

    model = load_weights(GPT2).transformer
    config = model.config
    tensors = {"wte": model.wte.weight.half(), "wpe": model.wpe.weight}
    for name, module in model.named_modules():
        name = name.replace("h.", "h").replace(".", "/")
        if "ln_" in name:
            tensors |= {f"{name}/g": module.weight, f"{name}/b": module.bias}
        elif "/c_" in name:
            # transformers keeps these as (inputs, outputs).
            tensors |= {f"{name}/w": module.weight.T.half(), f"{name}/b": module.bias}

    size = config.vocab_size
    with open(path, "wb") as file:
        shape = (config.n_positions, config.n_embd, config.n_head, config.n_layer)
        file.write(_ints(GGML_MAGIC, size, *shape, 1, size))
        for token in Vocabulary.from_tokenizer(load_tokenizer(GPT2)).tokens:
            file.write(_ints(len(token)) + token)
        for name, tensor in tensors.items():
            _write_tensor(file, f"model/{name}", tensor.detach().numpy())


def _ints(*values):
    return struct.pack(f"<{len(values)}i", *values)


def _write_tensor(file, name, weights, alignment=1):
    is_half = weights.dtype == np.float16
    file.write(_ints(weights.ndim, len(name), is_half, *reversed(weights.shape)) + name.encode())
    file.write(bytes(-file.tell() % alignment) + weights.tobytes())


# Tiny random models, for the kinds of tokenizer and cache that no small real model has.

WIDTH, INNER, HEADS, CONTEXT, WINDOW = 96, 256, 3, 512, 8
STATE, STEP_RANK, KERNEL = 16, 4, 4
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{{ eos_token }}"
    "{% endfor %}[assistant]"
)
_ATTENTION = {
    "attn_norm.weight": (WIDTH,),
    **{f"attn_{part}.weight": (WIDTH, WIDTH) for part in ("q", "k", "v", "output")},
    "ffn_norm.weight": (WIDTH,),
    "ffn_gate.weight": (INNER, WIDTH),
    "ffn_down.weight": (WIDTH, INNER),
    "ffn_up.weight": (INNER, WIDTH),
}
_LAYERS = {
    "llama": _ATTENTION,
    "gemma2": _ATTENTION
    | {"post_attention_norm.weight": (WIDTH,), "post_ffw_norm.weight": (WIDTH,)},
    "mamba": {
        "attn_norm.weight": (WIDTH,),
        "ssm_in.weight": (4 * WIDTH, WIDTH),
        "ssm_conv1d.weight": (2 * WIDTH, KERNEL),
        "ssm_conv1d.bias": (2 * WIDTH,),
        "ssm_x.weight": (STEP_RANK + 2 * STATE, 2 * WIDTH),
        "ssm_dt.weight": (2 * WIDTH, STEP_RANK),
        "ssm_dt.bias": (2 * WIDTH,),
        "ssm_a": (2 * WIDTH, STATE),
        "ssm_d": (2 * WIDTH,),
        "ssm_out.weight": (WIDTH, 2 * WIDTH),
    },
}
_SENTENCES = (
    "The parcel left the depot on Monday and reached the harbour two days later.",
    "Positive reviews praise the soup, and negative reviews mention the long wait.",
    "A name, an age and a list of cities are all that the form asks for.",
)


def train_sentencepiece(byte_fallback=True):
    """A small tokenizer of Llama's kind."""
    import sentencepiece

    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_SENTENCES),
        model_writer=proto,
        model_type="bpe",
        vocab_size=128 + 256 * byte_fallback,
        byte_fallback=byte_fallback,
        character_coverage=1.0,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())


def _random(rng, name, shape):
    if name.endswith("ssm_a"):
        return -rng.uniform(0.01, 0.2, shape).astype(np.float32)
    if len(shape) == 1:
        return np.ones(shape, np.float32)
    return rng.normal(0, shape[1] ** -0.5, shape).astype(np.float32)


def write_tiny_gguf(path, pieces, architecture="llama", template=TEMPLATE):
    """Two layers of "llama", "gemma2" (with a sliding window) or "mamba" (recurrent)."""
    import gguf

    writer = gguf.GGUFWriter(path, architecture)
    attends = architecture != "mamba"
    _describe_transformer(
        writer, context=CONTEXT, width=WIDTH, inner=INNER, layers=2, heads=HEADS * attends
    )
    if architecture == "gemma2":
        writer.add_sliding_window(WINDOW)
    if architecture == "mamba":
        writer.add_ssm_conv_kernel(KERNEL)
        writer.add_ssm_inner_size(2 * WIDTH)
        writer.add_ssm_state_size(STATE)
        writer.add_ssm_time_step_rank(STEP_RANK)

    def kind(piece):
        if pieces.is_byte(piece):
            return gguf.TokenType.BYTE
        if pieces.is_unknown(piece):
            return gguf.TokenType.UNKNOWN
        return gguf.TokenType.CONTROL if pieces.is_control(piece) else gguf.TokenType.NORMAL

    ids = range(len(pieces))
    writer.add_tokenizer_model("llama")
    writer.add_token_list([pieces.id_to_piece(piece) for piece in ids])
    writer.add_token_scores([pieces.get_score(piece) for piece in ids])
    writer.add_token_types([kind(piece) for piece in ids])
    if template:
        writer.add_chat_template(template)

    shapes = {"token_embd.weight": (len(pieces), WIDTH), "output_norm.weight": (WIDTH,)}
    if architecture == "llama":
        shapes["output.weight"] = (len(pieces), WIDTH)
    for layer in range(2):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in _LAYERS[architecture].items()}
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(name, _random(rng, name, shape))
    _finish(writer)
    return path


def write_tiny_adapter(path):
    """A LoRA adapter for the tiny "llama"."""
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 4.0)
    rng = np.random.default_rng(1)
    for name, shape in (("lora_a", (4, WIDTH)), ("lora_b", (WIDTH, 4))):
        writer.add_tensor(f"blk.0.attn_v.weight.{name}", _random(rng, name, shape))
    _finish(writer)
    return path


def write_tiny_ggjt(path, pieces):
    """A Llama in the last format before GGUF. ctransformers knows only sizes with 26 layers up."""
    layers = 26

    def spelling(piece):
        name = pieces.id_to_piece(piece)
        if pieces.is_byte(piece):
            return bytes.fromhex(name[3:5])
        if pieces.is_unknown(piece):
            return " ⁇ ".encode()
        return b"" if pieces.is_control(piece) else name.replace("▁", " ").encode()

    table = (len(pieces), WIDTH)
    shapes = {"tok_embeddings": table, "norm": (WIDTH,), "output": table}
    for layer in range(layers):
        parts = {f"attention.w{part}": (WIDTH, WIDTH) for part in "qkvo"}
        parts |= {"attention_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
        parts |= {f"feed_forward.w{n}": (INNER, WIDTH) for n in "13"}
        parts["feed_forward.w2"] = (WIDTH, INNER)
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in parts.items()}
    rng = np.random.default_rng(0)
    with open(path, "wb") as file:
        file.write(_ints(GGJT_MAGIC, 3, len(pieces), WIDTH, 32, HEADS, layers, WIDTH // HEADS, 0))
        for piece in range(len(pieces)):
            data = spelling(piece)
            file.write(_ints(len(data)) + data + struct.pack("<f", pieces.get_score(piece)))
        for name, shape in shapes.items():
            _write_tensor(file, f"{name}.weight", _random(rng, name, shape), alignment=32)
    return path
