"""`Producer`: what a `Generator` calls, whichever kind of model it runs on."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from formcast.api.completion import Completion, Stream
from formcast.api.options import Options
from formcast.api.prompts import Prompt
from formcast.errors import OptionError
from formcast.ir import Grammar


class Call(NamedTuple):
    """What one call of a generator asks for. Its outputs are numbered by prompt, then by sample."""

    prompts: Sequence[Prompt]
    is_batch: bool
    options: Options

    @property
    def outputs(self) -> int:
        return len(self.prompts) * (self.options.samples or 1)

    @property
    def is_alone(self) -> bool:
        """Whether the call has a single output, whose failure is then raised."""
        return not self.is_batch and self.options.samples is None


class Producer(Protocol):
    """Makes outputs of one type on one model."""

    @property
    def grammar(self) -> Grammar | None: ...

    def check(self, prompt: Prompt, options: Options) -> None:
        """Raises for a fault in the prompt that can be found without generating."""

    def completions(self, call: Call) -> list[Completion]: ...

    def stream(self, call: Call) -> Stream:
        """Bad input raises here, and not at the stream's first use."""

    def probabilities(self, call: Call) -> list[list[float]]:
        """For each prompt, the probability of each option of the choice."""


class ModelLike(Protocol):
    """What a `Generator` needs of a model."""

    def producer(self, output_type: object) -> Producer: ...


def check_model(model: Any) -> None:
    if not hasattr(model, "producer"):
        raise OptionError(
            f"`model` must be a Formcast model, not {type(model).__name__}\n"
            "Load one with models.transformers(name) or models.remote(base_url), or wrap your own "
            "with models.transformers(model, tokenizer=tokenizer)"
        )
