"""Batch jobs begun by earlier releases, which every later release resumes with the same command.

Release 64e9aad wrote each `jobs/NAME.jsonl`, given `ROWS` and the arguments under NAME in
`jobs/commands.json`, less `--trust-output`. Release a0f0106 wrote those in `jobs/a0f0106`.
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
STORED = {f"{name}.jsonl": [*command, *ROWS] for name, command in COMMANDS.items()} | {
    f"a0f0106/{name}.jsonl": command
    for name, command in json.loads((JOBS / "a0f0106/commands.json").read_text("utf-8")).items()
}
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
        main(["run", *STORED[name], "--output", name])
    assert stopped.value.code == 0
    return Path(name).read_bytes().splitlines(keepends=True)


@pytest.mark.parametrize("name", STORED)
def test_a_finished_job_is_left_as_it_is(name, loaded):
    assert b"".join(resume(name)) == (JOBS / name).read_bytes()
    assert not loaded


@pytest.mark.parametrize("name", STORED)
def test_a_job_cut_off_within_a_line_is_finished_on_the_model_that_began_it(name, loaded):
    *done, last = (JOBS / name).read_bytes().splitlines(keepends=True)
    Path(name).write_bytes(b"".join(done) + last[:40])
    *kept, new = resume(name)
    assert kept == done
    assert loaded == [RELEASED_DEFAULT if name == "default_model.jsonl" else SMOL]
    ours, theirs = json.loads(new), json.loads(last)
    assert ours.keys() == theirs.keys()
    assert all(ours[key] == theirs[key] for key in ("row", "job", "input"))


@pytest.mark.parametrize("name", ["default_model.jsonl", "a0f0106/described.jsonl"])
def test_a_job_still_resumes_once_its_first_row_was_done_again(name, loaded):
    Path(name).write_bytes((JOBS / name).read_bytes().partition(b"\n")[2])
    assert resume(name) == resume(name)
