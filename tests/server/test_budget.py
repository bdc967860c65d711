"""An output that runs out of tokens says so, and a client cannot run a call that was cut."""

import json

import jsonschema
import openai
import pydantic
import pytest

from tests.scripted import chat
from tests.server.serving import CITY, OSLO, TURN, call_text

CHAT = "chat/completions"
COMMAND = {"type": "object", "properties": {"line": {"type": "string"}}, "required": ["line"]}
SHELL = {"type": "function", "name": "shell", "parameters": COMMAND}
NOTE = {"type": "custom", "name": "note"}
LIST, REMOVE = '{"line": "ls {a}"}', '{"line": "rm -rf /tmp/build/cache"}'


def from_chat(server, stream, **fields):
    reply = server.ok(CHAT, messages=chat("Go."), stream=stream, **fields)
    choices = [chunk["choices"][0] for chunk in (reply if stream else [reply])]
    text, calls = "", {}
    for choice in choices:
        message = choice.get("message") or choice["delta"]
        text += message.get("content") or ""
        for place, call in enumerate(message.get("tool_calls", ())):
            place = call.get("index", place)
            calls[place] = calls.get(place, "") + call["function"]["arguments"]
    return text, list(calls.values()), choices[-1]["finish_reason"] == "length"


def from_responses(server, stream, max_tokens, **fields):
    reply = server.ok(
        "responses", input="Go.", stream=stream, max_output_tokens=max_tokens, **fields
    )
    response = reply[-1]["response"] if stream else reply
    items = response["output"]
    calls = [item for item in items if item["type"] == "function_call"]
    for call in calls:
        assert (call["status"] == "completed") == parses(call["arguments"])
    text = "".join(item["content"][0]["text"] for item in items if item["type"] == "message")
    return text, [call["arguments"] for call in calls], response["status"] == "incomplete"


@pytest.fixture(params=[from_chat, from_responses])
def route(request):
    return request.param


@pytest.fixture(params=["whole", "streamed"])
def ask(request, route, server):
    """Gives the text, each call's arguments, and whether the output is reported as cut."""
    return lambda **fields: route(server, request.param == "streamed", **fields)


def parses(arguments):
    try:
        json.loads(arguments or "{}")  # As clients read it.
    except ValueError:
        return False
    return True


@pytest.mark.parametrize("tools", [[], [SHELL]])
def test_cut_text_is_reported_as_cut(ask, puppet, tools):
    puppet.says = "A long story"
    assert ask(tools=tools, max_tokens=6) == ("A long", [], True)


@pytest.mark.parametrize("name", ["max_completion_tokens", "max_output_tokens", "n_predict"])
def test_the_smallest_budget_holds_whatever_its_name_and_minus_one_is_none(server, puppet, name):
    puppet.says = "The quick brown fox jumps"
    assert from_chat(server, False, max_tokens=-1, **{name: 3}) == ("The", [], True)
    [choice] = server.ok("completions", prompt=TURN, **{name: -1})["choices"]
    assert choice["text"] == puppet.says


def test_a_cut_answer_does_not_parse(ask, puppet):
    puppet.says = OSLO
    assert ask(json_schema=CITY, max_tokens=30) == (OSLO[:30], [], True)


def test_the_sdk_gives_no_value_for_a_cut_response(server, puppet):
    puppet.says = OSLO
    city = pydantic.create_model("City", name=str, people=int)
    with pytest.raises(pydantic.ValidationError):
        server.sdk.responses.parse(model="any", input="?", text_format=city, max_output_tokens=30)


def test_a_cut_answer_is_closed_on_request_and_still_reported_as_cut(ask, puppet):
    puppet.says = OSLO
    text, _, is_cut = ask(json_schema=CITY, max_tokens=26, on_limit="close")
    jsonschema.validate(json.loads(text), CITY)
    assert is_cut
    assert ask(json_schema=CITY, max_tokens=len(OSLO)) == (OSLO, [], False)


