"""`Options`: everything that a call can be told, checked before the model runs."""

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypedDict, get_args

from formcast.arguments import Rule, check_names, whole
from formcast.errors import OptionError
from formcast.sampling import SamplingParams

if TYPE_CHECKING:
    import torch

SHORTCUTS = ("forced", "drafts", "prefix", "head")


def _one_of(*names: str) -> Callable[[Any], str | None]:
    return lambda value: value if isinstance(value, str) and value in names else None


def _several(parse: Callable[[Any], Any], collect: type = tuple) -> Callable[[Any], Any]:
    """Parses one value or an iterable of them, and gives a collection."""

    def parse_all(value: Any) -> Any:
        one = isinstance(value, str) or not isinstance(value, Iterable)
        items = [parse(item) for item in ([value] if one else value)]
        return None if None in items else collect(items)

    return parse_all


def _seed(value: Any) -> Any:
    several = isinstance(value, Iterable) and not isinstance(value, bytes)
    return _several(whole().parse)(value) if several else whole().parse(value)


def _rng(value: Any) -> Any:
    # Whoever holds one has imported torch already.
    torch = sys.modules.get("torch")
    return value if torch is not None and isinstance(value, torch.Generator) else None


def _variables(value: Any) -> Any:
    named = isinstance(value, Mapping) and all(isinstance(name, str) for name in value)
    return dict(value) if named else None


_COUNT, _POSITIVE = whole(0), whole(1)
_FLAG = Rule(lambda value: value if isinstance(value, bool) else None, "True or False")
_STOPS = Rule(
    _several(lambda stop: stop if isinstance(stop, str) and stop else None),
    "a string or several, none of them empty",
)
_PREDICATE = Rule(lambda f: f if callable(f) else None, "a function of the text so far")
_ON_LIMIT = Rule(_one_of("close", "raise", "pause"), '"close", "raise" or, in a session, "pause"')
_VARIABLES = Rule(_variables, 'a dict of variables, such as {"enable_thinking": False}')
_SHORTCUTS = Rule(_several(_one_of(*SHORTCUTS), frozenset), f"any of {SHORTCUTS}, or () for none")


@dataclass(frozen=True, slots=True)
class Options(SamplingParams):
    """Each option in its normal form, with its rule. Those of sampling are inherited."""

    max_tokens: Annotated[int | None, _POSITIVE] = None
    min_tokens: Annotated[int, _COUNT] = 0
    samples: Annotated[int | None, _POSITIVE] = None
    beams: Annotated[int, _POSITIVE] = 1
    seed: Annotated[int | tuple[int, ...] | None, Rule(_seed, "an int, or one int a prompt")] = None
    rng: Annotated["torch.Generator | None", Rule(_rng, "a torch.Generator")] = None
    stop_at: Annotated[tuple[str, ...], _STOPS] = ()
    stop_when: Annotated[Callable[[str], object] | None, _PREDICATE] = None
    heal: Annotated[bool | None, _FLAG] = None
    on_limit: Annotated[Literal["close", "raise", "pause"] | None, _ON_LIMIT] = None
    """By default "raise", except that free text just ends, since any length of it is valid."""
    retries: Annotated[int | None, _COUNT] = None
    """By default none, except on a remote model, where no mask keeps a reply valid."""
    logprobs: Annotated[bool, _FLAG] = False
    top_logprobs: Annotated[int, _COUNT] = 0
    chat_template_kwargs: Annotated[Mapping[str, Any] | None, _VARIABLES] = None
    batch_size: Annotated[int, _POSITIVE] = 16
    progress: Annotated[bool | None, _FLAG] = None
    shortcuts: Annotated[frozenset[str], _SHORTCUTS] = frozenset(SHORTCUTS)

    def updated(self, given: Mapping[str, Any]) -> Self:
        """These options with `given` in their place. `None` stands for an option's default."""
        check_names(given, _FIELDS, _ALIASES)
        changes = {name: _parsed(name, value) for name, value in given.items()}
        if changes.get("seed") is not None or changes.get("rng") is not None:
            changes = {"seed": None, "rng": None, **changes}
        options = replace(self, **changes)
        options._check_together()
        return options

    def for_stream(self, given: Mapping[str, Any]) -> Self:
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


class CallOptions(TypedDict, total=False):
    """The keywords of a call, for type checkers. `samples` is apart: it changes a result's type."""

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
    rng: "torch.Generator | None"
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


_FIELDS = {it.name: it for it in fields(Options)}
_ALIASES = {
    "do_sample": "temperature",
    "max_length": "max_tokens",
    "max_new_tokens": "max_tokens",
    "n": "samples",
    "num_beams": "beams",
    "num_return_sequences": "samples",
    "stop": "stop_at",
    "stop_strings": "stop_at",
}


def _parsed(name: str, value: Any) -> Any:
    if value is None:
        return _FIELDS[name].default
    _, rule = get_args(_FIELDS[name].type)
    # A tensor or an array stands for its numbers.
    return rule.parsed(name, value.tolist() if hasattr(value, "tolist") else value)
