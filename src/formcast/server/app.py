"""The ASGI application: its routes."""

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from formcast.models import Model
from formcast.server.access import guards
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
        if fault := await service.health.fault():
            raise ApiError(f"{fault}: restart the server", status=503, code="engine_dead")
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
        middleware=guards(settings),
        exception_handlers={ApiError: refuse, HTTPException: refuse},
        lifespan=lambda _: service.running(),
    )
