import json
import re

import pytest
from pydantic import BaseModel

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
    response = ask(tools=[VISIT], tool_choice=choice, max_output_tokens=100)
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
