import csv
import tracemalloc
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

LINES = [
    {
        "input": {"id": "007", "name": "Zoë,\nagain"},
        "output": {"name": "Zoë", "guests": 2, "paid": True, "at": None, "tags": ["a", "b"]},
        "finish_reason": "complete",
        "confidence": 0.75,
    },
    {"input": {"id": "008", "name": "x"}, "error": "too long"},
    {
        "input": {"id": "009", "name": "y"},
        "output": {"name": None, "guests": 3, "paid": False, "at": {"city": "Graz"}, "tags": []},
        "finish_reason": "complete",
        "confidence": 1,
    },
]
TABLE = [
    ["id", "name", "output.name", "guests", "paid", "tags", "at.city", "confidence", "error"],
    ["007", "Zoë,\nagain", "Zoë", 2, True, '["a", "b"]', None, 0.75, None],
    ["008", "x", None, None, None, None, None, None, "too long"],
    ["009", "y", None, 3, False, "[]", "Graz", 1, None],
]
HOSTILE = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", " =1", "{=1+1}", "http://a.example", "<r>&</r>"]


def read(name):
    if name.endswith(".csv"):
        with open(name, encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file))
    if name.endswith(".xlsx"):
        return [list(row) for row in openpyxl.load_workbook(name).active.values]
    table = pq.read_table(name)
    return [table.column_names, *(list(row.values()) for row in table.to_pylist())]


def answers(*outputs):
    return [{"input": {"id": "1"}, "output": output} for output in outputs]


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_a_table_has_the_inputs_columns_then_the_fields_with_their_types(export, name):
    assert export(name, LINES).status == 0
    assert read(name) == TABLE
    assert [type(cell) for cell in read(name)[1][3:5]] == [int, bool]


def test_csv_has_the_same_table_as_text_and_is_marked_as_utf8(export):
    export("a.csv", LINES)
    spelled = {"None": "", "True": "true", "False": "false"}
    assert read("a.csv") == [[spelled.get(str(c), str(c)) for c in row] for row in TABLE]
    assert Path("a.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_text_that_looks_like_a_formula_stays_text(export):
    lines = [{"input": {"=head": text}, "output": text} for text in [*HOSTILE, "-5", "-"]]
    export("a.xlsx", lines)
    sheet = openpyxl.load_workbook("a.xlsx").active
    assert [cell.value for cell in sheet["A"]] == ["=head", *HOSTILE, "-5", "-"]
    assert {(cell.data_type, cell.hyperlink) for cell in sheet["A"] + sheet["B"]} == {("s", None)}
    export("a.csv", lines)
    wanted = [f"'{text}" for text in HOSTILE[:5]] + HOSTILE[5:] + ["-5", "-"]
    assert [row[:2] for row in read("a.csv")] == [["'=head", "output"]] + [[w, w] for w in wanted]


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
@pytest.mark.parametrize(
    ("outputs", "cells"),
    [
        ([1, 2.5], [1, 2.5]),
        ([1, "a", True], ["1", "a", "true"]),
        ([10**20 + 1, 1], ["100000000000000000001", "1"]),
        (["half \ud83d"], ["half \ufffd"]),
    ],
)
def test_a_column_takes_a_type_that_alters_none_of_its_values(export, name, outputs, cells):
    export(name, answers(*outputs))
    assert [row[1] for row in read(name)] == ["output", *cells]


def test_names_that_clash_are_told_apart_and_a_closed_output_shows(export):
    line = {"input": {"error": "a"}, "output": {"confidence": "b"}, "finish_reason": "closed"}
    export("a.csv", [line])
    assert read("a.csv") == [
        ["input.error", "output.confidence", "confidence", "error", "finish_reason"],
        ["a", "b", "", "", "closed"],
    ]


def test_keys_that_are_data_stay_in_one_column(export):
    export("a.csv", answers(*({f"word {n}": n} for n in range(1100))))
    assert read("a.csv")[:2] == [
        ["id", "output", "confidence", "error"],
        ["1", '{"word 0": 0}', "", ""],
    ]


def test_a_field_that_no_output_has_still_gets_its_column(export):
    schema = {"properties": {"note": {"type": "string"}, "n": {"type": "integer"}}}
    export("a.csv", answers({"n": 1}), output_type=schema)
    assert read("a.csv") == [["id", "note", "n", "confidence", "error"], ["1", "", "1", "", ""]]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".html"])
def test_the_jobs_of_earlier_releases_are_exported_whole(formcast, suffix):
    jobs = list((Path(__file__).parents[2] / "release").rglob("*.jsonl"))
    assert jobs
    for job in jobs:
        lines = job.read_bytes().splitlines()
        if lines[0].startswith(b'{"row"'):
            result = formcast("export", job, f"a{suffix}", "--overwrite")
            assert f"wrote {len(lines)} rows" in result.err


def test_an_unfinished_job_is_exported_in_the_order_of_its_rows(export):
    lines = [{"row": row, "input": {"id": row}, "output": "a"} for row in (3, 0, 1)]
    result = export("a.parquet", lines, tail='{"row": 4, "job": "5d')
    assert [row[0] for row in read("a.parquet")] == ["id", 0, 1, 3]
    assert "half-written line" in result.err
    assert "lacks 1 row" in result.err


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.xlsx", "a.html"])
def test_memory_does_not_grow_with_the_rows(export, name, monkeypatch):
    monkeypatch.setattr("formcast.files.export.writers._GROUP_ROWS", 100)

    def peak(count):
        tracemalloc.start()
        outputs = ({"items": [{"name": f"{n}" + "word " * 800}]} for n in range(count))
        export(name, ({"input": {"id": "1"}, "output": it} for it in outputs), "--overwrite")
        most = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes()
        tracemalloc.stop()
        return most

    peak(1)  # The writer's library is imported.
    assert peak(200) * 1.2 > peak(800)
