import json
import re

import pytest
from pydantic import BaseModel

from formcast.server import limits
from formcast.server.bodies.messages import InputItem
from formcast.server.errors import ApiError
from formcast.server.item_store import ItemStore
from tests.scripted import chat
from tests.server.serving import CITY, OSLO, call_text

VISIT = {"type": "function", "name": "visit", "parameters": CITY, "strict": True}


class City(BaseModel):
    name: str
    people: int


@pytest.fixture(params=["whole", "streamed"])
def ask(request, server):
    def response(input="Tell me of Oslo.", **fields):
        if request.param == "whole":
            return server.sdk.responses.parse(model="any", input=input, **fields)
        with server.sdk.responses.stream(model="any", input=input, **fields) as stream:
            return stream.get_final_response()

    return response


def test_a_typed_answer_is_parsed(ask, puppet):
    puppet.says = OSLO
    response = ask(text_format=City, instructions="Be brief.", metadata={"for": "a test"})
    assert response.output_parsed == City(name="Oslo", people=717710)
    assert (response.status, response.usage.output_tokens) == ("completed", len(OSLO))
    assert (response.text.format.name, response.metadata) == ("City", {"for": "a test"})
    assert re.match(r"\[system\]\nBe brief.\n\n.*people", puppet.prompt, re.DOTALL)


def test_no_text_is_an_empty_message(ask):
    [message] = ask().output
    assert message.content[0].text == ""


def test_reasoning_text_and_calls_are_items_that_can_be_sent_back(ask, puppet):
    turn = f"<think>Go.</think>Well.{call_text('visit', OSLO) * 2}"
    puppet.says = turn
    response = ask(tools=[VISIT], reasoning={"effort": "high"})
    thought, message, *calls = response.output
    assert (thought.content[0].text, message.content[0].text) == ("Go.", "Well.")
    assert [(call.name, json.loads(call.arguments)) for call in calls] == [
        ("visit", json.loads(OSLO))
    ] * 2
    assert response.usage.output_tokens_details.reasoning_tokens == len("Go.")

    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": weather}
        for call, weather in zip(
            calls, ["Rain.", [{"type": "input_text", "text": "Sun."}]], strict=True
        )
    ]
    puppet.says = "Mixed."
    history = [{"role": "user", "content": "Go?"}, *response.output, *results]
    assert ask(history, tools=[VISIT]).output_text == "Mixed."
    assert puppet.prompt.endswith(f"[assistant]\n{turn}<eos>[tool]\nRain.<eos>[tool]\nSun.<eos>")


@pytest.mark.parametrize(
    "choice",
    [
        "required",
        {"type": "function", "name": "visit"},
        {
            "type": "allowed_tools",
            "mode": "required",
            "tools": [{"type": "function", "name": "visit"}],
        },
    ],
)
def test_a_call_can_be_forced(ask, puppet, choice):
    puppet.says = "No."
    tool = {"type": "function", "name": "visit", "parameters": None, "strict": True}
    ending = {puppet.model.vocabulary.tokens.index(b"<eos>"): 100}
    response = ask(tools=[tool], tool_choice=choice, extra_body={"logit_bias": ending})
    assert [item.type for item in response.output] == ["function_call"]
    assert response.to_dict(warnings=False)["tool_choice"] == choice


@pytest.mark.parametrize(
    ("form", "pattern"),
    [
        ({"type": "grammar", "syntax": "regex", "definition": r'"[0-9]+"\n'}, r'"12\d*"\n'),
        ({"type": "text"}, r'"12x"\n'),
    ],
)
def test_a_custom_tool_takes_a_text(ask, puppet, form, pattern):
    puppet.says = call_text("dial", json.dumps({"input": '"12x"\n'}))
    tools = [{"type": "custom", "name": "dial", "format": form}]
    [call] = ask(tools=tools, tool_choice={"type": "custom", "name": "dial"}).output
    assert re.fullmatch(pattern, call.input)

    puppet.says = "Busy."
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Beep."}
    ask([{"role": "user", "content": "Dial."}, call, result], tools=tools)
    assert call_text("dial", json.dumps({"input": call.input}, ensure_ascii=False)) in puppet.prompt


