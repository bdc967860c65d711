"""`Sequence` and `SequenceGroup`: all that the engine knows of the work that it runs.

A sequence is a row of a forward pass: some tokens, and a handle on their cache. A group is the
sequences that serve one request, which a strategy decides: one for a sample, several for beams.
"""

from abc import ABC, abstractmethod
from collections import abc
from dataclasses import dataclass
from typing import NamedTuple

from formcast.engine.cache import CacheHandle, KVCacheManager
from formcast.engine.grammar_state import GrammarState
from formcast.engine.prompt_lookup import AcceptanceStats, DraftToken
from formcast.engine.request import Request, Update
from formcast.engine.tokens import TokenPrompt
from formcast.errors import FormcastError
from formcast.sampling import Answer, Query


class Position(NamedTuple):
    """A place where a sequence wants logits: after its tokens, and then after each draft."""

    query: Query
    state: GrammarState | None = None
    """The grammar there, from which the engine gives the query its mask."""
    draft: int | None = None
    """The token that is expected here, and fed to the model for the next position."""
    guess: DraftToken | None = None
    may_end: bool = True
    recent: bytes = b""
    """The last two bytes of the output before it."""


class Verdict(NamedTuple):
    """What the sampler chose at a position."""

    answer: Answer
    cut_short: bool = False
    """Whether the model's first choice here did not fit in the budget."""


class Speculation(NamedTuple):
    """How far a sequence may look ahead in this pass."""

    positions: int
    least_chance: float | None
    """How likely a guess must be to be worth a place in the pass; `None` if none is."""
    stats: AcceptanceStats


@dataclass(slots=True)
class PassCounts:
    """What the model has done for a sequence, or for all those of a search."""

    cached_tokens: int = 0
    forward_passes: int = 0
    cut_passes: int = 0


class Sequence(ABC):
    def __init__(self, text: TokenPrompt, handle: CacheHandle | None = None) -> None:
        self.text = text
        """The prompt and then the output. Its list of tokens is this sequence's own, and grows."""
        self.handle = handle or CacheHandle()
        self.verified = 0
        """How many leading tokens of the handle are known to match `text`."""
        self.snapshot_at = 0
        """The length at which to keep a copy of the cache, for a model that cannot rewind."""
        self.counts = PassCounts()
        self.error: FormcastError | None = None

    @abstractmethod
    def plan(self, speculation: Speculation) -> list[Position]:
        """The positions for the next pass. Each but the last has a draft."""

    @abstractmethod
    def advance(self, plan: list[Position], verdicts: abc.Iterator[Verdict]) -> None:
        """Accepts the sampled tokens in order, up to the first that differs from its draft."""


class SequenceGroup(ABC):
    def __init__(self, request: Request, caller: object, cache: KVCacheManager) -> None:
        self.request = request
        self.caller = caller
        self.cache = cache
        self.sequences: list[Sequence] = []
        """Those that wait for the model."""

    @abstractmethod
    def settle(self) -> Update | None:
        """Does the work that needs no pass. It is called at the start, and after each pass."""

    @abstractmethod
    def abort(self) -> None:
        """Gives back all that it holds of the cache."""

    def retire(self, sequence: Sequence, *, keep: bool) -> None:
        """Frees a sequence's slot, unless it is a session's. `keep` puts it in the prefix cache."""
        if sequence.error is not None:
            # A model that has given NaN may have left NaN in its cache.
            self.cache.release(sequence.handle)
        elif sequence.handle is self.request.cache:
            return
        elif keep and "prefix" in self.request.shortcuts:
            self.cache.keep(sequence.handle, len(self.request.prompt.tokens), self.caller)
        else:
            self.cache.release(sequence.handle)
