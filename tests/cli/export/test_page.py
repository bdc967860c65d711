from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, TypeAdapter

from formcast import Quote
from tests.cli.export.review import Review, chromium, profile

HOSTILE = '</script><script>window.hacked=1</script><img src=x onerror="window.hacked=1"><!-- $rows'


def line(text, name, team, confidence):
    """A line as release 0.1 wrote it, with no schema."""
    span = name and [text.index(name), text.index(name) + len(name)]
    return {
        "input": {"note": "a column of more words than any text has " * 3, "body": text},
        "output": {"name": name, "team": team},
        "finish_reason": "complete",
        "confidence": confidence,
        "fields": {
            "/name": {"value": name, "confidence": confidence, "span": span},
            "/team": {"value": team, "confidence": 1.0, "span": None},
        },
    }


LINES = [
    line("🙂🙂 Zoë was charged twice", "Zoë", "billing", 0.9),
    line(HOSTILE, "<img", "<b>bold</b>", 0.2),
    {"input": {"body": "unread", HOSTILE: HOSTILE}, "error": HOSTILE},
    line("Refund, please", None, "billing", 0.5),
    line("Thanks", None, "billing", None),
]


class Item(BaseModel):
    name: Quote
    price: Decimal


class Receipt(BaseModel):
    shop: Quote | None = Field(description="who sold it")
    day: date | None
    total: float | None = Field(ge=0)
    kind: Literal["food", "travel", "office"]
    tags: set[Literal["urgent", "private"]]
    paid: bool
    items: list[Item]


TEXT = (
    "🧾 Café Müller 🙂\r\n7 May 2014, or 05/07/2014\r\n\r\n"
    "Soup    4,50\r\nTea    2,00\r\nCake    1.234\r\nTotal €1.234,56"
)
EMPTY = {"shop": None, "day": None, "total": None, "kind": "food", "tags": [], "paid": False}
EMPTY |= {"items": []}


def span(words):
    return [TEXT.index(words), TEXT.index(words) + len(words)]


def receipt(file="a.pdf", spans=None, **output):
    fields = {at: {"confidence": 0.4, "span": span(words)} for at, words in (spans or {}).items()}
    cells = {"file": file, "text": TEXT}
    return {"input": cells, "output": EMPTY | output, "confidence": 0.4, "fields": fields}


def answered(*outputs):
    return [{"input": {"text": f"text {n}"}, "output": it} for n, it in enumerate(outputs)]


def test_users_text_cannot_leave_the_pages_data(export):
    assert export("a.html", LINES).status == 0
    page = Path("a.html").read_text("utf-8")
    assert (page.count("</script>"), page.count("<img"), page.count("<!--")) == (3, 0, 0)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def context(browser):
    with profile(browser) as context:
        yield context


@pytest.fixture
def review(context, export):
    def review(lines, output_type=None, name="a.html"):
        assert export(name, lines, "--overwrite", output_type=output_type).status == 0
        return Review(context, name)

    return review


@pytest.mark.extras
def test_the_page_shows_doubtful_rows_first_with_their_quotes_and_the_labels(review):
    tab = review(LINES)
    assert tab.texts("#rows .number") == ["2", "1", "3", "0", "4"]
    assert tab.texts("#error") == [HOSTILE]
    tab.press("j")
    assert (tab.texts("#text"), tab.texts("#text mark")) == ([HOSTILE], ["<img"])
    assert (tab.page.evaluate("window.hacked"), tab.page.locator("img, b").count()) == (None, 0)
    tab.open_row(0)
    assert tab.texts("#text mark") == ["Zoë"]
    assert tab.texts("#labels h2") == ["team"]
    assert tab.texts("#labels span") == ["billing", "3", "<b>bold</b>", "1"]
    tab.page.click("summary")
    tab.page.click("#labels button")
    assert tab.texts("#rows .number") == ["3", "0", "4"]
    tab.page.select_option("#order", "row")
    assert tab.texts("#rows .number") == ["0", "3", "4"]
    tab.page.fill("#search", "ZOË")
    assert tab.texts("#rows .number") == ["0"]


@pytest.mark.extras
def test_a_job_with_no_schema_is_corrected_by_what_its_values_show(review):
    tab = review(LINES)
    tab.pick("/team", "billing")
    tab.open_row(3)
    tab.select("/name", "Refund")
    tab.box("/team").fill("returns")
    assert [(it["text"], it["answer"], it["spans"]) for it in tab.save()] == [
        ("unread", {"name": None, "team": "billing"}, {}),
        ("Refund, please", {"name": "Refund", "team": "returns"}, {"/name": [0, 6]}),
    ]


