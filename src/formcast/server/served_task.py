"""`ServedTask`: a saved task, held to the server's limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from formcast.api import Completion
from formcast.errors import ModelError, ServerError
from formcast.server import limits
from formcast.server.errors import ApiError, is_model_failure, server_error
from formcast.server.health import Health
from formcast.tasks import Task


@dataclass(frozen=True, slots=True)
class ServedTask:
    task: Task[Any]
    max_tokens: int | None = None
    """The task's own budget, which the server's and a request's can only lower."""

    async def answers(
        self, inputs: Sequence[Any], health: Health, *budgets: int | None, **options: Any
    ) -> list[Completion]:
        """An input that fails has the error in its completion. A model that fails raises."""
        budget = min(filter(None, (self.max_tokens, *budgets)), default=None)
        options |= {"max_tokens": budget, "samples": None, "progress": False}
        try:
            with health.watching():
                completions: list[Completion] = await self.task.arun([*inputs], **options)
                for completion in completions:
                    if completion.error and is_model_failure(completion.error):
                        raise completion.error
        except ServerError as error:
            # Its message has the other server's address and words, which are not for our clients.
            raise server_error(error, "the server of the task's model failed", 502) from error
        except ModelError as error:
            raise server_error(error, str(error)) from error
        return completions


def check_length(texts: Sequence[str], param: str | None) -> None:
    if sum(map(len, texts)) > limits.MAX_TASK_CHARACTERS:
        message = f"a task reads at most {limits.MAX_TASK_CHARACTERS:,} characters for one request"
        raise ApiError(message, param, status=413, code="request_too_large")
