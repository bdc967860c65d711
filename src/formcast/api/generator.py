"""`Generator`: a model and an output type, ready for prompts."""

# To a type checker a `str` is also an iterable of prompts. The first overload that fits wins.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Any, Generic, Unpack, overload

from typing_extensions import TypeVar

from formcast.api.asynchronous import in_background, in_thread
from formcast.api.completion import Chunk, Completion, Stream, bare_values
from formcast.api.options import AllOptions, CallOptions, Options
from formcast.api.producer import Call, ModelLike, check_model
from formcast.api.prompts import Prompt, Prompts, split_batch
from formcast.errors import FormcastError, OptionError
from formcast.ir import Grammar

_T = TypeVar("_T", default=Any)


class Generator(Generic[_T]):
    """Generates values of `output_type`, or free text. `defaults` are options for every call.

    A prompt is a `str` or a list of chat messages. A list of prompts gives a list of results in
    the same order, and `samples=n` makes each result a list of n. A generator keeps no state
    between calls, and may be shared between threads.
    """

    @overload
    def __init__(
        self: Generator[str],
        model: ModelLike,
        output_type: None = None,
        **defaults: Unpack[CallOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, model: ModelLike, output_type: type[_T], **defaults: Unpack[CallOptions]
    ) -> None: ...
    @overload
    def __init__(
        self: Generator[Any],
        model: ModelLike,
        output_type: object = None,
        **defaults: Unpack[AllOptions],
    ) -> None: ...
    def __init__(self, model: ModelLike, output_type: object = None, **defaults: Any) -> None:
        check_model(model)
        self.model = model
        self._defaults = Options().updated(defaults)
        self._producer = model.producer(output_type)

    @property
    def grammar(self) -> Grammar | None:
        """What the output follows; `None` for free text."""
        return self._producer.grammar

    @overload
    def __call__(self, prompt: Prompt, **options: Unpack[CallOptions]) -> _T: ...
    @overload
    def __call__(self, prompt: Iterable[Prompt], **options: Unpack[CallOptions]) -> list[_T]: ...
    @overload
    def __call__(self, prompt: Prompts, **options: Unpack[AllOptions]) -> Any: ...
    def __call__(self, prompt: Prompts, **options: Any) -> Any:
        """The value. Raises if any output fails. All prompts are checked before the model runs."""
        call = self._call(prompt, options)
        if call.is_batch:
            self._check_all(call)
        return shaped(bare_values(self._producer.completions(call)), call.is_batch, call.options)

    @overload
    def run(self, prompt: Prompt, **options: Unpack[CallOptions]) -> Completion[_T]: ...
    @overload
    def run(
        self, prompt: Iterable[Prompt], **options: Unpack[CallOptions]
    ) -> list[Completion[_T]]: ...
    @overload
    def run(self, prompt: Prompts, **options: Unpack[AllOptions]) -> Any: ...
    def run(self, prompt: Prompts, **options: Any) -> Any:
        """The `Completion`. In a batch or among samples, a failed one has its `error` set."""
        call = self._call(prompt, options)
        return shaped(self._producer.completions(call), call.is_batch, call.options)

    @overload
    async def arun(self, prompt: Prompt, **options: Unpack[CallOptions]) -> Completion[_T]: ...
    @overload
    async def arun(
        self, prompt: Iterable[Prompt], **options: Unpack[CallOptions]
    ) -> list[Completion[_T]]: ...
    @overload
    async def arun(self, prompt: Prompts, **options: Unpack[AllOptions]) -> Any: ...
    async def arun(self, prompt: Prompts, **options: Any) -> Any:
        """`run`, for asyncio. Cancelling it frees its rows."""
        return await in_thread(lambda: self.run(prompt, **options))

    def stream(self, prompt: Prompts, **options: Unpack[AllOptions]) -> Stream:
        """`Chunk`s as they are generated. Those of several outputs come interleaved."""
        settings = self._defaults.for_stream(options)
        return self._producer.stream(Call(*split_batch(prompt), settings))

    def astream(
        self, prompt: Prompts, **options: Unpack[AllOptions]
    ) -> AsyncGenerator[Chunk, None]:
        """`stream`, for `async for`. The model runs on another thread."""
        return in_background(self.stream(prompt, **options))

    @overload
    def probabilities(self, prompt: Prompt, **options: Unpack[CallOptions]) -> dict[_T, float]: ...
    @overload
    def probabilities(
        self, prompt: Iterable[Prompt], **options: Unpack[CallOptions]
    ) -> list[dict[_T, float]]: ...
    def probabilities(self, prompt: Prompts, **options: Any) -> Any:
        """For a choice, `{option: probability}`, normalized over the options.

        An option is scored as a whole, in the spelling and the tokens that are natural after the
        prompt. An end token is scored only for an option that another one starts with.
        """
        if self.grammar is None or (choices := self.grammar.reader.choices()) is None:
            raise OptionError(
                "probabilities needs a choice: use generate.choice, a Literal or an Enum"
            )
        call = self._call(prompt, options)
        values = [self.grammar.reader.value(choice, ()) for choice in choices]
        results = [
            dict(zip(values, shares, strict=True)) for shares in self._producer.probabilities(call)
        ]
        return results if call.is_batch else results[0]

    def __repr__(self) -> str:
        return f"<Generator of {self.grammar or 'free text'} on {self.model!r}>"

    def _call(self, prompt: Prompts, options: Mapping[str, Any]) -> Call:
        return Call(*split_batch(prompt), self._defaults.updated(options))

    def _check_all(self, call: Call) -> None:
        for place, prompt in enumerate(call.prompts):
            try:
                self._producer.check(prompt, call.options)
            except FormcastError as error:
                error.args = (f"prompt {place}: {error}",)
                raise


def shaped(results: list[Any], batch: bool, options: Options) -> Any:
    """The results of all rows, in a list for a batch and in lists of their samples."""
    if (samples := options.samples) is not None:
        results = [results[start : start + samples] for start in range(0, len(results), samples)]
    return results if batch else results[0]
