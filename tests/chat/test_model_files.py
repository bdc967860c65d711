"""The format of a GGUF file's template, which Formcast renders itself."""

import pytest

from formcast import Generator, ToolCall, grammars, models
from tests.backends.contract import files
from tests.chat.templates import ASK, OPENED

pytestmark = pytest.mark.extras


def lamp(on: bool):
    pass


def test_tools_reasoning_and_variables_follow_the_files_template(tmp_path):
    pieces = files.train_sentencepiece(byte_fallback=True)
    template = OPENED.replace("<|end|>", "{{ eos_token }}")
    path = files.write_tiny_gguf(tmp_path / "m.gguf", pieces, template=template)
    model = models.llamacpp(path, n_ctx=1024)
    tools = grammars.tools([lamp], choice="required", parallel=False)
    done = Generator(model, grammars.reasoning(tools, max_tokens=2)).run(ASK, seed=0, max_tokens=80)
    assert "<do=lamp>\n<arg=on>" in done.text.partition("</think>")[2]
    assert done.value in ([ToolCall("lamp", {"on": on})] for on in (True, False))

    history = [*ASK, done.message, {"role": "tool", "content": {"lit": 1}}]
    assert "<arg=on>" in model.session(history).text
    off = {"enable_thinking": False}
    assert Generator(model, bool).run(history, chat_template_kwargs=off).text in ("true", "false")
