"""A loaded model at work: on prompts as they are given, or on texts through a `Task`."""

import asyncio
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import redirect_stdout
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, cast

from formcast.cli import settings as loading
from formcast.cli.settings import RunSettings, can_see
from formcast.cli.tasks.source import TaskSource, task_input
from formcast.ir import Grammar
from formcast.masks import Matcher
from formcast.outputs.quotes import has_quotes

if TYPE_CHECKING:
    from formcast import api
    from formcast.api import Chunk, Completion
    from formcast.models import AnyModel, Model
    from formcast.tasks import Task

Completions: TypeAlias = "Generator[Completion | None, None, None]"

_WINDOW = 256
"""Prompts held at once: enough to keep the model's batch full while short ones pass long ones."""
_BATCH_SIZE = 16


class Request(NamedTuple):
    text: str
    images: tuple[bytes, ...] = ()
    seed: int | None = None


class Runner(Protocol):
    can_see: bool
    """Whether a request may have images."""

    def complete(self, requests: Iterable[Request | None]) -> Completions:
        """Each request's completion, as soon as it and those before it are finished.

        Only a bounded number of requests is taken ahead. A `None` holds the place of a row that
        has failed already, and comes back as `None`.
        """


class PromptRunner:
    def __init__(self, model: "Model", grammar: Grammar, settings: RunSettings) -> None:
        from formcast import api

        self._generator = api.Generator(model, grammar, **settings.options(), progress=False)
        self._is_chat = model.backend.tokenizer.has_chat_template and not settings.raw
        self.can_see = self._is_chat and can_see(model)
        batch = settings.batch_size or _BATCH_SIZE
        # Images take far more memory than texts do.
        self._window = batch if self.can_see else max(_WINDOW, 4 * batch)

    def complete(self, requests: Iterable[Request | None]) -> Completions:
        waiting = iter(requests)
        while window := list(islice(waiting, self._window)):
            completions = self._in_order([request for request in window if request])
            for request in window:
                yield next(completions) if request else None

    def run(self, request: Request, show: Callable[[str], None]) -> "Completion":
        for chunk in self._chunks(self._prompt(request), request.seed):
            show(chunk.text)
        assert chunk.completion is not None
        return chunk.completion

    def _prompt(self, request: Request) -> Any:
        return _chat(request) if self._is_chat else request.text

    def _in_order(self, requests: list[Request]) -> Iterator["Completion"]:
        seeds = [request.seed for request in requests if request.seed is not None]
        early, due = {}, 0
        for chunk in self._chunks([*map(self._prompt, requests)], seeds or None):
            if chunk.completion is not None:
                early[chunk.index] = chunk.completion
            while due in early:
                yield early.pop(due)
                due += 1

    def _chunks(self, prompts: Any, seed: int | list[int] | None) -> Iterator["Chunk"]:
        """What a type's validators print is kept out of the results."""
        chunks = self._generator.stream(prompts, seed=seed)
        while True:
            with redirect_stdout(sys.stderr):
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk


class RemotePromptRunner:
    """It does not stream, since a stream could not ask again after an invalid reply."""

    can_see = True

    def __init__(self, model: "AnyModel", grammar: Grammar, settings: RunSettings) -> None:
        from formcast import api

        self._generator = api.Generator(model, grammar, **settings.options(), progress=False)
        self._batch = settings.batch_size or _BATCH_SIZE

    def complete(self, requests: Iterable[Request | None]) -> Completions:
        return _each_alone(self._generator, _chat, requests, self._batch)

    def run(self, request: Request, show: Callable[[str], None]) -> "Completion":
        with redirect_stdout(sys.stderr):
            completion: Completion = self._generator.run(_chat(request), seed=request.seed)
        return completion


class TaskRunner:
    """Each text is a call of its own. Calls that run at once share the model's passes."""

    def __init__(
        self, model: "AnyModel", grammar: Grammar, settings: RunSettings, source: TaskSource
    ) -> None:
        """Learns from the examples now, so that the rows' rate and the time left are true."""
        self._task = source.make(model, grammar, settings)
        with redirect_stdout(sys.stderr):
            self._task.fit()
        # A saved task has options of its own, and those of the command take their place.
        self._options: dict[str, Any] = settings.options() | {"samples": None, "progress": False}
        self._batch = settings.batch_size or _BATCH_SIZE
        self.can_see = can_see(model)

    def complete(self, requests: Iterable[Request | None]) -> Completions:
        return _each_alone(
            self._task,
            lambda it: task_input(it.text, it.images),
            requests,
            self._batch,
            **self._options,
        )

    def run(self, request: Request) -> "Completion":
        with redirect_stdout(sys.stderr):
            source = task_input(request.text, request.images)
            seed: dict[str, Any] = {} if request.seed is None else {"seed": request.seed}
            completion: Completion = self._task.run(source, **self._options, **seed)
        return completion


def prompt_runner(
    model: "AnyModel", grammar: Grammar, settings: RunSettings
) -> PromptRunner | RemotePromptRunner:
    from formcast.models import Model

    if isinstance(model, Model):
        return PromptRunner(model, grammar, settings)
    return RemotePromptRunner(model, grammar, settings)


def _chat(request: Request) -> list[dict[str, Any]]:
    content: Any = request.text
    if request.images:
        content = [{"type": "image", "image": image} for image in request.images]
        content.append({"type": "text", "text": request.text})
    return [{"role": "user", "content": content}]


def _each_alone(
    solver: "Task[Any] | api.Generator[Any]",
    input_of: Callable[[Request], Any],
    requests: Iterable[Request | None],
    at_once: int,
    **options: Any,
) -> Completions:
    """Makes a call of its own for each request."""
    running = asyncio.Semaphore(at_once)

    async def answer(request: Request | None) -> "Completion | None":
        if request is None:
            return None
        # In a list, an input that fails gives a completion with the error, and does not raise.
        inputs: Any = [input_of(request)]
        seed: dict[str, Any] = {} if request.seed is None else {"seed": [request.seed]}
        async with running:
            completions: Any = await solver.arun(inputs, **options, **seed)
        return cast("Completion", completions[0])

    def start(request: Request | None) -> "asyncio.Task[Completion | None]":
        call = runner.get_loop().create_task(answer(request))
        # When a server is down all calls fail, and asyncio would log each error that is not read.
        call.add_done_callback(lambda done: done.cancelled() or done.exception())
        return call

    # Leaving the runner cancels the calls under way, as after Ctrl-C.
    with asyncio.Runner() as runner:
        calls = map(start, requests)
        window = deque(islice(calls, 2 * at_once))
        while window:
            with redirect_stdout(sys.stderr):
                completion = runner.run(_result(window.popleft()))
            yield completion
            window.extend(islice(calls, 1))


async def _result(call: "asyncio.Task[Completion | None]") -> "Completion | None":
    return await call


def model_for(grammar: Grammar, settings: RunSettings) -> "AnyModel":
    from formcast.models import Model

    model = loading.load(settings)
    if isinstance(model, Model) and not has_quotes(grammar):
        # A budget that no output fits in is the job's fault, and not that of each row.
        Matcher(grammar, model.vocabulary, settings.max_tokens)
    return model
