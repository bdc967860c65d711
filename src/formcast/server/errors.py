"""Every failure in OpenAI's form, with the status that tells a client whether to try again."""

import logging
import traceback
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticCustomError
from starlette.responses import JSONResponse

from formcast.errors import ContextLengthError, FormcastError, ModelError

logger = logging.getLogger("formcast.server")

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
    500: "server_error",
    502: "server_error",
    503: "server_error",
}
# The SDK tries twice more after a 429, so the wait must be long enough for a queue to shorten.
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "10"}}


class ApiError(Exception):
    """`param` is the field at fault, and `code` the name that clients know the fault by."""

    def __init__(
        self, message: str, param: str | None = None, *, status: int = 400, code: str | None = None
    ) -> None:
        super().__init__(f"{param}: {message}" if param else message)
        self.param, self.status, self.code = param, status, code

    def details(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error")
        return {"message": str(self), "type": kind, "param": self.param, "code": self.code}

    def response(self) -> JSONResponse:
        return JSONResponse({"error": self.details()}, self.status, _HEADERS.get(self.status))


def api_error(error: Exception) -> ApiError:
    """What to tell the client. Formcast's own errors are the request's fault; others are ours."""
    match error:
        case ApiError():
            return error
        case ContextLengthError():
            return ApiError(str(error), code="context_length_exceeded")
        case FormcastError():
            return ApiError(str(error))
    return server_error(error, "the server failed: its log says where")


def is_model_failure(error: object) -> bool:
    """Whether the model failed to run. A prompt that is too long is the request's fault."""
    return isinstance(error, ModelError) and not isinstance(error, ContextLengthError)


def server_error(error: BaseException, message: str, status: int = 500) -> ApiError:
    """Logs where `error` was raised, but not its text, which may quote a prompt."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("a request failed with %s\n%s", type(error).__name__, frames)
    return ApiError(message, status=status)


def unsupported_field(name: str, message: str) -> PydanticCustomError:
    """For an object's validator to raise, so that `invalid_field` names the object's field."""
    context = {"field": name[:200], "message": message}
    return PydanticCustomError("unsupported_parameter", "{message}", context)


def invalid_field(error: ValidationError) -> ApiError:
    """The first fault in a body, at a place such as `messages[2].role`."""
    fault = error.errors(include_url=False, include_input=False)[0]
    place, code = fault["loc"], None
    if fault["type"] == "unsupported_parameter":
        place, code = (*place, fault["ctx"]["field"]), fault["type"]
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
    param = "".join(steps).removeprefix(".") or None
    return ApiError(fault["msg"].removeprefix("Value error, "), param, code=code)
