"""An exported table, corrected in a spreadsheet, serves as `--examples`."""

from datetime import date, datetime
from pathlib import Path

import openpyxl
import pytest
from pydantic import BaseModel

from formcast import FileError
from formcast.cli.tasks.source import examples_in
from formcast.outputs import grammar_for


class Part(BaseModel):
    code: str


class Item(BaseModel):
    name: str
    price: float
    parts: list[Part]


class Address(BaseModel):
    city: str
    floor: int | None


class Order(BaseModel):
    id: str
    day: date
    sent: datetime
    paid: bool
    tags: list[str]
    address: Address | None
    items: list[Item]


SOUP = {"name": "=Soup", "price": 1.234, "parts": [{"code": "007"}, {"code": "8"}]}
TEA = {"name": "Tea", "price": 2, "parts": []}
FULL = {
    "id": "A-1",
    "day": "2024-03-01",
    "sent": "2024-03-01T09:30:00Z",
    "paid": True,
    "tags": ["a, b", "c"],
    "address": {"city": "Graz", "floor": None},
    "items": [SOUP, TEA],
}
BARE = FULL | {"paid": False, "tags": [], "address": None, "items": []}
TEXTS = ["- Soup\tand\ntea", "word " * 8000 + "end"]
LINES = [
    {"input": {"id": "x", "text": TEXTS[0]}, "output": FULL},
    {"input": {"id": "y", "text": TEXTS[1]}, "output": BARE},
    {"input": {"id": "z", "text": "Failed"}, "error": "too long"},
    {"input": {"id": "z", "text": "Cut"}, "output": BARE, "finish_reason": "closed"},
]


def read(name, output_type=Order):
    return examples_in([Path(name)], grammar_for(output_type))


@pytest.mark.parametrize("name", ["out.xlsx", "out.csv", "out.parquet"])
def test_an_export_gives_back_the_jobs_whole_answers(export, name):
    export(name, LINES, output_type=Order)
    assert [(it.text, it.answer) for it in read(name)] == [(TEXTS[0], FULL), (TEXTS[1], BARE)]


@pytest.mark.parametrize(("output_type", "answer"), [(bool, False), (list[Item], [SOUP, TEA])])
def test_an_answer_that_is_no_record_comes_back(export, output_type, answer):
    export("out.xlsx", [{"input": {"body": "Hi"}, "output": answer}], output_type=output_type)
    assert [it.answer for it in read("out.xlsx", output_type)] == [answer]


def test_edits_on_every_sheet_count(export):
    export("out.xlsx", LINES[:2], output_type=Order)
    book = openpyxl.load_workbook("out.xlsx")
    columns = {cell.value: cell.column for cell in book["Results"][1]}
    book["Results"].cell(2, columns["day"], date(2025, 1, 2))
    book["items"].delete_rows(3)
    book["items"].row_dimensions[2].hidden = True
    book["items"].append([1, None, None, "Pie", 3.5])
    book.save("out.xlsx")
    pie = {"name": "Pie", "price": 3.5, "parts": []}
    expected = [FULL | {"day": "2025-01-02", "items": [SOUP]}, BARE | {"items": [pie]}]
    assert [it.answer for it in read("out.xlsx")] == expected

    book["items"].append([None, None, None, "Jam", 1])
    book.save("out.xlsx")
    with pytest.raises(FileError, match="belongs to no row: fill in 'row'"):
        read("out.xlsx")


def test_a_column_of_answers_that_a_person_added_outranks_the_models(export):
    export("out.csv", [{"input": {"text": "- Hi", "answer": "yes"}, "output": False}])
    assert [(it.text, it.answer) for it in read("out.csv", bool)] == [("- Hi", True)]
