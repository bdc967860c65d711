"""Gives inputs to a loaded model, as prompts or through a `Task`, and yields their completions."""

import asyncio
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from formcast.cli.settings import RunSettings, can_see
from formcast.cli.tasks.source import TaskSource, task_input
from formcast.ir import Grammar

if TYPE_CHECKING:
    from formcast import api
    from formcast.api import Completion
    from formcast.models import AnyModel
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


def runner_for(
    model: "AnyModel",
    grammar: Grammar,
    settings: RunSettings,
    source: TaskSource | None,
    on_text: Callable[[str], None] = lambda text: None,
) -> Runner:
    """With no `source` of a task, each text is a prompt. A local model streams it to `on_text`."""
    from formcast import api
    from formcast.models import Model

    batch = settings.batch_size or _BATCH_SIZE
    options: dict[str, Any] = settings.options() | {"progress": False}
    if source is not None:
        # It learns now, or that time would spoil a job's estimate of the time left.
        task = source.make(model, grammar, settings).fit()
        # A saved task may have been given `samples`, and a row has one answer.
        options["samples"] = None
        return _CallRunner(task, _as_task_input, batch, can_see(model), options)
    generator = api.Generator(model, grammar, **options)
    if not isinstance(model, Model):
        # A stream could not ask the server again after an invalid reply.
        return _CallRunner(generator, _as_chat, batch, can_see=True)
    is_chat = model.backend.tokenizer.has_chat_template and not settings.raw
    has_vision = is_chat and can_see(model)
    # Images take far more memory than texts do.
    window = batch if has_vision else max(_WINDOW, 4 * batch)
    return _StreamRunner(generator, is_chat, window, has_vision, on_text)


@dataclass(slots=True)
class _StreamRunner:
    """Gives a local model a window of prompts as one call, and reads the results as they come."""

    generator: "api.Generator[Any]"
    is_chat: bool
    window: int
    can_see: bool
    on_text: Callable[[str], None]

    def complete(self, requests: Iterable[Request | None]) -> Completions:
        waiting = iter(requests)
        while window := list(islice(waiting, self.window)):
            completions = self._in_order([request for request in window if request])
            for request in window:
                yield next(completions) if request else None

    def _in_order(self, requests: list[Request]) -> Iterator["Completion"]:
        prompts: Any = [_as_chat(it) if self.is_chat else it.text for it in requests]
        seeds = [request.seed for request in requests if request.seed is not None]
        early, due = {}, 0
        for chunk in self.generator.stream(prompts, seed=seeds or None):
            self.on_text(chunk.text)
            if chunk.completion is not None:
                early[chunk.index] = chunk.completion
            while due in early:
                yield early.pop(due)
                due += 1


@dataclass(slots=True)
class _CallRunner:
    """Makes a call for each request. On a local model, concurrent calls share forward passes."""

    callee: "Task[Any] | api.Generator[Any]"
    input_of: Callable[[Request], Any]
    concurrency: int
    can_see: bool
    options: dict[str, Any] = field(default_factory=dict)

    def complete(self, requests: Iterable[Request | None]) -> Completions:
        running = asyncio.Semaphore(self.concurrency)

        def start(request: Request | None) -> "asyncio.Task[Completion | None]":
            call = runner.get_loop().create_task(self._call(request, running))
            # When a server is down all calls fail, and asyncio would log each unread error.
            call.add_done_callback(lambda done: done.cancelled() or done.exception())
            return call

        # Leaving the runner cancels the calls under way, as after Ctrl-C.
        with asyncio.Runner() as runner:
            calls = map(start, requests)
            window = deque(islice(calls, 2 * self.concurrency))
            while window:
                yield runner.run(asyncio.wait_for(window.popleft(), None))
                window.extend(islice(calls, 1))

    async def _call(self, request: Request | None, running: asyncio.Semaphore) -> Any:
        if request is None:
            return None
        # In a list, an input that fails gives a completion with the error, and does not raise.
        inputs: Any = [self.input_of(request)]
        seed: dict[str, Any] = {} if request.seed is None else {"seed": [request.seed]}
        async with running:
            completions: Any = await self.callee.arun(inputs, **self.options, **seed)
        return completions[0]


def _as_task_input(request: Request) -> Any:
    return task_input(request.text, request.images)


def _as_chat(request: Request) -> list[dict[str, Any]]:
    content: Any = request.text
    if request.images:
        content = [{"type": "image", "image": image} for image in request.images]
        content.append({"type": "text", "text": request.text})
    return [{"role": "user", "content": content}]
