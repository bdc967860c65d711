"""What goes into the engine, and what comes out. All of it is immutable, and crosses threads."""

from __future__ import annotations

import operator
from collections import abc
from dataclasses import astuple, dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from formcast.engine.cache import CacheHandle
from formcast.engine.detokenizer import Detokenizer, StopConditions
from formcast.engine.grammar_state import GrammarState
from formcast.engine.loops import LoopDetector
from formcast.engine.tokens import TokenPrompt
from formcast.errors import FormcastError
from formcast.ir import Grammar
from formcast.sampling import Pick, RngKey, SamplingParams

FinishReason: TypeAlias = Literal["complete", "stop", "length", "closed", "error"]


@dataclass(frozen=True, slots=True)
class Usage:
    """What one call cost for one output."""

    prompt_tokens: int = 0
    cached_tokens: int = 0
    """Prompt tokens that an earlier call or another row had already computed."""
    output_tokens: int = 0
    forced_tokens: int = 0
    """Output tokens that the grammar left no choice about."""
    drafted_tokens: int = 0
    """Output tokens that were guessed ahead, and that the model then chose."""
    forward_passes: int = 0
    """Passes that this output took part in."""
    cut_passes: int = 0
    """Those of them that computed the logits of the allowed tokens only."""

    def __add__(self, other: Usage) -> Usage:
        return Usage(*map(operator.add, astuple(self), astuple(other)))


@dataclass(frozen=True, slots=True, eq=False)
class Output:
    """An output as far as it has come. A request starts from one, and gives others back."""

    grammar_state: GrammarState
    detokenizer: Detokenizer
    usage: Usage
    history: abc.Sequence[Pick] = field(default=(), repr=False)
    """The sequence's own growing list, not a copy. Its first `length` picks are this output's."""
    length: int = 0
    visible: int = 0
    """How much of the detokenizer's text the caller may see: none that may begin a stop string."""
    cut_short: bool = False
    """Whether the model ever wanted a token that did not fit in the budget."""
    finish: FinishReason | None = None
    error: FormcastError | None = None

    @property
    def picks(self) -> abc.Sequence[Pick]:
        return self.history[: self.length]

    @property
    def tokens(self) -> list[int]:
        return [pick.token for pick in self.picks]

    @property
    def text(self) -> str:
        return self.detokenizer.text[: self.visible]

    def stopped_short_of(self, grammar: Grammar | None) -> bool:
        """Whether the caller's stop came where the text is not valid."""
        if self.finish != "stop" or grammar is None:
            return False
        return not grammar.matches(self.detokenizer.text)


class Budget(NamedTuple):
    """The lengths that an output is held to, in tokens from its start."""

    most: int
    least: int = 0
    on_limit: Literal["close", "raise", "pause"] = "raise"
    resumable: bool = False
    """Whether a later request can go on from where the budget is spent."""


class Continuation(NamedTuple):
    """Tokens that might follow a prompt."""

    tokens: tuple[int, ...]
    ends: bool = False
    """Whether an end token is scored too, to tell it from one that goes on."""


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Request:
    prompt: TokenPrompt
    shortcuts: frozenset[str]
    batch_size: int
    """The most rows that this request's caller may have in a pass."""
    cache: CacheHandle | None = None
    """A session's cache, which the request uses and leaves filled."""
    streamed: bool = False
    """Whether to report each step, and not only the end."""


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class GenerationRequest(Request):
    start: Output
    grammar: Grammar | None
    budget: Budget
    stops: StopConditions
    sampling: SamplingParams
    key: RngKey
    loops: LoopDetector | None = None
    top_logprobs: int | None = None
    """`None` asks for no log-probabilities at all."""
    beams: int = 1
    outputs: int = 1
    """How many of its best texts a beam search gives."""
    choices: tuple[Continuation, ...] = ()
    """The spellings of a choice, if the output is to be the likeliest of them."""


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ScoreRequest(Request):
    continuations: tuple[Continuation, ...]


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class HiddenStatesRequest(Request):
    count: int
    """Of how many of the prompt's last tokens the states are wanted."""
    depths: tuple[float, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Update:
    """News of a request."""

    request: Request
    finished: bool = True
    outputs: tuple[Output, ...] = ()
    """For a generation: the output so far or, for beams, the best first."""
    scores: list[list[float]] = field(default_factory=list)
    """For each continuation, the log-probability of each token and then of any end token."""
    hidden_states: NDArray[np.float32] | None = None
    exception: BaseException | None = None
    """What ended the request, if it is not an output's own `error`. The caller raises it."""
