"""The command with `--base-url`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.remote.fake import Fails, Says, fake_server

CHOICES = ["--choice", "even", "--choice", "odd"]
JOB = ["run", *CHOICES, "--input", "in.csv", "--output", "out.jsonl", "--batch-size", 2]


def parity(body):
    text = next(it["content"] for it in reversed(body["messages"]) if it["role"] == "user")
    return ("even", "odd")[int(text.rpartition("Text: ")[2].split()[0]) % 2]


def stored():
    return [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]


def test_a_prompt_is_asked_again_until_it_is_valid(formcast, fake):
    fake.plays("maybe", "odd")
    assert formcast("run", "3", *CHOICES, "--base-url", fake.url).lines == ["odd"]


@pytest.mark.parametrize("way", [["--text", "n"], ["--template", "{n}"]])
def test_a_job_stops_when_the_server_is_down_and_resumes(formcast, fake, way, monkeypatch):
    monkeypatch.setenv("FORMCAST_REMOTE_KEY", "sk-secret")
    Path("in.csv").write_text("\n".join(["n", *map(str, range(20))]))
    fake.plays(lambda body: parity(body) if len(fake.requests) <= 6 else Fails(503, "sk-secret"))
    stopped = formcast(*JOB, *way, "--model", "tiny", "--base-url", fake.url)
    assert stopped.status == 1
    assert "the same command resumes" in stopped.err
    assert "sk-secret" not in stopped.err + Path("out.jsonl").read_text()
    assert fake.headers[-1]["Authorization"] == "Bearer sk-secret"
    assert 0 < (done := len(stored())) <= 6

    with fake_server() as moved:
        moved.plays(parity)
        assert formcast(*JOB, *way, "--model", "tiny", "--base-url", moved.url).status == 0
        assert len(moved.requests) == 20 - done
    assert [line["output"] for line in stored()] == ["even", "odd"] * 10


def test_a_job_does_not_go_on_with_another_model_of_the_server(formcast, fake):
    Path("in.csv").write_text("n\n1\n2\n")
    fake.plays(lambda body: "odd" if parity(body) == "odd" else Fails(503))
    assert formcast(*JOB, "--text", "n", "--base-url", fake.url).status == 1
    fake.cards = [{"id": "large"}]
    assert "a different job" in formcast(*JOB, "--text", "n", "--base-url", fake.url).err


def test_a_missing_confidence_is_null_in_a_job_and_its_exports(formcast, fake):
    Path("in.csv").write_text("n\n1\n2\n")
    fake.plays(lambda body: Says("odd", chances={"odd": 0.5}) if parity(body) == "odd" else "even")
    assert formcast(*JOB, "--text", "n", "--base-url", fake.url).status == 0
    assert [line["confidence"] for line in stored()] == [pytest.approx(0.5), None]
    assert stored()[1]["fields"][""]["confidence"] is None
    for target in "out.csv", "out.xlsx", "out.html":
        assert formcast("export", "out.jsonl", target).status == 0
    Path("two.txt").write_text("2")
    single = formcast("run", *CHOICES, "--text-file", "two.txt", "--base-url", fake.url)
    assert "no confidence is known" in single.err


@pytest.mark.parametrize("option", [["--raw"], ["--device", "cpu"], ["--on-limit", "close"]])
def test_options_of_a_local_model_are_refused(formcast, fake, option):
    refused = formcast("run", "3", *CHOICES, "--base-url", fake.url, *option)
    assert f"{option[0]} " in refused.err
    assert (refused.status, fake.headers) == (1, [])


def test_a_job_imports_neither_torch_nor_transformers(fake, tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\n")
    fake.plays("odd")
    command = [sys.executable, "-X", "importtime", "-m", "formcast", *map(str, JOB), "--text", "n"]
    done = subprocess.run(
        [*command, "--base-url", fake.url], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "formcast.tasks" in imported
    assert not imported & {"torch", "transformers"}


def test_a_remote_task_is_called_only_at_an_address_that_the_user_gives(formcast, fake):
    Path("in.csv").write_text("text,answer\n" + "1,odd\n2,even\n3,odd\n4,even\n")
    fake.plays(parity)
    server = ["--base-url", fake.url]
    fitted = formcast("fit", *CHOICES, "--examples", "in.csv", "--output", "a.task", *server)
    assert (fitted.status, "100% of 4 texts" in fitted.out) == (0, True)
    fake.plays(parity)
    job = ["run", "--task", "a.task", "--input", "in.csv"]
    assert ("give it as --base-url" in formcast(*job).err, fake.requests) == (True, [])
    assert [line["output"] for line in formcast(*job, *server).lines] == ["odd", "even"] * 2
