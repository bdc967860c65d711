import enum
import itertools
from typing import Annotated, Literal

import pytest
from pydantic import Field

from formcast import OptionError, Task, grammars
from formcast.tasks.labels.naming import LabelNames
from formcast.tasks.schema.view import Label
from tests.tasks.helpers import answering, blank, erratic, record, tiny

THINGS = {"x": ["apple", "pear", "plum"], "y": ["hammer", "wrench", "drill"]}
FRAMES = ["one {} please", "where is my {}", "that {} again", "sell the {}", "no {} today"]
EXAMPLES = [
    (frame.format(thing), label)
    for label, things in THINGS.items()
    for thing, frame in itertools.product(things, FRAMES)
]


class Desk(enum.Enum):
    BILLING = "billing"
    SHIPPING = "shipping"


def test_a_real_model_routes_by_the_descriptions(smol):
    route = Task(smol, grammars.choice({"billing": "charges and refunds", "shipping": "parcels"}))
    assert route(["I was charged twice", "My box never came"]) == ["billing", "shipping"]


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (Desk, list(Desk)),
        (bool, [True, False]),
        (Literal[1, 2, 3], [1, 2, 3]),
        (Literal["a", "ab", None], ["a", "ab", None]),
        (Literal["only"], ["only"]),
        (grammars.choice(["", "a\nb", "é"]), ["", "a\nb", "é"]),
    ],
)
def test_a_choice_is_the_likeliest_of_its_probabilities(bytewise, kind, values):
    task = Task(erratic(bytewise), kind, "Which?")
    for text in ("some words", "?"):
        shares, done = task.probabilities(text), task.run(text)
        assert list(shares) == values
        assert sum(shares.values()) == pytest.approx(1)
        assert done.value == max(shares, key=shares.get)
        assert done.confidence == done.fields[""].confidence == pytest.approx(max(shares.values()))
        assert task.grammar.matches(done.text)


@pytest.mark.parametrize("labels", [["cat", "dog"], ["yes", "no"]])
def test_a_favourite_label_loses_its_head_start(bytewise, labels):
    favourite, other = labels

    def answers(text):
        return {favourite: 0.6, other: 0.4} if "hint" in text else {favourite: 0.95, other: 0.05}

    model = answering(bytewise, answers, "Label:" if favourite == "cat" else "Answer:")
    assert Task(model, grammars.choice(labels))("a hint") == other


def test_labels_that_start_alike_are_told_apart_by_their_ends(bytewise):
    def answers(text):
        return {"card": 0.9, "card lost": 0.1} if text == "?" else {"card": 0.1, "card lost": 0.9}

    assert Task(answering(bytewise, answers, "Label:"), Literal["card_lost", "card"])("?") == "card"


@pytest.mark.parametrize("examples", [EXAMPLES[::5], EXAMPLES])
def test_examples_teach_labels_that_mean_nothing(bytewise, examples):
    task = Task(blank(bytewise), Literal["x", "y"], examples=examples)
    assert task(["two apples", "a big hammer"]) == ["x", "y"]


def test_examples_put_confidence_on_a_true_scale(bytewise):
    learnable = Task(blank(bytewise), Literal["x", "y"], examples=EXAMPLES)
    at_random = [(text, "xy"[n * n % 7 % 2]) for n, (text, _) in enumerate(EXAMPLES)]
    hopeless = Task(blank(bytewise), Literal["x", "y"], examples=at_random)
    assert learnable.run("sell the pear!").confidence > 0.9
    assert hopeless.run("sell the pear!").confidence < 0.8
    with_copies = Task(blank(bytewise), Literal["x", "y"], examples=at_random * 2)
    assert with_copies.probabilities("sell the pear!") == hopeless.probabilities("sell the pear!")


def test_a_choice_may_have_500_labels(bytewise):
    model = blank(bytewise)
    task = Task(model, grammars.choice(["yes", "no", *(f"t{n}x" for n in range(498))]))
    assert len(task.probabilities("about t7x")) == 500
    assert task("about t321x") == "t321x"