@pytest.mark.extras
def test_a_receipt_is_corrected_with_the_mouse(review):
    items = [{"name": "Café", "price": "7"}, {"name": "Soup", "price": "4.50"}]
    spans = {"/items/0/name": "Café", "/items/1/name": "Soup", "/items/1/price": "4,50"}
    tab = review([receipt(spans=spans, items=items), receipt("b.pdf")], Receipt)
    tab.select("/shop", "afé Mül")
    tab.select("/day", "7 May 2014")
    tab.select("/total", "€1.234,56")
    tab.pick("/kind", "office")
    tab.pick("/tags", "private")
    tab.pick("/paid", "yes")
    tab.click("Drop items 1")
    for words, offer in ("Tea", "new items › name"), ("2,00", "items 2 › price"):
        tab.drag_over(words)
        tab.page.get_by_role("menuitem", name=offer).click()
    words = {"/shop": "Café Müller", "/day": "7 May 2014", "/total": "€1.234,56"}
    words |= {"/items/0/name": "Soup", "/items/0/price": "4,50"}
    words |= {"/items/1/name": "Tea", "/items/1/price": "2,00"}
    answer = {"shop": "Café Müller", "day": "2014-05-07", "total": 1234.56, "kind": "office"}
    answer |= {"tags": ["private"], "paid": True}
    answer |= {"items": [{"name": "Soup", "price": "4.50"}, {"name": "Tea", "price": 2}]}
    example = {"format": 1, "row": 0, "file": "a.pdf", "text": TEXT, "answer": answer}
    assert tab.save() == [example | {"spans": {at: span(it) for at, it in words.items()}}]
    Receipt.model_validate(answer)


@pytest.mark.extras
def test_a_failed_row_is_answered_with_the_keyboard_alone(review):
    tab = review([receipt(), {"input": {"text": TEXT}, "error": "too long"}], Receipt)
    tab.press("Tab", "Control+e")
    tab.type("cafe")
    tab.press("Shift+ArrowRight", "Enter", "Enter")
    tab.press("Control+e", "ArrowDown", "Home", "Shift+ArrowRight", "Shift+ArrowRight", "Enter")
    tab.press("Enter")
    tab.type("12,5")
    tab.press("Enter", "2", "Enter", "1", "2", "1")
    tab.confirm()
    assert tab.texts("[data-pointer='/paid'] .problem") == ["Needs a value"]
    tab.press("Space", "Tab", "Enter", "Control+e")
    tab.type("soup")
    tab.press("Enter", "Escape", "Control+e", "ArrowDown", "End", "Enter", "4")
    tab.confirm()
    assert tab.texts("#heading") == ["Row 0"]
    [example] = tab.save()
    assert example["answer"] == {
        "shop": "Café Müller",
        "day": "2014-05-07",
        "total": 12.5,
        "kind": "travel",
        "tags": ["private"],
        "paid": True,
        "items": [{"name": "Soup", "price": 2}],
    }
    words = {"/shop": "Café Müller", "/day": "7 May 2014"}
    words |= {"/items/0/name": "Soup", "/items/0/price": "2,00"}
    assert example["spans"] == {at: span(it) for at, it in words.items()}


@pytest.mark.extras
def test_words_with_two_readings_are_asked_about_and_keep_their_span(review):
    tab = review([receipt()], Receipt)
    tab.select("/day", "05/07/2014")
    assert tab.texts(".reading") == ["2014-07-05", "2014-05-07"]
    tab.click("2014-07-05")
    tab.select("/total", "1.234")
    tab.reload()
    assert "Type the value that “1.234” stands for" in tab.texts(".problem")[0]
    tab.box("/total").click()
    tab.type("1234")
    [example] = tab.save()
    assert example["answer"] == EMPTY | {"day": "2014-07-05", "total": 1234}
    assert example["spans"] == {"/day": span("05/07/2014"), "/total": span("1.234")}


SURE = {
    "number": {
        "1.234,56": 1234.56,
        "$1,234.56": 1234.56,
        "1 234,5 €": 1234.5,
        "CHF 1'234.50": 1234.5,
        "1,234,567": 1234567,
        "Rs.12,34,567": 1234567,
        "0.125": 0.125,
        ".5": 0.5,
        "−12,50": -12.5,
        "-$3": -3,
        "12,- €": 12,
        "RM9.00": 9,
        "١٢٫٥": 12.5,
    },
    "integer": {"1,234": 1234, "007": 7},
    "date": dict.fromkeys(
        ["May 7th, 2014", "7. Mai 2014", "7 de mayo de 2014", "7 мая 2014 г.", "2014年5月7日"],
        "2014-05-07",
    )
    | {"25.12.2018 18:05": "2018-12-25", "12/25/2018": "2018-12-25", "3 Sept 2020": "2020-09-03"},
}
UNSURE = {
    "number": ["1,234", "1.5 million", "5k", "20%", "(12.50)", "12.50-", "3 - 4", "four", "1.2.3"],
    "integer": ["1.000", "2.5", "10²"],
    "date": ["05/07/2014", "25.12.18", "7 May", "30 February 2014", "7 listopada 2014", "today"],
}


