import json
import sys
from pathlib import Path

import openpyxl
import PIL.Image
import pytest

from formcast import models
from formcast.cli import settings
from formcast.cli.task import read_examples
from formcast.files.input_file import open_input
from formcast.files.row import Layout
from formcast.files.rows import Input
from formcast.outputs import grammar_for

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


@pytest.fixture
def roomy_model(gpt2_tokenizer, monkeypatch):
    """Costs nothing, and has room for a task's prompt."""
    logits = [0.0] * len(gpt2_tokenizer)
    model = models.from_function(lambda _: logits, gpt2_tokenizer, context_length=1024)
    monkeypatch.setattr(settings, "load", lambda _: model)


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
    assert list(line)[3:] == ["output", "finish_reason", "confidence", "fields"]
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

    def job(*more, about="urgent", examples="a,true"):
        source = f"import pydantic\nclass T(pydantic.BaseModel):\n  {about!r}\n  x: bool"
        Path("kinds.py").write_text(source)
        Path("examples.jsonl").write_text(json.dumps({"text": examples, "answer": {"x": True}}))
        given = ["--input", "rows.csv", "--text", "text", "--examples", "examples.jsonl"]
        return formcast("run", "--type", "kinds.py:T", *given, *more).lines[0]["job"]

    others = [
        job("--instructions", "x"),
        job("--text", "other"),
        job(about="late"),
        job(examples="b"),
    ]
    assert len({job(), job(), *others}) == 5


@pytest.mark.parametrize(
    ("output_type", "written", "answer"),
    [
        (bool, "TRUE", True),
        (int, "12", 12),
        (str | None, "12", "12"),
        (list[str], '"[""a""]"', ["a"]),
        ({"type": "string", "x-quote": True}, "12", "12"),
    ],
)
def test_a_cell_is_read_as_an_answer_of_the_type(tmp_path, output_type, written, answer):
    (tmp_path / "a.csv").write_text(f"body,answer\nroom 12,{written}\n")
    with open_input(tmp_path / "a.csv") as file:
        rows = Input(file, ["answer"], Layout())
        examples = read_examples(rows, None, "answer", grammar_for(output_type))
    assert json.dumps(examples) == json.dumps([["room 12", answer]])


@pytest.mark.parametrize(("output_type", "answers"), [(int, [1]), (int | None, [1, None])])
def test_null_is_an_answer_only_where_the_type_takes_it(tmp_path, output_type, answers):
    (tmp_path / "a.jsonl").write_text('{"text": "a", "n": 1}\n{"text": "b", "n": null}\n')
    with open_input(tmp_path / "a.jsonl") as file:
        examples = read_examples(Input(file, ["n"], Layout()), None, "n", grammar_for(output_type))
    assert [answer for _, answer in examples] == answers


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
