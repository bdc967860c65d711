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


def test_an_unfinished_job_is_exported_in_the_order_of_its_rows(export):
    lines = [{"row": row, "input": {"id": row}, "output": "a"} for row in (3, 0, 1)]
    result = export("a.parquet", lines, tail='{"row": 4, "job": "5d')
    assert [row[0] for row in read("a.parquet")] == ["id", 0, 1, 3]
    assert "half-written line" in result.err
    assert "lacks 1 row" in result.err


def test_text_too_long_for_a_sheet_is_cut_openly(export):
    assert "1 cell had to be cut" in export("a.xlsx", answers("🙂" * 20_000)).err
    assert read("a.xlsx")[1][1] == "🙂" * 16_383


@pytest.mark.parametrize(
    ("target", "lines", "tail", "message"),
    [
        ("a.txt", LINES, "", "end its name in one of .csv"),
        ("absent/a.xlsx", LINES, "", "cannot write absent/a.xlsx"),
        ("a.csv", [], "", "no results yet"),
        ("a.csv", [], "id,text\n", "line 1 is not a job's result"),
        ("a.csv", [LINES[0], LINES[1] | {"job": "other"}], "", "line 2: another job's"),
        ("a.csv", [LINES[0], LINES[1] | {"row": 0}], "", "row 0 twice"),
    ],
)
def test_a_refused_export_leaves_the_files_as_they_were(export, target, lines, tail, message):
    Path("a.csv").write_text("kept")
    result = export(target, lines, tail)
    assert (result.status, message in result.err) == (1, True)
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "out.jsonl"]
    assert Path("a.csv").read_text() == "kept"


def test_a_jobs_own_file_is_never_the_target(export, formcast):
    export("a.csv", LINES)
    Path("out.jsonl").replace("a.csv")
    assert "the job's output itself" in formcast("export", "a.csv", "./a.csv").err


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_memory_does_not_grow_with_the_rows(export, name, monkeypatch):
    monkeypatch.setattr("formcast.files.export.writers._GROUP_ROWS", 100)

    def peak(count):
        tracemalloc.start()
        export(name, ({"input": {"id": n}, "output": f"{n}" + "word " * 400} for n in range(count)))
        most = tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes()
        tracemalloc.stop()
        return most

    assert peak(300) * 1.2 > peak(1500)
