import itertools
import random

import pytest
from pydantic import BaseModel, Field

from formcast import GrammarError, Quote, Task
from formcast.outputs.quotes import quote_spans
from tests.tasks.helpers import answering, blank, erratic, quote, record

PIECES = ['"', "\\", "\n", " ", " ", "\t", "é", "ab", "B7", "王小明", "👩‍👩‍👧", "🙂", "<eos>", "."]


class Booking(BaseModel):
    """A request to book a table."""

    name: Quote | None = Field(description="the guest's name")
    guests: int = Field(description="how many people")


def test_a_real_model_finds_a_name_and_leaves_out_one_that_is_absent(smol):
    named, nameless = Task(smol, Booking).run(["Put Okafor down for four", "A table for 6 please"])
    assert named.value == Booking(name="Okafor", guests=4)
    assert named.fields["/name"].span == (4, 10)
    assert named.fields["/guests"].span == (20, 24)
    assert nameless.value == Booking(name=None, guests=6)


@pytest.mark.filterwarnings("ignore::formcast.BudgetWarning")
@pytest.mark.parametrize("with_examples", [False, True])
def test_every_quote_is_in_its_text_at_its_span(bytewise, with_examples):
    rng = random.Random(0)
    texts = ["x " + "".join(rng.choices(PIECES, k=rng.randint(0, 12))) for _ in range(8)]
    required = quote() | {"type": "string"}
    schema = record(a=required, b=quote(), c={"type": "array", "items": required, "minItems": 1})
    examples = [(text, {"a": "x", "b": None, "c": ["x"]}) for text in texts[:2] if with_examples]
    task = Task(erratic(bytewise), schema, examples=examples, max_tokens=120)
    for text, done in zip(texts, task.run(texts), strict=True):
        quotes = [field for field in done.fields.values() if field.value is not None]
        assert len(quotes) >= 2
        for field in quotes:
            assert field.span in quote_spans(text, field.value)


def test_examples_teach_where_a_field_stands(bytewise):
    cities = ["Oslo", "Lima", "New York", "Accra", "Hanoi", "San Juan"]
    examples = [
        (f"fly from {start} to {end} today", {"origin": start, "goal": end})
        for start, end in itertools.permutations(cities, 2)
    ]
    examples += [(f"a trip to {end} today", {"origin": None, "goal": end}) for end in cities]
    task = Task(blank(bytewise), record(origin=quote(), goal=quote()), examples=examples)
    both, one = task.run(["fly from Quito to Cape Town today", "a trip to Bern today"])
    assert both.value == {"origin": "Quito", "goal": "Cape Town"}
    assert one.value == {"origin": None, "goal": "Bern"}
    assert one.confidence > 0.7


def test_a_long_quote_may_span_lines(bytewise):
    address = "12 Long Lane, Upper Mill,\nNorth End 4 AB, by the old bridge"
    model = answering(bytewise, lambda _: {" ".join(address.split()): 1}, "address:")
    text = f"12 cups to {address} by 12 noon"
    assert Task(model, record(address=quote()))(text) == {"address": address}


def test_an_absent_quote_is_null_or_left_out(bytewise):
    model = answering(bytewise, lambda _: {"none": 1}, ":")
    schema = record(a=quote(), b=quote() | {"type": "string"}) | {"required": ["a"]}
    assert Task(model, schema)("some words") == {"a": None}


def test_a_quote_keeps_its_length_and_its_pattern(bytewise):
    required = {"type": "string", "x-quote": True}
    schema = record(a=required | {"minLength": 7}, b=required | {"pattern": "^[0-9]+$"})
    found = Task(erratic(bytewise), schema)("at 221 Baker St")
    assert len(found["a"]) >= 7
    assert found["b"] == "221"


def test_a_text_with_nothing_for_a_required_quote_fails_alone(bytewise):
    task = Task(blank(bytewise), record(a={"type": "string", "x-quote": True, "minLength": 4}))
    short, word = task.run(["no", "word"])
    assert isinstance(short.error, GrammarError)
    assert (short.confidence, word.value) == (0, {"a": "word"})


def test_a_quote_given_twice_stands_for_two_places(bytewise):
    model = answering(bytewise, lambda _: {'["tea", "tea"]': 1})
    done = Task(model, list[Quote]).run("tea, more tea")
    assert [field.span for field in done.fields.values()] == [(0, 3), (10, 13)]
