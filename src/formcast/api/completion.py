"""What a call gives back: `Completion`, a record for each token, and a stream's `Chunk`."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Generator, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Generic, TypeAlias, cast

from typing_extensions import TypeVar

from formcast.engine.request import FinishReason, Usage
from formcast.errors import BudgetWarning, FormcastError
from formcast.ir import CallDelta

Value_co = TypeVar("Value_co", covariant=True, default=Any)


@dataclass(frozen=True, slots=True)
class TokenRecord:
    """A token of the output, or one of the alternatives to it."""

    id: int
    bytes: bytes
    logprob: float
    """The model's own log-probability, before masks, penalties and temperature."""
    top: tuple[TokenRecord, ...] = ()
    """The `top_logprobs` likeliest tokens at this place, allowed or not, the likeliest first."""
    allowed_logprob: float | None = None
    """For a token of the output, its log-probability among those that it was chosen from."""


@dataclass(frozen=True, slots=True)
class Completion(Generic[Value_co]):
    """One output. If it has no value, `error` says why and reading `value` raises it."""

    text: str
    finish_reason: FinishReason
    token_ids: list[int] = field(default_factory=list, repr=False)
    usage: Usage = Usage()  # noqa: RUF009 (frozen)
    reasoning: str | None = None
    logprob: float | None = None
    """The sum of the model's own log-probabilities of `token_ids`, before masks and temperature."""
    error: FormcastError | None = None
    _value: Any = field(default=None, repr=False)
    tokens: list[TokenRecord] | None = field(default=None, repr=False)
    """With `logprobs`, a record for each of `token_ids`."""
    message: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    """The output as an assistant's message, in OpenAI's form, to add to a conversation."""
    confidence: float | None = None
    """From a `Task`: how likely the whole value is to be right, from 0 to 1.

    It is `None` if the model is remote, and its server gives no log-probabilities.
    """
    fields: Mapping[str, Any] | None = field(default=None, repr=False)
    """From a `Task`: each field's value, confidence and span, by its JSON pointer."""

    @property
    def value(self) -> Value_co:
        if self.error is not None:
            raise self.error
        return cast(Value_co, self._value)

    def __str__(self) -> str:
        return self.text


class _Partial:
    """`Chunk.partial`, which may be given as a function that is called when it is first read.

    Building the value for every chunk would cost more the longer the output is.
    """

    def __get__(self, chunk: Chunk | None, owner: type) -> Any:
        if chunk is None:
            return None
        if callable(value := vars(chunk)["partial"]):
            value = vars(chunk)["partial"] = value()
        return value

    def __set__(self, chunk: Chunk, value: Any) -> None:
        vars(chunk)["partial"] = value


@dataclass(frozen=True)
class Chunk:
    """The next whole characters of output number `index`."""

    text: str
    partial: Any = _Partial()
    """The JSON value so far, where the output is JSON."""
    index: int = 0
    completion: Completion | None = None
    """Set on each output's last chunk."""
    reasoning: str = ""
    """The part of `text` that is reasoning."""
    content: str = ""
    """The part of `text` that is the answer: no marker, reasoning or tool call."""
    calls: tuple[CallDelta, ...] = ()
    """What `text` adds to tool calls."""
    tokens: tuple[TokenRecord, ...] = ()
    """With `logprobs`, the records that are new since this output's last chunk."""

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return Chunk, tuple(getattr(self, it.name) for it in fields(self))


Stream: TypeAlias = Generator[Chunk, None, None]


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


def warn_if_empty(completion: Completion) -> None:
    """A chat model often takes a question in a raw prompt for a finished turn, and ends."""
    if completion.finish_reason == "complete" and not completion.text.strip():
        warnings.warn(
            "the model ended at once: a str prompt is text to continue, and gets no chat template. "
            'To ask a chat model a question, give [{"role": "user", "content": question}]',
            stacklevel=_callers_level(),
        )


def _callers_level() -> int:
    frame, level = inspect.currentframe(), 0
    while frame is not None and frame.f_globals.get("__name__", "").startswith("formcast."):
        frame, level = frame.f_back, level + 1
    return level
