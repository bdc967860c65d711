"""A task's answer as JSON, in the one form that jobs, the server and Ray all give."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from formcast.api import Completion


def answer_json(completion: "Completion") -> dict[str, Any]:
    """For a saved task, whose values are plain data. With no value it is `{"error": ...}`."""
    from pydantic_core import to_jsonable_python

    if completion.error is not None:
        return {"error": str(completion.error)}
    output = to_jsonable_python(completion.value, inf_nan_mode="null")
    return {"output": output} | evidence_json(completion)


def evidence_json(completion: "Completion") -> dict[str, Any]:
    """How sure the task is, and where it read each value. It is empty for a plain generation."""
    if completion.fields is None:
        return {}
    fields = {
        pointer: {"value": field.value, "confidence": field.confidence, "span": field.span}
        | ({"alternatives": field.alternatives} if field.alternatives else {})
        for pointer, field in completion.fields.items()
    }
    return {"confidence": completion.confidence, "fields": fields}
