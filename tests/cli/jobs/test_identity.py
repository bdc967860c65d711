import json
import shutil
import sys
from pathlib import Path

import pytest

from formcast.cli.jobs import identity
from formcast.cli.type_identity import descriptions
from tests.release.test_jobs import COMMANDS, JOBS, ROWS

OUT = Path("out.jsonl")


@pytest.fixture(autouse=True)
def _files(formcast, quick_model, monkeypatch):
    shutil.copytree(JOBS, ".", dirs_exist_ok=True)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.fixture
def run(formcast):
    """Runs a job whose type is a grammar, with its last line taken away first."""

    def run(pattern, *more):
        Path("own.py").write_text(f"from formcast import grammars\nG = grammars.regex({pattern!r})")
        if OUT.exists():
            OUT.write_bytes(b"".join(OUT.read_bytes().splitlines(keepends=True)[:3]))
        return formcast("run", "--type", "own.py:G", *ROWS, "--output", OUT, *more)

    return run


def stored_ids():
    return [json.loads(line)["job"] for line in OUT.read_bytes().splitlines()]


def test_under_one_build_any_edit_of_a_grammar_makes_another_job(run):
    assert [run("[a-z]{2}").status for _ in range(2)] == [0, 0]
    assert "different job" in run("[a-z]{2,3}").err
    assert "different job" in run("[a-z]{2}", "--template", "{text}").err


def test_another_build_resumes_whatever_nodes_it_makes_but_not_another_job(run, monkeypatch):
    run("[a-z]{2}")
    begun = stored_ids()
    monkeypatch.setattr(identity, "_build", lambda: "later")
    assert run("[a-z][a-z]").status == 0
    assert stored_ids() == begun
    for change in ["--template", "{text}"], ["--model", "other"], ["--raw"]:
        assert "different job" in run("[a-z][a-z]", *change).err
    assert "different job" in run("[0-9]{2}").err


@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        ("json_grammar", "kinds.py", '"shipping"', '"parcels"'),
        ("tools", "kinds.py", '"billing"', '"money"'),
        ("tools", "kinds.py", "route", "assign"),
        ("reasoning", "kinds.py", '"yes", "no"', '"a", "b"'),
        ("combined", "kinds.py", "{2}", "{3}"),
        ("combined", "tickets.csv", "parcel", "box"),
        ("combined", "tickets.csv", "020,The box came with 2 broken cups", ""),
    ],
)
def test_a_released_job_of_a_grammar_is_refused_for_other_rows_or_another_type(
    formcast, name, file, old, new
):
    command = ["run", *COMMANDS[name], *ROWS, "--output", f"{name}.jsonl"]
    assert "model and options cannot be checked" in formcast(*command).err
    Path(file).write_text(Path(file).read_text("utf-8").replace(old, new), "utf-8")
    result = formcast(*command)
    assert (result.status, "different job" in result.err) == (1, True)
    assert Path(f"{name}.jsonl").read_bytes() == (JOBS / f"{name}.jsonl").read_bytes()


def test_a_job_whose_id_cannot_be_checked_is_refused_until_it_is_trusted(formcast):
    first = (JOBS / "combined.jsonl").read_bytes().splitlines(keepends=True)[0]
    Path("combined.jsonl").write_bytes(first)
    result = formcast("run", *COMMANDS["combined"][:-1], *ROWS, "--output", "combined.jsonl")
    assert (result.status, Path("combined.jsonl").read_bytes()) == (1, first)
    assert "give --trust-output" in result.err


def test_trust_does_not_resume_a_job_that_is_known_to_be_another(formcast, run):
    formcast("run", "--regex", "[a-z]{2}", *ROWS, "--output", OUT)
    assert "different job" in run("[a-z]{2}", "--template", "{text}", "--trust-output").err


def test_a_description_counts_by_what_it_describes_and_not_by_its_turn():
    def described(*options):
        return sorted(descriptions({"anyOf": [{"const": v, "description": d} for v, d in options]}))

    assert described(("a", "x"), ("b", "y")) == described(("b", "y"), ("a", "x"))
    assert described(("a", "x"), ("b", "y")) != described(("a", "y"), ("b", "x"))


def test_a_tools_description_is_part_of_a_templates_job(formcast):
    def job(about):
        source = f"import formcast\ndef add(a: bool): {about!r}\nT = formcast.grammars.tools([add])"
        Path("own.py").write_text(source)
        return formcast("run", "--type", "own.py:T", *ROWS, "--max-tokens", "2").lines[0]["job"]

    assert job("Adds.") == job("Adds.") != job("Subtracts.")
