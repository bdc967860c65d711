"""Learning from examples. Most tests have a random model, and so rest on spelling and position."""

import random
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel

from formcast import Example, LimitError, Quote, Task, limits
from tests.tasks.helpers import QUOTE, listed, quote, record, tiny, writing
from tests.tasks.invoices import Invoice, invoices

NAMES = ["Ana", "Bo", "Cyd", "Dee", "Eli", "Fay", "Gus", "Hal"]
FOODS = ["rice", "tea", "plums", "soup", "bread", "figs"]


@pytest.fixture(scope="module")
def model(bytewise):
    return tiny(bytewise)


@pytest.fixture(scope="module")
def billing(model):
    return Task(model, Invoice, examples=invoices(36)).fit()


def made(count, make):
    rng = random.Random(0)
    return [make(rng) for _ in range(count)]


def test_a_real_model_reads_new_invoices_after_twenty_examples(smol):
    task = Task(smol, Invoice, examples=invoices(20))
    report = task.evaluate(invoices(12, seed=1, is_new=True))
    assert report.f1 > 0.9
    assert report.fields["/items/*"].f1 > 0.85


def test_amounts_and_dates_are_read_as_the_examples_spell_them(billing):
    text = (
        "Kestrel Tools\nInvoice 4410, issued 04/06/2022\n2 x ink at 1.204,50\n"
        "Total EUR2.409,00\nPlease pay by 04/07/2022."
    )
    done = billing.run(text)
    assert (done.value.issued, done.value.total) == (date(2022, 6, 4), 2409)
    assert [(it.name, it.count, it.price) for it in done.value.items] == [("ink", 2, 1204.5)]
    spelled = {pointer: text[slice(*field.span)] for pointer, field in done.fields.items()}
    assert (spelled["/issued"], spelled["/total"]) == ("04/06/2022", "2.409,00")
    assert done.usage.output_tokens == 0


def test_a_text_longer_than_the_context_loses_and_doubles_no_row(billing):
    [(text, wanted)] = invoices(1, seed=2, rows=60)
    assert len(text) > 2 * billing.model.context_length
    assert billing(text).items == wanted.items


def test_a_text_like_no_example_is_unsure(billing):
    [(usual, _)] = invoices(1, seed=3)
    strange = billing.run("Wij zagen 3 kwikstaarten bij Zwolle op 5 mei 2020")
    assert strange.confidence < 0.35 < 0.7 < billing.run(usual).confidence


def test_an_answer_does_not_depend_on_its_batch(billing):
    texts = [text for text, _ in invoices(3, seed=4)]
    for alone, together in zip(map(billing.run, texts), billing.run(texts), strict=True):
        assert alone.value == together.value
        assert alone.confidence == pytest.approx(together.confidence, abs=1e-3)


@pytest.mark.parametrize("once", [True, False])
def test_the_examples_decide_whether_a_name_is_listed_again(model, once):
    def make(rng):
        one, other = rng.sample(NAMES, 2)
        return f"then {one} met {other} and {one} left", [one, other] + [one] * (not once)

    task = Task(model, list[Quote], examples=made(32, make))
    assert task("then Ivy met Jo and Ivy left") == ["Ivy", "Jo"] + ["Ivy"] * (not once)


def test_rows_within_rows_go_to_their_own_parent(model):
    class Dish(BaseModel):
        food: Quote
        price: Decimal

    class Guest(BaseModel):
        name: Quote
        seat: Literal["in", "out"]
        dishes: list[Dish]

    def make(rng):
        guests = [
            Guest(
                name=name,
                seat=rng.choice(["in", "out"]),
                dishes=[
                    Dish(food=food, price=Decimal(rng.randrange(100, 999)) / 100)
                    for food in rng.sample(FOODS, rng.randint(1, 3))
                ],
            )
            for name in rng.sample(NAMES, rng.randint(1, 3))
        ]
        lines = (
            f"{it.name}{'!' if it.seat == 'out' else ':'}\n"
            + "".join(f"- {dish.food} {dish.price:.2f}\n" for dish in it.dishes)
            for it in guests
        )
        return "".join(lines), guests

    *examples, one, other = made(42, make)
    task = Task(model, list[Guest], examples=examples)
    assert task([one[0], other[0]]) == [one[1], other[1]]


def test_rows_may_share_their_subject(model):
    def make(rng):
        name, foods = rng.choice(NAMES), rng.sample(FOODS, rng.randint(1, 3))
        return f"{name} eats {', '.join(foods)}.", [{"who": name, "eats": it} for it in foods]

    task = Task(model, listed(record(who=QUOTE, eats=QUOTE)), examples=made(32, make))
    assert task("Ivy eats tea, figs.") == [{"who": "Ivy", "eats": it} for it in ("tea", "figs")]


