"""`LanguageModel`: all that a task needs of a model.

Any model can generate. One that runs in this process can also score given tokens, and most such
models give their hidden states. A task uses the most that its model offers.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from formcast.api.completion import Completion
from formcast.api.options import Options
from formcast.api.prompts import Prompt
from formcast.ir import Grammar, Reader


class Request(NamedTuple):
    """One output to generate."""

    prompt: Prompt
    grammar: Grammar | None
    source: str | None
    """The text that quotes are taken from."""
    seed: int


class Reply(NamedTuple):
    completion: Completion
    reader: Reader | None
    """Reads the text in this model's own format. `None` if the request could not start."""


class Question(NamedTuple):
    """Asks how likely each of `continuations` is after `prompt` and then `lead`."""

    prompt: Prompt
    continuations: Sequence[Sequence[int]]
    lead: Sequence[int] = ()


class TokenStates(NamedTuple):
    text: NDArray[np.float32]
    """The hidden states of the text's tokens and of a line break, as (token, layer, width)."""
    ends: NDArray[np.intp]
    """Where each of those tokens ends in the text, in code points."""
    questions: NDArray[np.float32]
    """The states at the end of each question."""


class Scorer(Protocol):
    def tokenize(self, text: str) -> list[int]:
        """The tokens of `text` in the middle of a prompt: no special tokens are added."""

    def tokenize_line(self, line: str, then: str = "\n") -> list[int]:
        """The tokens of `line + then`, up to and including the first with a line break."""

    def score(self, questions: Iterable[Question], options: Options) -> list[list[list[float]]]:
        """For each question and continuation, the log-probability of each token."""

    def option_probabilities(
        self, prompt: Prompt, choice: Grammar, options: Options
    ) -> list[float]:
        """The model's own probability of each option of a choice."""


class StateReader(Protocol):
    def hidden_states(
        self,
        opening: str,
        texts: Iterable[str],
        questions: Sequence[str],
        depths: Sequence[float],
        options: Options,
    ) -> Iterator[TokenStates]:
        """Reads each text between `opening` and the `questions`, in one pass."""


class LanguageModel(Protocol):
    @property
    def context_length(self) -> int: ...

    @property
    def has_chat_template(self) -> bool: ...

    @property
    def scorer(self) -> Scorer | None: ...

    @property
    def state_reader(self) -> StateReader | None: ...

    @property
    def weights_version(self) -> int:
        """Changes when the model's weights do, after which a task has to learn again."""

    def count_tokens(self, text: str) -> int: ...

    def prompt_length(self, prompt: Prompt, grammar: Grammar | None = None) -> int:
        """The tokens in a prompt. A chat is shown the tools that `grammar` has."""

    def render(self, prompt: Prompt, grammar: Grammar | None = None) -> str:
        """A prompt as the model reads it."""

    def knows_tools(self, options: Options) -> bool:
        """Whether the model was trained to write tool calls."""

    def check_options(self, options: Options) -> None:
        """Raises for an option that this model cannot follow."""

    def check_vision(self) -> None:
        """Raises unless the model can be given images."""

    def generate(self, requests: Sequence[Request], options: Options) -> list[Reply]:
        """A request that fails has a completion with an `error`."""
