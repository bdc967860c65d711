"""The scripts under examples/ that users of other libraries already have."""

import json
import runpy
from pathlib import Path

import pytest
import torch

from formcast import generate

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_continuation_gives_the_same_ten_texts_on_every_run():
    script = run("continuation.py")
    assert len(set(script["texts"])) == 10
    torch.manual_seed(42)
    starts = generate.continuation(script["model"], max_tokens=8)("This is a prompt", samples=10)
    assert all(map(str.startswith, script["texts"], starts))


@pytest.mark.filterwarnings("ignore::formcast.BudgetWarning")
def test_every_poem_parses(capsys):
    run("poems.py")
    poems = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(poems) == 20
    assert all(set(poem) <= {"poem"} and isinstance(poem.get("poem", ""), str) for poem in poems)


def test_sentiment():
    script = run("sentiment.py")
    assert script["label"] in {"Positive", "Negative"}
    assert sum(script["probabilities"].values()) == pytest.approx(1)
