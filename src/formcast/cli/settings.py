"""The model and the options of `formcast run`."""

import os
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from formcast import models
from formcast.errors import OptionError
from formcast.ir import Grammar
from formcast.masks import Matcher

if TYPE_CHECKING:
    from formcast.api import Chunk

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


@dataclass(frozen=True, slots=True)
class Settings:
    model: str
    raw: bool
    max_tokens: int | None
    seed: int | None
    temperature: float
    device: str | None
    batch_size: int | None

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < float("inf"):
            raise OptionError(f"--temperature {self.temperature}: give a number from 0 up")

    def identity(self) -> dict[str, Any]:
        """All that bears on the results, which the device and the size of a batch do not."""
        model = str(Path(self.model).resolve()) if os.path.exists(self.model) else self.model
        return {
            "model": model,
            "raw": self.raw,
            "max_tokens": self.max_tokens,
            "seed": self.seed,
            "temperature": self.temperature,
        }


class Runner:
    """A loaded model, set to generate one output type."""

    def __init__(self, settings: Settings, grammar: Grammar) -> None:
        from formcast.api import Generator

        self.reader = grammar.reader
        model = load(settings)
        # A budget that no output fits in is the job's fault, and not that of each row.
        Matcher(grammar, model.vocabulary, settings.max_tokens)
        given = {"max_tokens": settings.max_tokens, "batch_size": settings.batch_size}
        options = {name: value for name, value in given.items() if value is not None}
        self._generator = Generator(
            model, grammar, temperature=settings.temperature, progress=False, **options
        )
        self._is_chat = model.backend.tokenizer.has_chat_template and not settings.raw

    def prompt(self, text: str) -> Any:
        return [{"role": "user", "content": text}] if self._is_chat else text

    def stream(self, prompts: Any, seed: int | list[int] | None) -> Iterator["Chunk"]:
        """The outputs' chunks. What a type's validators print is kept out of the results."""
        chunks = self._generator.stream(prompts, seed=seed)
        while True:
            with redirect_stdout(sys.stderr):
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk


def load(settings: Settings) -> models.Model:
    if settings.model.lower().endswith(".gguf"):
        if settings.device is None:
            return models.llamacpp(settings.model)
        return models.llamacpp(settings.model, n_gpu_layers=0 if settings.device == "cpu" else -1)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    return models.transformers(settings.model, settings.device)
