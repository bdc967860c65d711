"""The back end of `models.ctransformers`. Loading."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from formcast.arguments import check_names, whole
from formcast.backends.native import import_extra, try_loading
from formcast.errors import ModelError, OptionError

if TYPE_CHECKING:
    from formcast.backends.protocol import Backend

# Settings that ctransformers first reads when it runs the model, and the most of each.
# -1 leaves the choice to it.
_RUN_SETTINGS = {"batch_size": 1 << 30, "threads": 512}


def load(path_or_llm: Any, tokenizer: Any = None, **kwargs: Any) -> Backend:
    """`kwargs` are those of ctransformers' `from_pretrained`, such as `model_type`."""
    ctransformers = import_extra("ctransformers", "ctransformers")
    from formcast.backends.ctransformers.backend import CTransformersBackend
    from formcast.backends.ctransformers.tokenizer import read_tokenizer

    if isinstance(path_or_llm, str | os.PathLike):
        llm = _load_file(ctransformers, Path(path_or_llm).expanduser(), kwargs)
    elif not isinstance(path_or_llm, ctransformers.LLM):
        raise ModelError(
            f"cannot load a {type(path_or_llm).__name__} with ctransformers: give the path of a "
            "model file, or the LLM that from_pretrained returns without hf=True"
        )
    elif kwargs:
        raise OptionError(f"the LLM is loaded already: give {min(kwargs)} to from_pretrained")
    else:
        llm = path_or_llm
    for name, most in _RUN_SETTINGS.items():
        whole(-1, most).parsed(name, getattr(llm.config, name))
    return CTransformersBackend(llm, read_tokenizer(llm, tokenizer))


def _load_file(ctransformers: Any, path: Path, kwargs: Mapping[str, Any]) -> Any:
    check_names(kwargs, {"model_type", "model_file", "lib", *vars(ctransformers.Config())})
    if not os.path.exists(path):
        raise ModelError(f"there is no file {path}: give the path of a GGML or GGUF file")

    from_pretrained = ctransformers.AutoModelForCausalLM.from_pretrained
    options = {**kwargs, "model_path_or_repo_id": str(path)}
    failure = try_loading(from_pretrained, {**options, "gpu_layers": 0, "mlock": False})
    if failure is None:
        try:
            return from_pretrained(**options)
        except (ValueError, RuntimeError, OSError) as error:
            failure = f"    {error}"
    raise ModelError(
        f"ctransformers cannot load {path}:\n{failure}\n"
        "Check that the file is whole and that model_type is right. For a GGUF file made after "
        "2023, use models.llamacpp"
    )
