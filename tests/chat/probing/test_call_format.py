import json
import pickle
import random
from typing import Literal

import jsonschema
import numpy as np
import pytest

from formcast import Generator, LimitError, OutputError, Quote, ToolCall, grammars, models
from formcast.chat.binding import Place, bind
from tests.chat.templates import (
    ASK,
    CALLING,
    Actor,
    call,
    calling,
    own_words,
    template,
    tokenizer_for,
)

KEYED = ["tagged", "tagged with kinds", "tagged python", "python", "quoted by a token"]
NOTE = {
    "text": 'Say "it\'s"\n\\n, <b>é</b> {ok}',
    "zip": "007",
    "size": -1.5,
    "urgent": True,
    "after": None,
    "to": [{"name": "O'Neil", "copy": False}],
}


def note(text: str, zip: str, size: float, urgent: bool, after: int | None, to: list[dict]):
    """Writes a note."""


def ping():
    pass


def turn(shape, *calls):
    """The calls, as the template of this shape writes them."""
    entries = [
        call(name, json.dumps(given) if shape == "json as text" else given, f"call{place}")
        | ({"id": f"functions.{name}:{place}"} if shape == "named by id" else {})
        for place, (name, given) in enumerate(calls)
    ]
    return own_words(CALLING[shape], calling(*entries))


def bound(shape, *tools, **options):
    format = Actor(CALLING[shape]).model.chat_format()
    return bind(grammars.tools(tools, **options), format, Place.TURN, "").grammar


def spec(**properties):
    return {"name": "f", "parameters": {"properties": properties, "required": list(properties)}}


@pytest.mark.parametrize("shape", CALLING)
def test_a_model_calls_tools_as_its_template_writes_them(shape):
    calls = [("note", NOTE), ("ping", {})][: 1 if shape == "channels" else 2]
    actor = Actor(CALLING[shape], said := turn(shape, *calls))
    done = actor.run(grammars.tools([note, ping]))
    assert done.value == [ToolCall(*made) for made in calls]
    assert done.token_ids == actor.encode(said)
    functions = [made["function"] for made in done.message["tool_calls"]]
    assert [(made["name"], json.loads(made["arguments"])) for made in functions] == calls


@pytest.mark.parametrize("shape", CALLING)
def test_a_stream_gives_each_calls_name_and_json_a_character_at_a_time(shape):
    calls = [("note", NOTE), ("ping", {})][: 1 if shape == "channels" else 2]
    text, stream = turn(shape, *calls), bound(shape, note, ping).reader.stream()
    deltas = [*map(stream.feed, text), stream.feed("", last=True)]
    assert "".join(delta.text for delta in deltas) == text
    assert not any(delta.content or delta.reasoning for delta in deltas)
    pieces = [piece for delta in deltas for piece in delta.calls]
    assert [piece.name for piece in pieces if piece.name] == [name for name, _ in calls]
    for index, (_, given) in enumerate(calls):
        assert json.loads("".join(one.arguments for one in pieces if one.index == index)) == given
    assert any(d.partial and d.partial[0]["arguments"].get("text") == "Say" for d in deltas)


@pytest.mark.parametrize("shape", CALLING)
def test_the_model_may_answer_instead_in_text_or_in_a_type(shape):
    def said(text):
        return own_words(CALLING[shape], {"role": "assistant", "content": text})

    tools = grammars.tools([note], answer=dict[str, str])
    actor = Actor(
        CALLING[shape], said("No need."), said('{"name": "x"}'), turn(shape, ("note", NOTE))
    )
    assert actor.run(grammars.tools([note])).value == "No need."
    done = actor.run(tools)
    assert (done.value, done.message["content"]) == ({"name": "x"}, '{"name": "x"}')
    assert actor.run(tools).value == [ToolCall("note", NOTE)]


