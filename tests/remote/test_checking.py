"""Whatever a server replies, the caller gets a valid value or an error."""

import asyncio
import base64
import io
import json
import re
import subprocess
import sys
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import PIL.Image
import pytest
from pydantic import AfterValidator, BaseModel, Field, HttpUrl

from formcast import (
    Generator,
    GrammarError,
    OptionError,
    OutputError,
    Quote,
    ToolCall,
    generate,
    grammars,
    models,
)
from tests.remote.fake import Says, calls, last_message
from tests.scripted import chat

ORDER = {
    "type": "object",
    "properties": {
        "count": {"type": "integer", "minimum": 1},
        "tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": True},
    },
    "required": ["count", "tags"],
}
GOOD = '{"count": 2, "tags": ["a"]}'


def known_name(name):
    if name != "Ann":
        raise ValueError(f"{name} is not on the list")
    return name


class Guest(BaseModel):
    name: Annotated[str, AfterValidator(known_name)]
    born: date = Field(description="The day of birth")
    home: HttpUrl | None = None
    code: grammars.regex("[A-Z]{3}") = "ABC"


class Mood(Enum):
    GLAD = "glad"
    SAD = "sad"


def weather(city: str, days: Annotated[int, Field(le=7)] = 1):
    """The forecast."""


def clock():
    """The time."""


@pytest.mark.parametrize(
    "reply",
    [
        '{"tags":["a"],"count":2}',
        '\n{\n\t"count"  :  2 ,\n\n\n\n"t\\u0061gs": [ "\\u0061" ] }\n',
        '{"count": 2.0, "tags": ["a"]}',
        '{"count": 2e0, "tags": ["a"]}',
        f"```json\n{GOOD}\n```",
        f"<think>Two, I think.</think>\n\n{GOOD}",
    ],
)
def test_any_spelling_of_a_valid_value_is_taken_at_once(fake, reply):
    fake.plays(reply)
    done = Generator(fake.model(), ORDER).run("Order two.")
    assert done.value == json.loads(done.text) == {"count": 2, "tags": ["a"]}
    assert type(done.value["count"]) is int
    assert len(fake.requests) == 1


