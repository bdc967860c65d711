import copy
import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import pytest
import torch
from pydantic import AfterValidator, BaseModel, field_validator

from formcast import (
    BudgetError,
    Generator,
    GrammarError,
    ModelError,
    OptionError,
    OutputError,
    generate,
    grammars,
    models,
)
from tests.backends.helpers import tiny_model
from tests.scripted import PERSON, chat, constant, scripted, watched
from tests.server.serving import Puppet

LETTERS = grammars.regex("[a-z]{8}")


class Even(BaseModel):
    n: Literal[1, 2]

    @field_validator("n")
    @classmethod
    def is_even(cls, n):
        if n % 2:
            raise ValueError("odd")
        return n


def test_greedy_free_text_is_what_transformers_generates(gpt2, gpt2_hf, gpt2_tokenizer):
    prompts = ["This is a prompt", "one two three one two three one"]
    for prompt, ours in zip(
        prompts, generate.text(gpt2, 16).run(prompts, temperature=0), strict=True
    ):
        inputs = gpt2_tokenizer(prompt, return_tensors="pt")
        theirs = gpt2_hf.generate(**inputs, max_new_tokens=16, do_sample=False)
        assert ours.token_ids == theirs[0, inputs.input_ids.shape[1] :].tolist()
        assert ours.value == ours.text == gpt2_tokenizer.decode(ours.token_ids)
        assert ours.finish_reason == "length"


def test_a_chat_gives_an_instance(smol):
    class City(BaseModel):
        city: Literal["Paris", "Rome"]

    assert smol(chat("The capital of France, as JSON"), City, temperature=0) == City(city="Paris")


def test_results_have_the_shape_of_the_call(toy):
    generator = Generator(toy, LETTERS, seed=1)
    one = generator("a")
    assert isinstance(one, str)
    assert generator(["a"]) == [one]
    assert generator("a", samples=1) == [one]
    assert generator(iter(["a", "b"]))[0] == one
    assert generator([]) == []
    nested = generator(["a", "b"], samples=3)
    assert [len(set(row)) for row in nested] == [3, 3]
    assert nested[0][0] == one


def test_a_call_overrides_the_defaults_for_itself_alone(toy):
    generator = generate.text(toy, 5, min_tokens=5, seed=1)
    assert generator.run("a", max_tokens=7, min_tokens=7).usage.output_tokens == 7
    assert generator.run("a", rng=torch.Generator()).usage.output_tokens == 5


def test_each_row_of_a_batch_has_its_own_grammar_state(wordy):
    texts = generate.cfg(wordy, '?start: "a".."z" ')(["hello", "world"])
    assert [len(text) == 1 and text.islower() for text in texts] == [True, True]


def test_ignored_white_space_cannot_run_away(bytewise):
    generator = generate.cfg(constant(bytewise, {" ": 9}), 'start: "a" "b"\n%ignore " "')
    completion = generator.run("x", temperature=0)
    assert completion.text.split() == ["a", "b"]
    assert len(completion.text) <= 2 + 3 * 32
    assert completion.finish_reason == "complete"


@pytest.mark.parametrize("text", ["🌧", "東京"])
def test_characters_that_span_tokens_can_be_generated(wordy, text):
    assert generate.regex(wordy, text)("a") == text
    assert generate.regex(wordy, text)("a", shortcuts=()) == text


def test_min_tokens_holds_back_the_end_token_where_the_grammar_can_go_on(bytewise):
    model = constant(bytewise, {"<eos>": 9, "a": 5})
    assert model("x", temperature=0) == ""
    assert model("x", min_tokens=3, temperature=0) == "aaa"
    assert model("x", grammars.regex("a+"), min_tokens=3, temperature=0) == "aaa"
    assert model("x", grammars.regex("a{1,2}"), min_tokens=5, temperature=0) == "aa"


