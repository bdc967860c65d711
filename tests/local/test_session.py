import copy
import json
from typing import Literal

import jsonschema
import pytest
import torch
from pydantic import BaseModel, Field, field_validator

from formcast import BudgetError, Generator, ModelError, OptionError, OutputError, grammars
from tests.scripted import PERSON, chat, constant, scripted, watched

LETTERS = grammars.regex("[a-z]{12}")


class Seven(BaseModel):
    n: int = Field(ge=0, le=9)
    unit: Literal["kilogram"]

    @field_validator("n")
    @classmethod
    def is_seven(cls, n):
        if n != 7:
            raise ValueError("not seven")
        return n


SEVEN = grammars.json_schema(Seven, whitespace="compact")


@pytest.mark.parametrize(
    "dice",
    [
        lambda: {"temperature": 0},
        lambda: {"seed": 3},
        lambda: {"rng": torch.Generator().manual_seed(3)},
        lambda: torch.manual_seed(3) and {},
    ],
)
def test_ten_short_calls_cost_and_give_what_one_long_one_does(toy, dice):
    whole, chunked = watched(toy), watched(toy)
    expected = whole("Once", max_tokens=100, min_tokens=100, shortcuts=(), **dice())
    session, options = chunked.session("Once"), dice()
    parts = [
        session.generate(max_tokens=10, min_tokens=10, shortcuts=(), **options) for _ in range(10)
    ]
    assert "".join(parts) == expected
    assert session.text == "Once" + expected
    assert chunked.backend.tokens == whole.backend.tokens
    assert chunked.backend.passes == whole.backend.passes


def test_a_real_model_goes_on_as_it_would_from_the_whole_text(gpt2):
    session = gpt2.session("Once upon a")
    session.append(" ti")
    session.append("me")
    parts = [session.generate(max_tokens=3, temperature=0) for _ in range(2)]
    assert "".join(parts) == gpt2("Once upon a time", max_tokens=6, temperature=0)
    session.append("\nThe mood of this sto")
    session.append("ry is ")
    before = session.text
    mood = session.run(Literal["happy", "sad"], temperature=0)
    assert mood.value == gpt2(before, Literal["happy", "sad"], temperature=0)
    assert session.text == before + mood.value
    assert mood.usage.prompt_tokens == len(gpt2.backend.tokenizer.encode_prompt(before))
    assert mood.usage.cached_tokens >= 9


def test_the_space_before_a_choice_is_in_the_sessions_text(gpt2):
    session = gpt2.session("The capital of France is")
    assert session.generate(Literal["Paris", "Rome"], temperature=0) == "Paris"
    assert session.text == "The capital of France is Paris"


def test_forks_share_the_cache_and_nothing_else(toy):
    model = watched(toy)
    session = model.session("a story")
    session.generate(LETTERS)
    before, computed = session.text, model.backend.tokens
    assert len({session.fork().generate(LETTERS, shortcuts=()) for _ in range(3)}) == 3
    assert model.backend.tokens - computed == 3 * 12
    assert session.text == before
    assert len(model.backend.lengths) == 1
    session.close()
    assert not model.backend.lengths
    assert session.generate(LETTERS, temperature=0) == model(before, LETTERS, temperature=0)


@pytest.mark.parametrize("size", [1, 3, 7])
@pytest.mark.parametrize("options", [{"temperature": 0}, {"seed": 1}])
def test_pausing_and_resuming_gives_the_uninterrupted_output(wordy, size, options):
    expected = Generator(wordy, PERSON).run("Who?", **options)
    session = wordy.session("Who?")
    completion = session.run(PERSON, max_tokens=size, on_limit="pause", **options)
    with pytest.raises(BudgetError, match="resume"):
        _ = completion.value
    fork = session.fork()
    while completion.finish_reason == "length":
        assert session.text == "Who?" + completion.text
        completion = session.resume(max_tokens=size)
        assert completion.usage.output_tokens <= size
    assert (completion.token_ids, completion.value) == (expected.token_ids, expected.value)
    assert session.text == "Who?" + expected.text
    assert fork.resume().value == expected.value
    with pytest.raises(OptionError, match="nothing to resume"):
        session.resume()


def test_a_paused_output_can_be_closed_within_a_new_budget(toy):
    session = toy.session("Who? ")
    session.run(PERSON, max_tokens=16, on_limit="pause", seed=0)
    with pytest.raises(BudgetError, match="2 more tokens"):
        session.resume(max_tokens=2, on_limit="close")
    completion = session.resume(max_tokens=50, on_limit="close")
    jsonschema.validate(json.loads(completion.text), PERSON)
    assert len(completion.token_ids) <= 66