def test_only_an_answer_that_was_closed_says_so(server, puppet):
    puppet.says = OSLO
    request = {"messages": chat("Oslo?"), "max_tokens": 26}
    assert server.ok(CHAT, **request, json_schema=CITY, on_limit="close")["choices"][0][
        "closed_early"
    ]
    assert "closed_early" not in server.ok(CHAT, **request)["choices"][0]
    form = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
    with pytest.raises(openai.LengthFinishReasonError):
        server.sdk.chat.completions.parse(model="any", **request, response_format=form)


def test_wherever_the_cut_falls_the_last_call_does_not_parse_and_others_are_whole(ask, puppet):
    puppet.says = says = call_text("shell", LIST) + call_text("shell", REMOVE)
    second = says.index(REMOVE)
    cuts = {
        says.index(LIST) + len('{"line": "ls {a}'): 1,
        says.index("</tool_call>"): 1,
        second: 1,
        second + 1: 2,
        says.index("/build"): 2,
        second + len(REMOVE): 2,
        len(says) - 1: 2,
    }
    for budget, count in cuts.items():
        _, calls, is_cut = ask(tools=[SHELL], max_tokens=budget)
        assert (is_cut, calls[:-1]) == (True, [LIST][: count - 1])
        assert [LIST, REMOVE][count - 1].startswith(calls[-1])
        assert not parses(calls[-1])
    assert ask(tools=[SHELL], max_tokens=len(says)) == ("", [LIST, REMOVE], False)


def test_a_cut_call_of_a_custom_tool_is_left_out(route, server, puppet):
    puppet.says = call_text("shell", LIST) + call_text("note", '{"input": "Do not go."}')
    budget = puppet.says.index(" not")
    assert route(server, False, tools=[SHELL, NOTE], max_tokens=budget) == ("", [LIST], True)


def test_a_call_that_a_stop_string_ends_does_not_parse(server, puppet):
    puppet.says = call_text("shell", LIST)
    request = {"messages": chat("Go."), "tools": [SHELL], "stop": "</", "stream": True}
    *chunks, last = server.ok(CHAT, **request)
    calls = [call for c in chunks for call in c["choices"][0]["delta"].get("tool_calls", ())]
    assert "".join(call["function"]["arguments"] for call in calls) == LIST[:-1]
    assert "error" in last


@pytest.mark.parametrize(
    ("says", "stop", "fields"),
    [
        (OSLO, "}", {"json_schema": CITY}),
        (OSLO, "lo", {"json_schema": CITY, "on_limit": "close"}),
        (OSLO, "710", {"json_schema": CITY, "tools": [SHELL]}),
        ("717710", "0", {"json_schema": {"type": "integer"}}),
        ("yes please", " ", {"guided_choice": ["yes", "yes please"]}),
    ],
)
def test_an_answer_that_a_stop_string_cuts_is_an_error(server, puppet, says, stop, fields):
    puppet.says, request = says, fields | {"stop": stop}
    server.refused(CHAT, messages=chat("Go."), **request)
    server.refused("responses", input="Go.", **request)
    *chunks, last = server.ok(CHAT, messages=chat("Go."), stream=True, **request)
    assert "error" in last
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in chunks)


def test_a_stop_string_may_end_a_regex_and_is_harmless_outside_an_answer(server, puppet):
    puppet.says = "one two"
    assert from_chat(server, False, regex="[a-z ]+", stop=" ") == ("one", [], False)
    puppet.says = "717710"
    assert from_chat(server, False, json_schema={"type": "integer"}, stop="\n")[0] == "717710"


def test_a_cut_call_can_be_sent_back_with_its_error(server, puppet):
    puppet.says = call_text("shell", REMOVE)
    budget = puppet.says.index("/build")
    [call] = server.ok("responses", input="Go.", tools=[SHELL], max_output_tokens=budget)["output"]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "Bad JSON."}
    puppet.says = "Sorry."
    server.ok("responses", input=[*chat("Go."), call, result], tools=[SHELL])
    assert call_text("shell", "{}") in puppet.prompt
