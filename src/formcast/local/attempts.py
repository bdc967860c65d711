"""Runs a call's requests on the engine, and tries again where validators reject a text."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import NamedTuple, TypeAlias

from formcast.api.completion import Completion, warn_if_empty
from formcast.api.corrections import correction
from formcast.api.events import Event
from formcast.api.options import Options
from formcast.api.progress import shows_progress, with_progress
from formcast.engine.request import Output, Usage
from formcast.errors import BudgetError, FormcastError, OutputError
from formcast.local.loaded_model import LoadedModel
from formcast.local.output_parser import completion_of
from formcast.local.request_builder import PreparedRequest
from formcast.local.window import RequestWindow


@dataclass(frozen=True, slots=True)
class EngineEvent(Event):
    """An event with the request and the output behind it, unless the output could not start."""

    prepared: PreparedRequest | None = None
    output: Output | None = None


Events: TypeAlias = Generator[EngineEvent, None, None]


class Attempt(NamedTuple):
    """One try at output `number`. With beams, it gives all samples, numbered from `number` on."""

    number: int
    prepared: PreparedRequest
    spent: Usage | None = None
    """The cost of the earlier attempts at this output."""


class FailedStart(NamedTuple):
    """An output that cannot start, in a batch whose other outputs can."""

    number: int
    error: FormcastError


def attempts_at(prepared: PreparedRequest, first: int) -> Iterator[Attempt]:
    """The attempts for one prompt, whose outputs are numbered from `first`."""
    samples = 1 if prepared.options.beams > 1 else prepared.options.samples or 1
    for sample in range(samples):
        key = prepared.request.key._replace(sample=sample)
        yield Attempt(first + sample, prepared.changed(key=key))


def events_of(
    model: LoadedModel,
    attempts: Iterator[Attempt | FailedStart],
    outputs: int,
    options: Options,
    *,
    alone: bool,
    streamed: bool,
) -> Events:
    """Runs the attempts. If the call's output is `alone`, its error is raised."""
    streamed = streamed or shows_progress(options.progress)
    with (
        closing(_served(model, attempts, options, streamed)) as served,
        closing(with_progress(served, outputs, options.progress)) as events,
    ):
        for event in events:
            completion = event.completion
            if completion is not None and event.prepared and event.prepared.lacks_template:
                warn_if_empty(completion)
            # An output that the caller paused or stopped may lack a value, and has not failed.
            if alone and completion is not None and completion.error is not None:
                paused = completion.finish_reason == "length" and options.on_limit == "pause"
                if not paused and completion.finish_reason != "stop":
                    raise completion.error
            yield event


def _served(
    model: LoadedModel, waiting: Iterator[Attempt | FailedStart], options: Options, streamed: bool
) -> Events:
    """Runs at most a batch of `waiting` at a time, so that memory does not grow with them."""
    most = max(options.batch_size // options.beams, 1)
    window: RequestWindow[Attempt] = RequestWindow(model)

    def start(attempt: Attempt) -> None:
        window.add(replace(attempt.prepared.request, streamed=streamed), attempt)

    with closing(window):
        while True:
            while len(window) < most and (attempt := next(waiting, None)):
                if isinstance(attempt, FailedStart):
                    yield EngineEvent(attempt.number, Completion("", "error", error=attempt.error))
                else:
                    start(attempt)
            if not window:
                return
            for attempt, update in window.read():
                if not update.finished:
                    output = update.outputs[0]
                    yield EngineEvent(attempt.number, None, output.length, attempt.prepared, output)
                    continue
                events = _final_events(attempt, update.outputs)
                if retry := _retry(attempt, events[0]):
                    start(retry)
                else:
                    yield from events


def _final_events(attempt: Attempt, outputs: Iterable[Output]) -> list[EngineEvent]:
    """The last event of each output. Beams put rejected texts last, and repeat if they are few."""
    prepared, options = attempt.prepared, attempt.prepared.options
    outputs = [_with_earlier_usage(output, attempt.spent) for output in outputs]
    results = [(completion_of(prepared, output), output) for output in outputs]
    # A text that ran out of budget keeps its rank. Otherwise a shorter, less likely text would be
    # returned as the best.
    results.sort(key=lambda result: not isinstance(result[0].error, BudgetError | None))
    chosen = islice(cycle(results), (options.samples or 1) if options.beams > 1 else 1)
    return [
        EngineEvent(number, completion, output.length, prepared, output)
        for number, (completion, output) in enumerate(chosen, attempt.number)
    ]


def _retry(attempt: Attempt, last: Event) -> Attempt | None:
    prepared, completion = attempt.prepared, last.completion
    request = prepared.restart or prepared.request
    if completion is None or not isinstance(completion.error, OutputError):
        return None
    if request.beams > 1 or request.key.attempt >= (prepared.options.retries or 0):
        return None
    key = request.key._replace(attempt=request.key.attempt + 1)
    if prepared.followed_by is not None:
        reply = (completion.message or {}).get("content") or completion.text
        # Where the context has no room for the correction, the model just tries again.
        with suppress(FormcastError):
            corrected = prepared.followed_by(correction(reply, completion.error))
            prepared = corrected._replace(followed_by=prepared.followed_by)
            request = prepared.request
    # A greedy retry might only give the rejected text again.
    sampling = replace(request.sampling, temperature=request.sampling.temperature or 1.0)
    request = replace(request, sampling=sampling, key=key, choices=())
    return Attempt(
        attempt.number, prepared._replace(request=request, restart=None), completion.usage
    )


def _with_earlier_usage(output: Output, spent: Usage | None) -> Output:
    if spent is None:
        return output
    usage = replace(
        output.usage,
        prompt_tokens=spent.prompt_tokens,
        cached_tokens=spent.cached_tokens,
        forward_passes=spent.forward_passes + output.usage.forward_passes,
        cut_passes=spent.cut_passes + output.usage.cut_passes,
    )
    return replace(output, usage=usage)