@pytest.mark.extras
def test_numbers_and_dates_are_read_from_words_only_where_they_have_one_meaning(review):
    page = review(answered(1)).page
    read = """([texts, kind]) => texts.map((words) => {
      const { values, isSure } = readingsOf(words, kind);
      return isSure ? values[0] : null;
    })"""
    for kind, sure in SURE.items():
        wanted = sure | dict.fromkeys(UNSURE[kind])
        assert dict(zip(wanted, page.evaluate(read, [[*wanted], kind]), strict=True)) == wanted


@pytest.mark.extras
def test_typing_finds_a_quote_and_drops_a_span_that_says_something_else(review):
    spans = {"/total": "4,50", "/day": "7 May 2014"}
    tab = review([receipt(spans=spans, total=4.5, day="2014-05-07")], Receipt)
    tab.box("/shop").fill("müller 🙂 7")
    tab.box("/total").fill("99")
    tab.click("Clear day")
    [example] = tab.save()
    assert example["answer"] == EMPTY | {"shop": "Müller 🙂\r\n7", "total": 99}
    assert example["spans"] == {"/shop": span("Müller 🙂\r\n7")}


@pytest.mark.extras
def test_an_answer_that_does_not_fit_is_shown_by_its_field_and_never_saved(review):
    unread = {"input": {"file": "scan.pdf"}, "error": "it has no text"}
    tab = review([receipt(), receipt("b.pdf"), unread], Receipt)
    tab.open_row(2)
    tab.confirm()
    assert tab.texts("#heading") == ["Row 2"]
    assert "no text" in tab.texts(".problem")[0]
    tab.open_row(0)
    tab.click("Add a row to items")
    typed = {"/shop": "Bakery", "/day": "2014-02-30", "/total": "-1", "/items/0/price": "cheap"}
    for pointer, text in typed.items():
        tab.box(pointer).fill(text)
    tab.confirm()
    assert tab.texts(".problem") == [
        "Must be words of the text",
        "Must be a date, such as 2014-05-07",
        "Must be at least 0",
        "Needs a value",
        "Must be a number, such as 1234.56",
    ]
    tab.open_row(1)
    tab.confirm()
    assert [it["row"] for it in tab.save()] == [1]
    assert "Row 0, shop: Must be words of the text" in tab.texts("#notice")[0]


@pytest.mark.extras
def test_a_text_column_in_another_spelling_and_a_scan_give_examples(review):
    inputs = [{"id": "1", "Text": "a"}, {"file": "scan.pdf", "text": ""}]
    tab = review([{"input": cells, "output": True} for cells in inputs], bool)
    tab.press("Enter", "Enter")
    assert [(it["text"], it.get("file")) for it in tab.save()] == [("a", None), ("", "scan.pdf")]


SCHEMAS = [
    {"type": "integer", "minimum": 1, "exclusiveMaximum": 10, "multipleOf": 3},
    {"type": ["string", "null"], "minLength": 2, "maxLength": 3, "pattern": "^\\w"},
    {"type": "array", "items": {"enum": ["a", 3]}, "uniqueItems": True, "minItems": 1},
    {"type": "array", "prefixItems": [{"type": "string"}], "items": False},
    {"properties": {"a": {"type": "integer"}}, "required": ["a"], "additionalProperties": False},
    {"oneOf": [{"type": "integer"}, {"type": "number", "minimum": 4}]},
    {"if": {"required": ["a"]}, "then": {"required": ["b"]}, "not": {"type": "string"}},
    {"allOf": [{"contains": {"const": 3}}, {"dependentRequired": {"b": ["c"]}}]},
]
VALUES = [None, True, 0, 3, 4.5, 6, 12, "", "a", "ab", "a🙂🙂", " ab", "abcd", [], ["a"], ["a", 3]]
VALUES += [["a", "a"], [3], {}, {"a": 1}, {"a": "x"}, {"a": 1, "b": 2}, {"b": 1, "c": 1}]


@pytest.mark.extras
def test_the_pages_checks_agree_with_a_validator(review):
    check = """([schemas, values]) => schemas.map((schema) =>
      values.map((value) => violations(schema, value, [], { answer: "other" }).next().done))"""
    validators = map(jsonschema.Draft202012Validator, SCHEMAS)
    wanted = [[validator.is_valid(value) for value in VALUES] for validator in validators]
    assert review(answered(1)).page.evaluate(check, [SCHEMAS, VALUES]) == wanted