def test_logprob_sums_the_models_own_log_probabilities(gpt2, gpt2_hf, gpt2_tokenizer):
    generator = generate.regex(gpt2, r" The answer is [a-z]{3,9}, of course\.")
    completion = generator.run("Well.", logprobs=True, temperature=0.7, seed=0)
    prompt = gpt2_tokenizer.encode("Well.")
    with torch.no_grad():
        logits = gpt2_hf(torch.tensor([prompt + completion.token_ids])).logits[0]
    logprobs = logits[len(prompt) - 1 : -1].log_softmax(1)
    expected = logprobs[range(len(logprobs)), completion.token_ids].sum().item()
    assert completion.logprob == pytest.approx(expected, abs=1e-2)
    plain = generator.run("Well.", temperature=0.7, seed=0)
    assert (plain.logprob, plain.token_ids) == (None, completion.token_ids)


def test_each_token_has_a_record_with_the_likeliest_others(gpt2, gpt2_hf, gpt2_tokenizer):
    generator = generate.regex(gpt2, r" (red|blue), of course", temperature=0)
    completion = generator.run("The sky is", top_logprobs=3)
    tokens = torch.tensor([gpt2_tokenizer.encode("The sky is") + completion.token_ids])
    with torch.no_grad():
        rows = gpt2_hf(tokens).logits[0, 2:-1].log_softmax(1)
    assert [record.id for record in completion.tokens] == completion.token_ids
    assert b"".join(record.bytes for record in completion.tokens) == completion.text.encode()
    for record, row in zip(completion.tokens, rows, strict=True):
        assert record.logprob == pytest.approx(row[record.id].item(), abs=1e-2)
        assert record.logprob <= record.allowed_logprob <= 0
        assert [other.id for other in record.top] == row.topk(3).indices.tolist()
    chunks = generator.stream("The sky is", top_logprobs=3)
    assert [record.id for chunk in chunks for record in chunk.tokens] == completion.token_ids
    assert generator.run("The sky is").tokens is None


def test_special_tokens_are_spelled_out_only_where_the_grammar_names_them(bytewise):
    model = scripted(bytewise, "xa<pad>b")
    assert model("x") == "ab"
    assert model("x", "a" + grammars.token("<pad>") + "b") == "a<pad>b"


def test_reasoning_is_on_the_completion_and_the_answer_is_typed(gpt2_tokenizer):
    model = scripted(gpt2_tokenizer, "Q\n<think>six sevens</think>42")
    for prompt in ("Q\n", "Q\n<think>"):
        completion = Generator(model, grammars.reasoning(int)).run(prompt)
        assert (completion.reasoning, completion.value) == ("six sevens", 42)


def test_tools_reach_the_chat_template(bytewise):
    def get_weather(city: Literal["Oslo"]):
        """The weather now."""

    tokenizer = type(bytewise)(tokenizer_object=bytewise.backend_tokenizer, eos_token="<eos>")
    tokenizer.chat_template = "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}:"
    model = watched(constant(tokenizer, {}))
    tools = grammars.tools([get_weather], choice="required", parallel=False)
    completion = Generator(model, tools).run(chat("Hi"), max_tokens=200, seed=0)
    assert completion.usage.prompt_tokens == len("get_weather:")
    assert [call.name for call in completion.value] == ["get_weather"]
    session = model.session(chat("Hi"))
    session.run(tools, max_tokens=200)
    assert session.text.startswith("get_weather:")


def test_a_retry_in_a_chat_is_shown_what_the_validators_said():
    puppet = Puppet()
    puppet.says = lambda prompt: '{"n": 2}' if "odd" in prompt else '{"n": 1}'
    assert puppet.model(chat("Pick."), Even, retries=1) == Even(n=2)
    assert puppet.prompt.startswith('[user]\nPick.<eos>[assistant]\n{"n": 1}<eos>[user]\n')