def test_references_make_the_prompt_that_their_items_would(ask, puppet):
    puppet.says = f"<think>Go.</think>Well.{call_text('visit', OSLO)}"
    items = ask(tools=[VISIT], reasoning={"effort": "high"}).output
    result = {"type": "function_call_output", "call_id": items[-1].call_id, "output": "Rain."}
    puppet.says, prompts = "Wet.", set()
    for earlier in (
        items,
        [{"type": "item_reference", "id": item.id} for item in items],
        [{"id": item.id} for item in items],
    ):
        ask([*chat("Go?"), *earlier, result], tools=[VISIT])
        prompts.add(puppet.prompt)
    assert len(prompts) == 1


def test_an_item_that_was_not_stored_is_refused_with_the_fix(server):
    [message] = server.ok("responses", input="Psst.", store=False)["output"]
    error = server.refused("responses", input=[*chat("Psst."), {"id": message["id"]}])
    assert (error["param"], "store: false" in error["message"]) == ("input[1]", True)


def test_the_store_drops_the_items_least_used_and_bounds_what_a_request_names(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STORED_BYTES", 250_000)
    store = ItemStore()

    def add(id, size=100_000):
        store.add({"id": id, "role": "assistant", "content": "x" * size})

    def named(*ids):
        return [item.id for item in store.resolved([InputItem(id=id) for id in ids])]

    add("a"), add("b"), named("a"), add("c"), add("huge", 300_000)
    assert named("a", "c") == ["a", "c"]
    for gone in ("b", "huge"):
        with pytest.raises(ApiError, match="has no item"):
            named(gone)
    with pytest.raises(ApiError, match="bytes long"):
        named(*"a" * 200)


def test_tools_of_one_name_are_told_apart_by_their_namespaces(ask, puppet):
    tools = [
        {"type": "namespace", "name": name, "description": f"By {name}.", "tools": [VISIT]}
        for name in ("rail", "air")
    ]
    puppet.says = call_text("air.visit", OSLO)
    [call] = ask(tools=[VISIT, *tools]).output
    assert (call.namespace, call.name) == ("air", "visit")
    assert "By rail." in puppet.prompt

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Fog."}
    choice = {"type": "function", "name": "visit"}
    puppet.says = call_text("rail.visit", OSLO)
    [call] = ask([*chat("Go?"), call, result], tools=tools[:1], tool_choice=choice).output
    assert call.namespace == "rail"
    assert call_text("air.visit", OSLO) in puppet.prompt


def test_a_request_in_the_shape_of_codexs(server, puppet):
    patch = 'start: "*** Begin" LF line+ "*** End" LF?\nline: "+" /(.*)/ LF\n%import common.LF'
    edit = {"type": "grammar", "syntax": "lark", "definition": patch}
    files = {"type": "namespace", "name": "files", "tools": [{"type": "custom", "name": "read"}]}
    request = {
        "instructions": "You write code.",
        "input": [
            {"type": "additional_tools", "role": "developer", "tools": [files]},
            {"type": "message", "role": "developer", "content": "Files are read-only."},
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Go."}]},
            {"type": "reasoning", "summary": [], "content": None, "encrypted_content": None},
            {"type": "web_search_call", "status": "completed"},
        ],
        "tools": [
            VISIT | {"strict": False, "defer_loading": False},
            {"type": "custom", "name": "edit", "description": "Edits.", "format": edit},
            {"type": "namespace", "name": "mcp__maps", "description": "Maps.", "tools": [VISIT]},
            {"type": "web_search", "external_web_access": False},
            {"type": "tool_search", "execution": "client", "parameters": CITY},
        ],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning": {"summary": "auto"},
        "store": False,
        "stream": True,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "thread-1",
        "text": {"verbosity": "low"},
        "client_metadata": {"window": "1"},
    }
    puppet.says = call_text("files.read", '{"input": "a.py"}')
    [call] = server.ok("responses", **request)[-1]["response"]["output"]
    assert (call["namespace"], call["name"], call["input"]) == ("files", "read", "a.py")
    assert "[system]\nYou write code.\n\nFiles are read-only.<eos>[user]" in puppet.prompt
    assert "search" not in puppet.prompt


def test_log_probabilities_come_with_the_text(ask, puppet):
    puppet.says = "Blå"
    [message] = ask(include=["message.output_text.logprobs"], top_logprobs=3).output
    entries = message.content[0].logprobs
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == "Blå"
    assert {len(entry.top_logprobs) for entry in entries} == {3}


def test_other_servers_fields_work_here_too(server):
    body = server.ok("responses", input="Well?", structured_outputs={"choice": ["ja", "nei"]})
    assert body["output"][0]["content"][0]["text"] in ("ja", "nei")
    server.ok(
        "responses", input="Well?", text={"format": {"type": "json_object"}}, max_output_tokens=9
    )
