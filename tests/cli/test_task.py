import json
import os
import signal
import sys
import time
from pathlib import Path

import openpyxl
import PIL.Image
import pytest

from formcast import Task, models
from formcast.cli import settings

GUEST = {
    "type": "object",
    "description": "A request to book a table.",
    "properties": {"name": {"type": "string", "x-quote": True, "description": "the guest's name"}},
    "required": ["name"],
}
TEAMS = ["--choice", "billing", "--choice", "shipping"]
EXAMPLES = "text,team\nI was charged twice,Billing\nWhere is my parcel?,shipping\nHello,\n"


@pytest.fixture
def model(smol, monkeypatch):
    monkeypatch.setattr(settings, "load", lambda _: smol)


def test_a_workbook_goes_through_a_task_and_comes_back_as_a_workbook(formcast, model):
    book = openpyxl.Workbook()
    for row in ["id", "Request"], [7, "🙂 A table for Okafor, please"], [8, None]:
        book.active.append(row)
    book.active["A2"].number_format = "000"
    examples = book.create_sheet("Examples")
    examples.append(["request", "answer"])
    examples.append(["Ana would like a table", '{"name": "Ana"}'])
    examples.append(["Two seats for Berger", '{"name": "Berger"}'])
    book.save("in.xlsx")
    Path("guest.json").write_text(json.dumps(GUEST))

    files = ["--input", "in.xlsx", "--examples", "in.xlsx", "--output", "out.jsonl"]
    assert formcast("run", "--schema", "guest.json", "--text", "request", *files).status == 3
    line = json.loads(Path("out.jsonl").read_bytes().splitlines()[0])
    assert list(line)[3:] == ["output", "finish_reason", "confidence", "fields", "meta"]
    assert (line["meta"]["text"], line["meta"]["schema"]["required"]) == ("Request", ["name"])
    assert line["fields"]["/name"]["span"] == [14, 20]

    assert formcast("export", "out.jsonl", "out.xlsx").status == 0
    assert list(openpyxl.load_workbook("out.xlsx").active.values) == [
        ("id", "Request", "name", "confidence", "error"),
        ("007", "🙂 A table for Okafor, please", "Okafor", pytest.approx(line["confidence"]), None),
        ("8", None, None, None, "the row's 'request' is empty"),
    ]


def test_one_text_gives_one_value_and_its_confidence_apart(formcast, model):
    Path("a.txt").write_text("My parcel has not arrived.\n")
    Path("examples.csv").write_text(EXAMPLES)
    more = ["--examples", "examples.csv", "--answer", "team", "--instructions", "Route the ticket."]
    result = formcast("run", *TEAMS, "--text-file", "a.txt", *more)
    assert (result.status, result.lines) == (0, ["shipping"])
    assert "skipped 1 row with no 'team'" in result.err
    assert "confidence " in result.err


def test_an_image_goes_to_a_model_that_can_see(formcast, monkeypatch):
    from tests.backends.vision_models import tiny_vision_model

    network, processor = tiny_vision_model("llava")
    seeing, names = models.transformers(network, tokenizer=processor), []
    monkeypatch.setattr(settings, "load", lambda given: names.append(given.model) or seeing)
    PIL.Image.new("RGB", (32, 32), "red").save("a.png")
    result = formcast("run", "--choice", "red", "--choice", "blue", "--image", "a.png")
    assert (result.status, names) == (0, [settings.DEFAULT_VISION_MODEL])
    assert result.lines in (["red"], ["blue"])