class Card(BaseModel):
    kind: Literal["card"]
    number: int


class Cash(BaseModel):
    kind: Literal["cash"]
    note: str


class Order(BaseModel):
    payments: list[Card | Cash]
    names: list[Quote]
    counts: dict[str, int]
    parent: "Order | None"


@pytest.mark.extras
def test_unions_maps_recursion_and_long_integers_are_corrected_without_loss(review):
    cards = [{"kind": "card", "number": number} for number in (2**63 + 1, 1)]
    empty = {"payments": [], "names": [], "counts": {}, "parent": None}
    tab = review(answered(empty | {"payments": cards}), Order)
    tab.page.get_by_label("Kind of payments 2").select_option("Cash")
    tab.box("/payments/1/note").fill("coins")
    tab.click("Add to names")
    tab.drag_over("text")
    tab.page.get_by_label("new key").fill("__proto__")
    tab.press("Enter")
    tab.type(str(10**20 + 1))
    tab.click("Add parent")
    tab.reload()
    [example] = tab.save()
    assert example["answer"] == {
        "payments": [cards[0], {"kind": "cash", "note": "coins"}],
        "names": ["text"],
        "counts": {"__proto__": 10**20 + 1},
        "parent": empty,
    }
    TypeAdapter(Order).validate_python(example["answer"])


@pytest.mark.extras
def test_only_rows_that_are_confirmed_or_still_changed_are_saved(review):
    tab = review(answered(*"aaaaa"), {"enum": ["a", "b", "c"]})
    tab.press("Enter", "3", "j", "2", "1", "j", "2", "Control+z", "j", "2")
    tab.click("Reset")
    assert [(it["text"], it["answer"]) for it in tab.save()] == [("text 0", "a"), ("text 1", "c")]


@pytest.mark.extras
def test_edits_outlast_a_reload_other_tabs_and_a_job_that_grew(review, context):
    labels = {"enum": ["a", "b", "c"]}
    tab, twin = review(answered("a", "a"), labels), Review(context, "a.html")
    other = review([it | {"job": "another"} for it in answered("a", "a")], labels, "b.html")
    tab.press("2")
    twin.press("j", "3")
    other.press("3")
    tab.page.wait_for_selector("#reviewed:has-text('2 reviewed')")
    grown = review([{"input": {"text": "new"}, "output": "a"}, *answered("a", "a")], labels)
    assert [(it["row"], it["answer"]) for it in grown.save()] == [(1, "b"), (2, "c")]
    other.reload()
    assert [(it["row"], it["answer"]) for it in other.save()] == [(0, "c")]


@pytest.mark.extras
def test_another_local_page_cannot_read_the_edits(review, context):
    tab = review([receipt()], Receipt)
    tab.box("/shop").fill("Müller")
    tab.settle()
    Path("other.html").write_text("<title>Other</title>")
    other = context.new_page()
    other.goto(Path("other.html").resolve().as_uri())
    [entry] = other.evaluate("Object.values(localStorage)")
    assert not any(word in entry for word in ("ller", "shop", "food"))
    tab.reload()
    assert [it["answer"]["shop"] for it in tab.save()] == ["Müller"]


@pytest.mark.extras
def test_the_page_says_when_the_browser_refuses_to_store_an_edit(review):
    tab = review(answered(True), bool)
    assert tab.page.is_hidden("#unstored")
    tab.page.evaluate("""() => {
      for (let size = 1 << 23, key = 0; size; key++) {
        try { localStorage.setItem(key, "x".repeat(size)); } catch { size >>= 1; }
      }
    }""")
    tab.press("2")
    tab.settle()
    assert tab.page.is_visible("#unstored")
    assert [it["answer"] for it in tab.save()] == [False]


@pytest.mark.extras
def test_a_page_of_100_000_rows_draws_a_hundred_at_a_time(review):
    tab = review(
        {"input": {"text": f"ticket {n}."}, "output": f"team {n % 4}", "confidence": 1 - n / 1e5}
        for n in range(100_000)
    )
    assert tab.texts("#rows .number") == [str(99_999 - n) for n in range(100)]
    assert tab.texts("#labels span")[:2] == ["team 0", "25,000"]
    tab.page.click("#next")
    assert tab.texts("#range") == ["101–200 of 100,000"]
    tab.page.fill("#search", "ticket 54321.")
    tab.press("Enter", "4")
    assert [(it["row"], it["answer"]) for it in tab.save()] == [(54321, "team 3")]
