import re

import pydantic
import pytest

from formcast import OptionError, grammars, integrations
from tests.models.backends import files

pytestmark = pytest.mark.extras


class Pet(pydantic.BaseModel):
    name: str
    legs: int


@pytest.fixture(scope="module")
def llama():
    import llama_cpp

    path = str(files.smol_gguf())
    return llama_cpp.Llama(path, n_threads=1, n_threads_batch=1, seed=1, verbose=False)


def complete(llama, prompt, processor, **options):
    return llama(prompt, logits_processor=[processor], **options)["choices"][0]["text"]


def test_one_processor_serves_many_calls(llama):
    pattern = r"🌧 [a-z]{3}\d"
    processor = integrations.llamacpp.LogitsProcessor(grammars.regex(pattern), llama)
    first = complete(llama, "Weather:", processor)
    others = ["Weather:", "Weather:" + first, "Weather:" + first + "<|im_end|>", "Else"]
    for text in [first, *(complete(llama, prompt, processor) for prompt in others)]:
        assert re.fullmatch(pattern, text)


def test_a_call_that_was_cut_off_does_not_affect_the_next(llama):
    processor = integrations.llamacpp.LogitsProcessor(grammars.regex(r"\d{5}"), llama)
    assert len(complete(llama, "Zip: ", processor, max_tokens=2)) == 2
    assert len(complete(llama, "Zip: ", processor)) == 5


def test_max_tokens_keeps_a_streamed_chat_answer_valid(llama):
    processor = integrations.llamacpp.LogitsProcessor(Pet, llama, max_tokens=14)
    messages = [{"role": "user", "content": "Invent a pet with a very long name, as JSON."}]
    chunks = llama.create_chat_completion(
        messages, logits_processor=[processor], max_tokens=14, stream=True
    )
    Pet.model_validate_json("".join(c["choices"][0]["delta"].get("content", "") for c in chunks))


def test_bad_arguments_are_refused(llama, monkeypatch):
    with pytest.raises(OptionError, match=r"give a llama_cpp\.Llama"):
        integrations.llamacpp.LogitsProcessor(int, "model.gguf")
    monkeypatch.setattr(llama, "draft_model", object())
    with pytest.raises(OptionError, match="draft_model"):
        integrations.llamacpp.LogitsProcessor(int, llama)
