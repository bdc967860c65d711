"""What a call gives back: `Completion`, its `Usage`, and a stream's `Chunk`."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from formcast.errors import BudgetWarning, FormcastError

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


@dataclass(frozen=True, slots=True)
class Completion:
    """One output. If it has no value, `error` says why and reading `value` raises it."""

    text: str
    finish_reason: FinishReason
    token_ids: list[int] = field(default_factory=list, repr=False)
    usage: Usage = Usage()
    reasoning: str | None = None
    logprob: float | None = None
    """The sum of the model's own log-probabilities of `token_ids`, before masks and temperature."""
    error: FormcastError | None = None
    _value: Any = field(default=None, repr=False)

    @property
    def value(self) -> Any:
        if self.error is not None:
            raise self.error
        return self._value

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Chunk:
    """The next whole characters of output number `index`."""

    text: str
    partial: Any = None
    """The JSON value so far, where the output is JSON."""
    index: int = 0
    completion: Completion | None = None
    """Set on each output's last chunk."""

    def __str__(self) -> str:
        return self.text


def bare_values(completions: Iterable[Completion]) -> list[Any]:
    """The values, with one warning if the budget changed any: a value alone cannot show that."""
    values, closed = [], 0
    for completion in completions:
        values.append(completion.value)
        closed += completion.finish_reason == "closed"
    if closed:
        which = "the output was" if len(values) == 1 else f"{closed} of {len(values)} outputs were"
        warnings.warn(
            f"{which} closed early to fit max_tokens: valid, but not all that the model would "
            "have written. Raise max_tokens, or use run() and read finish_reason",
            BudgetWarning,
            stacklevel=_callers_level(),
        )
    return values


def _callers_level() -> int:
    frame, level = inspect.currentframe(), 0
    while frame is not None and frame.f_globals.get("__name__", "").startswith("formcast."):
        frame, level = frame.f_back, level + 1
    return level
