"""`Service`: the model, the tasks, and all else that requests share."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from formcast.api import Chunk, Generator
from formcast.chat.messages import text_of
from formcast.errors import ContextLengthError
from formcast.files.remarks import listed
from formcast.models import Message, Model
from formcast.server import limits
from formcast.server.bodies.generating import GeneratingBody, GenerationSpec
from formcast.server.bodies.messages import with_images, with_instruction
from formcast.server.compiler import Compiler
from formcast.server.constraints import Compiled, Reasoning
from formcast.server.errors import ApiError
from formcast.server.generation import Generation
from formcast.server.health import Health
from formcast.server.item_store import ItemStore
from formcast.server.metrics import Metrics
from formcast.server.pacing import off_loop
from formcast.server.served_task import ServedTask
from formcast.server.settings import ServerSettings


class Service:
    def __init__(
        self, model: Model | None, settings: ServerSettings, tasks: Mapping[str, ServedTask]
    ) -> None:
        """`tasks` are by name, and may have other models. `model` is `None` if theirs is remote."""
        self._model, self.settings, self.tasks = model, settings, tasks
        self.names = [*tasks, settings.name] if model else [*tasks]
        """All that a request may give as its `model`."""
        used = (model, *(served.task.model for served in tasks.values()))
        local = [*dict.fromkeys(it for it in used if isinstance(it, Model))]
        self.health = Health(local)
        self.metrics = Metrics(local)
        self.items = ItemStore()
        self.created = int(time.time())
        self.compiler = Compiler()
        self._open_requests = 0
        self._slots = asyncio.Semaphore(limits.MAX_RUNNING)
        self.metrics.open_requests.set_function(lambda: self._open_requests)
        self._longest_token = max(map(len, model.vocabulary.tokens)) if model else 0

    @property
    def model(self) -> Model:
        assert self._model is not None, "check_request lets only a task's name pass"
        return self._model

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            await self.compiler.start()
            yield
        finally:
            self.compiler.close()

    @asynccontextmanager
    async def admitted(self) -> AsyncIterator[None]:
        """Waits for a place among the running requests, or refuses if too many are waiting."""
        if self._open_requests >= self.settings.max_requests:
            message = f"the server is full, with {self._open_requests} requests: try again soon"
            raise ApiError(message, status=429, code="rate_limit_exceeded")
        self._open_requests += 1
        try:
            async with self._slots:
                yield
        finally:
            self._open_requests -= 1

    def check_name(self, name: str) -> None:
        if name not in self.names:
            message = f"this server has {listed(self.names)}, and not {name[:200]!r}"
            raise ApiError(message, "model", status=404, code="model_not_found")

    def check_request(self, name: str | None, *, takes_tasks: bool) -> None:
        """Checks a request's `model`. `takes_tasks` says whether its route can run a task.

        Beside tasks the name must be exact. A misspelt task would otherwise get the bare model's
        answer, which looks the same and is worse.
        """
        if name is None and self.tasks:
            raise ApiError(f"give one of {listed(self.names)}", "model")
        if name is not None and (self.tasks or not self.settings.any_name):
            self.check_name(name)
        if name in self.tasks and not takes_tasks:
            message = f"{name!r} is a task: ask it at /v1/tasks/{name}, in a chat or for a response"
            raise ApiError(message, "model")

    def name_for(self, asked: str | None) -> str:
        """What a reply calls the task or the model that answered."""
        return asked if asked is not None and asked in self.tasks else self.settings.name

    async def generate(self, body: GeneratingBody) -> Generation:
        """Raises if the request cannot work. The model runs once the result's chunks are read."""
        began = time.perf_counter()
        job = await off_loop(body.size, self._job, body)
        compiled, grammar_size = await self.compiler.compile(job.constraint)
        stream = await off_loop(body.size + grammar_size, self._stream, job, compiled)
        return Generation(job, stream, self.model.vocabulary, self.metrics, self.health, began)

    def checked_text(self, text: str) -> str:
        """Refuses a text that is far too long for the context, without the time to tokenize it."""
        if len(text) > self.model.context_length * self._longest_token:
            raise ContextLengthError(
                f"the prompt is {len(text):,} characters long, far more than fit in the model's "
                f"context of {self.model.context_length:,} tokens\nShorten it"
            )
        return text

    def checked_messages(self, messages: list[Message]) -> list[Message]:
        """With their images decoded and held to the limits. It may take a while."""
        self.checked_text("".join(text_of(message["content"]) for message in messages))
        return with_images(messages)

    def _job(self, body: GeneratingBody) -> GenerationSpec:
        job = body.job()
        # The Agents SDK turns reasoning off unasked. A model that has none would be made to write
        # an empty block, in markers that it has never seen.
        if job.constraint.reasoning == Reasoning(max_tokens=0):
            chat_format = self.model.chat_format(job.options.get("chat_template_kwargs"))
            if chat_format.reasoning is None:
                return replace(job, constraint=replace(job.constraint, reasoning=None))
        return job

    def _stream(self, job: GenerationSpec, compiled: Compiled) -> AsyncGenerator[Chunk, None]:
        """Decodes the images, tokenizes the prompts and loads the grammar."""
        shown = self.settings.show_type if job.show_type is None else job.show_type
        instruction = compiled.description if shown else ""
        prompts = [
            self.checked_text(prompt)
            if isinstance(prompt, str)
            else with_instruction(self.checked_messages(prompt), instruction)
            for prompt in job.prompts
        ]
        budgets = filter(None, (job.options["max_tokens"], self.settings.max_tokens))
        options: dict[str, Any] = job.options | {"max_tokens": min(budgets, default=None)}
        generator = Generator(self.model, compiled.grammar, progress=False)
        # A lone prompt goes in by itself, since a batch tells of a bad one only in its stream.
        return generator.astream(prompts if len(prompts) > 1 else prompts[0], **options)
