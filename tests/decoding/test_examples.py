"""The scripts under examples/ that users of other libraries already have."""

import json
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_continuation_gives_the_same_ten_texts_on_every_run():
    texts = run("continuation.py")["texts"]
    assert len(set(texts)) == 10
    assert run("continuation.py")["texts"] == texts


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
