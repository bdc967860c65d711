"""JSON Lines, where a broken line spoils only itself, and JSON that is laid out any other way."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any

from formcast.files.errors import FileError
from formcast.files.input_file import HEAD_LINES, InputFile
from formcast.files.tables.row import InputRow, missing, unreadable

_PIECE, _DEEPEST = 1 << 16, 500
_IGNORED = re.compile(r"\s*(#|//|```|$)")
"""An empty line, a comment, or the fence around text copied from Markdown."""
_NAN = re.compile(r'(?<=[^\\]":) ?(NaN|-?Infinity)(?=\s*[,}]|\n)')
_BY_COLUMNS = 'the object seems to hold columns: save one for each row, as orient="records" does'


def _finite(text: str | Decimal) -> float | None:
    """NaN and Infinity, which data frames write for a missing value, are not JSON."""
    return number if math.isfinite(number := float(text)) else None


def json_rows(file: InputFile, columns: Sequence[str]) -> Iterator[InputRow]:
    lines = (line.strip() for line in islice(file.lines(_PIECE), HEAD_LINES))
    # The first and the last character of each line tell the layout.
    head = [line[0] + line[1:][-1:] for line in lines if not _IGNORED.match(line)] or ["{}"]
    # An indented file has lines that close a value; one bad row in JSON Lines is cut short.
    is_indented = head[0] != "{}" and any(ends == "{" or ends[0] == "}" for ends in head)
    in_array = head[0][0] == "["
    may_be_columns = not in_array and file.suffix not in (".jsonl", ".ndjson")
    for value in _streamed(file, in_array) if in_array or is_indented else _by_line(file):
        if isinstance(value, InputRow):
            yield value
        elif value and isinstance(value, str) and len(columns) == 1:
            yield InputRow({columns[0]: value})
        elif value and isinstance(value, dict):
            is_nested = may_be_columns and all(type(v) in (list, dict) for v in value.values())
            is_columns = is_nested and not missing(columns, value)
            yield InputRow(value, _BY_COLUMNS if is_columns else None)
        elif value not in (None, "", {}):
            yield InputRow({"value": value}, "the row is not a JSON object")


def _by_line(file: InputFile) -> Iterator[Any]:
    decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)
    for number, line in enumerate(file.lines(), 1):
        try:
            yield None if _IGNORED.match(line) else decoder.decode(line.strip().removesuffix(","))
        except (RecursionError, ValueError) as error:
            yield unreadable(number, line, f"not JSON: {getattr(error, 'msg', error)}")


def _streamed(file: InputFile, in_array: bool) -> Iterator[Any]:
    import ijson

    # ijson.items() spells out each value's path, which takes gigabytes for a file of "[[[[".
    events, builder = ijson.sendable_list(), ijson.ObjectBuilder()
    parser = ijson.basic_parse_coro(events, multiple_values=not in_array)
    number, depth = 1, -in_array
    try:
        for piece in filter(None, file.lines(_PIECE)):
            parser.send(_NAN.sub("null", piece).encode())
            for event, value in events:
                depth += event.startswith("start") - event.startswith("end")
                if depth > _DEEPEST:
                    raise ValueError(f"it is nested over {_DEEPEST} levels deep")
                if depth > 0 or (depth == 0 and event != "start_array"):
                    builder.event(event, _finite(value) if type(value) is Decimal else value)
                    yield from [builder.value] if depth == 0 else []
            events.clear()
            number += piece.endswith("\n")
        parser.close()
    except (ijson.JSONError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise FileError(f"{file.name}, line {number}: not valid JSON: {cause}") from None