def test_a_retry_with_no_room_for_the_correction_just_draws_again():
    puppet, replies = Puppet(), iter([False, True])
    puppet.says = '{"n": 2}'

    def second_time(even):
        assert next(replies)
        return even

    picky = Annotated[Even, AfterValidator(second_time)]
    assert puppet.model(chat("x" * 2950), picky, retries=1) == Even(n=2)
    assert "cannot be used" not in puppet.prompt


def test_rejected_text_raises_and_retries_draw_again_even_when_greedy(bytewise):
    model = constant(bytewise, {"1": 9, "2": 8.5})
    with pytest.raises(OutputError, match="odd") as caught:
        model("x", Even, temperature=0)
    assert json.loads(caught.value.text) == {"n": 1}
    assert model("x", Even, temperature=0, retries=30) == Even(n=2)
    assert model(["x"] * 8, Even, retries=30, seed=0) == [Even(n=2)] * 8
    compact = grammars.json_schema(Even, whitespace="compact")
    assert model("x", compact, beams=2, retries=1) == Even(n=2)
    with pytest.raises(OutputError):
        constant(bytewise, {"1": 99})("x", Even, retries=2)


@pytest.mark.parametrize(
    "dice",
    [
        lambda seed: {"rng": torch.Generator().manual_seed(seed)},
        lambda seed: torch.manual_seed(seed) and {},
    ],
)
def test_greedy_retries_follow_torchs_generators(bytewise, dice):
    generator = Generator(constant(bytewise, {"1": -29}), Even, temperature=0, retries=30)
    first, again = ([generator.run("x", **dice(n)).text for n in range(4)] for _ in range(2))
    assert first == again
    assert len(set(first)) > 1


def test_a_tensor_stands_for_its_numbers(toy):
    assert toy("a", LETTERS, seed=torch.tensor(3)) == toy("a", LETTERS, seed=3)
    assert toy(["a", "b"], LETTERS, seed=torch.arange(2)) == toy(["a", "b"], LETTERS, seed=[0, 1])


def test_a_failed_row_raises_only_when_its_value_is_read(toy):
    model = watched(toy)
    prompts = ["a", "b" * 500, "c"]
    with pytest.raises(ModelError, match="prompt 1: the prompt is 500 tokens"):
        model(prompts, LETTERS)
    assert model.backend.passes == 0
    first, failed, last = Generator(model, LETTERS).run(prompts, seed=[1, 2, 3])
    assert [first.value, last.value] == model(["a", "c"], LETTERS, seed=[1, 3])
    assert failed.finish_reason == "error"
    with pytest.raises(ModelError):
        _ = failed.value


