"""`POST /v1/tasks/NAME`: a saved task's answers, as a job's lines have them."""

from typing import Annotated

from pydantic import Field

from formcast.api import Completion
from formcast.files.remarks import listed
from formcast.files.results.lines import answer_json
from formcast.server import limits
from formcast.server.bodies.base import Body, OneOrMore
from formcast.server.endpoint import Json
from formcast.server.errors import ApiError
from formcast.server.served_task import check_length
from formcast.server.service import Service


class TaskBody(Body):
    takes_tasks = True

    input: Annotated[list[str], Field(max_length=limits.MAX_TEXTS), OneOrMore]


async def answer(body: TaskBody, service: Service) -> Json:
    if (task := service.tasks.get(body.model or "")) is None:
        have = f"it has {listed(service.tasks)}" if service.tasks else "start it with --task"
        message = f"this server has no task {body.model!r:.200}: {have}"
        raise ApiError(message, status=404, code="model_not_found")
    check_length(body.input, "input")
    completions = await task.answers(body.input, service.health, service.settings.max_tokens)
    for completion in completions:
        service.metrics.outputs.labels(completion.finish_reason).inc()
        service.metrics.count_tokens(completion.usage)
    return {"results": [*map(_result, completions)]}


def _result(completion: Completion) -> Json:
    """Only a task that was saved to accept cut outputs gives one, and then says so."""
    is_cut = completion.error is None and completion.finish_reason in ("closed", "length")
    return answer_json(completion) | ({"finish_reason": completion.finish_reason} if is_cut else {})
