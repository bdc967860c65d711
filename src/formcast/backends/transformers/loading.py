"""Loads a model and its tokenizer by name, on a device and in a dtype that suit the hardware."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
)

from formcast.backends.transformers.cpu import NARROW_DTYPES
from formcast.backends.transformers.load_errors import explained
from formcast.backends.transformers.vision_encoder import takes_image_features
from formcast.errors import ModelError, OptionError

_HUB_OPTIONS = (
    "cache_dir",
    "force_download",
    "gguf_file",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
)
_ASSUMED_MEMORY = 16 << 30


def load_model(
    name: str,
    device: str | torch.device | None,
    model_kwargs: dict[str, Any],
    *,
    native: bool = False,
) -> Any:
    """`native` says that on a CPU the weights will go to the native kernels, which take 16 bits."""
    if name.endswith(".gguf"):
        raise ModelError(f"{name} is a GGUF file: load it with models.llamacpp({name!r})")
    if device is not None and "device_map" in model_kwargs:
        raise OptionError("device and device_map both say where the model goes: give only one")
    target = best_device() if device is None else checked_device(device)
    options = {**_hub_options(model_kwargs), **model_kwargs}

    with explained(f"the model {name!r}"):
        config = options.get("config") or _or_of_base(AutoConfig, name, _hub_options(options))
        _require_generative(name, config)
        auto = _auto_class(name, config)
        quantized = "quantization_config" in options or hasattr(config, "quantization_config")
        if not quantized and not {"dtype", "torch_dtype"} & options.keys():
            if native and target.type == "cpu" and config.dtype in NARROW_DTYPES:
                options["dtype"] = config.dtype
            else:
                parameters = _parameters(auto, config, options)
                options["dtype"] = dtype_for(target, config.dtype, parameters)
        if quantized:
            # Quantized weights are made on their device, and many cannot be moved afterwards.
            options.setdefault("device_map", target)
        model = auto.from_pretrained(name, **options)
        return model if "device_map" in options else model.to(target)


def load_tokenizer(name: str, model_kwargs: dict[str, Any]) -> Any:
    options = _hub_options(model_kwargs)
    with explained(f"the tokenizer of {name!r}"):
        tokenizer = _or_of_base(AutoTokenizer, name, options)
    _require_tokens(name, tokenizer)
    return tokenizer


def load_processor(name: str, model_kwargs: dict[str, Any]) -> Any:
    """What prepares a vision-language model's images. It holds the tokenizer too."""
    with explained(f"the processor of {name!r}"):
        processor = _or_of_base(transformers.AutoProcessor, name, _hub_options(model_kwargs))
    # Given too few files, transformers makes whichever part of a processor it can.
    if not hasattr(processor, "image_processor"):
        raise ModelError(f"{name!r} has no processor files: save them with save_pretrained")
    _require_tokens(name, processor.tokenizer)
    return processor


def best_device() -> torch.device:
    # Where there is no accelerator, torch 2.6 raises when asked which it is.
    accelerator = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
    return accelerator or torch.device("cpu")


def checked_device(device: str | torch.device) -> torch.device:
    try:
        checked = torch.device(device)
    except (RuntimeError, TypeError) as error:
        shown = repr(device) if isinstance(device, str) else f"a {type(device).__name__}"
        raise OptionError(
            f"{shown} is not a device: give 'cpu', 'cuda', 'cuda:1' or 'mps'\n"
            "A tokenizer goes by name: tokenizer=..."
        ) from error
    try:
        torch.empty(0, device=checked)
    except Exception as error:  # Each kind of device fails in its own way.
        raise ModelError(
            f"the device {str(checked)!r} is not available here: use {str(best_device())!r}"
        ) from error
    return checked


def dtype_for(device: torch.device, stored: torch.dtype | None, parameters: int) -> torch.dtype:
    """The dtype for torch to run in, for a checkpoint of `parameters` numbers saved as `stored`."""
    if device.type == "cpu":
        # Most CPUs multiply 16-bit floats several times slower, so those are only for saving room.
        return torch.float32 if 4 * parameters <= memory_bytes() // 2 else torch.bfloat16
    if stored == torch.bfloat16 and device.type == "cuda":
        # Before Ampere, bfloat16 is emulated and slow. float16 would be fast, but it ends at
        # 65,504, which the activations of Gemma, GLM-4 and others pass.
        card = torch.cuda.get_device_properties(device)
        if card.major < 8 and 4 * parameters <= card.total_memory // 2:
            return torch.float32
    return stored or torch.float32


def memory_bytes() -> int:
    """The machine's memory, or the container's share of it."""
    if sys.platform == "win32":
        return _ASSUMED_MEMORY
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    try:
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return total


def _auto_class(name: str, config: Any) -> Any:
    if config.is_encoder_decoder:
        return AutoModelForSeq2SeqLM
    return AutoModelForImageTextToText if _loads_with_tower(name, config) else AutoModelForCausalLM


def _loads_with_tower(name: str, config: Any) -> bool:
    """Whether `name` is a vision-language model that must be loaded as one, or gains by it."""
    whole: Any = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(type(config), None)
    if whole is None:
        own_code = getattr(config, "auto_map", None) or {}
        return "AutoModelForImageTextToText" in own_code and "AutoModelForCausalLM" not in own_code
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return True
    # Qwen3.5 and Llama 4 also load as text models, whose weights have other names. A PEFT adapter
    # is taken to be the text model's. It is known by its config, which comes from its base.
    is_adapter = config.name_or_path != name
    saved_whole = whole.__name__ in (config.architectures or ())
    return saved_whole and not is_adapter and takes_image_features(whole)


def _or_of_base(auto: Any, name: str, hub_options: dict[str, Any]) -> Any:
    """Loads from `name`, or if that is a PEFT adapter that lacks the files, from its base."""
    try:
        return auto.from_pretrained(name, **hub_options)
    except (OSError, ValueError):
        base = None
        with suppress(ImportError, OSError, ValueError):
            adapter = import_module("peft").PeftConfig.from_pretrained(name, **hub_options)
            base = adapter.base_model_name_or_path
        if base is None:
            raise
    shared = {key: hub_options[key] for key in hub_options.keys() - {"revision", "subfolder"}}
    return auto.from_pretrained(base, **shared)


def _require_tokens(name: str, tokenizer: Any) -> None:
    # Given no files, transformers makes a tokenizer that has special tokens and no others.
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise ModelError(
            f"{name!r} has no tokenizer files\n"
            "Save them there with tokenizer.save_pretrained, or pass tokenizer=..."
        )


def _require_generative(name: str, config: Any) -> None:
    # transformers would load an encoder as a causal model, with a warning and a random head.
    if getattr(config, "is_decoder", True) or config.is_encoder_decoder:
        return
    kinds = config.architectures or ()
    if kinds and not any(kind.endswith(("CausalLM", "LMHeadModel")) for kind in kinds):
        raise ModelError(
            f"{name!r} is a {kinds[0]}, which does not generate text\n"
            "Use a causal or an encoder-decoder language model"
        )


def _parameters(auto: Any, config: Any, options: dict[str, Any]) -> int:
    with torch.device("meta"):
        empty = auto.from_config(config, trust_remote_code=options.get("trust_remote_code"))
    return int(empty.num_parameters())


def _hub_options(model_kwargs: dict[str, Any]) -> dict[str, Any]:
    given = {key: model_kwargs[key] for key in _HUB_OPTIONS if key in model_kwargs}
    # Left unsaid, transformers would ask on standard input, which may be the rows of a job.
    return {"trust_remote_code": False, **given}
