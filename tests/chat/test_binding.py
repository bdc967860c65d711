from typing import Literal

import pytest

from formcast import Generator, ToolCall, grammars
from tests.chat.templates import ASK, CALLING, OPENED, PLAIN, THINKING, Actor, template

CHANNELS = CALLING["channels"]
ANALYSIS = "<|channel|>analysis<|message|>Hm.\n\nSo.<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"
OFF = {"chat_template_kwargs": {"enable_thinking": False}}
OWN_MARKERS = template(
    thoughts="{% if m.thinking %}<|muse|>aside\n{{ m.thinking }}<|mused|>{% endif %}"
)
ALWAYS_CLOSED = template(prompt="<mull></mull>", thoughts="<mull>{{ m.reasoning_content }}</mull>")
REASONED = [
    (OPENED, "Hm.\n\nSo.\n</think>\n\n"),
    (template(prompt="[THINK]") + "{# [/THINK] #}", "Hm.\n\nSo.[/THINK]"),
    (template(prompt="<|start_thought|>") + "{# <|end_thought|> #}", "Hm.\n\nSo.<|end_thought|>"),
    (CHANNELS, ANALYSIS + FINAL),
    (CHANNELS.replace("if m.thinking", "if false"), ANALYSIS + FINAL),
]
MAY_REASON = [
    (THINKING, "<think>\nHm.\n\nSo.</think>\n\n"),
    (OWN_MARKERS, "<|muse|>aside\nHm.\n\nSo.<|mused|>"),
]


def ping():
    pass


@pytest.mark.parametrize(("source", "thoughts"), REASONED, ids="abcde")
def test_reasoning_that_the_template_calls_for_comes_before_a_typed_answer(source, thoughts):
    actor = Actor(source, thoughts + "[7]")
    done = actor.run(list[int])
    assert (done.value, done.reasoning) == ([7], "Hm.\n\nSo.")
    assert done.token_ids == actor.encode(thoughts + "[7]")


@pytest.mark.parametrize(("source", "thoughts"), REASONED + MAY_REASON, ids="abcdefg")
@pytest.mark.parametrize("output_type", [None, grammars.reasoning(str)], ids=["free", "asked"])
def test_reasoning_is_told_from_text_and_no_stop_string_fires_in_it(source, thoughts, output_type):
    actor = Actor(source, thoughts + "Blue\n\nMore")
    chunks = list(actor.model.stream(ASK, output_type, **actor.options(stop_at="\n\n")))
    done = chunks[-1].completion
    assert (done.value, done.reasoning, done.text) == ("Blue", "Hm.\n\nSo.", thoughts + "Blue")
    assert done.message == {
        "role": "assistant",
        "content": "Blue",
        "reasoning_content": "Hm.\n\nSo.",
    }
    assert "".join(chunk.reasoning for chunk in chunks) == done.reasoning
    assert "".join(chunk.content for chunk in chunks) == "Blue"
    assert "".join(chunk.text for chunk in chunks) == done.text


def test_a_model_that_may_reason_need_not():
    done = Actor(THINKING, " Blue\n\nMore").run(stop_at="\n\n")
    assert (done.value, done.reasoning) == (" Blue", None)
    assert Actor(THINKING, "<think>Hm").run(bool).text in ("true", "false")
    assert Actor(CHANNELS, FINAL + "7").run(int).text == FINAL + "7"


def test_an_answer_cannot_skip_the_end_of_the_block_or_its_channel():
    assert "</think>" in Actor(OPENED, "[7]").run(list[int], max_tokens=20, on_limit="close").text
    assert FINAL in Actor(CHANNELS, "[7]").run(list[int], max_tokens=40, on_limit="close").text


@pytest.mark.parametrize("source", [OPENED, ALWAYS_CLOSED], ids=["switched off", "always"])
def test_a_block_that_the_template_closed_is_not_opened_again(source):
    for output_type in (list[int], grammars.reasoning(list[int])):
        done = Actor(source, "[4, 2]").run(output_type, **OFF)
        assert (done.text, done.value) == ("[4, 2]", [4, 2])


def test_a_raw_prompt_may_open_or_close_the_block():
    grammar = grammars.reasoning(int)
    assert Actor(PLAIN, "so</think>4").run(grammar, "Q: <think>\n").value == 4
    assert Actor(PLAIN, "4").run(grammar, "Q: <think>\n\n</think>\n").text == "4"
    assert Actor(OPENED, "4").run(int, "Q: <think>").text == "4"


def test_a_cap_ends_the_templates_block():
    done = Actor(OPENED, "abcdefgh").run(grammars.reasoning(Literal["x"], max_tokens=3))
    assert (done.reasoning, done.value) == ("abc", "x")
    none = grammars.reasoning(Literal["x"], max_tokens=0)
    assert [Actor(source).run(none, max_tokens=9).text for source in (OPENED, PLAIN)] == [
        "</think>x",
        "x",
    ]


def test_markers_of_several_tokens_are_the_real_ones():
    grammar = grammars.reasoning(
        Literal["x"], start="<|channel|>analysis<|message|>", end=f"<|end|>{FINAL}", max_tokens=0
    )
    actor = Actor(CHANNELS)
    said = f"<|channel|>analysis<|message|><|end|>{FINAL}x"
    assert actor.run(grammar, max_tokens=len(actor.encode(said))).token_ids == actor.encode(said)


def test_a_users_own_markers_come_after_the_templates_block():
    grammar = grammars.reasoning(int, start="Plan:", end="Sum:")
    done = Actor(OPENED, "a</think>Plan: b Sum: 4").run(grammar)
    assert (done.value, done.reasoning) == (4, "ab")


def test_a_call_within_reasoning_is_only_a_thought():
    made = "<do=ping>\n</do>"
    actor = Actor(THINKING, f"<think>{made}</think>No.", f"<think>Yes.</think>\n{made}")
    assert actor.run(grammars.tools([ping])).value == "No."
    assert actor.run(grammars.tools([ping], choice="required")).value == [ToolCall("ping", {})]


@pytest.mark.parametrize(
    ("source", "end"), [(OPENED, "<think>\n</think>"), (CHANNELS, FINAL)], ids="ab"
)
def test_options_are_scored_where_the_answer_stands(source, end):
    actor = Actor(source)
    Generator(actor.model, Literal["a", "b"]).probabilities(ASK)
    assert actor.prompts[0].endswith(end)
