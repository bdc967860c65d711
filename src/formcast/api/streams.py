"""The loop's events as a stream of `Chunk`s, and any such stream as an asynchronous one."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeAlias

from formcast.api.completion import Chunk
from formcast.api.options import Options
from formcast.api.request_builder import RequestBuilder
from formcast.engine.strategies.sample import Event
from formcast.errors import OptionError

Stream: TypeAlias = Generator[Chunk, None, None]


def stream_options(defaults: Options, given: Mapping[str, Any]) -> Options:
    """A stream cannot take back what it has shown, and a bar would run through its text."""
    options = defaults.updated({"retries": 0, "progress": bool(defaults.progress), **given})
    if options.retries:
        raise OptionError(
            "a stream cannot take back rejected text: leave out retries, or use run()"
        )
    return options


def chunks(events: Generator[Event, None, None], target: RequestBuilder) -> Stream:
    shown: dict[int, int] = {}
    with closing(events):
        for index, row, completion in events:
            if row is None:
                yield Chunk("", None, index, completion)
                continue
            text, start = row.text, shown.pop(index, 0)
            if completion is None:
                shown[index] = len(text)
            if completion is not None or len(text) > start:
                yield Chunk(text[start:], target.partial(row, text), index, completion)


async def in_background(stream: Stream) -> AsyncGenerator[Chunk, None]:
    """Runs the model on another thread, so that the event loop stays free."""
    # One thread, so that after a cancellation `close` waits for the step under way.
    worker = ThreadPoolExecutor(1, thread_name_prefix="formcast")
    try:
        while chunk := await asyncio.wrap_future(worker.submit(next, stream, None)):
            yield chunk
    finally:
        closed = worker.submit(stream.close)
        worker.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closed))
