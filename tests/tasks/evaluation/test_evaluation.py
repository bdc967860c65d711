import random
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel

from formcast import OptionError, Task, ToolCall, grammars
from formcast.tasks.answers.facts import Fact
from formcast.tasks.evaluation.report import Outcome, Report
from tests.tasks.helpers import blank, listed, record, tiny, writing
from tests.tasks.invoices import Invoice, invoices

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def outcome(confidence, is_right):
    return Outcome("", [], [] if is_right else [Fact("", 1, "", 1)], confidence)


def test_facts_are_counted_by_field_and_a_row_only_if_it_is_all_right(bytewise):
    schema = record(shop=TEXT, items=listed(record(name=TEXT, count=NUMBER)))
    tea, jam = {"name": "tea", "count": 2}, {"name": "jam", "count": 1}
    model = writing(bytewise, {"shop": "Corner Shop", "items": [tea, jam]})
    pairs = [
        ("one", {"shop": "corner  shop.", "items": [jam, tea]}),
        ("two", {"shop": "Mill", "items": [tea | {"count": 3}, jam, jam]}),
    ]
    report = Task(model, schema).evaluate(pairs)
    assert (report.precision, report.recall, report.whole) == (4 / 6, 4 / 7, 0.5)
    assert report.f1 == 8 / 13
    assert {name: it.f1 for name, it in report.fields.items()} == {"/shop": 0.5, "/items/*": 6 / 9}
    assert '/shop: "Corner Shop", in place of "Mill"' in str(report)
    assert "Text 1" in str(report)


def test_a_decimal_equals_its_number(bytewise):
    class Bill(BaseModel):
        total: Decimal

    task = Task(writing(bytewise, {"total": 12.5}), Bill)
    assert task.evaluate([("12.50 in all", Bill(total=Decimal("12.50")))]).f1 == 1


def test_calls_are_compared_as_calls(bytewise):
    def add(a: int):
        """Adds."""

    task = Task(writing(bytewise, {"a": 4}), grammars.tools([add], choice="required"))
    pairs = [("4", ToolCall("add", {"a": 4})), ("4 or 5", ToolCall("add", {"a": 5}))]
    assert task.evaluate(pairs).whole == 0.5


def test_cross_validation_takes_examples_of_which_one_has_several_calls(bytewise):
    def add(a: int):
        """Adds."""

    examples = [(str(n), [ToolCall("add", {"a": n})] * n) for n in (1, 2)]
    task = Task(blank(bytewise), grammars.tools([add], choice="required"), examples=examples)
    assert task.evaluate(max_tokens=8).texts == 2


def test_a_text_that_fails_counts_as_wrong(bytewise):
    task = Task(writing(bytewise, lambda text: [1] * len(text)), list[int], max_tokens=9)
    report = task.evaluate([("a", [1]), ("a long one", [])])
    assert (report.failed, report.whole) == (1, 0.5)


@pytest.mark.parametrize(
    ("precision", "wanted"), [(1, (0.9, 0.2)), (0.75, (0.6, 0.8)), (0.5, (0.1, 1))]
)
def test_the_threshold_accepts_the_most_texts_at_a_precision(precision, wanted):
    verdicts = [(0.9, 1), (0.8, 1), (0.8, 0), (0.6, 1), (0.1, 0)]
    report = Report([outcome(*verdict) for verdict in verdicts])
    assert report.threshold(precision) == wanted


def test_no_threshold_reaches_a_precision_that_nothing_has():
    assert Report([outcome(0.99, False)]).threshold(0.5) is None


def test_cross_validation_never_answers_a_text_that_it_learned_from(bytewise):
    rng = random.Random(0)
    texts = ["".join(rng.choices("abcdefghijklmnop", k=12)) for _ in range(30)]
    examples = [(text, rng.choice("xy")) for text in texts] * 2
    task = Task(blank(bytewise), Literal["x", "y"], examples=examples)
    assert task.evaluate().f1 < 0.75 < task.evaluate(examples).f1


def test_cross_validation_and_then_fit_read_the_examples_once(bytewise):
    task = Task(tiny(bytewise), Invoice, examples=invoices(15))
    assert task.evaluate().f1 > 0.8
    passes = task.model.stats().forward_passes
    task.fit()
    assert task.model.stats().forward_passes == passes


@pytest.mark.parametrize(
    ("pairs", "message"),
    [(None, "at least two"), ([], "no pairs"), ([("a", 1), ("b", "x")], "pair 1: .*not fit")],
)
def test_what_cannot_be_evaluated_is_refused(bytewise, pairs, message):
    with pytest.raises(OptionError, match=message):
        Task(blank(bytewise), int).evaluate(pairs)
