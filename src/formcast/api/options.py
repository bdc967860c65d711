"""`Options`: everything that a call can be told, checked before the model runs."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from formcast.errors import OptionError
from formcast.sampling import SamplingParams

if TYPE_CHECKING:
    import torch

SHORTCUTS = ("forced", "drafts", "prefix", "head")


class CallOptions(TypedDict, total=False):
    """The options as a type checker sees them, but for `samples`, which changes a result's type."""

    max_tokens: int | None
    min_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    logit_bias: Mapping[int, float] | Mapping[str, float] | None
    beams: int | None
    seed: int | Iterable[int] | None
    rng: torch.Generator | None
    stop_at: str | Iterable[str] | None
    stop_when: Callable[[str], object] | None
    heal: bool | None
    on_limit: Literal["close", "raise", "pause"] | None
    retries: int | None
    logprobs: bool | None
    top_logprobs: int | None
    chat_template_kwargs: Mapping[str, Any] | None
    batch_size: int | None
    progress: bool | None
    shortcuts: str | Iterable[str] | None


class AllOptions(CallOptions, total=False):
    samples: int | None


@dataclass(frozen=True, slots=True)
class Options:
    max_tokens: int | None = None
    min_tokens: int = 0
    samples: int | None = None
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: tuple[tuple[int, float], ...] = ()
    beams: int = 1
    seed: int | tuple[int, ...] | None = None
    rng: torch.Generator | None = None
    stop_at: tuple[str, ...] = ()
    stop_when: Callable[[str], object] | None = None
    heal: bool | None = None
    on_limit: Literal["close", "raise", "pause"] | None = None
    """By default "raise", except that free text just ends: it has no form to fall short of."""
    retries: int | None = None
    """By default none, except on a remote model, where no mask keeps a reply valid."""
    logprobs: bool = False
    top_logprobs: int = 0
    chat_template_kwargs: Mapping[str, Any] | None = None
    batch_size: int = 16
    progress: bool | None = None
    shortcuts: frozenset[str] = frozenset(SHORTCUTS)

    def updated(self, given: Mapping[str, Any]) -> Options:
        """These options with `given` in their place. `None` stands for an option's default."""
        changes = {name: _parsed(name, value) for name, value in given.items()}
        if changes.get("seed") is not None or changes.get("rng") is not None:
            changes = {"seed": None, "rng": None, **changes}
        options = replace(self, **changes)
        options._check_together()
        return options

    def for_stream(self, given: Mapping[str, Any]) -> Options:
        """As `updated`, with no retries, and no progress bar unless one is asked for."""
        options = self.updated({"retries": 0, "progress": bool(self.progress), **given})
        if options.retries:
            raise OptionError(
                "a stream cannot take back rejected text: leave out retries, or use run()"
            )
        return options

    @property
    def recorded(self) -> bool:
        """Whether the `Completion` has log-probabilities. Asking for the top ones implies it."""
        return self.logprobs or self.top_logprobs > 0

    @property
    def sampling(self) -> SamplingParams:
        return SamplingParams(*(getattr(self, it.name) for it in fields(SamplingParams)))

    @property
    def random(self) -> bool:
        """Whether any attempt may draw random numbers: a greedy call samples when it retries."""
        return (self.temperature > 0 or bool(self.retries)) and self.beams == 1

    def check_tokens(self, vocabulary_size: int) -> None:
        for token, _ in self.logit_bias:
            if token >= vocabulary_size:
                raise OptionError(
                    f"logit_bias names token {token}: give ids below {vocabulary_size:,}"
                )

    def _check_together(self) -> None:
        if self.seed is not None and self.rng is not None:
            raise OptionError("both seed and rng are given: keep one")
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise OptionError(
                f"min_tokens={self.min_tokens} is above max_tokens={self.max_tokens}: lower it"
            )
        if 1 < self.beams < (self.samples or 1):
            raise OptionError(
                f"samples={self.samples} asks for more outputs than beams={self.beams} keeps: "
                f"give at least {self.samples} beams"
            )


_Parser: TypeAlias = Callable[[Any], Any]
"""Gives the value in its normal form, or `None` if it is no good."""


def _whole(least: float = -math.inf) -> _Parser:
    def parse(value: Any) -> int | None:
        whole = isinstance(value, Integral) and not isinstance(value, bool)
        return int(value) if whole and value >= least else None

    return parse


def _number(fits: Callable[[float], bool] = math.isfinite) -> _Parser:
    def parse(value: Any) -> float | None:
        real = isinstance(value, Real) and not isinstance(value, bool)
        return float(value) if real and abs(value) < 1e30 and fits(value) else None

    return parse


