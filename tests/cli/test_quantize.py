import pytest

from formcast import ModelError, models
from formcast.cli.settings import Quantize, RunSettings

COMMANDS = [("run", "--choice", "a", "--choice", "b", "Which?"), ("serve", "--port", "0")]


@pytest.mark.parametrize("command", COMMANDS, ids=["run", "serve"])
def test_quantize_reaches_the_loader_and_is_refused_for_gguf(formcast, monkeypatch, command):
    def load(name, device, *, quantize):
        raise ModelError(f"loading with {quantize!r}")

    monkeypatch.setattr(models, "transformers", load)
    assert "loading with None" in formcast(*command).err
    assert "loading with 'int8'" in formcast(*command, "--quantize", "int8").err
    assert "q8_0 file" in formcast(*command, "--quantize", "int8", "--model", "x.gguf").err


def test_a_job_in_int8_is_another_job():
    given = ("gpt2", False, None, None, 0.0, None, None)
    assert RunSettings(*given, quantize=Quantize.INT8).identity() != RunSettings(*given).identity()
