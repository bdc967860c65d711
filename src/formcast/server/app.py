"""The ASGI application: its routes, and the key that guards them."""

import secrets

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from formcast.models import Model
from formcast.server.endpoint import Endpoint
from formcast.server.errors import ApiError
from formcast.server.routes import chat, completions, decisions, responses
from formcast.server.service import Service
from formcast.server.settings import Settings


def create_app(model: Model, settings: Settings) -> Starlette:
    service = Service(model, settings)
    card = {
        "id": settings.name,
        "object": "model",
        "created": service.created,
        "owned_by": "formcast",
    }

    async def health(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def all_models(_: Request) -> Response:
        return JSONResponse({"object": "list", "data": [card]})

    async def one_model(request: Request) -> Response:
        service.check_name(request.path_params["name"])
        return JSONResponse(card)

    posts: dict[str, ASGIApp] = {
        "/v1/chat/completions": Endpoint(service, chat.ChatBody, chat.answer),
        "/v1/completions": Endpoint(service, completions.CompletionBody, completions.answer),
        "/v1/responses": Endpoint(service, responses.ResponseBody, responses.answer),
        "/v1/decisions": Endpoint(service, decisions.DecisionBody, decisions.answer),
    }

    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, ApiError):
            return error.response()
        assert isinstance(error, HTTPException)
        message = f"there is no {request.method} {request.url.path}: POST to {', '.join(posts)}"
        response = ApiError(message, status=error.status_code).response()
        response.headers.update(error.headers or {})
        return response

    return Starlette(
        routes=[
            Route("/health", health),
            Route("/metrics", metrics),
            Route("/v1/models", all_models),
            Route("/v1/models/{name:path}", one_model),
            *(Route(path, endpoint, methods=["POST"]) for path, endpoint in posts.items()),
        ],
        middleware=[] if settings.api_key is None else [Middleware(_RequireKey, settings.api_key)],
        exception_handlers={ApiError: refuse, HTTPException: refuse},
        lifespan=lambda _: service.running(),
    )


class _RequireKey:
    """Guards every path but `/health`, which a load balancer must be able to ask."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app, self._key = app, key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] == "/health" or self._has_key(scope):
            await self._app(scope, receive, send)
            return
        message = "the API key is missing or wrong: send it as Authorization: Bearer KEY"
        await ApiError(message, status=401, code="invalid_api_key").response()(scope, receive, send)

    def _has_key(self, scope: Scope) -> bool:
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(key.strip().encode("latin-1"), self._key)
        return is_right and scheme.lower() == "bearer"
