"""`Server`: finds out what kind of server this is, and gets one chat's reply from it."""

from __future__ import annotations

import logging
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from cachetools import LRUCache

from formcast.errors import ContextLengthError, ModelError, OptionError
from formcast.remote import dialects
from formcast.remote.connection import Connection, Json, RejectedRequest, TransientError
from formcast.remote.constraints import Constraint
from formcast.remote.protocols import ServerReply, ollama_url

Listener: TypeAlias = Callable[[Constraint, ServerReply], None]
"""Is given a streamed reply each time that it has grown."""

_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum (model|input|prompt) length|prompt is too long",
    re.IGNORECASE,
)
_OPTIONAL_FIELDS = {
    "logprobs": ("logprobs", "top_logprobs"),
    "seed": ("seed",),
    "stream_options": ("stream_options",),
    "temperature": ("temperature",),
}
"""Fields that some models refuse, such as OpenAI's that reason, by the word in their complaint."""

_UNSUPPORTED = re.compile(
    r"unsupported|not (support|allow|permit|available)|unknown|unrecognized", re.IGNORECASE
)
_BROKEN_OFF = ("abort", "error")
_SERVER_WIDE = (403, 404, 405, 500, 501)
"""Statuses whose cause may be the server, the key or the model's name, and not the prompt."""

_SHOWN_MODELS = 10

_log = logging.getLogger("formcast")


class ServerInfo(NamedTuple):
    """What a server says of itself and of the model."""

    model: str
    dialect: dialects.Dialect
    context_length: int | None
    models: tuple[str, ...]


