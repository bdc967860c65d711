"""The ASGI application: its routes."""

from collections.abc import Mapping
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from formcast.models import Model
from formcast.server.access import guards
from formcast.server.endpoint import Endpoint, Json
from formcast.server.errors import ApiError
from formcast.server.routes import chat, completions, decisions, responses
from formcast.server.routes import tasks as task_route
from formcast.server.served_task import ServedTask
from formcast.server.service import Service
from formcast.server.settings import ServerSettings


def create_app(
    model: Model | None, settings: ServerSettings, tasks: Mapping[str, ServedTask] = {}
) -> Starlette:
    service = Service(model, settings, tasks)

    def card(name: str) -> Json:
        return {"id": name, "object": "model", "created": service.created, "owned_by": "formcast"}

    async def health(_: Request) -> Response:
        if fault := await service.health.fault():
            raise ApiError(f"{fault}: restart the server", status=503, code="engine_dead")
        return JSONResponse({"status": "ok"})

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def all_models(_: Request) -> Response:
        return JSONResponse({"object": "list", "data": [*map(card, service.names)]})

    async def one_model(request: Request) -> Response:
        service.check_name(name := request.path_params["name"])
        return JSONResponse(card(name))

    posts: list[Endpoint[Any]] = [
        Endpoint("/v1/chat/completions", service, chat.ChatBody, chat.answer),
        Endpoint("/v1/completions", service, completions.CompletionBody, completions.answer),
        Endpoint("/v1/responses", service, responses.ResponseBody, responses.answer),
        Endpoint("/v1/decisions", service, decisions.DecisionBody, decisions.answer),
        Endpoint("/v1/tasks/{model}", service, task_route.TaskBody, task_route.answer),
    ]

    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, ApiError):
            return error.response()
        assert isinstance(error, HTTPException)
        routes = ", ".join(endpoint.route for endpoint in posts)
        message = f"there is no {request.method} {request.url.path}: POST to {routes}"
        response = ApiError(message, status=error.status_code).response()
        response.headers.update(error.headers or {})
        return response

    return Starlette(
        routes=[
            Route("/health", health),
            Route("/metrics", metrics),
            Route("/v1/models", all_models),
            Route("/v1/models/{name:path}", one_model),
            *(Route(endpoint.route, endpoint, methods=["POST"]) for endpoint in posts),
        ],
        middleware=guards(settings),
        exception_handlers={ApiError: refuse, HTTPException: refuse},
        lifespan=lambda _: service.running(),
    )
