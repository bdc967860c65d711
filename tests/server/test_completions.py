import re

from tests.server.serving import CITY, OSLO, TURN

ROUTE = "completions"


def test_a_raw_prompt_is_taken_as_it_is(server, puppet):
    puppet.says = OSLO
    body = server.ok(ROUTE, prompt=f"Oslo:{TURN}", json_schema=CITY)
    assert (puppet.prompt, body["choices"][0]["text"]) == ("Oslo:", OSLO)


def test_tokens_are_taken_as_they_are_in_one_prompt_or_several(server, puppet):
    def spelled(text):
        return [puppet.model.vocabulary.tokens.index(bytes([byte])) for byte in text.encode()]

    # As text, <eos> would be one token, and the last space would be healed.
    tokens, puppet.says = spelled(f"é<eos>{TURN}a "), "a bc"
    for prompt in (tokens, [tokens, tokens]):
        body = server.ok(ROUTE, prompt=prompt, logprobs=0)
        assert body["usage"]["prompt_tokens"] == len(tokens) * len(body["choices"])
        for choice in body["choices"]:
            assert choice["text"] == "bc"
            assert choice["logprobs"]["text_offset"][0] == len(f"é<eos>{TURN}a ")


def test_free_text_has_the_protocols_budget_of_16(server, puppet):
    puppet.says = "The quick brown fox jumps"
    [choice] = server.sdk.completions.create(model="any", prompt=TURN).choices
    assert (choice.text, choice.finish_reason) == (puppet.says[:16], "length")


def test_each_prompt_has_n_choices_streamed_or_not(server):
    request = {"prompt": ["a:", "bcd:"], "regex": "[a-z]{9}", "n": 2, "seed": 3}
    body = server.ok(ROUTE, **request)
    texts = [choice["text"] for choice in body["choices"]]
    assert len(set(texts)) == 4
    assert all(re.fullmatch("[a-z]{9}", text) for text in texts)
    assert (body["usage"]["prompt_tokens"], body["usage"]["completion_tokens"]) == (6, 36)

    streamed = [""] * 4
    for chunk in server.ok(ROUTE, **request, stream=True):
        streamed[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]
    assert streamed == texts


def test_log_probabilities_have_offsets_streamed_or_not(server, puppet):
    puppet.says = "abc"
    request = {"prompt": TURN, "logprobs": 2}
    whole = server.ok(ROUTE, **request)["choices"][0]["logprobs"]
    assert whole["tokens"] == ["a", "b", "c"]
    assert whole["text_offset"] == [len(TURN) + place for place in range(3)]
    assert [max(top, key=top.get) for top in whole["top_logprobs"]] == whole["tokens"]

    pieces = [c["choices"][0]["logprobs"] for c in server.ok(ROUTE, **request, stream=True)]
    assert {name: [x for piece in pieces for x in piece[name]] for name in whole} == whole


def test_one_prompt_of_several_that_is_too_long_fails_the_request(server):
    error = server.refused(ROUTE, prompt=["short", "long" * 1000])
    assert error["code"] == "context_length_exceeded"
