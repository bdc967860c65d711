"""`Health`: whether the engine can still serve, which `/health` tells a load balancer.

A dead server fails each request at once, so a balancer that counts open requests would favour it.
One failure does not show that the engine is dead, since the request may be to blame. So after a
failure the model is asked for one token, and is dead for as long as that fails too.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from formcast.api import Generator
from formcast.errors import FormcastError, ModelError
from formcast.models import Model

STALL_SECONDS = 300
"""An engine that has rows and finishes no forward pass for this long is hung."""

PROBE_SECONDS = 2
"""How long `/health` waits for the token. After that it gives the last known state."""


class Health:
    """Of all the server's local models. Use it from one event loop."""

    def __init__(self, models: Sequence[Model]) -> None:
        self._engines = [*map(_Engine, models)]

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Goes around a request's use of a model."""
        for engine in self._engines:
            engine.note_progress()
        try:
            yield
        except Exception as error:
            if isinstance(error, ModelError) or not isinstance(error, FormcastError):
                for engine in self._engines:
                    engine.is_suspect = True
            raise

    async def fault(self) -> str | None:
        """What is wrong with an engine, if anything."""
        faults = await asyncio.gather(*(engine.fault() for engine in self._engines))
        return next(filter(None, faults), None)


class _Engine:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.is_suspect = self._is_failing = False
        self._probe: asyncio.Task[None] | None = None
        self._passes, self._progress_time = 0, time.monotonic()

    async def fault(self) -> str | None:
        self.note_progress()
        if time.monotonic() - self._progress_time > STALL_SECONDS:
            return f"the model has finished no forward pass in {STALL_SECONDS} seconds"
        if self.is_suspect or self._is_failing:
            if self._probe is None or self._probe.done():
                self._probe = asyncio.create_task(self._ask_for_token())
            await asyncio.wait([self._probe], timeout=PROBE_SECONDS)
        return "the model fails on any prompt" if self._is_failing else None

    def note_progress(self) -> None:
        stats = self._model.stats()
        if stats.forward_passes != self._passes or not stats.running + stats.waiting:
            self._passes, self._progress_time = stats.forward_passes, time.monotonic()

    async def _ask_for_token(self) -> None:
        self.is_suspect = False
        try:
            await Generator(self._model).arun("Hello", max_tokens=1, temperature=0, progress=False)
        except Exception:
            self._is_failing = True
        else:
            self._is_failing = False