@pytest.mark.parametrize("tokenizer", ["bytewise", "gpt2_tokenizer"])
def test_the_model_does_not_remember_a_stop_string(request, tokenizer):
    tokenizer = request.getfixturevalue(tokenizer)
    model = scripted(tokenizer, "Q: one 東京!?! two", "Q: one 東京! and three")
    session = model.session("Q:")
    assert session.generate(stop_at="?!") == " one 東京!"
    session.append(" and")
    assert session.generate() == " three"


def test_half_a_character_is_dropped_before_other_text(bytewise):
    session = scripted(bytewise, "xa東", "xa!b").session("x")
    assert session.generate(max_tokens=2) == "a"
    assert session.fork().generate() == "東"
    session.append("!")
    assert session.generate() == "b"


def test_a_stream_that_is_left_keeps_what_it_gave(bytewise):
    session = scripted(bytewise, "xabcdef").session("x")
    stream = session.stream(stop_at="bcx")
    assert next(stream).text == "a"
    assert session.text == "xa"
    assert session.generate() == "bcdef"
    assert not list(stream)


def test_a_failed_call_leaves_the_session_as_it_was(toy):
    session = toy.session("a")
    endless = grammars.regex("[a-z]+!")
    for call in (session.run, lambda *a, **k: list(session.stream(*a, **k))):
        with pytest.raises(BudgetError):
            call(endless, max_tokens=3, min_tokens=3, on_limit="raise", temperature=0)
    with pytest.raises(ModelError, match="context"):
        session.append("b" * 400)
    with pytest.raises(OptionError, match="fork"):
        session.generate(samples=2)
    with pytest.raises(OptionError, match="messages"):
        session.append(chat("Hi"))
    assert session.text == "a"
    assert session.generate(LETTERS, seed=1) == toy("a", LETTERS, seed=1)


def test_a_chat_goes_on_with_messages(smol):
    session = smol.session(chat("Name a colour."))
    reply = session.generate(Literal["Red", "Blue"], temperature=0)
    session.append(chat("Which did you name?"))
    second = session.run(max_tokens=4, temperature=0)
    whole = [*chat("Name a colour."), {"role": "assistant", "content": reply}]
    whole += chat("Which did you name?")
    assert second.text == smol(whole, max_tokens=4, temperature=0, shortcuts=())
    assert second.usage.cached_tokens > second.usage.prompt_tokens / 2


def test_a_value_that_is_stopped_short_fails_generate_and_not_run(toy):
    session = toy.session("a")
    with pytest.raises(OutputError):
        session.generate(PERSON, stop_at=":")
    assert session.text == "a"
    completion = session.run(PERSON, stop_at=":")
    assert session.text == "a" + completion.text != "a"


def test_generate_keeps_a_pause_that_it_says_to_resume(toy):
    session = toy.session("a")
    with pytest.raises(BudgetError, match="resume"):
        session.generate(LETTERS, max_tokens=3, on_limit="pause", seed=0)
    assert session.resume().value == toy("a", LETTERS, seed=0)


@pytest.mark.parametrize("history", ["none", "unseeded", "seeded", "paused"])
def test_a_call_after_a_failed_one_draws_anew(bytewise, history):
    def rejected_texts():
        torch.manual_seed(0)
        session, texts = constant(bytewise, {"7": -99}).session("x"), []
        if history == "paused":
            session.run(SEVEN, max_tokens=2, on_limit="pause")
        elif history != "none":
            session.run(LETTERS, seed=1 if history == "seeded" else None)
        for _ in range(8):
            with pytest.raises(OutputError) as caught:
                session.resume() if history == "paused" else session.generate(SEVEN)
            texts.append(caught.value.text)
        return texts

    assert len(set(rejected_texts())) > 2
    assert rejected_texts() == rejected_texts()


@pytest.mark.parametrize("more", [{}, {"max_tokens": 17, "on_limit": "close"}])
def test_a_retry_after_a_pause_starts_the_whole_output_again(bytewise, more):
    session = constant(bytewise, {"1": 9, "7": 8}).session("x ")
    paused = session.run(SEVEN, max_tokens=8, on_limit="pause", temperature=0, retries=40, seed=0)
    assert paused.text == '{"n":1,"'
    completion = session.resume(**more)
    assert completion.value.n == 7
    assert session.text == "x " + completion.text


