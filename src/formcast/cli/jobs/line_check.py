"""Checks whether stored lines could be a job's own, for the cases where its id cannot tell."""

import hashlib
import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

from formcast.cli.jobs.job import Job
from formcast.cli.values import answer_reader
from formcast.errors import FormcastError
from formcast.files.json_lines import json_line
from formcast.files.results.log import ResultLog
from formcast.files.tables.table import Table
from formcast.ir import Grammar, Reader
from formcast.outputs.json_values import JsonReader, SchemaReader
from formcast.outputs.quotes import has_quotes
from formcast.schema.validation import Validator
from formcast.tools.calls import ToolReader


def lines_fit(job: Job, log: ResultLog) -> bool:
    """Whether each stored line has its row's cells, and an output that the type could give."""
    grammar, rows = job.output_type.grammar, job.rows
    if not all(_could_give(grammar, it["output"]) for it in log.stored_lines() if "output" in it):
        return False
    if not isinstance(rows, Table):
        return True
    stored = {str(line.get("row")): _digest(line.get("input")) for line in log.stored_lines()}
    given = {str(at): _digest(row.cells) for at, row in enumerate(rows) if str(at) in stored}
    return stored == given


def _digest(cells: Any) -> bytes:
    return hashlib.sha256(json_line(cells)).digest()


def _could_give(grammar: Grammar, output: Any) -> bool:
    """A line has the value and not the generated text, so the grammar can match only a string."""
    if type(grammar.reader) is Reader and not has_quotes(grammar):
        return isinstance(output, str) and grammar.matches(output)
    return _could_read(grammar.reader, output)


def _could_read(reader: Reader, output: Any) -> bool:
    reader = answer_reader(reader)
    if choices := reader.choices():
        return (output if isinstance(output, str) else json.dumps(output)) in choices
    match reader:
        case ToolReader():
            is_answer = reader.may_answer and _could_read(reader.answer or Reader(), output)
            return is_answer or (
                isinstance(output, list) and all(_is_call(reader, c) for c in output)
            )
        case SchemaReader():
            return _follows(reader.schema(), output)
        case JsonReader():
            with suppress(FormcastError):
                reader.value(json.dumps(output), ())
                return True
            return False
    return isinstance(output, str)


def _is_call(reader: ToolReader, call: Any) -> bool:
    return isinstance(call, dict) and any(
        tool["function"]["name"] == call.get("name")
        and _follows(tool["function"]["parameters"], call.get("arguments"))
        for tool in reader.tools()
    )


def _follows(schema: Any, value: Any) -> bool:
    """A line does not say which text its quotes are from, so any string passes for one."""
    with suppress(FormcastError):  # The schema may refer to documents that are not at hand.
        return not _validator(json.dumps(schema)).faults(value, find_quote=lambda quote: quote)
    return True


@lru_cache(64)
def _validator(schema: str) -> Validator:
    return Validator(json.loads(schema))