def test_a_value_that_goes_without_saying_and_a_rounded_fraction_are_learned(model):
    def make(rng):
        amounts = rng.choices([("", 1), ("2 ", 2), ("1/3 ", 0.33), ("5 ", 5)], k=3)
        rows = list(zip(amounts, rng.sample(FOODS, 3), strict=True))
        text = "\n".join(f"add {said}{food}" for (said, _), food in rows)
        return text, [{"amount": amount, "food": food} for (_, amount), food in rows]

    schema = listed(record(amount={"type": "number"}, food=QUOTE))
    found = Task(model, schema, examples=made(32, make))("add soup\nadd 2/3 rice")
    assert found == [{"amount": 1, "food": "soup"}, {"amount": 0.67, "food": "rice"}]


def test_fields_may_overlap_if_the_examples_do(model):
    def make(rng):
        first, last = rng.sample(NAMES, 2)
        return f"to {first} {last} today", {"name": f"{first} {last}", "surname": last}

    task = Task(model, record(name=QUOTE, surname=QUOTE), examples=made(32, make))
    assert task("to Ivy Jones today") == {"name": "Ivy Jones", "surname": "Jones"}


def test_an_optional_record_is_null_where_the_text_has_none_of_it(model):
    def make(rng):
        name = rng.choice([*NAMES, *[None] * 6])
        return f"a parcel for {name}" if name else "a parcel at last", {
            "to": name and {"name": name}
        }

    schema = record(to={"anyOf": [record(name=QUOTE), {"type": "null"}]})
    task = Task(model, schema, examples=made(40, make))
    assert task(["a parcel for Ivy", "a parcel at last"]) == [{"to": {"name": "Ivy"}}, {"to": None}]


@pytest.mark.parametrize(("span", "price"), [((4, 6), 80), ((11, 13), 55)])
def test_given_spans_say_which_occurrence_is_meant(model, span, price):
    def make(rng):
        return Example(
            f"was {(n := rng.randrange(10, 99))} now {n}", {"price": n}, {"/price": span}
        )

    task = Task(model, record(price={"type": "integer"}), examples=made(32, make))
    assert task("was 80 now 55") == {"price": price}


def test_a_field_that_the_text_does_not_state_is_generated_with_the_others_in_view(bytewise):
    def make(rng):
        names = rng.sample(NAMES, rng.randint(1, 4))
        return f"with {' and '.join(names)} too", {"count": len(names), "names": names}

    def answer(text):
        names = [word for word in text.split() if word.istitle()]
        return {"names": names, "count": len(names)}

    schema = record(count={"type": "integer"}, names=listed(QUOTE))
    done = Task(writing(bytewise, answer), schema, examples=made(12, make)).run(
        "with Ivy and Jo too"
    )
    assert done.text == '{"count": 2, "names": ["Ivy", "Jo"]}'
    assert done.fields["/count"].span is None


def test_prompting_is_kept_where_it_beats_the_extractor(bytewise):
    """No spelling shows which of three names comes first in the alphabet."""

    def make(rng):
        names = ["".join(rng.choices("abcdefgh", k=4)) for _ in range(3)]
        return " ".join(names), [min(names)]

    model = writing(bytewise, lambda text: [min(text.split() or [""])])
    task = Task(model, list[Quote], examples=made(8, make))
    assert task(["zeta beta theta", "psi rho chi"]) == [["beta"], ["chi"]]


def test_a_found_value_keeps_to_its_pattern(model):
    def make(rng):
        code = f"AB{rng.randrange(100, 999)}"
        return f"ref {code} ok", {"code": code}

    schema = record(code=quote(pattern="^AB[0-9]+$"))
    task = Task(model, schema, examples=made(32, make))
    fitting, other = task.run(["ref AB12 ok", "ref XY345 ok"])
    assert (fitting.value, other.value) == ({"code": "AB12"}, {"code": None})
    assert other.usage.output_tokens == 0


def test_a_list_that_may_not_be_empty_is_generated_where_nothing_is_found(bytewise):
    def make(rng):
        return f"to {(name := rng.choice(NAMES))} today", [name]

    model = writing(bytewise, lambda text: text.split()[-1:])
    task = Task(model, listed(QUOTE) | {"minItems": 1}, examples=made(32, make))
    assert task(["to Ivy today", "to"]) == [["Ivy"], ["to"]]


@pytest.mark.parametrize("limit", ["MAX_EXAMPLES", "MAX_EXAMPLE_TOKENS", "MAX_LEARNED_FIELDS"])
def test_past_a_limit_nothing_is_read(bytewise, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    model = tiny(bytewise)
    with pytest.raises(LimitError, match=limit):
        Task(model, Invoice, examples=invoices(8)).fit()
    assert model.stats().forward_passes == 0
