import re
from datetime import date, datetime, time
from decimal import Decimal

import openpyxl
import pytest
from pydantic import BaseModel

from formcast import Quote


def sheets():
    return {it.title: [*map(list, it.values)] for it in openpyxl.load_workbook("a.xlsx")}


def answers(*outputs):
    return [{"input": {"text": "a"}, "output": output} for output in outputs]


def test_each_list_of_records_has_a_sheet_that_is_tied_to_its_rows(export):
    soup = {"name": "Soup", "extras": [{"what": "salt"}, {"what": "bread"}]}
    first = {"bill": {"items": [{"name": "Tea", "extras": []}, soup]}, "tags": ["a"]}
    sure = {"/bill/items/1/name": 0.9, "/bill/items/1/extras/1/what": 0.4, "/tags/0": None}
    fields = {pointer: {"confidence": confidence} for pointer, confidence in sure.items()}
    lines = [
        {"input": {"file": "a.pdf"}, "error": "locked"},
        {"input": {"file": "b.pdf", "text": "x"}, "output": first, "fields": fields},
        {"input": {"file": "c.pdf", "text": "y"}, "output": {"bill": {"items": []}, "tags": []}},
    ]
    export("a.xlsx", lines)
    assert sheets() == {
        "Results": [
            ["row", "file", "text", "bill.items", "tags", "confidence", "error"],
            [0, "a.pdf", None, None, None, None, "locked"],
            [1, "b.pdf", "x", 2, '["a"]', None, None],
            [2, "c.pdf", "y", 0, "[]", None, None],
        ],
        "bill.items": [
            ["row", "file", "bill.items #", "name", "extras", "confidence"],
            [1, "b.pdf", 1, "Tea", 0, None],
            [1, "b.pdf", 2, "Soup", 2, 0.4],
        ],
        "bill.items.extras": [
            ["row", "file", "bill.items #", "bill.items.extras #", "what", "confidence"],
            [1, "b.pdf", 2, 1, "salt", None],
            [1, "b.pdf", 2, 2, "bread", 0.4],
        ],
    }


def test_a_bare_list_and_a_list_of_lists_have_sheets_and_lose_no_item(export):
    export("a.xlsx", answers([[{"row": "A"}, "stray"]]))
    assert list(sheets().items())[1:] == [
        ("output", [["row", "output #", "output"], [0, 1, 2]]),
        (
            "item",
            [
                ["row", "output #", "item #", "output.row", "output"],
                [0, 1, 1, "A", None],
                [0, 1, 2, None, "stray"],
            ],
        ),
    ]


def test_sheets_get_names_that_excel_takes(export):
    names = ["results", "History", "'a/b[0]'", "x" * 40, "X" * 41]
    export("a.xlsx", answers({name: [{"n": 1}] for name in names}))
    wanted = ["Results", "results (2)", "History (2)", "_a_b_0__", "x" * 31, "X" * 27 + " (2)"]
    assert list(sheets()) == wanted


class Payment(BaseModel):
    day: date
    amount: Decimal


class Bill(BaseModel):
    id: Quote
    code: str
    payments: list[Payment]


def test_the_type_says_which_strings_are_dates_and_numbers(export):
    payments = [{"day": "2014-05-07", "amount": "12.50"}]
    bill = {"id": "00123", "code": "2014-05-07", "payments": payments}
    export("a.xlsx", answers(bill), output_type=Bill)
    assert sheets()["Results"][1][2:4] == ["00123", "2014-05-07"]
    cells = openpyxl.load_workbook("a.xlsx")["payments"][2][2:]
    wanted = [(datetime(2014, 5, 7), "yyyy-mm-dd"), (12.5, "0.00")]
    assert [(cell.value, cell.number_format) for cell in cells] == wanted


def test_a_list_that_is_empty_in_every_row_still_has_its_sheet(export):
    export("a.xlsx", answers({"id": "1", "code": "", "payments": []}), output_type=Bill)
    assert sheets()["payments"] == [["row", "payments #", "day", "amount"]]


@pytest.mark.parametrize(
    ("output_type", "exact", "inexact"),
    [
        (date, {"9999-12-31": datetime(9999, 12, 31)}, ["1203-03-19", "2014-02-30"]),
        (
            datetime,
            dict.fromkeys(
                ["2014-05-07T09:30:00", "2014-05-07T09:30:00Z"], datetime(2014, 5, 7, 9, 30)
            ),
            ["2014-05-07T09:30:00+02:00", "2014-05-07T09:30:00.000001"],
        ),
        (time, {"09:30:00.25": time(9, 30, 0, 250_000)}, ["09:30:00-05:00"]),
        (Decimal, {"-0.10": -0.1, "7": 7}, ["0.1234567890123456", "007"]),
    ],
)
def test_a_value_that_a_cell_would_alter_stays_text(export, output_type, exact, inexact):
    export("a.xlsx", answers(*exact, *inexact), output_type=output_type)
    assert [row[1] for row in sheets()["Results"][1:]] == [*exact.values(), *inexact]


def test_with_no_schema_a_date_is_one_unless_it_is_a_quote(export):
    output = {"ref": "2014-05-07", "day": "2014-05-08", "version": "1.10"}
    fields = {"/ref": {"value": "2014-05-07", "span": [4, 14]}}
    export("a.xlsx", [{"input": {"text": "Ref 2014-05-07"}, "output": output, "fields": fields}])
    assert sheets()["Results"][1][1:4] == ["2014-05-07", datetime(2014, 5, 8), "1.10"]


def test_text_too_long_for_a_cell_goes_on_in_further_columns(export):
    text = "🙂" * 40_000
    assert "continued" in export("a.xlsx", answers(text, "short")).err
    header, row, _ = sheets()["Results"]
    assert header[4:] == ["output (part 2)", "output (part 3)"]
    assert row[1] + row[4] + row[5] == text


def test_control_characters_and_what_looks_like_their_escapes_are_kept(export):
    texts = ["a\0\x1b\r\n\uffff", "_x0020_", "_x0020_x0041_", "_x0020\x01", "_x005F_", " a "]
    export("a.xlsx", answers(*texts))
    # openpyxl leaves the escapes as they are in the file. This reads them as the standard says.
    cells = [row[1] for row in sheets()["Results"][1:]]
    assert [re.sub("_x([0-9A-F]{4})_", lambda it: chr(int(it[1], 16)), c) for c in cells] == texts


@pytest.mark.parametrize(
    ("limit", "message"), [("_SHEET_ROWS", "over 4 rows"), ("_SHEET_COLUMNS", "over 5 columns")]
)
def test_what_a_sheet_cannot_hold_is_refused(export, monkeypatch, limit, message):
    monkeypatch.setattr(f"formcast.files.export.workbook.{limit}", 5)
    result = export("a.xlsx", answers({"items": [dict.fromkeys("abcd", 1)] * 5}))
    assert (result.status, f"'items' would have {message}" in result.err) == (1, True)
