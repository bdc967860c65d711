"""`Generator`: a model and an output type, ready for prompts."""

# To a type checker a `str` is also an iterable of prompts. The first overload that fits wins.
# mypy: disable-error-code="overload-overlap"

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Generic, Unpack, overload

from typing_extensions import TypeVar

from formcast.api.asynchronous import in_background, in_thread
from formcast.api.call import Attempt, Events, Refusal, attempts_at, events_of
from formcast.api.choices import probabilities
from formcast.api.completion import Chunk, Completion, bare_values
from formcast.api.loaded_model import check_model
from formcast.api.options import AllOptions, CallOptions, Options
from formcast.api.prompts import Prompt, Prompts, split_batch
from formcast.api.request_builder import PreparedRequest, RequestBuilder
from formcast.api.seeds import seeds_for
from formcast.api.streams import Stream, chunks, stream_options
from formcast.errors import FormcastError, OptionError
from formcast.ir import Grammar
from formcast.sampling import RngKey

if TYPE_CHECKING:
    from formcast.api.model import Model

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
        model: Model,
        output_type: None = None,
        **defaults: Unpack[CallOptions],
    ) -> None: ...
    @overload
    def __init__(
        self, model: Model, output_type: type[_T], **defaults: Unpack[CallOptions]
    ) -> None: ...
    @overload
    def __init__(
        self: Generator[Any],
        model: Model,
        output_type: object = None,
        **defaults: Unpack[AllOptions],
    ) -> None: ...
    def __init__(self, model: Model, output_type: object = None, **defaults: Any) -> None:
        check_model(model)
        self.model = model
        self._defaults = Options().updated(defaults)
        self._builder = RequestBuilder(model, output_type)

    @property
    def grammar(self) -> Grammar | None:
        """What the output follows; `None` for free text."""
        return self._builder.grammar

    @overload
    def __call__(self, prompt: Prompt, **options: Unpack[CallOptions]) -> _T: ...
    @overload
    def __call__(self, prompt: Iterable[Prompt], **options: Unpack[CallOptions]) -> list[_T]: ...
    @overload
    def __call__(self, prompt: Prompts, **options: Unpack[AllOptions]) -> Any: ...
    def __call__(self, prompt: Prompts, **options: Any) -> Any:
        """The value. Any output that fails raises; a prompt that cannot work does so at once."""
        prompts, batch = split_batch(prompt)
        settings = self._defaults.updated(options)
        if batch:
            self._check_all(prompts, settings)
        values = bare_values(self._completions(prompts, batch, settings))
        return shaped(values, batch, settings)

    @overload
    def run(self, prompt: Prompt, **options: Unpack[CallOptions]) -> Completion[_T]: ...
    @overload
    def run(
        self, prompt: Iterable[Prompt], **options: Unpack[CallOptions]
    ) -> list[Completion[_T]]: ...
    @overload
    def run(self, prompt: Prompts, **options: Unpack[AllOptions]) -> Any: ...
    def run(self, prompt: Prompts, **options: Any) -> Any:
        """The `Completion`. Where there are several, one that failed raises only for its value."""
        prompts, batch = split_batch(prompt)
        settings = self._defaults.updated(options)
        return shaped(self._completions(prompts, batch, settings), batch, settings)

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
        settings = stream_options(self._defaults, options)
        return chunks(self._events(*split_batch(prompt), settings, streamed=True))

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
        prompts, batch = split_batch(prompt)
        settings = self._defaults.updated(options)
        values = [self.grammar.reader.value(choice, ()) for choice in choices]
        contexts = (self._builder.context(it, settings).at_answer(self.model) for it in prompts)
        results = [
            dict(zip(values, shares, strict=True))
            for shares in probabilities(self.model, self.grammar, contexts, settings)
        ]
        return results if batch else results[0]

    def __repr__(self) -> str:
        return f"<Generator of {self.grammar or 'free text'} on {self.model!r}>"

    def _prepare(self, prompt: Prompt, options: Options, seed: int = 0) -> PreparedRequest:
        context = self._builder.context(prompt, options)
        return self._builder.build(context, options).changed(key=RngKey(seed))

    def _check_all(self, prompts: Sequence[Prompt], options: Options) -> None:
        for place, prompt in enumerate(prompts):
            try:
                self._prepare(prompt, options)
            except FormcastError as error:
                error.args = (f"prompt {place}: {error}",)
                raise

    def _completions(self, prompts: list[Prompt], batch: bool, options: Options) -> list[Any]:
        with closing(self._events(prompts, batch, options, streamed=False)) as events:
            done = {event.number: event.completion for event in events if event.completion}
        return [done[index] for index in range(len(done))]

    def _events(
        self, prompts: list[Prompt], batch: bool, options: Options, *, streamed: bool
    ) -> Events:
        """Not a generator itself, so that bad input raises at the call and not at first use."""
        if options.on_limit == "pause":
            raise OptionError('on_limit="pause" needs somewhere to resume: use model.session()')
        options.check_tokens(len(self.model.vocabulary))
        seeds = seeds_for(options, len(prompts))
        if batch:
            attempts = self._each(prompts, seeds, options)
        else:
            attempts = attempts_at(self._prepare(prompts[0], options, seeds[0]), 0)
        outputs = len(prompts) * (options.samples or 1)
        alone = not batch and options.samples is None
        return events_of(self.model, attempts, outputs, options, alone=alone, streamed=streamed)

    def _each(
        self, prompts: list[Prompt], seeds: Sequence[int], options: Options
    ) -> Iterator[Attempt | Refusal]:
        samples = options.samples or 1
        for place, (prompt, seed) in enumerate(zip(prompts, seeds, strict=True)):
            first = place * samples
            try:
                prepared = self._prepare(prompt, options, seed)
            except FormcastError as error:
                yield from [Refusal(first + sample, error) for sample in range(samples)]
            else:
                yield from attempts_at(prepared, first)


def shaped(results: list[Any], batch: bool, options: Options) -> Any:
    """The results of all rows, in a list for a batch and in lists of their samples."""
    if (samples := options.samples) is not None:
        results = [results[start : start + samples] for start in range(0, len(results), samples)]
    return results if batch else results[0]
