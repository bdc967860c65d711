"""`Service`: the model, and all else that requests share."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from formcast.api import Chunk, Generator
from formcast.api.prompts import format_of
from formcast.chat.images import ImageLimits, with_images_read
from formcast.chat.messages import text_of
from formcast.errors import ContextLengthError
from formcast.models import Message, Model
from formcast.server import limits
from formcast.server.compiler import Compiler
from formcast.server.constraints import Compiled, Reasoning
from formcast.server.errors import ApiError
from formcast.server.fields import GeneratingBody, Job
from formcast.server.generation import Generation
from formcast.server.health import Health
from formcast.server.item_store import ItemStore
from formcast.server.messages import with_instruction
from formcast.server.metrics import Metrics
from formcast.server.pacing import aside
from formcast.server.settings import Settings

_IMAGE_LIMITS = ImageLimits(paths=False, count=limits.MAX_IMAGES, pixels=limits.MAX_PIXELS)


class Service:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.metrics = Metrics(model)
        self.health = Health(model)
        self.items = ItemStore()
        self.created = int(time.time())
        self._compiler = Compiler()
        self._open_requests = 0
        self._places = asyncio.Semaphore(limits.MAX_RUNNING)
        self.metrics.open_requests.set_function(lambda: self._open_requests)
        longest_token = max(map(len, model.vocabulary.tokens))
        self._most_characters = model.context_length * longest_token

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            await self._compiler.start()
            yield
        finally:
            self._compiler.close()

    @asynccontextmanager
    async def admitted(self) -> AsyncIterator[None]:
        """Waits for a place among the running requests, or refuses if too many are waiting."""
        if self._open_requests >= self.settings.max_requests:
            message = f"the server is full, with {self._open_requests} requests: try again soon"
            raise ApiError(message, status=429, code="rate_limit_exceeded")
        self._open_requests += 1
        try:
            async with self._places:
                yield
        finally:
            self._open_requests -= 1

    def check_name(self, name: str) -> None:
        if name != self.settings.name:
            message = f"this server has {self.settings.name!r}, and not {name[:200]!r}"
            raise ApiError(message, "model", status=404, code="model_not_found")

    async def generate(self, body: GeneratingBody) -> Generation:
        """Raises if the request cannot work. The model runs once the result's chunks are read."""
        began = time.perf_counter()
        job = await aside(body.size, self._job, body)
        compiled, grammar_size = await self._compiler.compile(job.constraint)
        stream = await aside(body.size + grammar_size, self._stream, job, compiled)
        return Generation(job, stream, self.model.vocabulary, self.metrics, self.health, began)

    def checked_text(self, text: str) -> str:
        """Refuses a text that no tokens could fit in the context, before it takes long to tell."""
        if len(text) > self._most_characters:
            raise ContextLengthError(
                f"the prompt is {len(text):,} characters long, far more than fit in the model's "
                f"context of {self.model.context_length:,} tokens\nShorten it"
            )
        return text

    def checked_messages(self, messages: list[Message]) -> list[Message]:
        """With their images decoded and held to the limits. It may take a while."""
        self.checked_text("".join(text_of(message["content"]) for message in messages))
        return with_images_read(messages, _IMAGE_LIMITS)

    def _job(self, body: GeneratingBody) -> Job:
        job = body.job()
        # The Agents SDK turns reasoning off unasked. A model that has none would be made to write
        # an empty block, in markers that it has never seen.
        if job.constraint.reasoning == Reasoning(max_tokens=0):
            chat_format = format_of(self.model, job.options.get("chat_template_kwargs"))
            if chat_format.reasoning is None:
                return replace(job, constraint=replace(job.constraint, reasoning=None))
        return job

    def _stream(self, job: Job, compiled: Compiled) -> AsyncGenerator[Chunk, None]:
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
