import re

import pydantic
import pytest

from formcast import LimitError, ModelError, OptionError, grammars, integrations
from formcast.integrations._follower import INCOMPLETE, Follower
from tests.backends.contract import files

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
    return llama(prompt, logits_processor=processor, **options)["choices"][0]["text"]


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


def test_tokens_that_the_llama_would_drop_from_the_text_are_not_used(llama):
    processor = integrations.llamacpp.LogitsProcessor(grammars.regex("-{64}"), llama, max_tokens=4)
    prompt = ("Title\n" + "-" * 64 + "\n\n") * 3 + "Title\n"
    assert complete(llama, prompt, processor, max_tokens=4, temperature=0) == "-" * 64


def test_logit_bias_works_within_the_grammar(llama):
    processor = integrations.llamacpp.LogitsProcessor(grammars.regex("[37]"), llama)
    three, seven, letter = (llama.tokenize(text, add_bos=False)[0] for text in (b"3", b"7", b"x"))
    assert complete(llama, "Say", processor, logit_bias={three: 50, letter: 100}) == "3"
    banned = dict.fromkeys((three, seven), float("-inf"))
    assert complete(llama, "Say", processor, logit_bias=banned) in ("3", "7")
    answer = llama.create_chat_completion(
        [{"role": "user", "content": "Hello"}], logits_processor=processor, logit_bias={seven: 50}
    )
    assert answer["choices"][0]["message"]["content"] == "7"


def test_the_output_is_closed_within_the_context(llama):
    prompt = " a" * (llama.n_ctx() - 4)
    pattern = r"\d{3,20}!"
    processor = integrations.llamacpp.LogitsProcessor(grammars.regex(pattern), llama, max_tokens=21)
    bias = {llama.tokenize(b"1", add_bos=False)[0]: 50}
    assert complete(llama, prompt, processor, max_tokens=21, logit_bias=bias) == "111!"
    [cut] = llama(prompt + " a a", logits_processor=processor, logit_bias=bias)["choices"]
    assert (cut["text"], cut["finish_reason"]) == ("11", "length")


def test_an_error_in_mid_output_shows_in_the_text_and_is_logged(llama, monkeypatch, caplog):
    def advance(self, tokens):
        if tokens:
            monkeypatch.undo()
            raise LimitError("too much work")

    processor = integrations.llamacpp.LogitsProcessor(grammars.regex("[0-9]{5}"), llama)
    monkeypatch.setattr(Follower, "advance", advance)
    text = llama("Zip: ", logits_processor=processor, max_tokens=48)["choices"][0]["text"]
    assert text[1:] == INCOMPLETE
    assert "too much work" in caplog.text


def test_a_closed_llama_is_an_error():
    import llama_cpp

    llama = llama_cpp.Llama(str(files.smol_gguf()), n_ctx=32, verbose=False)
    llama.close()
    with pytest.raises(ModelError, match="closed"):
        integrations.llamacpp.LogitsProcessor(int, llama)


def test_bad_arguments_are_refused(llama, monkeypatch):
    with pytest.raises(OptionError, match=r"give a llama_cpp\.Llama"):
        integrations.llamacpp.LogitsProcessor(int, "model.gguf")
    monkeypatch.setattr(llama, "draft_model", object())
    with pytest.raises(OptionError, match="draft_model"):
        integrations.llamacpp.LogitsProcessor(int, llama)
