from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, StrictFloat

from formcast import grammars

LONG, OTHER = "1.123456789012345678", "-98765432109876543.21"


def value_of(output_type, text):
    grammar = grammars.json_schema(output_type)
    assert grammar.matches(text)
    return grammar.reader.value(text, ())


@dataclass
class Leg:
    amount: Decimal | None


class Transfer(BaseModel):
    legs: dict[str, list[Leg]]


@pytest.mark.parametrize("number", [LONG, OTHER, "1.123456789012345678e-5", "12.5", "7"])
def test_a_decimal_keeps_every_digit_of_a_number(number):
    assert value_of(Decimal, number) == Decimal(number)
    transfer = value_of(Transfer, f'{{"legs": {{"a": [{{"amount": {number}}}]}}}}')
    assert transfer.legs == {"a": [Leg(Decimal(number))]}


@pytest.mark.parametrize("neighbour", [float, StrictFloat, Any, str | float])
def test_a_long_number_beside_a_decimal_stays_a_float(neighbour):
    found = value_of(tuple[Decimal, neighbour, str], f'[{LONG}, {OTHER}, "\\" {LONG}"]')
    assert found == (Decimal(LONG), float(OTHER), f'" {LONG}')
