"""A generated answer is tied to its text: spans, spellings, misreadings and loops."""

import json
import re
import unicodedata
from datetime import date

import pytest

from formcast import BudgetError, Quote, Task
from tests.tasks.helpers import QUOTE, answering, listed, quote, record, writing

NUMBER = {"type": "number"}


def spelled(done, text):
    return {
        pointer: field.span and text[slice(*field.span)] for pointer, field in done.fields.items()
    }


@pytest.mark.parametrize(
    ("text", "kind", "value", "words"),
    [
        ("Summe 1.234,56 EUR", float, 1234.56, "1.234,56"),
        ("am 7. Mai 2014", date, "2014-05-07", "7. Mai 2014"),
        ("add 1 1/2 cups", float, 1.5, "1 1/2"),
        ("fee EUR480", int, 480, "480"),
        ("for four of us", int, 4, "four"),
    ],
)
def test_a_number_or_a_date_has_the_span_that_states_it(bytewise, text, kind, value, words):
    done = Task(writing(bytewise, value), kind).run(text)
    assert spelled(done, text) == {"": words}
    assert done.confidence > 0.9


@pytest.mark.parametrize(
    ("text", "kind", "written", "wanted"),
    [
        ("Summe 7,25 EUR", float, 725, 7.25),
        ("Summe 1.234,56 EUR", float, 1.234, 1234.56),
        ("add 1 1/2 cups", float, 1, 1.5),
        ("paid on 31/01/2020", date, "4999-01-10", date(2020, 1, 31)),
        ("am 03.04.2020, bis 30.04.2020", date, "2020-03-04", date(2020, 4, 3)),
    ],
)
def test_a_misreading_gives_way_to_what_the_text_states(bytewise, text, kind, written, wanted):
    assert Task(writing(bytewise, written), kind)(text) == wanted


def test_a_misreading_in_a_row_gives_way_however_sure_the_model_is(bytewise):
    rows = [{"name": "rope", "price": 6.4}, {"name": "tent", "price": 1.234}]
    task = Task(writing(bytewise, rows), listed(record(name=QUOTE, price=NUMBER)))
    assert task("rope 6,40\ntent 1.234,56")[1] == {"name": "tent", "price": 1234.56}


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [("2 cats and 5 dogs", int, 7), ("a week from 1 May 2020", date, "2020-05-08")],
)
def test_a_value_that_the_model_works_out_stays_and_is_less_sure(bytewise, text, kind, value):
    field = Task(writing(bytewise, value), kind).run(text).fields[""]
    assert (field.value, field.span) == (value, None)
    assert field.confidence <= 0.5


def test_a_stated_number_beats_an_unstated_one_that_is_a_little_likelier(bytewise):
    model = answering(bytewise, lambda _: {"9": 0.9, "12": 0.1})
    assert Task(model, int)("12 crates") == 12


def test_a_cell_from_another_line_gives_way_to_that_of_its_own(bytewise):
    def answers(_):
        start = '[{"food": "rice", "cups": 2}, {"food": "milk", "cups": '
        return {start + "2}]": 0.9, start + "0.25}]": 0.1}

    task = Task(answering(bytewise, answers), listed(record(food=QUOTE, cups=NUMBER)))
    assert task("2 cups rice\n1/4 cup milk")[1] == {"food": "milk", "cups": 0.25}


@pytest.mark.parametrize(
    ("text", "kind", "value", "pointer"),
    [
        (
            "Gate 3\nnails 8\nbolts 3",
            listed(record(a=QUOTE, n=NUMBER)),
            [{"a": "bolts", "n": 3}],
            "/0/n",
        ),
        ("from North Bend to Bend", listed(QUOTE), ["Bend", "North Bend"], "/0"),
        ("at 3.40 each, buy 40", listed(QUOTE), ["40"], "/0"),
        ("tea 4.00\nTotal 4.00", record(total=NUMBER), {"total": 4}, "/total"),
    ],
)
def test_a_value_that_occurs_twice_gets_the_right_span(bytewise, text, kind, value, pointer):
    assert Task(writing(bytewise, value), kind).run(text).fields[pointer].span[1] == len(text)


@pytest.mark.parametrize(
    ("whole", "written"),
    [
        ("Tern Marine\nServices", "Tern Marine Services"),
        ("Coastal Engi-\nneering", "Coastal Engineering"),
        (unicodedata.normalize("NFD", "Café Miró"), "Café Miró"),
    ],
)
def test_a_quote_comes_back_as_the_text_spells_it(bytewise, whole, written):
    assert Task(writing(bytewise, [written]), list[Quote])(f"Sold to {whole} today") == [whole]


def test_a_list_has_each_span_once(bytewise):
    assert Task(writing(bytewise, ["tea"] * 4), list[Quote])("tea, more tea") == ["tea"] * 2


def test_a_list_that_loops_ends_where_the_text_has_no_more(bytewise):
    def answers(_):
        looping = '{"drinks": ["rum"' + ', "tea"' * 200
        return {looping: 0.9, '{"drinks": ["rum", "tea"], "cups": 3}': 0.1}

    schema = record(drinks=listed(QUOTE), cups=NUMBER)
    done = Task(answering(bytewise, answers), schema, max_tokens=90).run("3 cups: rum or tea")
    assert done.value == {"drinks": ["rum", "tea"], "cups": 3}
    assert done.confidence < 0.5


def test_an_output_that_spends_its_budget_on_indentation_is_written_again(bytewise):
    value = {"sizes": [1, 2, 3, 4, 5, 6]}
    model = answering(
        bytewise, lambda _: {json.dumps(value, indent=4): 0.9, json.dumps(value): 0.1}
    )
    assert Task(model, record(sizes=listed(NUMBER)), max_tokens=50)("1 2 3 4 5 6") == value


def test_an_honest_list_that_does_not_fit_its_budget_fails(bytewise):
    with pytest.raises(BudgetError):
        Task(writing(bytewise, ["tea"] * 30), list[Quote], max_tokens=90)("tea " * 30)


def test_a_quote_in_a_page_is_generated(bytewise):
    model = writing(bytewise, lambda text: {"code": re.search(r"K\d+", text)[0]})
    assert Task(model, record(code=quote()))("Nothing here. " * 40 + "K12") == {"code": "K12"}


def test_a_real_model_sorts_names_into_their_lists(smol):
    schema = record(
        people=listed(QUOTE) | {"description": "names of people"},
        cities=listed(QUOTE) | {"description": "names of cities"},
    )
    found = Task(smol, schema)("Last spring Maria Lopez and John Carter flew from Madrid to Tokyo.")
    assert sorted(found["people"] + found["cities"]) == [
        "John Carter",
        "Madrid",
        "Maria Lopez",
        "Tokyo",
    ]
    assert found["people"][:2] == ["Maria Lopez", "John Carter"]
    assert "Tokyo" in found["cities"]