def test_extra_keys_are_as_the_schema_has_it(fake):
    fake.plays('{"count": 2, "tags": [], "note": 1}')
    assert fake.model()("x", ORDER)["note"] == 1
    with pytest.raises(OutputError, match='must not have the key "note"'):
        fake.model()("x", ORDER | {"additionalProperties": False})


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ('{"count": 2, "tags": ["a", "a"]}', '/tags/1 repeats "a"'),
        ('{"count": 0, "tags": []}', "/count must be at least 1, not 0"),
        ('{"count": "2", "tags": []}', '/count must be an integer, not "2"'),
        ('{"count": true, "tags": []}', "/count must be an integer, not true"),
        ('{"count": 2.5, "tags": []}', "/count must be an integer, not 2.5"),
        ('{"count": 12345678901234567891.0, "tags": []}', "/count must be an integer"),
        ('{"tags": []}', 'lacks the key "count"'),
        ('{"count": NaN, "tags": []}', "NaN is not a finite number"),
        ('{"count": 1e999, "tags": []}', "1e999 is not a finite number"),
        ('{"count": 0, "count": 2, "tags": []}', 'the key "count" twice'),
        ('{"count": 2, "tags": ["\\ud800"]}', "lone surrogate"),
        (f"Sure! {GOOD}", "line 1, column 1"),
        ("[" * 100_000, "must be JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_an_invalid_reply_is_asked_for_again_with_where_and_why(fake, reply, reason):
    fake.plays(reply, GOOD)
    done = Generator(fake.model(), ORDER).run("Order two.")
    assert done.value == json.loads(GOOD)
    first, second = (request["messages"] for request in fake.requests)
    assert second[:-1] == [*first, {"role": "assistant", "content": reply}]
    assert reason in second[-1]["content"]
    assert done.usage.prompt_tokens == sum(len(json.dumps(it)) // 3 for it in (first, second))


@pytest.mark.parametrize(("retries", "requests"), [(None, 3), (0, 1), (4, 5)])
def test_retries_are_bounded(fake, retries, requests):
    fake.plays('{"count": 0, "tags": []}')
    with pytest.raises(OutputError, match="/count") as raised:
        fake.model()("x", ORDER, retries=retries, temperature=0)
    assert raised.value.text == '{"count": 0, "tags": []}'
    # It stays greedy until the model repeats itself.
    assert [it["temperature"] for it in fake.requests] == [0, 0, 1, 1, 1][:requests]
    assert all("/count must" in last_message(request) for request in fake.requests[1:])


def test_a_python_type_is_shown_and_its_validators_correct_the_model(fake):
    rest = '"born": "1990-01-31", "home": "https://münchen.example/ä"'
    fake.plays(
        f'{{"name": "Bo", {rest}}}',
        f'{{"name": "Ann", {rest}, "code": "x"}}',
        f'{{"name": "Ann", {rest}}}',
    )
    guest = fake.model()(chat("Who?"), Guest)
    assert (guest.name, guest.born) == ("Ann", date(1990, 1, 31))
    first, second, third = map(last_message, fake.requests)
    assert first.startswith("Who?\n\n")
    assert "The day of birth" in first
    assert "[A-Z]{3}" in first
    assert "Bo is not on the list" in second
    assert "/code" in third


def test_references_to_other_documents_are_sent_along_and_checked(fake):
    resources = {"urn:size": {"type": "integer", "maximum": 3}}
    grammar = grammars.json_schema(
        {"type": "array", "items": {"$ref": "urn:size"}}, resources=resources
    )
    fake.plays('{"value": [4]}', '{"value": [3]}')
    assert fake.model()("x", grammar) == [3]
    assert '"maximum": 3' in json.dumps(fake.requests[0]["response_format"])


@pytest.mark.parametrize(
    ("output_type", "bad", "good", "value", "reason"),
    [
        (Mood, "happy", '{"value": "sad"}', Mood.SAD, "not one of the options"),
        (Literal["a", "b"], "c", " b\n", "b", "not one of the options"),
        (bool, "True", '{"value": true}', True, "not one of the options"),
        (grammars.choice(['"a"', "b"]), "a", '"a"', '"a"', "not one of the options"),
        (re.compile(r"[0-9]{3}-x"), "12-x", '{"value": "123-x"}', "123-x", 'after "12"'),
        (grammars.lark('start: "(" start ")" | "x"'), "((x)", "```\n(x)\n```", "(x)", "too early"),
        (re.compile(".{5,}"), '{"value": "abc"}', '{"value": "abcde"}', "abcde", "too early"),
        (set[int], "[1, 1]", "[2, 1]", {1, 2}, "/1 repeats 1"),
        (weather, '{"days": 1}', '{"city": "Oslo"}', {"city": "Oslo"}, 'lacks the key "city"'),
        (grammars.reasoning(int), "x", "<think>Hm.</think>4", 4, "must be JSON"),
    ],
)
def test_every_kind_of_type_is_checked(fake, output_type, bad, good, value, reason):
    fake.plays(bad, good)
    assert fake.model()("x", output_type) == value
    assert reason in last_message(fake.requests[1])


def test_a_stop_string_holds_where_the_server_ignores_it(fake):
    fake.plays("One. Two! Three.")
    done = Generator(fake.model()).run("x", stop_at=["!", "."])
    assert (done.value, done.finish_reason) == ("One", "stop")


def test_a_regex_is_shown_as_it_was_written(fake):
    fake.plays("12")
    assert generate.regex(fake.model(), r"\d\d")("x") == "12"
    assert r"\d\d" in last_message(fake.requests[0])


def test_quotes_are_held_to_the_users_text(fake):
    model, text = fake.model(), "Put Ada\nOkafor down."
    # The last two are words of our own correction, and of our description of the type.
    fake.plays('["Oka"]', '["answer"]', '["JSON"]')
    with pytest.raises(OutputError, match="copied from the text"):
        model(text, list[Quote])
    assert "x-quote" not in json.dumps(fake.requests[0]["response_format"])
    fake.plays('["Put", "ada okafor"]')
    assert model(text, list[Quote]) == ["Put", "Ada\nOkafor"]
    with pytest.raises(GrammarError, match="nothing in the text"):
        model(text, Annotated[Quote, Field(pattern="^[0-9]+$")])


def test_a_batch_keeps_its_order_and_a_failed_row_fails_alone(fake):
    fake.plays(lambda body: body["messages"][0]["content"].split()[0])
    done = Generator(fake.model(), int).run(["1", "x", *map(str, range(30))], samples=2, seed=0)
    assert [it.value for it in done[0]] == [1, 1]
    assert all(isinstance(it.error, OutputError) for it in done[1])
    assert [samples[1].value for samples in done[2:]] == list(range(30))
    assert len({request["seed"] for request in fake.requests}) == len(fake.requests)


def test_calls_are_checked_and_go_back_as_history(fake):
    generator = Generator(fake.model(), grammars.tools([weather, clock]))
    fake.plays(
        calls(("rain", "{}")),
        calls(("weather", '{"city": "Oslo", "days": 9}')),
        calls(("weather", '{"city": "Oslo"}'), ("clock", "")),
        "Wet.",
    )
    done = generator.run(question := chat("Oslo?"))
    assert done.value == [ToolCall("weather", {"city": "Oslo"}), ToolCall("clock", {})]
    assert "not one of the tools" in last_message(fake.requests[1])
    assert "in the call to weather: /days must be at most 7" in last_message(fake.requests[2])
    assert generator([*question, done.message, {"role": "tool", "content": {"mm": 4}}]) == "Wet."
    *_, asked, result = fake.requests[-1]["messages"]
    assert asked["tool_calls"][0]["function"]["arguments"] == '{"city": "Oslo"}'
    assert result == {"role": "tool", "content": '{"mm": 4}', "tool_call_id": "call0"}


@pytest.mark.parametrize(
    ("settings", "reply"),
    [
        ({"choice": "required"}, Says("It rains.")),
        ({"choice": "weather"}, calls(("clock", "{}"))),
        ({"choice": "none"}, calls(("clock", "{}"))),
        ({"parallel": False}, calls(("clock", "{}"), ("clock", "{}"))),
        ({"answer": int}, Says("Four.")),
    ],
)
def test_the_choice_of_tools_holds_where_the_server_ignores_it(fake, settings, reply):
    fake.plays(reply)
    with pytest.raises(OutputError):
        fake.model()("x", grammars.tools([weather, clock], **settings))


def test_a_model_that_makes_no_calls_is_asked_for_them_as_json(fake):
    fake.plays("It rains.", '{"calls": [{"name": "weather", "arguments": {"city": "Oslo"}}]}')
    tools = grammars.tools([weather], choice="required")
    assert fake.model()("x", tools) == [ToolCall("weather", {"city": "Oslo"})]
    assert "response_format" in fake.requests[1]
    fake.plays("Four.", '{"value": {"answer": 4}}')
    assert fake.model()("x", grammars.tools([weather], answer=int)) == 4


def test_images_go_in_their_order(fake):
    pictures = [PIL.Image.new("RGB", (size, 4), "red") for size in (3, 5)]
    fake.plays("2")
    parts = [{"type": "image", "image": picture} for picture in pictures]
    assert fake.model()(chat([*parts, {"type": "text", "text": "How many?"}]), int) == 2
    urls = [part["image_url"]["url"] for part in last_message(fake.requests[0])[:2]]
    files = [io.BytesIO(base64.b64decode(url.partition(",")[2])) for url in urls]
    assert [PIL.Image.open(file).width for file in files] == [3, 5]


@pytest.mark.parametrize(
    ("output_type", "reply", "text"),
    [
        (None, "One\u2028two", "One\u2028two"),
        (None, "<think>Hm, so.</think>\nYes", "Yes"),
        (ORDER, f"```json\n{GOOD}\n```", GOOD),
        (list[int], '{"value": [1, 22]}', "[1, 22]"),
        (int, '{"value": 120}', "120"),
        (Mood, '{"value": "sad"}', "sad"),
    ],
)
def test_a_streams_chunks_add_up_to_its_text(fake, output_type, reply, text):
    fake.plays(Says(reply, chances={}))
    chunks = list(fake.model().stream("x", output_type, logprobs=True))
    done = chunks[-1].completion
    assert "".join(chunk.text for chunk in chunks) == done.text == text
    assert "".join(chunk.reasoning for chunk in chunks) == (done.reasoning or "")
    assert [token for chunk in chunks for token in chunk.tokens] == done.tokens


def test_a_stream_has_partial_values_and_ends_in_an_error_if_it_is_invalid(fake):
    fake.plays('{"count": 2, "tags": ["a", "a"]}')
    partials = []
    with pytest.raises(OutputError, match="repeats"):
        partials.extend(chunk.partial for chunk in fake.model().stream("x", ORDER))
    assert {"count": 2, "tags": ["a"]} in partials
    assert len(fake.requests) == 1


def test_a_stream_gives_calls_once_they_are_checked(fake):
    fake.plays(calls(("weather", '{"city": "Oslo"}')))
    [chunk] = fake.model().stream("x", grammars.tools([weather]))
    assert [(it.name, it.arguments) for it in chunk.calls] == [("weather", '{"city": "Oslo"}')]
    assert chunk.partial == [{"name": "weather", "arguments": {"city": "Oslo"}}]


def test_asyncio(fake):
    fake.plays("7")
    generator = Generator(fake.model(), int)

    async def both():
        return await generator.arun("x"), [it async for it in generator.astream("x")]

    done, chunks = asyncio.run(both())
    assert done.value == chunks[-1].completion.value == 7


def test_log_probabilities_are_the_servers_or_none(fake):
    generator = Generator(fake.model(), logprobs=True)
    fake.plays(Says("a b", chances={"b": 0.5}), "a b")
    assert generator.run("x").logprob == pytest.approx(-0.693, abs=1e-3)
    done = generator.run("x")
    assert (done.logprob, done.tokens) == (None, None)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda model: model("x", beams=2), "beams"),
        (lambda model: model("x", int, on_limit="close"), 'on_limit="close"'),
        (lambda model: model.stream("x", heal=True), "heal"),
        (lambda model: model("x", stop_when=bool), "stop_when"),
        (lambda model: model("x", top_k=5), "top_k"),
        (lambda model: model.session("x"), "session"),
        (lambda model: Generator(model, Mood).probabilities("x"), "probabilities"),
        (lambda model: model("x", grammars.reasoning(int, max_tokens=5)), "max_tokens"),
        (lambda model: model([{"role": "assistant", "content": "x"}]), "assistant"),
    ],
)
def test_what_a_server_cannot_do_is_refused_by_name(fake, call, name):
    with pytest.raises(OptionError, match=name):
        call(fake.model())
    assert not fake.requests


def test_the_name_may_be_left_out_if_there_is_one_model(fake):
    assert models.remote(fake.url.removesuffix("/v1")).origin.name == "tiny"
    fake.cards.append({"id": "large"})
    with pytest.raises(OptionError, match="It has tiny, large"):
        models.remote(fake.url)


def test_it_imports_neither_torch_nor_transformers(fake):
    fake.plays("[1]")
    program = (
        "import sys, formcast\n"
        f"assert formcast.models.remote({fake.url!r})('x', list[int]) == [1]\n"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
