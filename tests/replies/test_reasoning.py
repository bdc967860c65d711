import pickle
from datetime import date
from typing import Literal

import pytest

from formcast import Generator, GrammarError, OptionError, TokenRejected, grammars
from tests.outputs.helpers import PLAIN, WITH_SPECIALS, fed, partial, read


@pytest.mark.parametrize("vocabulary", [PLAIN, WITH_SPECIALS], ids=["spelled", "special"])
def test_the_value_is_the_answers_and_the_reasoning_is_kept_apart(vocabulary):
    grammar = grammars.reasoning(list[date])
    text = '<think>\nNot ["1999-01-01"], and 1 < 2.\n</think>\n\n["2020-02-29"]'
    assert read(grammar, text, vocabulary) == [date(2020, 2, 29)]
    assert grammar.reader.stream().feed(text).reasoning == 'Not ["1999-01-01"], and 1 < 2.'


@pytest.mark.parametrize(
    ("output_type", "text", "expected"),
    [
        (Literal["yes", "no"], "<think></think>no", "no"),
        (None, "<think>a</think>\n\nFree </think> text", "Free </think> text"),
        (str, "<think>a</think>", ""),
        (grammars.regex("[0-9]*"), "<think>1</think> 23", "23"),
        ({"type": "object"}, '<think>{}</think>{"a": "</think>"}', {"a": "</think>"}),
    ],
)
def test_any_output_type_can_follow(output_type, text, expected):
    assert read(grammars.reasoning(output_type), text) == expected


@pytest.mark.parametrize(
    "text", ["1", "a</think>1", "<think>1", "<think>a</think>b</think>1", "<think></think>     1"]
)
def test_other_shapes_do_not_match(text):
    assert not grammars.reasoning(int).matches(text)


def test_the_cap_ends_the_reasoning_and_not_the_answer():
    grammar = grammars.reasoning(int, max_tokens=3)
    assert read(grammar, "<think>abc</think>123456") == 123456
    with pytest.raises(TokenRejected):
        fed(grammar, "<think>abcd")
    with pytest.raises(TokenRejected):
        fed(grammars.reasoning(int, max_tokens=0), "<think>a")


def test_there_is_no_partial_value_until_the_answer_starts():
    grammar = grammars.reasoning(list[int])
    assert partial(grammar, "<think>[7, ") is None
    assert partial(grammar, "<think>[7]</think>[1, 2,") == [1, 2]


def test_markers_can_be_any_text():
    grammar = grammars.reasoning(int, start="Thought:", end="\nAnswer:")
    assert read(pickle.loads(pickle.dumps(grammar)), "Thought: 2+2\nAnswer: 4") == 4


def test_bad_arguments_are_refused():
    with pytest.raises(GrammarError, match="marker"):
        grammars.reasoning(int, end="")
    with pytest.raises(OptionError, match="max_tokens"):
        grammars.reasoning(int, max_tokens=-1)
    for bad in ("", -1, True, None, 1 << 40):
        with pytest.raises(GrammarError, match="names no token"):
            grammars.token(bad)


def test_a_special_token_is_not_its_spelling():
    for grammar in (grammars.token("<think>"), grammars.token(257)):
        assert read("a" + grammar, "a<think>", WITH_SPECIALS) == "a<think>"
        assert not fed(grammar, "", WITH_SPECIALS).allows(ord("<"))


def test_a_real_model_reasons_within_the_cap_and_then_answers(smol):
    grammar = grammars.reasoning(Literal["yes", "no"], max_tokens=6)
    prompt = [{"role": "user", "content": "Is the sea salty?"}]
    completion = Generator(smol, grammar).run(
        prompt, temperature=0, max_tokens=24, on_limit="close"
    )
    assert completion.value in ("yes", "no")
    assert completion.text.startswith("<think>")
    assert 0 < len(smol.backend.tokenizer.encode_text(completion.reasoning)) <= 7


@pytest.mark.parametrize("size", [1, 2, 5, 100])
def test_a_stream_tells_reasoning_from_the_answer(size):
    text = "<think>\n1 < 2, </thin\n\nso.\n</think>\n\nTwo </think> it is."
    stream = grammars.reasoning(str).reader.stream()
    deltas = [stream.feed(text[at : at + size]) for at in range(0, len(text), size)]
    assert all(delta.reasoning in delta.text and delta.content in delta.text for delta in deltas)
    assert "".join(delta.text for delta in deltas) == text
    assert "".join(delta.reasoning for delta in deltas) == "1 < 2, </thin\n\nso."
    assert "".join(delta.content for delta in deltas) == "Two </think> it is."


def test_the_last_delta_holds_nothing_back():
    stream = grammars.reasoning(int).reader.stream()
    assert stream.feed("<think>a </th").text == "<think>a"
    assert stream.feed("", last=True).reasoning == " </th"