@pytest.mark.parametrize("paused", [True, False])
@pytest.mark.parametrize(
    "dice",
    [
        lambda: {"seed": 3},
        lambda: {"rng": torch.Generator().manual_seed(3)},
        lambda: torch.manual_seed(3) and {},
    ],
)
def test_forks_sample_differently_and_the_program_repeats(toy, dice, paused):
    def texts():
        session = toy.session("a")
        session.run(LETTERS, max_tokens=2 if paused else 12, on_limit="pause", **dice())
        family = [session.fork(), session.fork(), session.fork().fork(), session]
        return [(one.resume(seed=None) if paused else one.run(LETTERS)).text for one in family]

    assert len(set(texts())) == 4
    assert texts() == texts()


def test_a_deep_copy_is_a_fork(toy):
    session = toy.session("a")
    twin = copy.deepcopy(session)
    twin.append("b")
    assert (session.text, twin.text) == ("a", "ab")
    assert twin.model is toy


def test_changing_a_message_later_does_not_change_the_session(bytewise):
    tokenizer = copy.deepcopy(bytewise)
    tokenizer.chat_template = "{% for m in messages %}{{ m.content }};{% endfor %}"
    first, second = chat("one"), chat([{"type": "text", "text": "two"}])
    session = constant(tokenizer, {}).session(first)
    session.append(second)
    first[0]["content"] = second[0]["content"][0]["text"] = "changed"
    session.append(chat("three"))
    assert session.text == "one;two;three;"


@pytest.fixture(scope="module", params=["bytewise", "gpt2_tokenizer"])
def counting(request):
    return scripted(request.getfixturevalue(request.param), "Q: one two 東京 two END three")


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("stop_at", ["two END", "two 東京!", "wo 東 ", "three!", " one two"])
@pytest.mark.parametrize("streamed", [True, False])
def test_a_stop_string_is_found_across_calls(counting, size, stop_at, streamed):
    expected = Generator(counting).run("Q:", stop_at=stop_at)
    session, given, finish = counting.session("Q:"), "", "length"
    while finish == "length":
        if streamed:
            chunks = list(session.stream(max_tokens=size, stop_at=stop_at))
            text, completion = "".join(map(str, chunks)), chunks[-1].completion
        else:
            completion = session.run(max_tokens=size, stop_at=stop_at)
            text = completion.value
        given, finish = given + text, completion.finish_reason
        assert session.text == "Q:" + given
    assert (given, finish) == (expected.text, expected.finish_reason)


@pytest.mark.parametrize("output_type", [None, grammars.regex("[a-zA-Z ]+")])
def test_a_pause_shows_no_part_of_a_stop_string(gpt2_tokenizer, output_type):
    session = scripted(gpt2_tokenizer, "Q: one two END three").session("Q:")
    chunks = list(session.stream(output_type, max_tokens=2, stop_at="two END", on_limit="pause"))
    assert "".join(map(str, chunks)) == chunks[-1].completion.text == " one "
    assert session.fork().resume(stop_at=None).value == " one two END three"
    assert session.resume().value == " one "
    assert session.text == "Q: one "


def test_only_free_text_goes_on_with_a_withheld_ending(bytewise):
    session = scripted(bytewise, "xab<pad>cd", "xa1!").session("x")
    assert session.generate(max_tokens=4, stop_at="bc?") == "a"
    free, stopped, typed, appended = (session.fork() for _ in range(4))
    assert free.generate() == "bcd"
    assert (stopped.generate(stop_at="c"), stopped.text) == ("b", "xab")
    assert (typed.generate(grammars.regex("1")), typed.generate()) == ("1", "!")
    appended.append("1")
    assert (appended.generate(), appended.text) == ("!", "xa1!")


def test_nothing_is_withheld_where_no_call_can_follow(bytewise):
    session = scripted(bytewise, "xabc", context_length=3).session("x")
    assert session.generate(stop_at="bc") == "ab"


def test_healing_in_every_call_gives_what_it_does_in_one(gpt2_tokenizer):
    session = scripted(gpt2_tokenizer, "The cat sat on the warm mat").session("The cat sat on the")
    assert [session.generate(max_tokens=1, heal=True) for _ in range(3)] == ["", " warm", " mat"]


def test_a_session_moves_on_after_half_a_healed_token(gpt2_tokenizer):
    session = constant(gpt2_tokenizer, {" ": 9}).session("on the")
    assert [session.generate(max_tokens=1, heal=True) for _ in range(2)] == ["", " "]
    assert session.text == "on the "
