"""`Session`: a text that grows call by call, and keeps its key-value cache in between."""

from __future__ import annotations

import weakref
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar, Unpack, overload

from formcast.api.asynchronous import in_background
from formcast.api.completion import Chunk, Completion, Stream, bare_values
from formcast.api.events import completions_in
from formcast.api.options import CallOptions, Options
from formcast.api.prompts import Prompt, checked_prompt
from formcast.api.seeds import derived_seed, seeds_for
from formcast.engine.cache import CacheHandle
from formcast.engine.request import Output
from formcast.errors import OptionError
from formcast.local.attempts import Events, attempts_at, events_of
from formcast.local.loaded_model import LoadedModel
from formcast.local.request_builder import PreparedRequest, RequestBuilder
from formcast.local.session_state import SessionState
from formcast.local.streams import chunks
from formcast.sampling import RngKey

_T = TypeVar("_T")


class _Seed(NamedTuple):
    """A session keeps its seed from call to call, so that ten short calls draw as one long one."""

    value: int
    rng: object = None
    given: bool = True
    """Whether it comes from a `seed` or an `rng`, and not from torch's global generator."""


class _Turn(NamedTuple):
    """One output of the session, over all the calls that write it."""

    before: SessionState
    builder: RequestBuilder
    first: PreparedRequest
    """The request that began it."""
    latest: PreparedRequest
    seed: _Seed | None
    output: Output | None = None


