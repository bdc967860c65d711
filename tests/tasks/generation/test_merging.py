"""Texts that are longer than the context."""

import json
import re
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from formcast import Quote, Task
from formcast.errors import ContextLengthError
from tests.tasks.helpers import answering, blank, quote, record

CODES = [f"K{n}" for n in range(12)]
LOG = "".join(f"We then packed the box {code}. Nothing else happened here.\n" for code in CODES)


def reciting(tokenizer, answer):
    return answering(tokenizer, lambda text: {json.dumps(answer(text)): 1}, context_length=600)


def codes_in(text):
    return re.findall(r"K\d+", text)


@pytest.mark.parametrize("item", [Quote, str])
def test_lists_are_joined_without_what_the_overlap_repeats(bytewise, item):
    text = " ".join(f"{code} is a box" for code in CODES * 5)
    done = Task(reciting(bytewise, codes_in), list[item]).run(text)
    assert done.value == CODES * 5
    if item is Quote:
        spans = [found.span() for found in re.finditer(r"K\d+", text)]
        assert [field.span for field in done.fields.values()] == spans


def test_a_value_wins_over_null_and_keeps_its_rivals(bytewise):
    class Report(BaseModel):
        last: int | None
        any: str

    def answer(text):
        return {"last": 11 if "K11" in text else None, "any": (codes_in(text) or ["?"])[0]}

    done = Task(reciting(bytewise, answer), Report).run(LOG)
    assert done.value.last == 11
    assert done.fields["/last"].confidence > 0.9
    assert done.fields["/any"].alternatives
    assert done.fields["/any"].confidence < 0.5


def test_a_found_quote_has_its_place_in_the_whole_text(bytewise):
    model = answering(bytewise, lambda text: {"K9" if "K9" in text else "none": 1}, "box:", 600)
    field = Task(model, record(box=quote())).run(LOG).fields["/box"]
    assert field.span == (LOG.index("K9"), LOG.index("K9") + 2)


def test_what_a_list_has_no_room_for_is_reported(bytewise):
    task = Task(reciting(bytewise, codes_in), Annotated[list[Quote], Field(max_length=5)])
    with pytest.warns(UserWarning, match="7 values are left out"):
        assert len(task(LOG)) == 5


def test_a_yes_in_one_part_holds_for_the_whole(bytewise):
    def answers(text):
        return {"yes": 0.99, "no": 0.01} if "K7" in text else {"yes": 0.01, "no": 0.99}

    assert Task(answering(bytewise, answers, context_length=600), bool, "Is it there?")(LOG) is True


def test_a_label_goes_by_the_part_that_is_surest(bytewise):
    task = Task(blank(bytewise, 600), Literal["parcel", "refund"])
    assert task(LOG + "refund, refund!") == "refund"


def test_free_text_keeps_every_part(bytewise):
    model = answering(bytewise, lambda text: {" ".join(codes_in(text)): 1}, context_length=600)
    assert set(Task(model, str, "List the boxes.")(LOG).split()) == set(CODES)


def test_instructions_that_fill_the_context_are_refused(bytewise):
    with pytest.raises(ContextLengthError, match="Shorten the instructions"):
        Task(blank(bytewise, 600), int, "Count. " * 100)("three")


def test_equal_amounts_at_different_places_all_stay(bytewise):
    text = "".join(f"Stop {name}: we paid 2.80 once more.\n" for name in "ABCDEFGHIJKLMNOPQRST")
    model = reciting(bytewise, lambda part: [2.8] * part.count("2.80"))
    done = Task(model, list[float]).run(text)
    assert [it.span for it in done.fields.values()] == [
        it.span() for it in re.finditer("2.80", text)
    ]


def test_a_date_in_one_part_shows_how_to_read_those_of_the_others(bytewise):
    model = reciting(bytewise, lambda part: ["2018-06-04"] * ("04/06/2018" in part))
    text = f"Opened on 12/31/2017.\n{LOG}Closed on 04/06/2018."
    assert Task(model, list[date])(text) == [date(2018, 4, 6)]


def test_a_name_that_a_cut_splits_is_given_once_and_whole(bytewise):
    names = [f"Pier {n} East\nGate" for n in range(10, 30)]
    model = reciting(bytewise, lambda part: re.findall(r"Pier \d+ East(?:\nGate)?", part))
    assert Task(model, list[Quote])("".join(f"on to {name} and " for name in names)) == names


@pytest.mark.parametrize("row", ["| {} | {} |", "{}\t{}", "{};{}", "{}    {}"])
def test_each_part_of_a_table_has_its_header(bytewise, row):
    lines = [row.format("Shop", "Sold"), *(row.format("north", n) for n in range(100, 160))]
    text = "Sales in May.\n\n" + "\n".join(lines)
    model = reciting(
        bytewise, lambda part: [*map(int, re.findall(r"\d+", part))] * ("Sold" in part)
    )
    done = Task(model, list[int]).run(text)
    assert [text[slice(*it.span)] for it in done.fields.values()] == [*map(str, range(100, 160))]


def test_a_no_in_one_part_wins_over_the_silence_of_the_others(bytewise):
    schema = record(bill=record(paid={"type": ["boolean", "null"]}))
    model = reciting(bytewise, lambda part: {"bill": {"paid": False if "K11" in part else None}})
    assert Task(model, schema)(LOG) == {"bill": {"paid": False}}


def test_a_list_is_read_in_small_parts_even_where_the_context_is_long(bytewise):
    prompts = Task(blank(bytewise, 30_000), list[Quote]).prompt(LOG * 8).split("-" * 40)
    assert len(prompts) > 4


@pytest.mark.filterwarnings("ignore:the type has room")
def test_a_list_that_was_cut_shows_that_in_its_fields(bytewise):
    done = Task(reciting(bytewise, codes_in), Annotated[list[Quote], Field(max_length=5)]).run(LOG)
    assert {*done.value, *done.fields["/0"].alternatives} == set(CODES)
    assert done.confidence < 0.5