def _instance(kind: type) -> _Parser:
    return lambda value: value if isinstance(value, kind) else None


def _one_of(*names: str) -> _Parser:
    return lambda value: value if isinstance(value, str) and value in names else None


def _several(parse: _Parser, collect: Callable[[list[Any]], Any]) -> _Parser:
    def parse_all(value: Any) -> Any:
        one = isinstance(value, str) or not isinstance(value, Iterable)
        items = [parse(item) for item in ([value] if one else value)]
        return None if None in items else collect(items)

    return parse_all


def _seed(value: Any) -> Any:
    several = isinstance(value, Iterable) and not isinstance(value, bytes)
    return (_several(_whole(), tuple) if several else _whole())(value)


def _stop(value: Any) -> str | None:
    return value if isinstance(value, str) and value else None


def _rng(value: Any) -> Any:
    # Whoever holds one has imported torch already.
    torch = sys.modules.get("torch")
    return value if torch is not None and isinstance(value, torch.Generator) else None


def _biases(value: Any) -> Any:
    """JSON has only strings for keys, so an id may be written as one."""
    if not isinstance(value, Mapping):
        return None
    ids = [_whole(0)(int(k) if isinstance(k, str) and k.isdecimal() else k) for k in value]
    biases = [-1e30 if bias == -math.inf else _number()(bias) for bias in value.values()]
    return None if None in (*ids, *biases) else tuple(zip(ids, biases, strict=True))


def _variables(value: Any) -> Any:
    named = isinstance(value, Mapping) and all(isinstance(name, str) for name in value)
    return dict(value) if named else None


_PENALTY = (_number(lambda x: -2 <= x <= 2), "a number from -2 to 2 (0 is no penalty)")
_POSITIVE = (_whole(1), "a whole number, 1 or more")
_COUNT = (_whole(0), "a whole number, 0 or more")
_FLAG = (_instance(bool), "True or False")
_RULES: dict[str, tuple[_Parser, str]] = {
    "max_tokens": _POSITIVE,
    "min_tokens": _COUNT,
    "samples": _POSITIVE,
    "temperature": (_number(lambda x: x >= 0), "a number, 0 (greedy) or more"),
    "top_k": _POSITIVE,
    "top_p": (_number(lambda x: 0 < x <= 1), "a number above 0, up to 1"),
    "min_p": (_number(lambda x: 0 <= x <= 1), "a number from 0 to 1"),
    "repetition_penalty": (_number(lambda x: x > 0), "a number above 0 (1 is no penalty)"),
    "presence_penalty": _PENALTY,
    "frequency_penalty": _PENALTY,
    "logit_bias": (_biases, "a dict from token ids to numbers, such as {13: -100}"),
    "beams": _POSITIVE,
    "seed": (_seed, "an int, or one int a prompt"),
    "rng": (_rng, "a torch.Generator"),
    "stop_at": (_several(_stop, tuple), "a string or several, none of them empty"),
    "stop_when": (lambda f: f if callable(f) else None, "a function of the text so far"),
    "heal": _FLAG,
    "on_limit": (_one_of("close", "raise", "pause"), '"close", "raise" or, in a session, "pause"'),
    "retries": _COUNT,
    "logprobs": _FLAG,
    "top_logprobs": _COUNT,
    "chat_template_kwargs": (_variables, 'a dict of variables, such as {"enable_thinking": False}'),
    "batch_size": _POSITIVE,
    "progress": _FLAG,
    "shortcuts": (_several(_one_of(*SHORTCUTS), frozenset), f"any of {SHORTCUTS}, or () for none"),
}

# What other libraries call the same things.
_ELSEWHERE = {
    "do_sample": "temperature",
    "max_length": "max_tokens",
    "max_new_tokens": "max_tokens",
    "n": "samples",
    "num_beams": "beams",
    "num_return_sequences": "samples",
    "stop": "stop_at",
}


def _parsed(name: str, value: Any) -> Any:
    if name not in _RULES:
        near = [_ELSEWHERE[name]] if name in _ELSEWHERE else get_close_matches(name, _RULES, 1)
        advice = f"did you mean {near[0]}?" if near else f"the options are {', '.join(_RULES)}"
        raise OptionError(f"unknown option {name!r}: {advice}")
    if value is None:
        return getattr(Options(), name)
    parse, wanted = _RULES[name]
    # A tensor or an array stands for its numbers.
    parsed = parse(value.tolist() if hasattr(value, "tolist") else value)
    if parsed is None:
        raise OptionError(f"{name}={value!r}: give {wanted}")
    return parsed
