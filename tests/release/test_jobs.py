"""Batch jobs begun by release 64e9aad, which every later release resumes with the same command.

That release wrote each `jobs/NAME.jsonl`, given the arguments under NAME in `jobs/commands.json`.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest

from formcast import models
from formcast.cli import main
from tests.conftest import SMOL

JOBS = Path(__file__).parent / "jobs"
COMMANDS = json.loads((JOBS / "commands.json").read_text("utf-8"))
ROWS = ["--input", "tickets.csv", "--template", "Which team handles this? {text}"]
RELEASED_DEFAULT = "HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.fixture
def loaded(smol, tmp_path, monkeypatch):
    """The names of the models that the command loads. One small model stands in for them all."""
    names = []
    shutil.copytree(JOBS, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(models, "transformers", lambda name, *_, **__: names.append(name) or smol)
    return names


def resume(name):
    with pytest.raises(SystemExit) as stopped:
        main(["run", *COMMANDS[name], *ROWS, "--output", f"{name}.jsonl"])
    assert stopped.value.code == 0
    return Path(f"{name}.jsonl").read_bytes().splitlines(keepends=True)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_finished_job_is_left_as_it_is(name, loaded):
    assert b"".join(resume(name)) == (JOBS / f"{name}.jsonl").read_bytes()
    assert not loaded


@pytest.mark.parametrize("name", COMMANDS)
def test_a_job_cut_off_within_a_line_is_finished_on_the_model_that_began_it(name, loaded):
    *done, last = (JOBS / f"{name}.jsonl").read_bytes().splitlines(keepends=True)
    Path(f"{name}.jsonl").write_bytes(b"".join(done) + last[:40])
    *kept, new = resume(name)
    assert kept == done
    assert loaded == [RELEASED_DEFAULT if name == "default_model" else SMOL]
    ours, theirs = json.loads(new), json.loads(last)
    assert ours.keys() == theirs.keys()
    assert all(ours[key] == theirs[key] for key in ("row", "job", "input"))
