"""What a line of a job's output holds. The server and Ray give a task's answer in the same form."""

import json
from typing import TYPE_CHECKING, Any

from formcast.files.errors import FileError

if TYPE_CHECKING:
    from formcast.api import Completion

Line = dict[str, Any]

FORMAT = 1
"""The version of the lines, which that of row 0 states in "meta". Release 0.1 wrote none."""


def parse_line(text: bytes | str) -> Line:
    """The line's object, which is empty if the line is anything else."""
    try:
        line = json.loads(text)
    except (RecursionError, ValueError):
        return {}
    return line if isinstance(line, dict) else {}


def check_format(name: str, meta: dict[str, Any]) -> None:
    if meta.get("format", FORMAT) != FORMAT:
        raise FileError(f"{name} was written by a later release: upgrade Formcast")


def spans_of(line: Line) -> dict[str, list[int]]:
    """Where in its text each value starts and ends, in code points, by the value's pointer."""
    fields = line.get("fields") or {}
    return {at: field["span"] for at, field in fields.items() if field.get("span")}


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
