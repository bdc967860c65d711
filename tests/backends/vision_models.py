"""Tiny random vision-language models of several families, each with a processor."""

import random

import PIL.Image
import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.backends.helpers import TINY, WIDTH

TEMPLATE = (
    "{% for message in messages %}<turn>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}"
    "{% if part.type == 'image' %}IMAGE{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}<eos>{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
MARKS = {
    "image_token": "<image>",
    "boi_token": "<start>",
    "eoi_token": "<end>",
    "video_token": "<video>",
    "audio_token": "<audio>",
    "boa_token": "<listen>",
    "eoa_token": "<heard>",
    "break_token": "<break>",
    "turn_token": "<turn>",
}
BOTH_LAYERS = ["sliding_attention", "full_attention"]
MROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}


def picture(seed, size=(32, 24)):
    return PIL.Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))


def tiny_vision_model(kind):
    """A model of the family `kind`, and its processor."""
    tokenizer = _tokenizer()
    config, processor, placeholder = FAMILIES[kind](tokenizer)
    processor.chat_template = tokenizer.chat_template = TEMPLATE.replace("IMAGE", placeholder)
    torch.manual_seed(0)
    model = hf.AutoModelForImageTextToText.from_config(config).eval()
    # Some start with gates and projections at zero, which would hide the image.
    for name, weight in model.named_parameters():
        if "norm" not in name and not weight.any():
            torch.nn.init.normal_(weight, std=0.2)
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    return model, processor


