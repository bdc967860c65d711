"""The model and the options that a command runs it with."""

import os
import sys
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from formcast.errors import ModelError, OptionError
from formcast.ir import Grammar
from formcast.masks import Matcher
from formcast.outputs.quotes import has_quotes

if TYPE_CHECKING:
    from formcast.models import AnyModel

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
DEFAULT_VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
REMOTE_BATCH_SIZE = 8


class OnLimit(StrEnum):
    RAISE = "raise"
    CLOSE = "close"


class Quantize(StrEnum):
    INT8 = "int8"


@dataclass(frozen=True, slots=True)
class RunSettings:
    model: str | None
    """`None` if the user named none."""
    raw: bool = False
    max_tokens: int | None = None
    seed: int | None = None
    temperature: float | None = None
    device: str | None = None
    batch_size: int | None = None
    on_limit: OnLimit | None = None
    quantize: Quantize | None = None
    base_url: str | None = None
    """The address of the server that has the model, if that is remote."""
    loader: str | None = None
    """The function of `formcast.models` that a task file names. Else the model's name decides."""

    def __post_init__(self) -> None:
        if not 0 <= (self.temperature or 0) < float("inf"):
            raise OptionError(f"--temperature {self.temperature}: give a number from 0 up")
        local = {"--raw": self.raw, "--device": self.device, "--quantize": self.quantize}
        local["--on-limit close"] = self.on_limit is OnLimit.CLOSE
        for name, is_given in local.items() if self.base_url is not None else ():
            if is_given:
                raise OptionError(
                    f"{name} needs a local model: leave it out, or leave out --base-url"
                )

    def identity(self) -> dict[str, Any]:
        """The settings that are part of a job's id: those that bear on its answers.

        The device and the batch's size do not. `on_limit` is left out so that rows which ran out of
        budget can be run again, and a server's address since it may come back at another.
        """
        name = self.model or DEFAULT_MODEL
        local = str(Path(name).resolve()) if os.path.exists(name) else name
        return {
            "model": local if self.base_url is None else {"remote": self.model},
            "raw": self.raw,
            "max_tokens": self.max_tokens,
            "seed": self.seed,
            "temperature": self.temperature or 0.0,
        } | ({} if self.quantize is None else {"quantize": self.quantize.value})

    def options(self) -> dict[str, Any]:
        """The options of a `Generator` or a `Task`."""
        given: dict[str, Any] = {"max_tokens": self.max_tokens, "batch_size": self.batch_size}
        given["on_limit"] = self.on_limit and self.on_limit.value
        options = {name: value for name, value in given.items() if value is not None}
        return options | {"temperature": self.temperature or 0.0}


def load(settings: RunSettings, **options: Any) -> "AnyModel":
    """A server's model, a hub name, a folder or a GGUF file, with the loaders' logs turned down."""
    from formcast import models

    if settings.base_url is not None:
        at_once = settings.batch_size or REMOTE_BATCH_SIZE
        return models.remote(settings.base_url, settings.model, concurrency=at_once)
    name, device, quantize = settings.model or DEFAULT_MODEL, settings.device, settings.quantize
    loader = settings.loader or ("llamacpp" if name.lower().endswith(".gguf") else "transformers")
    if quantize is not None and loader != "transformers":
        raise OptionError(
            f"--quantize {quantize}: a GGUF file has a precision of its own\n"
            "Leave --quantize out, and for 8 bits give a q8_0 file"
        )
    if loader == "ctransformers":
        return models.ctransformers(name, **options)
    if loader == "llamacpp":
        if device is not None:
            options["n_gpu_layers"] = 0 if device == "cpu" else -1
        return models.llamacpp(name, **options)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    return models.transformers(name, device, quantize="int8" if quantize else None, **options)


def model_for(grammar: Grammar, settings: RunSettings) -> "AnyModel":
    """Loads the model. A budget that no output fits in raises here, and does not fail each row."""
    from formcast.models import Model

    model = load(settings)
    if isinstance(model, Model) and not has_quotes(grammar):
        Matcher(grammar, model.vocabulary, settings.max_tokens)
    return model


def can_see(model: "AnyModel") -> bool:
    """Whether it takes images. A remote model is assumed to, since only its server knows."""
    from formcast.models import Model

    if not isinstance(model, Model):
        return True
    try:
        model.check_vision()
    except ModelError:
        return False
    return True
