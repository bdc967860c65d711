"""`Connection`: JSON over HTTP to one server, with bounded concurrency, time-outs and retries."""

import asyncio
import json
import logging
import os
import random
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeAlias, TypeVar

import httpx2

from formcast.errors import ServerError
from formcast.remote import background
from formcast.remote.address import KEY_VARIABLE, Address

Json: TypeAlias = dict[str, Any]
_T = TypeVar("_T")

TRIES = 6
"""How often one request is sent before the server is given up."""

FIRST_WAIT = 0.25
"""The seconds before the second try. Each further wait is twice as long."""

LONGEST_WAIT = 300.0
"""A server that asks for a longer wait is taken to be down."""

_TIMEOUTS = 2
_CONNECT_SECONDS = 10.0
_SHOWN_CHARACTERS = 500
_TRANSIENT = frozenset({408, 409, 425, 429, *range(500, 600)}) - {501}

_log = logging.getLogger("formcast")


class RejectedRequest(Exception):
    """The server will not serve this request. It may well serve others."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class TransientError(Exception):
    """A failure that may pass if the request is sent again."""

    def __init__(self, message: str, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(message)
        self.status, self.wait = status, wait


class _Pool(NamedTuple):
    process: int
    client: httpx2.AsyncClient
    slots: asyncio.Semaphore


class Connection:
    def __init__(self, address: Address, concurrency: int, timeout: float) -> None:
        self.address, self.concurrency, self.timeout = address, concurrency, timeout
        self._pool: _Pool | None = None
        self._paused_until = 0.0
        """A `Retry-After` holds for all requests, and not only for the one that got it."""

    async def fetch(
        self,
        url: str,
        body: Json | None,
        read: Callable[[AsyncIterator[Any]], Awaitable[_T]],
        may_repeat: Callable[[], bool] = lambda: True,
        *,
        is_healthy: bool = False,
    ) -> _T:
        """What `read` makes of the response: one JSON document, or each one of a stream.

        Raises `RejectedRequest` if this request is at fault, and `ServerError` if the server is.
        If the server `is_healthy`, as it has just served another request, a 500 is not retried.
        """
        client, slots = self._opened()
        tries = timeouts = 0
        # A request keeps its slot while it waits, so a struggling server gets no new ones.
        async with slots:
            while True:
                tries += 1
                while (pause := self._paused_until - time.monotonic()) > 0:
                    await asyncio.sleep(pause)
                try:
                    return await self._try(client, url, body, read)
                except TransientError as error:
                    failure = error
                except TimeoutError:
                    timeouts += 1
                    failure = TransientError(f"no reply in {self.timeout:g} s")
                if not may_repeat():
                    raise self.outage(failure)
                # Servers also answer 500 to a request that they cannot handle, as for its schema.
                if failure.status == 500 and (is_healthy or tries == TRIES):
                    raise RejectedRequest(str(failure), 500)
                if timeouts == _TIMEOUTS:
                    raise self.outage(f"{failure}, twice", "Raise timeout, or lower concurrency")
                await self._back_off(failure, tries)

    def outage(self, problem: object, advice: str = "") -> ServerError:
        message = f"the server at {self.address.base_url} fails: {problem}\n{advice}"
        return ServerError(self.address.redacted(message).rstrip())

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.address, self.concurrency, self.timeout)

    def _opened(self) -> tuple[httpx2.AsyncClient, asyncio.Semaphore]:
        if self._pool is None or self._pool.process != os.getpid():
            client = httpx2.AsyncClient(
                headers=self.address.headers(),
                follow_redirects=False,
                trust_env=self.address.may_use_proxy,
                timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
            )
            self._pool = _Pool(os.getpid(), client, asyncio.Semaphore(self.concurrency))
            weakref.finalize(self, lambda: background.start(client.aclose())).atexit = False
        return self._pool.client, self._pool.slots

    async def _try(
        self,
        client: httpx2.AsyncClient,
        url: str,
        body: Json | None,
        read: Callable[[AsyncIterator[Any]], Awaitable[_T]],
    ) -> _T:
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
        headers = {} if body is None else {"Content-Type": "application/json"}
        try:
            async with (
                asyncio.timeout(self.timeout),
                client.stream(method, url, content=content, headers=headers) as response,
            ):
                if response.is_success:
                    return await read(self._documents(response))
                await response.aread()
                failure = self._failure(response)
        except httpx2.HTTPError as error:
            # Raised below, so that the request and its headers do not travel with the exception.
            failure = TransientError(
                self._quoted(f"{type(error).__name__}: {error}".removesuffix(": "))
            )
        raise failure

    async def _documents(self, response: httpx2.Response) -> AsyncIterator[Any]:
        async for payload in _payloads(response):
            try:
                document = json.loads(payload.decode(errors="replace"))
            except (RecursionError, ValueError):
                raise TransientError(f"its reply is not JSON: {self._quoted(payload)}") from None
            if isinstance(document, dict) and document.get("error"):
                raise TransientError(self._quoted(_complaint(payload)), status=500)
            yield document

    def _failure(self, response: httpx2.Response) -> Exception:
        status, complaint = response.status_code, self._quoted(_complaint(response.content))
        problem = f"HTTP {status}: {complaint}".removesuffix(": ")
        if 300 <= status < 400:
            target = self._quoted(response.headers.get("Location", "").partition("?")[0])
            advice = "Redirects are not followed. If you trust that address, give it as base URL"
            return self.outage(f"it redirects to {target}", advice)
        if status == 401:
            # The complaint is left out, since it may repeat a part of the key.
            problem = "it refuses the key" if self.address.has_key else "it needs a key"
            return self.outage(problem, f"Give the right one as api_key, or in ${KEY_VARIABLE}")
        if status == 402 or b"insufficient_quota" in response.content:
            return self.outage(problem)
        if status in _TRANSIENT:
            return TransientError(problem, status, _asked_wait(response.headers))
        return RejectedRequest(problem, status)

    async def _back_off(self, failure: TransientError, tries: int) -> None:
        if failure.wait is not None and failure.wait > LONGEST_WAIT:
            raise self.outage(failure, f"It asks for a wait of {failure.wait:,.0f} s")
        if tries == TRIES:
            raise self.outage(f"{failure}, in {TRIES} tries", "Check that it is running")
        _log.info("%s: %s; trying again", self.address.base_url, failure)
        if failure.wait is None:
            # The jitter keeps requests that failed together from coming back together.
            await asyncio.sleep(FIRST_WAIT * 2 ** (tries - 1) * random.uniform(0.75, 1))
        else:
            self._paused_until = max(self._paused_until, time.monotonic() + failure.wait)

    def _quoted(self, words: str | bytes) -> str:
        text = words if isinstance(words, str) else words.decode(errors="replace")
        return " ".join(self.address.redacted(text).split())[:_SHOWN_CHARACTERS]


async def _payloads(response: httpx2.Response) -> AsyncIterator[bytes]:
    """The whole body, or the data of each server-sent event, or each of Ollama's JSON lines."""
    kind = response.headers.get("Content-Type", "")
    if "event-stream" not in kind and "ndjson" not in kind:
        yield await response.aread()
        return
    # `aiter_lines` would also split at U+2028 and U+0085, which JSON strings may hold.
    unfinished = b""
    async for data in response.aiter_bytes():
        *lines, unfinished = (unfinished + data).split(b"\n")
        for line in lines:
            if line.startswith(b"data:") or "ndjson" in kind:
                payload = line.removeprefix(b"data:").strip()
                if payload not in (b"", b"[DONE]"):
                    yield payload


def _complaint(body: bytes) -> str | bytes:
    """The words of an error's body, with the field at fault and the error's code, if named."""
    with suppress(RecursionError, ValueError):
        match json.loads(body):
            case {"error": {"message": str(message)} as error} | (
                {"message": str(message)} as error
            ):
                names = [it for it in map(error.get, ("param", "code")) if isinstance(it, str)]
                return f"{message} ({', '.join(names)})" if names else message
            case {"error": str(message)}:
                return message
    return body


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    """The seconds that `Retry-After` asks for. It holds a number of them, or a date."""
    asked = headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0.0, float(asked))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(asked).timestamp() - time.time())
    return None
