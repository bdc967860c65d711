"""Runs where mistral-common is installed, which changes what `AutoTokenizer` gives for Mistral."""

from importlib.resources import files

import numpy as np
import pytest
import transformers

from formcast import Generator, ModelError, ToolCall, Vocabulary, grammars, models

pytest.importorskip("mistral_common")

ASK = [{"role": "user", "content": "Light it. </s>"}]


def lamp(on: bool):
    """Switches the lamp."""


@pytest.fixture(
    scope="module", params=["tekken_240911.json", "mistral_instruct_tokenizer_241114.model.v7"]
)
def source(request):
    path = files("mistral_common") / "data" / request.param
    return transformers.MistralCommonBackend(tokenizer_path=str(path))


def test_tokens_are_the_tokenizers_own(source):
    tokenizer, pieces = models.tokenizer_from(source), Vocabulary.from_tokenizer(source).tokens
    assert (
        b"".join(pieces[t] for t in tokenizer.encode_text("crème 🙂</s>"))
        == "crème 🙂</s>".encode()
    )
    assert tokenizer.encode_prompt("Hello there") == source.encode("Hello there")
    assert tokenizer.encode_chat(ASK) == source.apply_chat_template(ASK, return_dict=False)
    with pytest.raises(ModelError, match="refused the messages"):
        tokenizer.encode_chat([{"role": "robot", "content": "Hi"}])


def test_a_call_is_made_in_mistrals_format_and_taken_back(source):
    logits = np.zeros(len(source), np.float32)
    logits[source.convert_tokens_to_ids("[TOOL_CALLS]")] = 9
    model = models.from_function(lambda tokens: logits, source)
    tools = grammars.tools([lamp], parallel=False)
    done = Generator(model, tools).run(ASK, temperature=0, max_tokens=60, on_limit="close")
    assert done.text.startswith("[TOOL_CALLS]")
    assert done.value in ([ToolCall("lamp", {"on": on})] for on in (True, False))
    text = model.session([*ASK, done.message, {"role": "tool", "content": {"lit": 1}}]).text
    assert "[TOOL_CALLS]" in text
    assert '{"lit": 1}' in text.partition("[TOOL_RESULTS]")[2]
