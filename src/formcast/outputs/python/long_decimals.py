"""Keeps every digit of a `Decimal` that the model wrote as a JSON number.

Pydantic reads a JSON number as a float first, so 1.123456789012345678 would be rounded. It reads a
string exactly. So such numbers are put in quotes, where a trial shows that they become `Decimal`s.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

_STRING_OR_FLOAT = re.compile(r'"(?:[^"\\]++|\\.)*+"|(-?[0-9]++[.eE][0-9eE+-]++)')


def with_long_decimals_quoted(text: str, validate: Callable[[str], Any]) -> str:
    def becoming_decimals(numbers: set[str]) -> set[str]:
        with suppress(Exception):  # A strict float or a user's validator may refuse the string.
            found = set(_decimals_in(validate(_quoted(text, numbers))))
            return {number for number in numbers if Decimal(number) in found}
        if len(numbers) == 1:
            return set()
        return {number for number in numbers if becoming_decimals({number})}

    floats = filter(None, _STRING_OR_FLOAT.findall(text))
    rounded = {number for number in floats if Decimal(number) != Decimal(repr(float(number)))}
    return _quoted(text, becoming_decimals(rounded)) if rounded else text


def _quoted(text: str, numbers: set[str]) -> str:
    return _STRING_OR_FLOAT.sub(lambda m: f'"{m[0]}"' if m[0] in numbers else m[0], text)


def _decimals_in(value: Any) -> Iterator[Decimal]:
    if isinstance(value, BaseModel):
        value = dict(value)
    elif is_dataclass(value):
        value = [getattr(value, field.name, None) for field in fields(value)]
    if isinstance(value, Decimal):
        yield value
    elif isinstance(value, Collection) and not isinstance(value, str | bytes):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _decimals_in(item)