@pytest.mark.parametrize("shape", CALLING)
def test_a_call_that_breaks_its_schema_is_refused(shape):
    grammar = bound(
        shape,
        spec(code={"type": "string", "pattern": '^a"+$'}, n={"maximum": 9, "type": "integer"}),
    )
    assert grammar.matches(turn(shape, ("f", {"n": 9, "code": 'a""'})))
    for wrong in ({"code": "b", "n": 1}, {"code": 'a"', "n": 10}, {"n": 1}):
        assert not grammar.matches(turn(shape, ("f", wrong)))
    assert not grammar.matches(turn(shape, ("f", {"code": 'a"', "n": 1, "other": 1})))


HARD = {
    "name": "f",
    "parameters": {
        "properties": {
            "text": {"type": "string", "pattern": "^[\\\\'\"\\n<>/a]{2,6}$"},
            "either": {"anyOf": [{"type": ["string", "null"], "maxLength": 4}, {"enum": [1, [2]]}]},
            "two words": {"enum": ["it's", 'a "b"', "\n", 2.5, False]},
            "tags": {"type": "array", "uniqueItems": True, "items": {"enum": ["a", "b", None]}},
            "more": {"type": "object", "minProperties": 2, "propertyNames": {"maxLength": 1}},
            "tree": {"$ref": "#"},
        },
        "additionalProperties": {"type": "integer"},
        "required": ["text", "either"],
    },
}


@pytest.mark.parametrize("shape", KEYED)
def test_whatever_a_random_model_writes_is_valid_and_streams_the_same(shape):
    tokenizer = tokenizer_for(CALLING[shape])
    liked = np.zeros(len(tokenizer), np.float32)
    liked[tokenizer.encode("\"'\\\n<>/,:=[]{}()1nulNoetwam")] = liked[256:] = 3

    def logits(tokens):
        return liked + np.random.default_rng(len(tokens)).random(len(liked), np.float32)

    grammar = grammars.tools([HARD], choice="required", parallel=False)
    generator = Generator(
        models.from_function(logits, tokenizer), pickle.loads(pickle.dumps(grammar))
    )
    seen = set()
    for done in generator.run(ASK, samples=6, seed=0, max_tokens=130, on_limit="close"):
        [made] = done.value
        jsonschema.validate(made.arguments, HARD["parameters"])
        assert json.loads(done.message["tool_calls"][0]["function"]["arguments"]) == made.arguments
        seen |= made.arguments.keys()
    assert len(seen) > 2


@pytest.mark.parametrize("shape", KEYED)
def test_every_string_survives_its_spelling(shape):
    grammar, chance = bound(shape, spec(text={"type": "string"})), random.Random(0)
    for _ in range(40):
        text = "".join(chance.choices("a \"'\\\n\t<>/,)}é🌧", k=chance.randrange(7)))
        said = turn(shape, ("f", {"text": text}))
        assert grammar.matches(said)
        assert grammar.reader.stream().feed(said, last=True).partial[0]["arguments"]["text"] == text


@pytest.mark.parametrize(
    ("raw", "value"), [("null", None), ("None", None), ("12", 12), ("12 a", "12 a"), ("nul", "nul")]
)
def test_a_raw_value_is_a_string_only_if_it_is_nothing_else(raw, value):
    def f(x: str | int | None): ...

    actor = Actor(CALLING["tagged"], turn("tagged", ("f", {"x": raw})))
    assert actor.run(grammars.tools([f])).value == [ToolCall("f", {"x": value})]


def test_a_raw_string_may_end_without_its_line_break_and_never_holds_its_closer():
    grammar = bound("tagged", spec(x={"type": "string"}))
    assert grammar.matches("<do=f>\n<arg=x>\na</arg>\n</do>")
    assert not grammar.matches("<do=f>\n<arg=x>\na</arg>b\n</arg>\n</do>")


