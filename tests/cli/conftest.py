import json
from typing import NamedTuple

import numpy as np
import pytest

from formcast import models
from formcast.cli import main, settings


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def formcast(capfd, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Result(stopped.value.code, *capfd.readouterr())

    return run


@pytest.fixture(scope="session")
def _quick_model(gpt2_tokenizer):
    table = np.random.default_rng(0).normal(size=len(gpt2_tokenizer) + 1000).astype(np.float32)

    def next_logits(ids):
        start = hash(tuple(ids)) % 1000
        return table[start : start + len(gpt2_tokenizer)].copy()

    return models.from_function(next_logits, gpt2_tokenizer, context_length=64)


@pytest.fixture
def quick_model(_quick_model, monkeypatch):
    """Has the command load a model that costs nothing, and whose output follows from the prompt."""
    monkeypatch.setattr(settings, "load", lambda _: _quick_model)
    return _quick_model


@pytest.fixture
def roomy_model(gpt2_tokenizer, monkeypatch):
    """Costs nothing, and has room for a task's prompt."""
    logits = np.zeros(len(gpt2_tokenizer), np.float32)
    model = models.from_function(lambda _: logits.copy(), gpt2_tokenizer, context_length=1024)
    monkeypatch.setattr(settings, "load", lambda _: model)
