"""Reads the JSON in a reply, and checks it against a type."""

import json
import math
import re
from collections import Counter
from functools import partial
from typing import Any, NoReturn

from formcast.errors import OutputError
from formcast.outputs.quotes import quote_spans
from formcast.remote.constraints import WRAPPER_KEY, Constraint
from formcast.remote.type_schemas import TypeSchemas
from formcast.schema.validation import Fault, Repair, Validator
from formcast.syntax.words import word_spans

_FENCED = re.compile(r"\s*```(?:[\w-]*\n|json)?(.*?)\n?```\s*", re.DOTALL)
_WRAPPED = re.compile(rf'\s*\{{\s*"{WRAPPER_KEY}"\s*:(.*)\}}', re.DOTALL)
_SHOWN_FAULTS = 5


class JsonChecker:
    def __init__(self, schemas: TypeSchemas) -> None:
        self._validator = Validator(schemas.exact, schemas.resources)

    def valid_text(self, text: str, source: str | None, *, drops_nulls: bool = False) -> str:
        """`text` itself, or the same value in a valid spelling. Raises `OutputError`."""
        value, find_quote = parse(text), partial(_own_spelling, source or "")
        try:
            faults = self._validator.faults(value, find_quote)
            if not faults:
                return text
            unrepairable = [Repair.NONE] if drops_nulls else list(Repair)
            if not (left := [it for it in faults if it.repair in unrepairable]):
                value = _repaired(value, {fault.path: fault.repair for fault in faults})
                left = self._validator.faults(value, find_quote)
        except RecursionError:
            raise OutputError("the reply is nested too deeply", text) from None
        if left:
            raise OutputError(_listed(left), text)
        return json.dumps(value, ensure_ascii=False)


def unfenced(text: str) -> str:
    """Without the Markdown code fence that a model puts around an answer if nothing stops it."""
    fenced = _FENCED.fullmatch(text)
    return fenced[1] if fenced else text


def unwrapped(text: str, constraint: Constraint) -> str:
    """The JSON text of the value. A server that ignores the constraint gives it unwrapped."""
    text = unfenced(text).strip()
    wrapped = _WRAPPED.fullmatch(text) if constraint.is_wrapped else None
    return wrapped[1].strip() if wrapped else text


def parse(text: str) -> Any:
    """JSON as its standard has it. Python alone would also take NaN and half a character."""
    try:
        value = json.loads(
            text, object_pairs_hook=_object, parse_float=_finite, parse_constant=_no_number
        )
        json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        near = text[max(error.pos - 20, 0) : error.pos + 20]
        problem = f"{error.msg} at line {error.lineno}, column {error.colno}, near {near!r}"
    except UnicodeError:
        problem = "a string holds a lone surrogate"
    except (RecursionError, ValueError) as error:
        problem = str(error)
    else:
        return value
    raise OutputError(f"the reply must be JSON and nothing else: {problem}", text)


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(members)) < len(members):
        [(key, _)] = Counter(key for key, _ in members).most_common(1)
        raise ValueError(f"an object has the key {json.dumps(key)} twice")
    return found


def _finite(text: str) -> float:
    return number if math.isfinite(number := float(text)) else _no_number(text)


def _no_number(text: str) -> NoReturn:
    raise ValueError(f"{text[:40]} is not a finite number")


def _own_spelling(source: str, quote: str) -> str | None:
    """A quote as the text spells it: models change its case, and join its lines."""
    spellings = [source[start:end] for start, end in quote_spans(source, quote)]
    if not spellings and (spans := list(quote_spans(source, quote, loose=True))):
        starts, ends = map(set, zip(*word_spans(source), strict=True))
        spellings = [source[start:end] for start, end in spans if start in starts and end in ends]
    return quote if quote in spellings else next(iter(spellings), None)


def _repaired(value: Any, repairs: dict[tuple[Any, ...], Any], path: tuple[Any, ...] = ()) -> Any:
    if isinstance(value, list):
        return [_repaired(item, repairs, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, dict):
        members = ((key, _repaired(it, repairs, (*path, key))) for key, it in value.items())
        return {key: member for key, member in members if member is not Repair.REMOVE}
    return repairs.get(path, value)


def _listed(faults: list[Fault]) -> str:
    more = [f"and {len(faults) - _SHOWN_FAULTS} more"] * (len(faults) > _SHOWN_FAULTS)
    return "; ".join([*map(str, faults[:_SHOWN_FAULTS]), *more])