@pytest.mark.parametrize("shape", ["hermes", *KEYED])
def test_a_quote_among_the_arguments_is_held_to_the_users_text(shape):
    def book(name: Quote, kind: Literal["table"] = "table"): ...

    prompt = [{"role": "user", "content": 'Put "Big" Al down'}]
    lines = [turn(shape, ("book", {"name": name})) for name in ('Big" Al', "Zed")]
    # A quote is in JSON's marks, which Python also has.
    actor = Actor(CALLING[shape], lines[0].replace("'Big\" Al'", '"Big\\" Al"'), lines[1])
    tools = grammars.tools([book], choice="required", parallel=False)
    assert actor.run(tools, prompt).value[0].arguments["name"] == 'Big" Al'
    assert actor.run(tools, prompt).value[0].arguments["name"] in prompt[0]["content"]


def test_a_recursive_grammar_is_an_argument_and_fails_aloud_if_it_writes_the_closer():
    nested = grammars.lark('start: "(" start ")" | /[a-z<>\\/]+/')
    lines = [turn("tagged", ("f", {"x": text})) for text in ("((a))", "(</arg>)")]
    actor, tools = Actor(CALLING["tagged"], *lines), grammars.tools([spec(x=nested)])
    assert actor.run(tools).value == [ToolCall("f", {"x": "((a))"})]
    with pytest.raises(OutputError, match="holds the marker"):
        actor.run(tools)


def test_a_model_that_wants_prose_gives_the_typed_answer_and_no_further_call():
    tokenizer = tokenizer_for(CALLING["python"])
    logits = np.zeros(len(tokenizer), np.float32)
    logits[tokenizer.encode("I<|calls|>t")] = 9, 2, 1
    model = models.from_function(lambda tokens: logits, tokenizer)
    assert model(ASK, grammars.tools([ping], answer=bool), temperature=0) is True


def test_parameters_too_long_to_respell_are_refused():
    with pytest.raises(LimitError, match="too deep or too long"):
        bound("python", spec(x={"type": "array", "prefixItems": [{"type": "string"}] * 600}))


def test_harmony_may_name_the_tool_after_the_channel_and_reason_first():
    said = (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
        "<|channel|>commentary to=functions.ping <|constrain|>json<|message|>{}"
    )
    done = Actor(CALLING["channels"], said).run(grammars.tools([ping]))
    assert (done.value, done.reasoning, done.text) == ([ToolCall("ping", {})], "Hm.", said)


def test_text_before_a_call_is_the_messages_content():
    actor = Actor(CALLING["tagged"], "One moment.\n" + turn("tagged", ("ping", {})))
    done = actor.run(grammars.tools([ping]))
    assert (done.value, done.message["content"]) == ([ToolCall("ping", {})], "One moment.")


def test_the_markers_of_a_forced_call_are_the_real_tokens():
    actor = Actor(CALLING["python"])
    done = actor.run(
        grammars.tools([ping], choice="ping", parallel=False), max_tokens=10, on_limit="close"
    )
    assert done.token_ids == actor.encode("<|calls|>[ping()]<|called|>")


def test_a_format_that_cannot_be_read_is_replaced_with_a_warning():
    source = template("{{ name }}{% for value in arguments.values() %} {{ value }}{% endfor %}")
    actor = Actor(source, *[turn("hermes", ("ping", {}))] * 2)
    with pytest.warns(UserWarning, match="could not be read"):
        assert actor.run(grammars.tools([ping])).value == [ToolCall("ping", {})]
    assert "<tool_call>" in actor.prompts[0]
    assert actor.run(grammars.tools([ping], style="hermes")).value == [ToolCall("ping", {})]
    assert "<tool_call>" not in actor.prompts[1]


def test_a_grammar_is_bound_once_for_a_model():
    format = Actor(CALLING["tagged"]).model.chat_format()
    first, second = (bind(grammars.tools([note]), format, Place.TURN, "") for _ in range(2))
    assert first.grammar is second.grammar
