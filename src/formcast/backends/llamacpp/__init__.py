"""The back end of `models.llamacpp`. Loading: from a file or a `Llama` to a context of our own."""

from __future__ import annotations

import inspect
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from formcast.arguments import check_names, whole
from formcast.backends.native import default_threads, import_extra, try_loading
from formcast.errors import ModelError, OptionError

if TYPE_CHECKING:
    from formcast.backends.protocol import Backend

_log = logging.getLogger("formcast")

DEFAULT_N_CTX = 8192
# The sizes of the context, which can also be given with a loaded `Llama`, and the most of each.
_SIZES = {
    "n_ctx": 1 << 24,
    "n_batch": 1 << 16,
    "n_ubatch": 1 << 16,
    "n_seq_max": 256,
    "n_threads": 512,
    "n_threads_batch": 512,
}
# Options of `Llama` that belong to its own loop, or that leave it unable to give logits.
_NOT_FOR_US = {
    "chat_format",
    "chat_handler",
    "draft_model",
    "embedding",
    "kwargs",
    "model_path",
    "tokenizer",
    "vocab_only",
}
# The trial load stays off the GPU, and is verbose because only then does llama.cpp give a reason.
_TRIAL_OPTIONS = {"n_gpu_layers": 0, "use_mlock": False, "verbose": True}


def load(path_or_llama: Any, **kwargs: Any) -> Backend:
    """`kwargs` are those of `llama_cpp.Llama`, and `n_seq_max`."""
    llama_cpp = import_extra("llama_cpp", "llamacpp")
    if (flash_attn := kwargs.get("flash_attn")) not in (None, False, True):
        raise OptionError(f"flash_attn={flash_attn!r}: give True, False or None")
    if isinstance(path_or_llama, llama_cpp.Llama):
        check_names(kwargs, {*_SIZES, "flash_attn"})
        return _backend(path_or_llama, _sizes(kwargs), flash_attn)
    if not isinstance(path_or_llama, str | os.PathLike):
        raise ModelError(
            f"cannot load a {type(path_or_llama).__name__} with llama.cpp: "
            "give the path of a GGUF file, or a llama_cpp.Llama"
        )
    known = set(inspect.signature(llama_cpp.Llama).parameters) - _NOT_FOR_US
    check_names(kwargs, known | set(_SIZES))
    sizes = _default_sizes() | _sizes(kwargs)
    if "n_threads" in _sizes(kwargs):
        sizes["n_threads_batch"] = kwargs.get("n_threads_batch") or sizes["n_threads"]
    path = Path(path_or_llama).expanduser()
    options = {name: value for name, value in kwargs.items() if name not in _SIZES}

    def on(**layers: int) -> Backend:
        return _backend(_load_weights(llama_cpp, path, options | layers), sizes, flash_attn)

    if "n_gpu_layers" in options or not llama_cpp.llama_supports_gpu_offload():
        return on()
    with suppress(ModelError):
        return on(n_gpu_layers=-1)
    # A fault of the file's comes again here, and is raised.
    backend = on()
    _log.warning("%s did not load on the GPU, and runs on the CPU: try n_gpu_layers=...", path)
    return backend


def _backend(llama: Any, sizes: Mapping[str, int], flash_attn: bool | None) -> Backend:
    from formcast.backends.llamacpp.backend import LlamaCppBackend
    from formcast.backends.llamacpp.context import BatchContext
    from formcast.backends.llamacpp.tokenizer import read_tokenizer

    return LlamaCppBackend(BatchContext(llama, sizes, flash_attn), read_tokenizer(llama))


def _sizes(kwargs: Mapping[str, Any]) -> dict[str, int]:
    return {
        name: whole(0 if name == "n_ctx" else 1, most).parsed(name, kwargs[name])
        for name, most in _SIZES.items()
        if kwargs.get(name) is not None
    }


def _default_sizes() -> dict[str, int]:
    threads = default_threads()
    return {
        "n_ctx": DEFAULT_N_CTX,
        "n_batch": 512,
        "n_ubatch": 512,
        "n_threads": threads,
        "n_threads_batch": threads,
    }


def _load_weights(llama_cpp: Any, path: Path, options: Mapping[str, Any]) -> Any:
    from formcast.backends.llamacpp.context import check_cache_types, is_quantized

    check_cache_types(options.get("type_k"), options.get("type_v"), options.get("flash_attn"))
    try:
        with path.open("rb") as file:
            is_gguf = file.read(4) == b"GGUF"
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read the model: {error}\nGive the path of a GGUF file") from None
    if not is_gguf:
        raise ModelError(
            f"{path} is not a GGUF file: download it again, or use models.ctransformers if it is "
            "in the older GGML format"
        )
    # The `Llama` only holds the weights, so its own context is as small as can be.
    options = {"verbose": False, **options, "model_path": str(path), "n_ctx": 32, "swa_full": False}
    # A `Llama` has flash attention off unless told, and then refuses a quantized V cache.
    if is_quantized(options.get("type_v")):
        options["flash_attn"] = True
    failure = try_loading(llama_cpp.Llama, {**options, **_TRIAL_OPTIONS})
    if failure is None:
        try:
            return llama_cpp.Llama(**options)
        except (ValueError, TypeError, RuntimeError) as error:
            failure = f"    {error}"
    raise ModelError(
        f"llama.cpp cannot load {path}:\n{failure}\n"
        "Check the options, that the file is whole, and that llama-cpp-python is no older than it"
    )