@pytest.mark.parametrize(
    ("prompt", "output_type", "options", "error", "words"),
    [
        ("a", None, {"temprature": 1}, OptionError, "did you mean temperature"),
        ("a", None, {"max_new_tokens": 1}, OptionError, "did you mean max_tokens"),
        ("a", None, {"max_tokens": 0}, OptionError, "max_tokens=0"),
        ("a", None, {"max_tokens": 2.5}, OptionError, "whole number"),
        ("a", None, {"samples": True}, OptionError, "samples=True"),
        ("a", None, {"temperature": float("nan")}, OptionError, "temperature=nan"),
        ("a", None, {"top_p": 1.5}, OptionError, "top_p"),
        ("a", None, {"presence_penalty": 3}, OptionError, "from -2 to 2"),
        ("a", None, {"logit_bias": {"a": 1}}, OptionError, "token ids"),
        ("a", None, {"logit_bias": {999: 1}}, OptionError, "token 999"),
        ("a", None, {"stop_at": ["x", ""]}, OptionError, "stop_at"),
        ("a", None, {"shortcuts": ["fast"]}, OptionError, "'forced'"),
        ("a", None, {"seed": [1, 2]}, OptionError, "length 2, not 1"),
        ("a", None, {"seed": 1, "rng": torch.Generator()}, OptionError, "keep one"),
        ("a", None, {"min_tokens": 3, "max_tokens": 2}, OptionError, "min_tokens=3"),
        ("a", None, {"beams": 2, "samples": 3}, OptionError, "3 beams"),
        ("a", None, {"on_limit": "pause"}, OptionError, "session"),
        (None, None, {}, OptionError, "the prompt is None"),
        ({"role": "user"}, None, {}, OptionError, "of type dict"),
        (torch.tensor(1), None, {}, OptionError, "of type Tensor"),
        ("a", None, {"stop_at": torch.tensor(1)}, OptionError, "stop_at"),
        (["a", 3], None, {}, OptionError, "prompt 1"),
        ([{"content": "a"}], None, {}, OptionError, '"role"'),
        (chat("a"), None, {}, ModelError, "chat template"),
        ("a" * 400, None, {}, ModelError, "context of 400"),
        ("a" * 395, LETTERS, {}, BudgetError, "leaves 5 tokens"),
        ("a", PERSON, {"max_tokens": 3}, BudgetError, "max_tokens"),
        ("a", PERSON, {"max_tokens": 3, "on_limit": "raise"}, BudgetError, "max_tokens"),
        ("a", {"type": "strng"}, {}, GrammarError, "strng"),
    ],
)
def test_bad_input_is_refused_before_the_model_runs(
    toy, prompt, output_type, options, error, words
):
    model = watched(toy)
    with pytest.raises(error, match=words):
        model(prompt, output_type, **options)
    with pytest.raises(error, match=words):
        Generator(model, output_type).stream(prompt, **options)
    assert model.backend.passes == 0


def test_an_unwrapped_model_is_refused(gpt2_hf):
    with pytest.raises(OptionError, match=r"models\.transformers"):
        generate.text(gpt2_hf)


def test_threads_may_share_a_model(toy):
    generator = Generator(watched(toy, max_slots=3), PERSON, temperature=0)
    prompts = [f"a shared beginning of some length {n}" for n in range(12)]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(generator, prompts)) == generator(prompts)


def test_progress_goes_to_standard_error_when_asked_for(toy, capsys):
    toy(["a", "b", "c"], LETTERS)
    assert capsys.readouterr() == ("", "")
    toy(["a", "b", "c"], LETTERS, progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "3/3 outputs, 24 tokens" in err


@pytest.mark.parametrize("special", [True, False])
def test_a_token_that_only_the_tokenizer_has_fails_its_own_row(bytewise, special):
    tokenizer = copy.deepcopy(bytewise)
    tokenizer.add_tokens(["[NEW]"], special_tokens=special)
    tokenizer.chat_template = "{{ messages[0].content }}"
    model = models.transformers(tiny_model("llama", vocab_size=258), tokenizer=tokenizer)
    for prompt in ("a [NEW] b", "a [NEW]", chat("[NEW] <eos>")):
        failed, other = generate.regex(model, "[a-z]{2}").run([prompt, "b"])
        assert isinstance(failed.error, ModelError)
        assert other.finish_reason == "complete"
        with pytest.raises(ModelError, match="token 258"):
            model.session(prompt)
    session = model.session("a")
    session.generate(grammars.regex(r"\[NEW\]"))
    session.append(" [NEW]")
    assert session.run(LETTERS).usage.prompt_tokens == len("a[NEW] [NEW]")


def test_a_chat_model_that_ends_at_once_after_a_str_prompt_says_why(smol_tokenizer, bytewise):
    def ending(tokenizer):
        return constant(tokenizer, {tokenizer.eos_token: 9})

    model = ending(smol_tokenizer)
    with pytest.warns(UserWarning, match='no chat template.*"role": "user"') as caught:
        assert model("Capital of France?", temperature=0) == ""
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        model([chat("Capital of France?"), "Hello<|im_end|>"], temperature=0)
        ending(bytewise)("Capital of France?", temperature=0)
