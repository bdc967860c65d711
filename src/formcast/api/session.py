"""`Session`: a text that grows call by call, and keeps its key-value cache in between."""

from __future__ import annotations

import weakref
from collections.abc import AsyncGenerator, Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from formcast.api.call import events_of, searches_from
from formcast.api.completion import Chunk, Completion, bare_values
from formcast.api.model import Model
from formcast.api.options import Options
from formcast.api.prompts import Prompt, checked_prompt
from formcast.api.request_builder import RequestBuilder
from formcast.api.session_state import SessionState
from formcast.api.streams import Stream, chunks, in_background, stream_options
from formcast.engine.cache import CacheHandle
from formcast.engine.sequence import Row
from formcast.engine.strategies.sample import Event
from formcast.errors import OptionError
from formcast.sampling.rng import KeptSeed, RngKey, seed_to_keep


class _Output(NamedTuple):
    """A row, and the story that it goes on from."""

    story: SessionState
    target: RequestBuilder
    start: Row
    """The row before its first token."""
    row: Row
    seed: KeptSeed | None


class Session:
    """Each call costs only its new tokens. One that fails leaves the session as it was.

    Calls take a `Generator`'s options, but for `samples`. Use a session from one thread at a time;
    its forks are independent of it.
    """

    _stream: weakref.ref[Stream] | None
    _seed: KeptSeed | None

    def __init__(self, model: Model, prompt: Prompt = "") -> None:
        self.model = model
        self._story = SessionState.of(model, checked_prompt(prompt))
        self._story.context.room(model.backend)
        self._paused: _Output | None = None
        self._hold(CacheHandle(pinned=True))

    @property
    def text(self) -> str:
        """The prompt, and all that has been generated and appended."""
        return self._story.text

    def generate(self, output_type: Any = None, **options: Any) -> Any:
        """Generates a value of `output_type`, or free text, and adds it to the session."""
        output = self._start(output_type, Options().updated(options))
        with self._undone_on_failure():
            completion = self._finish(output)
            if completion.finish_reason != "length":
                return bare_values([completion])[0]
        # A pause stays in the session even if it has no value yet: the error says to resume it.
        return completion.value

    def run(self, output_type: Any = None, **options: Any) -> Completion:
        """As `generate`, giving the `Completion`."""
        output = self._start(output_type, Options().updated(options))
        with self._undone_on_failure():
            return self._finish(output)

    def stream(self, output_type: Any = None, **options: Any) -> Stream:
        """As `generate`, in `Chunk`s. If it is left early, the session keeps the text so far."""
        output = self._start(output_type, stream_options(Options(), options))
        stream = chunks(self._live_events(output), output.target)
        self._stream = weakref.ref(stream)
        return stream

    def astream(self, output_type: Any = None, **options: Any) -> AsyncGenerator[Chunk, None]:
        """`stream`, for `async for`. The model runs on another thread."""
        return in_background(self.stream(output_type, **options))

    def resume(self, **options: Any) -> Completion:
        """Goes on with the output that last ran out of tokens, with the options that it had.

        The `Completion` holds the whole output, and the usage of this call. Without `max_tokens`,
        the output is finished.
        """
        self._close_stream()
        if self._paused is None:
            raise OptionError(
                'there is nothing to resume: the last call must end with finish_reason "length", '
                'as run(..., on_limit="pause") can'
            )
        story, target, start, paused, _ = self._paused
        settings = _checked(paused.options.updated(_resuming(paused.options, options)))
        row = target.resume(paused, settings, self._lease)
        row.resumable = self._can_follow(row)
        if settings.retries:
            whole = replace(settings, max_tokens=row.limit, min_tokens=start.least)
            row.restart = target.resume(start, whole, self._lease)
            row.restart.resumable = row.resumable
        with self._undone_on_failure():
            return self._finish(_Output(story, target, start, row, self._seeded(row)))

    def append(self, more: Prompt) -> None:
        """Adds text as it is or, in a chat, ends the model's turn and adds messages."""
        more = checked_prompt(more, "what is appended")
        self._close_stream()
        story = self._story
        story = story.with_text(more) if isinstance(more, str) else story.with_messages(more)
        if story is not self._story:
            story.context.room(self.model.backend)
            self._story, self._paused = story, None

    def fork(self) -> Session:
        """An independent session with the same text, cache and paused output, and its own dice."""
        twin = Session.__new__(Session)
        twin.model, twin._story, twin._paused = self.model, self._story, self._paused
        twin._hold(self.model._slots.fork(self._lease, pinned=True))
        if self._seed is not None and self._seed.given:
            twin._seed = KeptSeed(self._seed.branch(next(self._forks)).value)
        return twin

    __copy__ = fork

    def __deepcopy__(self, memo: dict[int, Any]) -> Session:
        """A fork: all that it shares is immutable, but for the model."""
        return self.fork()

    def close(self) -> None:
        """Frees the cache now, and not with the session. A later call computes it again."""
        self._close_stream()
        self.model._slots.release(self._lease)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session of {len(self._story.context.tokens):,} tokens: {self.text[-40:]!r}>"

    def _hold(self, lease: CacheHandle) -> None:
        self._lease = lease
        self._seed = None
        self._forks = count(1)
        self._stream = None
        weakref.finalize(self, self.model._slots.release, lease).atexit = False

    def _close_stream(self) -> None:
        if self._stream is not None and (stream := self._stream()) is not None:
            stream.close()

    def _seeded(self, row: Row) -> KeptSeed | None:
        """Gives `row` its seed, which the session keeps if the call succeeds."""
        seed = seed_to_keep(self._seed, row.options)
        if seed is not None:
            row.dice = row.dice._replace(seed=seed.value)
        return seed

    def _can_follow(self, row: Row) -> bool:
        """Whether another call can go on once `row` has spent its budget."""
        has_room = row.start + row.limit < self.model.backend.context_length
        return has_room and row.options.on_limit != "raise"

    def _start(self, output_type: Any, options: Options) -> _Output:
        self._close_stream()
        target = RequestBuilder(self.model, output_type)
        story = self._story.with_tools(target.reader.tools())
        if target.grammar is not None:
            story = replace(story, overhang=None)
        overhang = story.overhang
        row = target.start(overhang.context if overhang else story.context, _checked(options))
        if overhang:
            row.transcript.add(overhang.data)
        row.lease, row.dice = self._lease, RngKey(0, start=story.generated)
        row.resumable = self._can_follow(row)
        return _Output(story, target, row, row, self._seeded(row))

    def _finish(self, output: _Output) -> Completion:
        with closing(self._events(output, live=False)) as events:
            [completion] = [event.completion for event in events if event.completion]
        return completion

    def _live_events(self, output: _Output) -> Generator[Event, None, None]:
        with self._undone_on_failure():
            yield from self._events(output, live=True)

    def _events(self, output: _Output, *, live: bool) -> Generator[Event, None, None]:
        story, target, _, first, seed = output
        self._seed = seed
        searches = searches_from(first, 0, target, self.model)
        with closing(events_of(searches, 1, self.model, first.options, alone=True)) as events:
            for event in events:
                row = event.row
                assert row is not None
                if live or row.finish:
                    self._story = story.with_output(row)
                    self._paused = output._replace(row=row) if row.finish == "length" else None
                yield event

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        story, paused, seed = self._story, self._paused, self._seed
        try:
            yield
        except Exception:
            self._story, self._paused = story, paused
            # With the same seed, the next call would only draw the failed text again.
            self._seed = None if seed is None else seed.branch(0)
            raise


def _checked(options: Options) -> Options:
    if options.samples is not None:
        raise OptionError("a session holds one text: leave out samples, and fork() it for each")
    return options


def _resuming(before: Options, given: Mapping[str, Any]) -> dict[str, Any]:
    """A resumed output keeps its options, but for its budget."""
    on_limit = before.on_limit if given.get("max_tokens") else "close"
    if given.get("logprobs") and not before.logprobs:
        raise OptionError("the paused output has no logprobs so far: ask for them from its start")
    return {"max_tokens": None, "min_tokens": None, "on_limit": on_limit, **given}