def test_all_that_a_tasks_prompt_is_written_from_makes_its_job(formcast, roomy_model, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("rows.csv").write_text("text,other\na,b\n")

    def job(*more, about="urgent", examples="a,true", x=True):
        source = f"import pydantic\nclass T(pydantic.BaseModel):\n  {about!r}\n  x: bool"
        Path("kinds.py").write_text(source)
        Path("examples.jsonl").write_text(json.dumps({"text": examples, "answer": {"x": x}}))
        given = ["--input", "rows.csv", "--text", "text", "--examples", "examples.jsonl"]
        return formcast("run", "--type", "kinds.py:T", *given, *more).lines[0]["job"]

    others = [
        job("--instructions", "x"),
        job("--text", "other"),
        job(about="late"),
        job(examples="b"),
        job(x=False),
    ]
    assert len({job(), job(), *others}) == 6


def test_fields_that_swap_their_descriptions_make_another_job(formcast, roomy_model, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("rows.csv").write_text("text\na\n")

    def job(**abouts):
        fields = "".join(f"\n  {k}: bool = Field(description={v!r})" for k, v in abouts.items())
        Path("kinds.py").write_text(f"from pydantic import *\nclass T(BaseModel):{fields}")
        given = ["--type", "kinds.py:T", "--input", "rows.csv", "--text", "text"]
        return formcast("run", *given).lines[0]["job"]

    assert job(a="paid", b="late") == job(b="late", a="paid") != job(a="late", b="paid")


def test_a_row_is_saved_while_later_rows_are_still_under_way(formcast, roomy_model, monkeypatch):
    Path("rows.txt").write_text("first\nsecond\nthird\n")
    run, saved = Task.run, []

    def slow(task, texts, **options):
        deadline = time.monotonic() + 20
        while texts != ["first"] and not Path("out.jsonl").read_bytes():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        saved.append(Path("out.jsonl").read_bytes().count(b"\n"))
        return run(task, texts, **options)

    monkeypatch.setattr(Task, "run", slow)
    result = formcast("run", *TEAMS, "--input", "rows.txt", "--text", "x", "--output", "out.jsonl")
    assert (result.status, saved[:2]) == (0, [0, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (EXAMPLES + "Refund me,refunds\n", "examples.csv, example 4: the answer 'refunds'"),
        (EXAMPLES + "a,b,c\n", "example 4: line 5: 3 cells"),
        ("text,label\na,billing\n", "no column 'team'"),
        ("id,body,team\n1,a,billing\n", "any of 'id', 'body': name it with --text"),
        ("text,team\na,\n", "has no example"),
    ],
)
def test_a_bad_example_is_refused_before_a_model_is_loaded(formcast, monkeypatch, content, message):
    monkeypatch.setattr(settings, "load", None)
    Path("examples.csv").write_text(content)
    Path("a.txt").write_text("Hello")
    more = ["--examples", "examples.csv", "--answer", "team"]
    result = formcast("run", *TEAMS, "--text-file", "a.txt", *more)
    assert (result.status, message in result.err) == (1, True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_ends_a_tasks_job_and_keeps_its_rows(formcast, roomy_model, monkeypatch):
    Path("rows.txt").write_text("".join(f"{number}\n" for number in range(500)))
    run = Task.run

    def interrupting(task, texts, **options):
        if texts == ["40"]:
            os.kill(os.getpid(), signal.SIGINT)
        return run(task, texts, **options)

    monkeypatch.setattr(Task, "run", interrupting)
    # A test runner in the background ignores the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    result = formcast("run", *TEAMS, "--input", "rows.txt", "--text", "x", "--output", "out.jsonl")
    signal.signal(signal.SIGINT, before)
    assert result.status == 130
    assert 0 < Path("out.jsonl").read_bytes().count(b"\n") < 100


def test_a_jobs_own_output_teaches_the_next(formcast, roomy_model):
    Path("rows.csv").write_text("id,Body\n1,Late again\n2,\n")
    job = ["run", "--choice", "a", "--choice", "b", "--input", "rows.csv", "--text", "body"]
    formcast(*job, "--output", "first.jsonl")
    result = formcast(*job, "--examples", "first.jsonl")
    assert ["output" in line for line in result.lines] == [True, False]
    assert "first.jsonl: skipped 1 row" in result.err