class Session:
    """Each call costs only its new tokens. One that fails leaves the session as it was.

    Calls take a `Generator`'s options except `samples`. Use a session from one thread at a time.
    Its forks are independent of it.
    """

    _stream: weakref.ref[Stream] | None
    _seed: _Seed | None

    def __init__(self, model: LoadedModel, prompt: Prompt = "") -> None:
        self.model = model
        state = SessionState.of(model, checked_prompt(prompt))
        state.context.tokens_left(model)
        self._latest: SessionState | _Turn = state
        """The state, or the turn that leads to it. A stream stores turns, which cost nothing."""
        self._paused: _Turn | None = None
        self._hold_cache()

    @property
    def text(self) -> str:
        """The prompt, and all that has been generated and appended."""
        return self._state.text

    @overload
    def generate(self, output_type: None = None, **options: Unpack[CallOptions]) -> str: ...
    @overload
    def generate(self, output_type: type[_T], **options: Unpack[CallOptions]) -> _T: ...
    @overload
    def generate(self, output_type: object, **options: Unpack[CallOptions]) -> Any: ...
    def generate(self, output_type: object = None, **options: Any) -> Any:
        """Generates a value of `output_type`, or free text, and adds it to the session."""
        turn = self._start(output_type, Options().updated(options))
        with self._undone_on_failure():
            completion = self._finish(turn)
            if completion.finish_reason != "length":
                return bare_values([completion])[0]
        # A pause stays in the session even if it has no value yet: the error says to resume it.
        return completion.value

    @overload
    def run(self, output_type: type[_T], **options: Unpack[CallOptions]) -> Completion[_T]: ...
    @overload
    def run(self, output_type: object = None, **options: Unpack[CallOptions]) -> Completion: ...
    def run(self, output_type: object = None, **options: Any) -> Completion:
        """As `generate`, giving the `Completion`."""
        turn = self._start(output_type, Options().updated(options))
        with self._undone_on_failure():
            return self._finish(turn)

    def stream(self, output_type: object = None, **options: Unpack[CallOptions]) -> Stream:
        """As `generate`, in `Chunk`s. If it is left early, the session keeps the text so far."""
        turn = self._start(output_type, Options().for_stream(options))
        stream = chunks(self._live_events(turn))
        self._stream = weakref.ref(stream)
        return stream

    def astream(
        self, output_type: object = None, **options: Unpack[CallOptions]
    ) -> AsyncGenerator[Chunk, None]:
        """`stream`, for `async for`. The model runs on another thread."""
        return in_background(self.stream(output_type, **options))

    def resume(self, **options: Unpack[CallOptions]) -> Completion:
        """Goes on with the output that last ran out of tokens, with the options that it had.

        The `Completion` holds the whole output, and the usage of this call. Without `max_tokens`,
        the output is finished.
        """
        self._close_stream()
        if (turn := self._paused) is None or turn.output is None:
            raise OptionError(
                'there is nothing to resume: the last call must end with finish_reason "length", '
                'as run(..., on_limit="pause") can'
            )
        before = turn.latest.options
        settings = _checked(before.updated(_resuming(before, options)))
        prepared = turn.builder.resume(turn.latest, turn.output, settings)
        if settings.retries:
            first = turn.first.request
            most, least = prepared.request.budget.most, first.budget.least
            whole = replace(settings, max_tokens=most, min_tokens=least)
            restart = turn.builder.resume(turn.first, first.start, whole).request
            prepared = prepared._replace(restart=restart)
        latest, seed = self._in_session(prepared, prepared.request.key)
        with self._undone_on_failure():
            return self._finish(turn._replace(latest=latest, seed=seed))

    def append(self, more: Prompt) -> None:
        """Adds text as it is or, in a chat, ends the model's turn and adds messages."""
        more = checked_prompt(more, "what is appended")
        self._close_stream()
        old = self._state
        state = old.with_text(more) if isinstance(more, str) else old.with_messages(more)
        if state is not old:
            state.context.tokens_left(self.model)
            self._latest, self._paused = state, None

    def fork(self) -> Session:
        """An independent session with the same text, cache and paused output, and its own draws."""
        other = Session.__new__(Session)
        other.model, other._latest, other._paused = self.model, self._state, self._paused
        other._hold_cache()
        runner = self.model.runner
        runner.submit(partial(runner.engine.cache.fork, self._cache, other._cache))
        if self._seed is not None and self._seed.given:
            other._seed = _Seed(derived_seed(self._seed.value, next(self._forks)))
        return other

    __copy__ = fork

    def __deepcopy__(self, memo: dict[int, Any]) -> Session:
        """A fork. It shares the model, and otherwise only immutable data."""
        return self.fork()

    def close(self) -> None:
        """Frees the cache now, and not with the session. A later call computes it again."""
        self._close_stream()
        self.model.runner.submit(self._release, wait=True)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Session of {len(self._state.context.tokens):,} tokens: {self.text[-40:]!r}>"

    @property
    def _state(self) -> SessionState:
        if isinstance(turn := self._latest, SessionState):
            return turn
        assert turn.output is not None
        self._latest = state = turn.before.with_output(turn.latest, turn.output)
        return state

    def _hold_cache(self) -> None:
        runner = self.model.runner
        self._cache = CacheHandle()
        self._release = partial(runner.engine.cache.release, self._cache)
        self._seed = None
        self._forks = count(1)
        self._stream = None
        weakref.finalize(self, runner.submit, self._release).atexit = False

    def _close_stream(self) -> None:
        if self._stream is not None and (stream := self._stream()) is not None:
            stream.close()

    def _in_session(
        self, prepared: PreparedRequest, key: RngKey
    ) -> tuple[PreparedRequest, _Seed | None]:
        """The request with this session's cache and seed; and that seed, to keep on success."""
        seed = _next_seed(self._seed, prepared.options)
        if seed is not None:
            key = key._replace(seed=seed.value)
        budget = prepared.request.budget
        has_room = len(prepared.request.prompt.tokens) + budget.most < self.model.context_length
        budget = budget._replace(resumable=has_room and budget.on_limit != "raise")
        return prepared.changed(key=key, cache=self._cache, budget=budget), seed

    def _start(self, output_type: object, options: Options) -> _Turn:
        self._close_stream()
        builder = RequestBuilder(self.model, output_type)
        state = self._state.for_call(builder.reader, options.chat_template_kwargs)
        if builder.grammar is not None:
            state = replace(state, withheld=None)
        withheld = state.withheld
        prepared = builder.build(withheld.context if withheld else state.context, _checked(options))
        if withheld:
            start, stops = prepared.request.start, prepared.request.stops
            detokenizer = start.detokenizer.after(withheld.data, stops)
            prepared = prepared.changed(start=replace(start, detokenizer=detokenizer))
        prepared, seed = self._in_session(prepared, RngKey(position=state.generated))
        return _Turn(state, builder, prepared, prepared, seed)

    def _finish(self, turn: _Turn) -> Completion:
        [completion] = completions_in(self._events(turn, live=False))
        return completion

    def _live_events(self, turn: _Turn) -> Events:
        with self._undone_on_failure():
            yield from self._events(turn, live=True)

    def _events(self, turn: _Turn, *, live: bool) -> Events:
        self._seed = turn.seed
        attempts, options = attempts_at(turn.latest, 0), turn.latest.options
        events = events_of(self.model, attempts, 1, options, alone=True, streamed=live)
        with closing(events):
            for event in events:
                if event.prepared and event.output and (live or event.completion):
                    self._latest = now = turn._replace(latest=event.prepared, output=event.output)
                    self._paused = now if event.output.finish == "length" else None
                yield event

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        latest, paused, seed = self._latest, self._paused, self._seed
        try:
            yield
        except Exception:
            self._latest, self._paused = latest, paused
            # With the same seed, the next call would only draw the failed text again.
            self._seed = None if seed is None else seed._replace(value=derived_seed(seed.value, 0))
            raise


def _next_seed(kept: _Seed | None, options: Options) -> _Seed | None:
    """The seed for a call, given the session's so far. `None` while no call has needed one."""
    if options.seed is None:
        same_source = kept is not None and options.rng in (None, kept.rng)
        if same_source or not options.random:
            return kept
    [value] = seeds_for(options, 1)
    return _Seed(value, options.rng, given=options.seed is not None or options.rng is not None)


def _checked(options: Options) -> Options:
    if options.samples is not None:
        raise OptionError("a session holds one text: leave out samples, and fork() it for each")
    return options


def _resuming(before: Options, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that change when an output is resumed: its budget, and those `given`."""
    finishes = before.on_limit == "pause" and not given.get("max_tokens")
    on_limit = None if finishes else before.on_limit
    if (given.get("logprobs") or given.get("top_logprobs")) and not before.recorded:
        raise OptionError("the paused output has no logprobs so far: ask for them from its start")
    return {"max_tokens": None, "min_tokens": None, "on_limit": on_limit, **given}
