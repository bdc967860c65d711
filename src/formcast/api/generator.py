"""`Generator`: a model and an output type, ready for prompts."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator, Sequence
from collections.abc import Generator as Closable
from contextlib import closing
from typing import Any

from formcast.api.call import events_of, searches_from
from formcast.api.completion import Chunk, bare_values
from formcast.api.model import Model
from formcast.api.options import Options
from formcast.api.prompts import Prompt, Prompts, split_batch
from formcast.api.request_builder import RequestBuilder
from formcast.api.streams import Stream, chunks, in_background, stream_options
from formcast.engine.strategies.sample import Event, Refused, SequenceGroup
from formcast.engine.strategies.score import option_probabilities
from formcast.errors import FormcastError, OptionError
from formcast.ir import Grammar
from formcast.sampling.rng import RngKey, seeds_for


class Generator:
    """Generates values of `output_type`, or free text. `defaults` are options for every call.

    A prompt is a `str` or a list of chat messages. A list of prompts gives a list of results in
    the same order, and `samples=n` makes each result a list of n. A generator keeps no state
    between calls, and may be shared between threads.
    """

    def __init__(self, model: Model, output_type: Any = None, **defaults: Any) -> None:
        if not isinstance(model, Model):
            raise OptionError(
                f"the first argument must be a Formcast model, not {type(model).__name__}\n"
                "Load one with models.transformers(name), or wrap your own with "
                "models.transformers(model, tokenizer=tokenizer)"
            )
        self.model = model
        self._defaults = Options().updated(defaults)
        self._target = RequestBuilder(model, output_type)

    @property
    def grammar(self) -> Grammar | None:
        """What the output follows; `None` for free text."""
        return self._target.grammar

    def __call__(self, prompt: Prompts, **options: Any) -> Any:
        """The value. Any output that fails raises; a prompt that cannot work does so at once."""
        prompts, batch = split_batch(prompt)
        settings = self._defaults.updated(options)
        if batch:
            self._check_all(prompts, settings)
        values = bare_values(self._completions(prompts, batch, settings))
        return _shaped(values, batch, settings)

    def run(self, prompt: Prompts, **options: Any) -> Any:
        """The `Completion`. Where there are several, one that failed raises only for its value."""
        prompts, batch = split_batch(prompt)
        settings = self._defaults.updated(options)
        return _shaped(self._completions(prompts, batch, settings), batch, settings)

    def stream(self, prompt: Prompts, **options: Any) -> Stream:
        """`Chunk`s as they are generated. Those of several outputs come interleaved."""
        settings = stream_options(self._defaults, options)
        return chunks(self._events(*split_batch(prompt), settings), self._target)

    def astream(self, prompt: Prompts, **options: Any) -> AsyncGenerator[Chunk, None]:
        """`stream`, for `async for`. The model runs on another thread."""
        return in_background(self.stream(prompt, **options))

    def probabilities(self, prompt: Prompts, **options: Any) -> Any:
        """For a choice, `{option: probability}`, normalized over the options.

        An option is scored as a whole, in the spelling and the tokens that are natural after the
        prompt. An end token is scored only for an option that another one starts with.
        """
        choices = self._target.reader.choices()
        if choices is None:
            raise OptionError(
                "probabilities needs a choice: use generate.choice, a Literal or an Enum"
            )
        prompts, batch = split_batch(prompt)
        settings = self._defaults.updated(options)
        values = [self._target.reader.value(choice, ()) for choice in choices]
        results = []
        for context in map(self._target.context, prompts):
            shares = option_probabilities(choices, context, self._target, self.model, settings)
            results.append(dict(zip(values, shares, strict=True)))
        return results if batch else results[0]

    def __repr__(self) -> str:
        return f"<Generator of {self.grammar or 'free text'} on {self.model!r}>"

    def _check_all(self, prompts: Sequence[Prompt], options: Options) -> None:
        for place, prompt in enumerate(prompts):
            try:
                self._target.start(self._target.context(prompt), options)
            except FormcastError as error:
                error.args = (f"prompt {place}: {error}",)
                raise

    def _completions(self, prompts: list[Prompt], batch: bool, options: Options) -> list[Any]:
        with closing(self._events(prompts, batch, options)) as events:
            done = {event.number: event.completion for event in events if event.completion}
        return [done[index] for index in range(len(done))]

    def _events(
        self, prompts: list[Prompt], batch: bool, options: Options
    ) -> Closable[Event, None, None]:
        """Not a generator itself, so that bad input raises at the call and not at first use."""
        if options.on_limit == "pause":
            raise OptionError('on_limit="pause" needs somewhere to resume: use model.session()')
        seeds = seeds_for(options, len(prompts))
        if batch:
            searches = self._each(prompts, seeds, options)
        else:
            searches = self._searches(prompts[0], seeds[0], 0, options)
        outputs = len(prompts) * (options.samples or 1)
        alone = not batch and options.samples is None
        return events_of(searches, outputs, self.model, options, alone=alone)

    def _each(
        self, prompts: list[Prompt], seeds: Sequence[int], options: Options
    ) -> Iterator[SequenceGroup]:
        samples = options.samples or 1
        for place, (prompt, seed) in enumerate(zip(prompts, seeds, strict=True)):
            first = place * samples
            try:
                searches = self._searches(prompt, seed, first, options)
            except FormcastError as error:
                searches = iter([Refused(first + sample, error) for sample in range(samples)])
            yield from searches

    def _searches(
        self, prompt: Prompt, seed: int, first: int, options: Options
    ) -> Iterator[SequenceGroup]:
        row = self._target.start(self._target.context(prompt), options)
        row.dice = RngKey(seed)
        return searches_from(row, first, self._target, self.model)


def _shaped(results: list[Any], batch: bool, options: Options) -> Any:
    if (samples := options.samples) is not None:
        results = [results[start : start + samples] for start in range(0, len(results), samples)]
    return results if batch else results[0]