def test_a_set_takes_any_number_of_labels(bytewise):
    examples = [(text, {label}) for text, label in EXAMPLES[::2]]
    examples += [("a plum and a drill", {"x", "y"}), *((f.format("thing"), []) for f in FRAMES)]
    task = Task(blank(bytewise), set[Literal["x", "y", "z"]], examples=examples)
    texts = ["apple pear hammer drill", "wrench", "where is my thing?"]
    assert task(texts) == [{"x", "y"}, {"y"}, set()]
    shares = task.probabilities(texts[0])
    assert shares["x"] + shares["y"] > 1 > shares["z"]


@pytest.mark.parametrize("bounds", [{"min_length": 2}, {"min_length": 2, "max_length": 2}])
def test_a_set_keeps_its_bounds(bytewise, bounds):
    kind = Annotated[set[Literal["x", "y", "z"]], Field(**bounds)]
    assert len(Task(blank(bytewise), kind)("nothing")) == 2


def test_only_labels_have_probabilities(bytewise):
    with pytest.raises(OptionError, match="needs labels"):
        Task(blank(bytewise), int).probabilities("1")


@pytest.mark.parametrize("labels", [("pizza", "tea"), ("tea", "salad", "pizza")])
def test_a_real_model_tells_a_few_labels_apart_by_their_names(smol, labels):
    task = Task(smol, grammars.choice(labels), "What is ordered?")
    assert task(["3 large pizzas", "green tea"]) == ["pizza", "tea"]


def test_several_labels_of_a_record_are_learned_from_one_pass(bytewise):
    schema = record(kind={"enum": ["x", "y"]}, more=record(asks={"type": "boolean"}))
    examples = [(text, {"kind": it, "more": {"asks": "where" in text}}) for text, it in EXAMPLES]
    task = Task(tiny(bytewise), schema, examples=examples)
    assert task("where is my drill") == {"kind": "y", "more": {"asks": True}}
    assert task("sell the apple") == {"kind": "x", "more": {"asks": False}}


def test_a_list_of_labels_keeps_the_order_of_the_examples(bytewise):
    examples = [(text, [label]) for text, label in EXAMPLES]
    examples += [(f"{a} and {b}", ["y", "x"]) for a, b in itertools.product(*THINGS.values())]
    task = Task(blank(bytewise), list[Literal["x", "y"]], examples=examples)
    assert task("pear and drill!") == ["y", "x"]


def test_one_example_does_not_draw_every_text_to_its_label(smol):
    paid = "Oakhill Print Shop\nInvoice OP-0417, issued 2023-11-02\n50 x poster\nStatus: paid"
    late = "Larkspur Garden Supply\nInvoice LG-3082, issued 2025-04-17\n6 x pot\nStatus: overdue"
    schema = record(status={"enum": ["paid", "open", "overdue"]})
    task = Task(smol, schema, examples=[(paid, {"status": "paid"})])
    assert task(late) == {"status": "overdue"}


@pytest.mark.parametrize(
    ("labels", "text", "named"),
    [
        (["EUR", "USD", "GBP"], "Total EUR480, or 5£", ["EUR", "GBP"]),
        (["ALL", "TRY", "USD"], "Try all three for $5", ["USD"]),
        (["paid", "past_due", "no"], "Status: Past due, unpaid, no discount", ["past_due"]),
    ],
)
def test_a_label_is_named_by_whole_words_or_by_its_currency_sign(labels, text, named):
    flags = LabelNames([*map(Label, labels)]).named_in(text)
    assert [label for label, flag in zip(labels, flags, strict=True) if flag] == named


def test_a_field_follows_the_one_word_of_a_page_that_states_it(smol):
    def bill(seller, sign):
        return f"{seller}\nInvoice 4417\nDesk lamp\t2\t{sign}31.00\nTotal\t{sign}62.00"

    known = [("Alder Works", "€", "EUR"), ("Brook Supplies", "£", "GBP"), ("Fenn Inc.", "$", "USD")]
    examples = [(bill(seller, sign), {"currency": code}) for seller, sign, code in known]
    task = Task(smol, record(currency={"enum": ["EUR", "GBP", "USD"]}), examples=examples)
    answers = task([bill("Alder Works", "£"), bill("Brook Supplies", "$"), bill("Fenn Inc.", "€")])
    assert [answer["currency"] for answer in answers] == ["GBP", "USD", "EUR"]
