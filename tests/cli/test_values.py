import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("quick_model")

TYPES = """
from typing import Annotated, Literal
from pydantic import AfterValidator, BaseModel, Field, SecretStr, computed_field
from formcast import grammars

class Secret(BaseModel):
    pin: SecretStr = Field(min_length=2, max_length=2)

class Excluded(BaseModel):
    why: Literal["x"] = Field(exclude=True)

class Renamed(BaseModel):
    why: Literal["x"] = Field(serialization_alias="cause")

Reasoned = grammars.reasoning(Excluded, max_tokens=2)

class Enriched(BaseModel):
    why: Annotated[Literal["x", "X"], AfterValidator(str.upper)]

    @computed_field
    def size(self) -> int:
        print("computing")
        return len(self.why)

class Broken(BaseModel):
    @computed_field
    def share(self) -> float:
        return 1 / 0
"""


@pytest.fixture
def run(formcast, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("kinds.py").write_text(TYPES)
    Path("rows.txt").write_text("a\nb\n")

    def run(name):
        command = ["run", "--type", f"kinds.py:{name}", "--max-tokens", "40"]
        rows = ["--input", "rows.txt", "--template", "{text}"]
        return formcast(*command, "a"), formcast(*command, *rows)

    return run


@pytest.mark.parametrize("name", ["Excluded", "Renamed", "Reasoned"])
def test_a_value_that_its_type_would_not_read_back_is_written_as_generated(run, name):
    one, job = run(name)
    assert one.lines == [job.lines[0]["output"]] == [{"why": "x"}]


def test_a_secret_is_not_masked(run):
    one, job = run("Secret")
    assert one.lines == [job.lines[0]["output"]]
    assert len(one.lines[0]["pin"]) == 2


def test_what_validators_and_computed_fields_add_is_kept(run):
    one, job = run("Enriched")
    assert one.lines == [job.lines[0]["output"]] == [{"why": "X", "size": 1}]


def test_a_serializer_that_raises_fails_only_its_row(run):
    one, job = run("Broken")
    assert (one.status, job.status) == (1, 3)
    assert "ZeroDivisionError" in one.err
    assert ["ZeroDivisionError" in line["error"] for line in job.lines] == [True, True]