def _tokenizer():
    """A token for each byte, for two and for three line breaks, and for each mark."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<eos>", "<pad>", "ĊĊ", "ĊĊĊ"]
    vocabulary = {piece: token for token, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("Ċ", "Ċ"), ("ĊĊ", "Ċ")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<eos>", pad_token="<pad>", extra_special_tokens=MARKS
    )


def _tiny(kind, **settings):
    config_class = hf.CONFIG_MAPPING[kind]
    known = {name: value for name, value in TINY.items() if name in vars(config_class())}
    return config_class(**known | {"is_decoder": False} | settings)


def _unchecked(processor_class):
    """The class, taking `None` for its part for video, which would need torchvision."""
    lenient = {"check_argument_for_proper_class": lambda *_: None}
    return type(processor_class.__name__, (processor_class,), lenient)


def _llava(tokenizer):
    tower = _tiny("clip_vision_model", image_size=16, patch_size=4)
    config = hf.LlavaConfig(
        text_config=_tiny("llama"), vision_config=tower, image_token_index=tokenizer.image_token_id
    )
    scaler = hf.LlavaImageProcessorPil(size={"shortest_edge": 16}, crop_size=16)
    processor = hf.LlavaProcessor(scaler, tokenizer, 4, "default", num_additional_image_tokens=1)
    return config, processor, "<image>"


def _llava_next(tokenizer):
    tiles = {"image_grid_pinpoints": [[16, 32], [32, 16], [32, 32]]}
    config = hf.LlavaNextConfig(
        text_config=_tiny("llama"),
        vision_config=_tiny("clip_vision_model", image_size=16, patch_size=4),
        image_token_index=tokenizer.image_token_id,
        **tiles,
    )
    scaler = hf.LlavaNextImageProcessorPil(size={"shortest_edge": 16}, crop_size=16, **tiles)
    processor = hf.LlavaNextProcessor(
        scaler, tokenizer, 4, "default", num_additional_image_tokens=1
    )
    return config, processor, "<image>"


def _mistral3(tokenizer):
    config = hf.Mistral3Config(
        text_config=_tiny("mistral"),
        vision_config=_tiny("pixtral", image_size=32, patch_size=4),
        image_token_index=tokenizer.image_token_id,
    )
    scaler = hf.PixtralImageProcessorPil(size={"longest_edge": 32}, patch_size=8)
    return config, _RowsProcessor(scaler, tokenizer), "<image>"


class _RowsProcessor(hf.LlavaProcessor):
    """Writes an image row by row, as Pixtral's processor does. That one needs torchvision."""

    def replace_image_token(self, image_inputs, image_idx, **_):
        height, width = image_inputs["image_sizes"][image_idx]
        return "<break>".join(["<image>" * (width // 8)] * (height // 8)) + "<end>"


def _idefics3(tokenizer):
    scaler = hf.Idefics3ImageProcessorPil(
        size={"longest_edge": 32}, max_image_size={"longest_edge": 16}
    )
    config = hf.Idefics3Config(
        text_config=_tiny("llama"),
        vision_config=_tiny("idefics3_vision", image_size=16, patch_size=4),
        image_token_id=tokenizer.image_token_id,
    )
    return config, hf.Idefics3Processor(scaler, tokenizer, image_seq_len=4), "<image>"


def _gemma3(tokenizer):
    config = hf.Gemma3Config(
        text_config=_tiny("gemma3_text", layer_types=BOTH_LAYERS),
        vision_config=_tiny("siglip_vision_model", image_size=16, patch_size=4),
        mm_tokens_per_image=16,
        image_token_index=tokenizer.image_token_id,
    )
    scaler = hf.Gemma3ImageProcessorPil(size={"height": 16, "width": 16})
    return config, hf.Gemma3Processor(scaler, tokenizer, image_seq_length=16), "<start>"


def _gemma4(tokenizer):
    text = _tiny(
        "gemma4_text",
        layer_types=BOTH_LAYERS,
        vocab_size_per_layer_input=WIDTH,
        hidden_size_per_layer_input=8,
        use_bidirectional_attention="vision",
    )
    config = hf.Gemma4Config(
        text_config=text,
        vision_config=_tiny("gemma4_vision", patch_size=4, pooling_kernel_size=3),
        image_token_id=tokenizer.image_token_id,
    )
    scaler = hf.Gemma4ImageProcessorPil(patch_size=4, pooling_kernel_size=3, max_soft_tokens=70)
    return config, _unchecked(hf.Gemma4Processor)(None, scaler, tokenizer, None), "<image>"


def _qwen(config_class, processor_class, text, tower, tokenizer):
    config = config_class(
        text_config=text.to_dict(),
        vision_config={"depth": 2, "num_heads": 4, "patch_size": 4, "hidden_size": 32, **tower},
        image_token_id=tokenizer.image_token_id,
        vision_start_token_id=tokenizer.boi_token_id,
    )
    size = {"shortest_edge": 64, "longest_edge": 1024}
    scaler = hf.Qwen2VLImageProcessorPil(patch_size=4, size=size)
    return config, _unchecked(processor_class)(scaler, tokenizer), "<start><image><end>"


def _qwen2_vl(tokenizer):
    text = _tiny("qwen2_vl_text", rope_parameters=dict(MROPE))
    return _qwen(hf.Qwen2VLConfig, hf.Qwen2VLProcessor, text, {"embed_dim": 32}, tokenizer)


def _qwen2_5_vl(tokenizer):
    text = _tiny("qwen2_5_vl_text", rope_parameters=dict(MROPE))
    tower = {"intermediate_size": 48, "out_hidden_size": 32, "window_size": 16}
    return _qwen(hf.Qwen2_5_VLConfig, hf.Qwen2_5_VLProcessor, text, tower, tokenizer)


def _qwen3_vl(tokenizer):
    text = _tiny("qwen3_vl_text", rope_parameters=dict(MROPE))
    tower = {"intermediate_size": 48, "out_hidden_size": 32, "deepstack_visual_indexes": [0]}
    return _qwen(hf.Qwen3VLConfig, hf.Qwen3VLProcessor, text, tower, tokenizer)


def _qwen3_5(tokenizer):
    text = _tiny(
        "qwen3_5_text",
        layer_types=["linear_attention", "full_attention"],
        rope_parameters={**MROPE, "partial_rotary_factor": 1.0},
        **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 8),
        **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
    )
    tower = {"intermediate_size": 48, "out_hidden_size": 32}
    return _qwen(hf.Qwen3_5Config, hf.Qwen3VLProcessor, text, tower, tokenizer)


def _glm4v(tokenizer):
    text = _tiny("glm4v_text", rope_parameters={**MROPE, "partial_rotary_factor": 1.0})
    tower = {"intermediate_size": 48, "out_hidden_size": 32, "image_size": 32}
    return _qwen(hf.Glm4vConfig, hf.Glm4vProcessor, text, tower, tokenizer)


FAMILIES = {
    "llava": _llava,
    "llava_next": _llava_next,
    "mistral3": _mistral3,
    "idefics3": _idefics3,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "qwen2_vl": _qwen2_vl,
    "qwen2_5_vl": _qwen2_5_vl,
    "qwen3_vl": _qwen3_vl,
    "qwen3_5": _qwen3_5,
    "glm4v": _glm4v,
}
