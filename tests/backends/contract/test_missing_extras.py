import importlib
import re
import sys

import pytest

from formcast import ModelError, integrations, models


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("llama_cpp", "llamacpp", lambda: models.llamacpp("model.gguf")),
        ("llama_cpp", "llamacpp", lambda: integrations.llamacpp.LogitsProcessor(int, None)),
        ("ctransformers", "ctransformers", lambda: models.ctransformers("model.bin")),
        ("ray.data", "ray", lambda: integrations.ray.generate(None, "gpt2")),
        (
            "vllm.v1.worker.gpu.sample.logits_processor",
            "vllm",
            lambda: importlib.import_module("formcast.integrations.vllm"),
        ),
    ],
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, module, extra, use):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "formcast.integrations.vllm", raising=False)
    with pytest.raises(ModelError, match=re.escape(f'pip install "formcast[{extra}]"')):
        use()
