"""Bad requests get a 4xx in OpenAI's form, which names the field."""

import json
import re
from pathlib import Path

import openai
import pytest

from formcast.server import limits
from tests.scripted import chat
from tests.server.serving import CITY

CHAT = "chat/completions"
TOOL = {"type": "function", "function": {"name": "visit", "parameters": CITY}}
BROKEN = {"type": "object", "properties": {"a": {"type": "text"}}}
PREDICATE = {"type": "predicate", "instructions": "It rains."}
LEAST = {
    CHAT: {"messages": chat("Hi")},
    "completions": {"prompt": "Hi"},
    "responses": {"input": "Hi"},
    "decisions": {"input": "Hi", "questions": [PREDICATE]},
}


def saying(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def asking(**question):
    return {"questions": [PREDICATE | question]}


@pytest.mark.parametrize(
    ("route", "fields", "param"),
    [
        (CHAT, {"audio": {"voice": "alloy"}}, "audio"),
        (CHAT, {"modalities": ["text", "audio"]}, "modalities[1]"),
        (CHAT, {"web_search_options": {}}, "web_search_options"),
        (CHAT, {"functions": [TOOL["function"]]}, "functions"),
        (CHAT, {"format": CITY}, "format"),
        (CHAT, {"text": {"format": {"type": "json_object"}}}, "text"),
        (CHAT, {"stop_token_ids": [5]}, "stop_token_ids"),
        (CHAT, {"extra_body": {"bad_words": ["no"]}}, "bad_words"),
        (CHAT, {"tools": [{"name": "f", "input_schema": CITY}]}, "tools[0].input_schema"),
        (CHAT, {"guided_json": CITY, "guided_regex": "a"}, "guided_regex"),
        (CHAT, {f"hint{n}": 1 for n in range(limits.MAX_UNKNOWN_FIELDS + 1)}, None),
        (
            CHAT,
            {"structured_outputs": {"structural_tag": "x"}},
            "structured_outputs.structural_tag",
        ),
        (CHAT, {"messages": None}, "messages"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": ["Hi"]}, "messages[0]"),
        (CHAT, {"messages": [{"role": "king", "content": "Hi"}]}, "messages[0].role"),
        (CHAT, {"messages": [{"role": "user", "text": "Hi"}]}, "messages[0]"),
        (CHAT, {"messages": chat("Hi") * (limits.MAX_MESSAGES + 1)}, "messages"),
        (CHAT, saying({"type": "input_audio", "input_audio": {}}), "messages[0].content[0].type"),
        (CHAT, saying({"type": "text"}), "messages[0].content[0]"),
        (CHAT, {"n": 0}, "n"),
        (CHAT, {"n": limits.MAX_OUTPUTS + 1}, "n"),
        (CHAT, {"temperature": -1}, "temperature"),
        (CHAT, {"temperature": "hot"}, "temperature"),
        (CHAT, {"repetition_penalty": 1e-320}, "repetition_penalty"),
        (CHAT, {"max_tokens": 0}, "max_tokens"),
        (CHAT, {"stop": ["x"] * (limits.MAX_STOPS + 1)}, "stop"),
        (CHAT, {"stop": ""}, "stop[0]"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        (CHAT, {"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
        (CHAT, {"response_format": {"type": "json_schema"}}, "response_format"),
        (CHAT, {"response_format": {"type": "text", "schema": CITY}}, "response_format"),
        (CHAT, {"response_format": {"type": "yaml"}}, "response_format.type"),
        (CHAT, {"response_format": {"type": "json_object", "schema": BROKEN}}, "response_format"),
        (CHAT, {"json_schema": False}, "json_schema"),
        (CHAT, {"json_schema": CITY["properties"]}, "json_schema"),
        (CHAT, {"tools": [{"name": "f", "parameters": CITY["properties"]}]}, "tools[0]"),
        (CHAT, {"json_schema": 3}, "json_schema"),
        (CHAT, {"json_schema": {"$ref": "other.json"}}, "json_schema"),
        (CHAT, {"json_schema": CITY, "regex": "a"}, "regex"),
        (CHAT, {"regex": r"(a)\1"}, "regex"),
        (CHAT, {"grammar": "root ::= missing"}, "grammar"),
        (CHAT, {"grammar": "%import other.THING\nstart: THING"}, "grammar"),
        (CHAT, {"structured_outputs": {"choice": []}}, "structured_outputs.choice"),
        (CHAT, {"tools": [TOOL, TOOL]}, "tools"),
        (CHAT, {"tools": [{"function": {"name": "f", "parameters": BROKEN}}]}, "tools"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (CHAT, {"tools": [TOOL], "tool_choice": "visit"}, "tool_choice.mode"),
        (CHAT, {"tools": [TOOL], "tool_choice": {"type": "function"}}, "tool_choice"),
        (CHAT, {"tools": [TOOL], "tool_choice": {"type": "function", "name": "f"}}, "tool_choice"),
        ("completions", {"echo": True}, "echo"),
        ("completions", {"suffix": "."}, "suffix"),
        ("completions", {"best_of": 2}, "best_of"),
        ("completions", {"prompt": [1, 99999]}, "prompt"),
        ("completions", {"prompt": [[1], [-1]]}, "prompt"),
        ("completions", {"prompt": [[]]}, "prompt[0]"),
        ("completions", {"prompt": [{"text": "a"}]}, "prompt[0]"),
        ("completions", {"tools": [TOOL]}, "tools"),
        ("completions", {"prompt": ["a", "b"], "n": limits.MAX_OUTPUTS}, "n"),
        ("responses", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"background": True}, "background"),
        ("responses", {"n": 2}, "n"),
        ("responses", {"response_format": {"type": "json_object"}}, "response_format"),
        ("responses", {"tools": [{"type": "file_search"}]}, "tools[0]"),
        (
            "responses",
            {"tools": [{"type": "web_search"}], "tool_choice": "required"},
            "tool_choice",
        ),
        ("responses", {"input": [{"type": "item_reference"}]}, "input[0]"),
        ("responses", {"input": [{"type": "function_call", "name": "f"}]}, "input[0]"),
        ("responses", {"input": [{"type": "reasoning", "summary": []}]}, "input"),
        ("decisions", {"questions": []}, "questions"),
        ("decisions", asking(type="choice"), "questions[0]"),
        ("decisions", asking(type="choice", choices=[{"value": "a"}] * 2), "questions[0]"),
        (
            "decisions",
            asking(type="choice", choices=[{"value": 1}] * 2),
            "questions[0].choices[0].value",
        ),
        ("decisions", asking(type="score", levels=[{"label": "a"}]), "questions[0].levels"),
    ],
)
def test_a_bad_field_is_named(server, puppet, route, fields, param):
    error = server.refused(route, **LEAST[route] | fields)
    assert (error["param"], error["type"]) == (param, "invalid_request_error")
    assert puppet.prompt is None


@pytest.mark.parametrize(
    ("route", "fields", "meant"),
    [
        (CHAT, {"responseFormat": {"type": "json_object"}}, "response_format"),
        (CHAT, {"reponse_format": {"type": "json_object"}}, "response_format"),
        (CHAT, {"grammer": 'root ::= "a"'}, "grammar"),
        (CHAT, {"regxe": "a"}, "regex"),
        (CHAT, {"guided_choices": ["a"]}, "guided_choice"),
        (CHAT, {"structured_output": {"regex": "a"}}, "structured_outputs"),
        (CHAT, {"structured_outputs": {"choices": ["a"]}}, "choice"),
        (CHAT, {"max_token": 5}, "max_tokens"),
        (CHAT, {"tool": [TOOL]}, "tools"),
        (CHAT, {"tools": [{"function": {"name": "f", "paramters": CITY}}]}, "parameters"),
        (CHAT, {"response_format": {"type": "json_object", "shema": CITY}}, "schema"),
        ("responses", {"text": {"fromat": {"type": "json_object"}}}, "format"),
    ],
)
def test_a_misspelled_constraint_is_refused_with_its_name(server, route, fields, meant):
    error = server.refused(route, **LEAST[route] | fields)
    assert error["message"].endswith(f"did you mean {meant}?")
    assert error["code"] == "unsupported_parameter"


@pytest.mark.parametrize("route", [CHAT, "completions", "responses"])
def test_nulls_hints_and_fields_that_are_off_are_passed_over(server, route):
    hints = {
        "audio": None, "n": None, "echo": False, "background": False, "stop_token_ids": [],
        "user": "ana", "store": True, "service_tier": "auto", "client_metadata": {"window": 1},
        "verbosity": "low", "truncation": "auto", "max_tool_calls": 3, "tool_ids": ["a"],
        "prediction": {"type": "content", "content": "Hi"}, "cache_prompt": True, "num_keep": 24,
        "cache_control": {"type": "ephemeral"}, "top_a": 0.1, "extra_body": {},
        "guided_decoding_backend": "auto", "stream_options": {"include_obfuscation": True},
        "reasoning": {"summary": "detailed"}, "include": ["web_search_call.results"],
    }  # fmt: skip
    server.ok(route, **LEAST[route], **hints)


def test_a_bad_schema_gets_the_compilers_message_also_for_a_stream(server):
    with pytest.raises(openai.BadRequestError, match="#/properties/a/type"):
        server.sdk.chat.completions.create(
            model="any", messages=chat("Hi"), stream=True, extra_body={"json_schema": BROKEN}
        )


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff", b'{"prompt": "\\ud800"}', b'{"prompt": "a", "top_p": NaN}',
     b'{"prompt": "a", "temperature": 1e999}', b"[" * 100_000],
    ids=lambda body: repr(body[:40]),
)  # fmt: skip
def test_a_body_that_is_no_request_is_refused(server, body):
    assert server.http.post("/v1/completions", content=body).status_code == 400


@pytest.mark.parametrize("route", [CHAT, "completions", "responses"])
@pytest.mark.parametrize("length", [4000, 4_000_000])
def test_a_long_prompt_has_the_code_that_clients_know(server, route, length):
    request = json.loads(json.dumps(LEAST[route]).replace("Hi", "a" * length))
    assert server.refused(route, **request, stream=True)["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"json_schema": CITY, "max_tokens": 3}, "max_tokens"),
        ({"min_tokens": 9, "max_tokens": 3}, "min_tokens"),
        ({"logit_bias": {"99999": 1}}, "logit_bias"),
        ({"chat_template_kwargs": {"messages": "x"}}, "messages"),
        ({"chat_template_kwargs": {"chat_template": "{{ 7 * 7 }}"}}, "chat_template"),
    ],
)
def test_options_that_cannot_work_are_refused_before_the_stream(server, fields, words):
    assert words in server.refused(CHAT, **LEAST[CHAT], **fields, stream=True)["message"]


def test_a_value_that_a_stop_string_cuts_is_an_error_and_not_an_answer(server):
    request = LEAST[CHAT] | {"regex": "ab,cd", "stop": ","}
    assert "before it was valid" in server.refused(CHAT, **request)["message"]
    assert "before it was valid" in server.ok(CHAT, **request, stream=True)[-1]["error"]["message"]


def test_a_broken_model_is_the_servers_fault_and_its_log_has_no_prompt(server, puppet, caplog):
    puppet.is_broken, secret = True, "my " + "secret"
    assert server.refused(CHAT, 500, messages=chat(secret))["type"] == "server_error"
    assert (
        server.ok(CHAT, messages=chat(secret), stream=True)[-1]["error"]["type"] == "server_error"
    )
    failed = server.ok("responses", input=secret, stream=True)[-1]
    assert failed["response"]["error"]["code"] == "server_error"
    assert caplog.text.count("a request failed with ModelError") == 3
    assert secret not in caplog.text
    assert server.metric("formcast_outputs_total", finish_reason="error") >= 3


def test_other_routes_and_methods_are_refused_in_the_same_form(server):
    assert "/v1/chat/completions" in server.refused("embeddings", 404, input="Hi")["message"]
    reply = server.http.get("/v1/responses")
    assert (reply.status_code, reply.headers["allow"]) == (405, "POST")


def test_the_manual_gives_each_limit():
    page = (Path(__file__).parents[2] / "docs" / "server.md").read_text(encoding="utf-8")
    table = page.partition("## Limits and errors")[2].partition("\n\n")[2].partition("\n\n")[0]
    stated = re.findall(r"\d+(?:,\d{3})*", table)
    for name in filter(str.isupper, vars(limits)):
        assert f"{getattr(limits, name):,}" in stated, name