class Server:
    """Its coroutines run on the background loop."""

    def __init__(self, connection: Connection, model: str | None) -> None:
        self.connection = connection
        self._model = model
        self._info: ServerInfo | None = None
        self._dropped: set[str] = set()
        self._refused: LRUCache[int, bool] = LRUCache(1024)
        """The hashes of constraints that the server refused, while it took a weaker one."""

    async def info(self) -> ServerInfo:
        if self._info is None:
            cards = await self._model_cards()
            names = tuple(card["id"] for card in cards)
            model = self._model or self._only_model(names)
            card = next((it for it in cards if it["id"] == model), cards[0] if cards else {})
            self._info = ServerInfo(model, await self._dialect(cards), _context_length(card), names)
        return self._info

    async def ask(
        self,
        request_for: Callable[[Constraint], Json],
        constraints: Sequence[Constraint],
        listener: Listener | None = None,
    ) -> tuple[Constraint, ServerReply]:
        """The reply under the first of `constraints` that the server takes, and which that is."""
        *stronger, weakest = constraints
        waiting = [it for it in stronger if _digest(it) not in self._refused] + [weakest]
        refused: list[Constraint] = []
        is_healthy = False
        while True:
            constraint = waiting[0]
            tell = listener and partial(listener, constraint)
            try:
                reply = await self._chat(request_for(constraint), tell, is_healthy=is_healthy)
            except RejectedRequest as rejection:
                _log.info("the server refuses a request: %s", rejection)
                _check_length(rejection)
                # After a 500 the server may have just recovered, so the same form gets a new try.
                if rejection.status != 500 or is_healthy:
                    refused.append(waiting.pop(0))
                if not waiting or rejection.status in _SERVER_WIDE:
                    await self._check_health()
                    is_healthy = True
                if not waiting:
                    raise ModelError(f"the server refuses this prompt: {rejection}") from None
            else:
                self._refused.update(dict.fromkeys(map(_digest, refused), True))
                return constraint, reply

    def __reduce__(self) -> tuple[Any, ...]:
        return Server, (self.connection, self._model)

    async def _check_health(self) -> None:
        """Raises `ServerError` if even the simplest request fails, so that no prompt is blamed."""
        info = await self.info()
        budget = info.dialect.option_fields["max_tokens"]
        try:
            await self._chat({"messages": [{"role": "user", "content": "Hi"}], budget: 16})
        except RejectedRequest as error:
            # Once the user has mended the server, it may describe itself differently.
            self._info = None
            is_unknown = error.status != 500 and info.model not in info.models
            advice = f"Check the base URL and the model's name. {_listed(info.models)}"
            raise self.connection.outage(error, advice if is_unknown else "") from None

    async def _chat(
        self,
        request: Json,
        tell: Callable[[ServerReply], None] | None = None,
        *,
        is_healthy: bool = False,
    ) -> ServerReply:
        info = await self.info()
        protocol, has_shown = info.dialect.protocol, False

        async def read(documents: AsyncIterator[Any]) -> ServerReply:
            nonlocal has_shown
            reply = ServerReply()
            async for document in documents:
                try:
                    protocol.decode(document, reply)
                except (AttributeError, LookupError, TypeError, ValueError):
                    raise TransientError(
                        "its reply is not in the form of a chat completion"
                    ) from None
                if tell and (reply.content or reply.reasoning):
                    has_shown = True
                    tell(reply)
            if reply.finish_reason is None or reply.finish_reason in _BROKEN_OFF:
                raise TransientError("its reply broke off")
            return reply

        url = protocol.url(self.connection.address.base_url)
        sent = wanted = {
            name: value for name, value in request.items() if name not in self._dropped
        }
        while True:
            body = protocol.encode({"model": info.model} | sent)
            try:
                # A stream cannot take back what it has shown.
                reply = await self.connection.fetch(
                    url, body, read, lambda: not has_shown, is_healthy=is_healthy
                )
                break
            except RejectedRequest as rejection:
                if (mended := _without_refused_field(sent, str(rejection))) == sent:
                    raise
                sent = mended
        # Only this success shows that a field was at fault: a complaint about a schema may name a
        # property such as "temperature" too.
        for word in (_OPTIONAL_FIELDS.keys() & wanted.keys()) - sent.keys() - self._dropped:
            _log.warning("the server does not take %s, so it is left out", word)
            # llama.cpp's server refuses log-probabilities only in a stream of tool calls.
            if not (request.get("stream") and word == "logprobs"):
                self._dropped.update(_OPTIONAL_FIELDS[word])
        return reply

    async def _model_cards(self) -> list[Json]:
        """Not every server has the list, and not every key may read it."""
        if self._model and self.connection.address.is_openai:
            return []
        match await self._get(f"{self.connection.address.base_url}/models"):
            case {"data": list(cards)} | list(cards):
                return [
                    it for it in cards if isinstance(it, dict) and isinstance(it.get("id"), str)
                ]
        return []

    async def _dialect(self, cards: list[Json]) -> dialects.Dialect:
        address = self.connection.address
        if address.is_openai:
            return dialects.OPENAI
        for card in cards:
            if dialect := dialects.BY_OWNER.get(str(card.get("owned_by"))):
                return dialect
        # Ollama lists each model with a tag, as in "granite4:350m".
        if cards and address.base_url.endswith("/v1") and all(":" in it["id"] for it in cards):
            match await self._get(ollama_url(address.base_url, "version")):
                case {"version": str()}:
                    return dialects.OLLAMA
        return dialects.GENERIC

    async def _get(self, url: str) -> Any:
        async def read(documents: AsyncIterator[Any]) -> Any:
            with suppress(TransientError):
                return [document async for document in documents][-1]

        try:
            return await self.connection.fetch(url, None, read)
        except RejectedRequest as rejection:
            if rejection.status == 500:
                raise self.connection.outage(rejection) from None
            return None

    def _only_model(self, names: Sequence[str]) -> str:
        if len(names) != 1:
            url = self.connection.address.base_url
            raise OptionError(f"give the name of a model on {url}. {_listed(names)}")
        return names[0]


def _without_refused_field(request: Json, complaint: str) -> Json:
    """The request without a field that the server does not support and a call can spare."""
    if "max_completion_tokens" in complaint and "max_tokens" in request:
        renamed = {"max_tokens": "max_completion_tokens"}
        return {renamed.get(name, name): value for name, value in request.items()}
    for word, names in _OPTIONAL_FIELDS.items():
        if word in request and word in complaint and _UNSUPPORTED.search(complaint):
            return {name: value for name, value in request.items() if name not in names}
    return request


def _digest(constraint: Constraint) -> int:
    return hash(repr(constraint.fields))


def _check_length(rejection: RejectedRequest) -> None:
    if rejection.status == 413 or _TOO_LONG.search(str(rejection)):
        raise ContextLengthError(
            f"the prompt is too long for the server: {rejection}\n"
            "Shorten it, or give the model a longer context there"
        ) from None


def _listed(names: Sequence[str]) -> str:
    more = " and more" if len(names) > _SHOWN_MODELS else ""
    return f"It has {', '.join(names[:_SHOWN_MODELS])}{more}" if names else "It lists no models"


def _context_length(card: Json) -> int | None:
    match card:
        case {"max_model_len": int(n)} | {"context_length": int(n)} | {"meta": {"n_ctx": int(n)}}:
            return n or None
    return None
