import datetime
import json
from typing import Literal

import pytest
from pydantic import BaseModel

from formcast import FormcastError, grammars
from formcast.cli.values import answer_schema
from formcast.files.examples.spellings import AnswerReader
from formcast.outputs import grammar_for
from formcast.tasks import answer_checker

TOPIC = Literal["price", "speed", "size, fit"]


class Bill(BaseModel):
    paid: bool
    total: float | None
    topics: list[TOPIC]


def add(a: bool):
    """Adds."""


def read(output_type, given):
    grammar = grammar_for(output_type)
    return AnswerReader(answer_schema(grammar), answer_checker(grammar)).read(given, "room 12")


@pytest.mark.parametrize(
    ("output_type", "spellings", "answer"),
    [
        (bool, ["TRUE", "True", "yes", "1", 1, 1.0, "WAHR", [True]], True),
        ({"type": "boolean"}, ["FALSE", "No", "0.0"], False),
        (Literal["yes", "no"], ["Yes.", True, "TRUE"], "yes"),
        (TOPIC, [" Price ", "price.", "ｐｒｉｃｅ", ["price"], "['price']", '["price"]'], "price"),
        ({"enum": [0, 1]}, ["1", "1.0", "1,0"], 1),
        (Literal["1", "2"], [1, 1.0, "1.0"], "1"),
        (int, ["1200", "1200.0", "1,200", "1 200", "$1,200.00"], 1200),
        (float, ["1,234.50", "1.234,50", "1234,5", "€ 1234.50"], 1234.5),
        (list[float], ["1.2345E+03; 2.5e-1"], [1234.5, 0.25]),
        (datetime.date, ["3/14/2024", "14/03/2024", "14.03.2024", "14 Mar 2024"], "2024-03-14"),
        (int | None, ["null", "N/A", "nan"], None),
        (str | None, ["12"], "12"),
        ({"type": "string", "x-quote": True}, ["12", 12], "12"),
        (datetime.date, ["2024-03-01", "2024-03-01 00:00:00"], "2024-03-01"),
        (list[TOPIC], ["price", "Price;", "['price']"], ["price"]),
        (list[TOPIC], ["size, fit"], ["size, fit"]),
        (list[TOPIC], ["none", "[]"], []),
        (list[TOPIC], ["size, fit; speed"], ["size, fit", "speed"]),
        (
            list[TOPIC],
            ["price, speed", "price#speed", "price\nSpeed", "['price' 'speed']"],
            ["price", "speed"],
        ),
        (list[TOPIC], ['{"choices": ["price", "speed"]}'], ["price", "speed"]),
        (list[str], ['["Lind, Bo", "Ana"]', "Lind, Bo; Ana"], ["Lind, Bo", "Ana"]),
        (
            Bill,
            ["{'paid': True, 'total': None, 'topics': ['Price']}"],
            {"paid": True, "total": None, "topics": ["price"]},
        ),
        (tuple[int, bool], ['["1,200", "yes"]'], [1200, True]),
        (grammars.choice({"price": "cost", "speed": "time"}), ["PRICE", "price."], "price"),
        (grammars.reasoning(TOPIC, max_tokens=4), ["Price"], "price"),
        (
            grammars.tools([add]),
            ['{"name": "add", "arguments": {"a": true}}'],
            [{"name": "add", "arguments": {"a": True}}],
        ),
    ],
    ids=range(26),
)
def test_each_spelling_gives_the_same_answer(output_type, spellings, answer):
    found = [json.dumps(read(output_type, given)) for given in spellings]
    assert found == [json.dumps(answer)] * len(spellings)


@pytest.mark.parametrize(
    ("output_type", "given"),
    [
        (float, "1,234"),
        (int, "1.5"),
        (list[int], "1.23457E+11; 2"),
        (bool, "2"),
        (TOPIC, ["price", "speed"]),
        (list[TOPIC], "price, colour"),
        (list[str], "Lind, Bo"),
        (datetime.date, "01/03/2024"),
    ],
    ids=range(8),
)
def test_a_spelling_that_is_wrong_or_could_mean_two_things_is_refused(output_type, given):
    with pytest.raises(FormcastError):
        read(output_type, given)
