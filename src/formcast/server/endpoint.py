"""`Endpoint`: the life of one POST, from its admission to its last byte or its client's leaving."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any, Generic, TypeAlias, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from formcast.server import limits
from formcast.server.bodies.base import Body
from formcast.server.errors import ApiError, api_error
from formcast.server.pacing import off_loop
from formcast.server.service import Service

Json: TypeAlias = dict[str, Any]
Events: TypeAlias = AsyncGenerator[str, None]
"""Server-sent events. The status has gone by then, so they tell of a failure themselves."""

B = TypeVar("B", bound=Body)

CLIENT_LEFT = 499
"""What metrics give as the status of a request whose client went away, as nginx does."""

# The second keeps nginx from holding the events back.
_STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


def event(data: Json, name: str | None = None) -> str:
    # In ASCII, since some clients also break lines at characters such as U+2028.
    line = f"data: {json.dumps(data, separators=(',', ':'))}\n\n"
    return line if name is None else f"event: {name}\n{line}"


class Endpoint(Generic[B]):
    """An ASGI application that reads a `body_type`, and sends what `answer` makes of it."""

    def __init__(
        self,
        route: str,
        service: Service,
        body_type: type[B],
        answer: Callable[[B, Service], Awaitable[Json | Events]],
    ) -> None:
        self.route = route
        """Its path, in which `{model}` may stand for the body's field of that name."""
        self._service, self._body_type, self._answer = service, body_type, answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 200
        try:
            async with self._service.admitted():
                data = await _read_body(Request(scope, receive))
                async with _while_connected(receive, send) as send_in_time:
                    await self._reply(data, scope, receive, send_in_time)
        except ClientDisconnect:
            status = CLIENT_LEFT
        except Exception as error:
            response = api_error(error).response()
            status = response.status_code
            await response(scope, receive, send)
        metrics = self._service.metrics
        metrics.requests.labels(self.route, status).inc()
        metrics.request_seconds.labels(self.route).observe(time.perf_counter() - began)

    async def _reply(self, data: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        body = await off_loop(len(data), self._body_type.read, data)
        body = body.model_copy(update=scope["path_params"])
        self._service.check_request(body.model, takes_tasks=body.takes_tasks)
        reply = await self._answer(body, self._service)
        if isinstance(reply, dict):
            await JSONResponse(reply)(scope, receive, send)
            return
        async with aclosing(reply):
            stream = StreamingResponse(reply, 200, _STREAM_HEADERS, "text/event-stream")
            await stream.stream_response(send)


async def _read_body(request: Request) -> bytes:
    def check(size: int) -> None:
        if size > limits.MAX_BODY_BYTES:
            message = f"the body is over {limits.MAX_BODY_BYTES:,} bytes long: send less"
            raise ApiError(message, status=413, code="request_too_large")

    check(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async with asyncio.timeout(limits.CLIENT_SECONDS):
            async for part in request.stream():
                body += part
                check(len(body))
    except TimeoutError:
        message = f"the body did not arrive within {limits.CLIENT_SECONDS} seconds"
        raise ApiError(message, status=408) from None
    return bytes(body)


@asynccontextmanager
async def _while_connected(receive: Receive, send: Send) -> AsyncIterator[Send]:
    """Cancels the block, and raises `ClientDisconnect`, if the client leaves or stops reading.

    The block must send with the function that this gives.
    """

    async def watch() -> None:
        await receive()  # After the body, the only message is that of a disconnect.
        deadline.reschedule(0)

    async def send_in_time(message: Message) -> None:
        try:
            async with asyncio.timeout(limits.CLIENT_SECONDS):
                await send(message)
        except TimeoutError:
            raise ClientDisconnect from None

    try:
        async with asyncio.timeout(None) as deadline:
            watcher = asyncio.create_task(watch())
            try:
                yield send_in_time
            finally:
                watcher.cancel()
    except TimeoutError:
        if not deadline.expired():
            raise
        raise ClientDisconnect from None
