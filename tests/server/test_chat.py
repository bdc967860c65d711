import json
import math
import re

import jsonschema
import lark
import pytest

from tests.scripted import chat
from tests.server.serving import CITY, OSLO, call_text

ROUTE = "chat/completions"
HELLO = chat("Tell me of Oslo.")
AS_CITY = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
VISIT = {"type": "function", "function": {"name": "visit", "parameters": CITY}}
REST = {"type": "function", "function": {"name": "rest", "description": "Stay at home."}}
SUM = 'start: DIGIT ("+" DIGIT)+\nDIGIT: "1".."9"'


@pytest.fixture(params=["whole", "streamed"])
def ask(request, server):
    """Gives the first choice, from one body or as the SDK joins it from a stream."""

    def choice(messages=HELLO, **fields):
        if request.param == "whole":
            create = server.sdk.chat.completions.create
            return create(model="any", messages=messages, extra_body=fields).choices[0]
        stream = server.sdk.chat.completions.stream
        with stream(model="any", messages=messages, extra_body=fields) as events:
            return events.until_done().current_completion_snapshot.choices[0]

    return choice


def calls_of(choice):
    calls = choice.message.tool_calls or ()
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def test_free_text_comes_whole_in_any_script(ask, puppet):
    puppet.says = "Blåbær\u2028日本語 🙂\n\ndata: [DONE]"
    choice = ask()
    assert (choice.message.content, choice.finish_reason) == (puppet.says, "stop")
    assert choice.message.refusal is None


def test_a_stop_string_ends_the_text(ask, puppet):
    puppet.says = "One. Two."
    choice = ask(stop=". ")
    assert (choice.message.content, choice.finish_reason) == ("One", "stop")


def is_city(text):
    return jsonschema.Draft202012Validator(CITY).is_valid(json.loads(text))


def is_object(text):
    return isinstance(json.loads(text), dict)


def is_sum(text):
    return bool(lark.Lark(SUM).parse(text))


@pytest.mark.parametrize(
    ("fields", "is_valid"),
    [
        ({"response_format": AS_CITY}, is_city),
        ({"response_format": {"type": "json_object"}}, is_object),
        ({"response_format": {"type": "json_object", "schema": CITY}}, is_city),
        ({"json_schema": CITY}, is_city),
        ({"json_schema": json.dumps(CITY)}, is_city),
        ({"grammar": 'root ::= [1-9] ("+" [1-9])+'}, is_sum),
        ({"ebnf": 'root ::= [1-9] ("+" [1-9])+'}, is_sum),
        ({"regex": r"\d{3}-[a-c]+"}, re.compile(r"\d{3}-[a-c]+").fullmatch),
        ({"guided_json": CITY}, is_city),
        ({"guided_regex": "x+y"}, re.compile("x+y").fullmatch),
        ({"guided_choice": ["ja", "nei"]}, ["ja", "nei"].__contains__),
        ({"guided_grammar": SUM}, is_sum),
        ({"extra_body": {"guided_json": CITY}}, is_city),
        ({"structured_outputs": {"json": CITY}}, is_city),
        ({"structured_outputs": {"json_object": True}}, is_object),
        ({"structured_outputs": {"regex": "x+y"}}, re.compile("x+y").fullmatch),
        ({"structured_outputs": {"choice": ["ja", "nei"]}}, ["ja", "nei"].__contains__),
        ({"structured_outputs": {"grammar": SUM}}, is_sum),
        ({"structured_outputs": {"grammar": 'root ::= [1-9] ("+" [1-9])+'}}, is_sum),
    ],
)
def test_each_servers_field_constrains_the_output(server, puppet, fields, is_valid):
    puppet.says = "I would rather not."
    [choice] = server.ok(ROUTE, messages=HELLO, max_tokens=60, on_limit="close", **fields)[
        "choices"
    ]
    assert is_valid(choice["message"]["content"])


def test_json_is_on_one_line_however_the_model_would_space_it(server, puppet):
    puppet.says = json.dumps(json.loads(OSLO), indent=2)
    request = {"messages": HELLO, "json_schema": CITY, "max_tokens": 40, "on_limit": "close"}
    [choice] = server.ok(ROUTE, **request)["choices"]
    assert re.fullmatch(r'{"name": ".*", "people": -?\d+}', choice["message"]["content"])


def test_the_type_is_shown_after_the_system_message(server, puppet):
    puppet.says = OSLO
    messages = [{"role": "developer", "content": "Be brief."}, *HELLO]
    form = AS_CITY | {"json_schema": {"name": "c", "description": "A town.", "schema": CITY}}
    server.ok(ROUTE, messages=messages, response_format=form)
    system, user, _ = puppet.prompt.split("<eos>")
    assert system.startswith("[system]\nBe brief.\n\n")
    assert "what its people call it" in system
    assert "A town." in system
    assert user == "[user]\nTell me of Oslo."

    server.ok(ROUTE, messages=HELLO, response_format=form, show_type=False)
    assert puppet.prompt == "[user]\nTell me of Oslo.<eos>"


def test_a_quote_comes_from_the_last_user_message(ask, puppet):
    puppet.says = '{"name": "Bergen", "people": 1}'
    quoting = CITY | {
        "properties": CITY["properties"] | {"name": {"x-quote": True, "type": "string"}}
    }
    messages = [*chat("Bergen"), {"role": "assistant", "content": "Bergen?"}, *chat("No, Bodø")]
    choice = ask(messages, json_schema=quoting, max_tokens=80)
    assert json.loads(choice.message.content)["name"] in "No, Bodø"


def test_calls_come_after_their_text_with_ids_of_their_own(ask, puppet):
    puppet.says = "Well." + call_text("visit", OSLO) + call_text("rest", "{}")
    choice = ask(tools=[VISIT, REST])
    assert calls_of(choice) == [("visit", json.loads(OSLO)), ("rest", {})]
    assert (choice.message.content, choice.finish_reason) == ("Well.", "tool_calls")
    assert len({call.id for call in choice.message.tool_calls}) == 2
    assert "Stay at home." in puppet.prompt


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({"parallel_tool_calls": False}, {"visit"}),
        ({"tool_choice": {"type": "function", "function": {"name": "visit"}}}, {"visit"}),
        ({"tool_choice": {"type": "function", "function": {"name": "rest"}}}, {"rest"}),
    ],
)
def test_one_call_is_one_call(ask, puppet, fields, names):
    puppet.says = call_text("visit", OSLO) * 2
    [(name, _)] = calls_of(ask(tools=[VISIT, REST], **fields))
    assert name in names


def test_the_choice_of_tools_overrules_the_model(ask, puppet):
    puppet.says = "No."
    ending = {"logit_bias": {puppet.model.vocabulary.tokens.index(b"<eos>"): 100}}
    assert calls_of(ask(tools=[REST], tool_choice="required", **ending))
    puppet.says = call_text("visit", OSLO)
    assert not calls_of(ask(tools=[VISIT], tool_choice="none", max_tokens=20))
    allowed = {"mode": "required", "tools": [{"type": "function", "function": {"name": "rest"}}]}
    only_rest = {"type": "allowed_tools", "allowed_tools": allowed}
    assert calls_of(ask(tools=[VISIT, REST], tool_choice=only_rest, **ending)) == [("rest", {})]


def test_tools_beside_a_schema_give_a_call_or_the_typed_answer(ask, puppet):
    fields = {"tools": [REST], "response_format": AS_CITY, "max_tokens": 80}
    puppet.says = call_text("rest", "{}")
    assert calls_of(ask(**fields)) == [("rest", {})]
    assert "what its people call it" in puppet.prompt
    puppet.says = OSLO
    choice = ask(**fields)
    assert (choice.message.content, choice.finish_reason, calls_of(choice)) == (OSLO, "stop", [])


def test_a_custom_tools_input_follows_its_grammar(server, puppet):
    puppet.says = call_text("add", '{"input": "1+2*3"}')
    form = {"type": "grammar", "grammar": {"syntax": "lark", "definition": SUM}}
    tools = [{"type": "custom", "custom": {"name": "add", "format": form}}]
    request = {"messages": HELLO, "tools": tools, "parallel_tool_calls": False, "max_tokens": 90}
    [call] = server.ok(ROUTE, **request)["choices"][0]["message"]["tool_calls"]
    assert call["custom"]["input"].startswith("1+2")
    assert is_sum(call["custom"]["input"])
    assert server.refused(ROUTE, **request, stream=True)["param"] == "stream"


def test_a_reply_can_be_sent_back_as_history(ask, puppet):
    puppet.says = call_text("visit", OSLO)
    message = ask(tools=[VISIT]).message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Rain."}
    puppet.says = "Wet."
    assert ask([*HELLO, message.model_dump(), result], tools=[VISIT]).message.content == "Wet."
    assert puppet.prompt.endswith(f"{call_text('visit', OSLO)}<eos>[tool]\nRain.<eos>")


@pytest.mark.parametrize(
    "fields", [{"reasoning_effort": "high"}, {"chat_template_kwargs": {"enable_thinking": True}}]
)
@pytest.mark.parametrize("form", [AS_CITY, {"type": "text"}])
def test_reasoning_is_kept_out_of_the_content(ask, puppet, fields, form):
    puppet.says = f"<think>It is the capital.</think>{OSLO}"
    message = ask(response_format=form, **fields).message
    assert (message.reasoning_content, message.content) == ("It is the capital.", OSLO)


def test_effort_and_budget_bound_the_reasoning(server, puppet):
    puppet.says = "<think>" + "Hm" * 200
    for fields, tokens in [
        ({"reasoning_effort": "minimal", "max_tokens": 300}, 128),
        ({"reasoning_effort": "high", "max_tokens": 80}, 60),
        ({"reasoning_effort": "none"}, 0),
    ]:
        body = server.ok(ROUTE, messages=HELLO, regex="Yes", **fields)
        assert body["usage"]["completion_tokens_details"]["reasoning_tokens"] == tokens
        assert body["choices"][0]["message"]["content"] == "Yes"


def test_samples_differ_and_a_seed_repeats_them_streamed_or_not(server, puppet):
    request = {"messages": HELLO, "regex": "[a-z]{12}", "n": 3}

    def texts(**fields):
        choices = server.ok(ROUTE, **request, **fields)["choices"]
        return [choice["message"]["content"] for choice in choices]

    streamed = [""] * 3
    for chunk in server.ok(ROUTE, **request, seed=7, stream=True):
        streamed[chunk["choices"][0]["index"]] += chunk["choices"][0]["delta"].get("content", "")
    assert texts(seed=7) == streamed != texts(seed=8)
    assert len({*streamed, *texts(), *texts()}) == 9


def test_a_typed_answer_is_greedy_unless_variety_is_asked_for(server):
    def text(**fields):
        body = server.ok(ROUTE, messages=HELLO, regex="[a-z]{12}", **fields)
        return body["choices"][0]["message"]["content"]

    greedy = text(temperature=0)
    assert greedy == text() == text(top_k=1) == text(top_p=0) == text(min_p=1)
    assert greedy not in (text(temperature=1), text(seed=1), text(top_k=-1))


def test_biases_penalties_and_a_minimum_reach_the_sampler(server, puppet):
    def text(**fields):
        body = server.ok(ROUTE, messages=HELLO, temperature=0, **fields)
        return body["choices"][0]["message"]["content"]

    bias = {str(puppet.model.vocabulary.tokens.index(b"q")): 100}
    assert text(logit_bias=bias, max_tokens=4) == "qqqq"
    assert len(text(regex="[a-z]*", min_tokens=5, max_tokens=5)) == 5
    plain = {"regex": "[a-z]{20}"}
    for penalty in ("presence_penalty", "frequency_penalty", "repetition_penalty"):
        assert text(**plain, **{penalty: 2}) != text(**plain)
    assert text(**plain, repeat_penalty=2) == text(**plain, repetition_penalty=2)


def test_log_probabilities_spell_the_text(ask, puppet):
    puppet.says = "Blå"
    entries = ask(logprobs=True, top_logprobs=2).logprobs.content
    assert b"".join(bytes(entry.bytes) for entry in entries).decode() == "Blå"
    for entry in entries:
        best, second = entry.top_logprobs
        assert best.bytes == entry.bytes
        assert math.exp(entry.logprob) == pytest.approx(1)
        assert second.logprob < -40


def test_usage_counts_a_prompt_once(server, puppet):
    puppet.says = "Four"
    request = {"messages": chat("Count the letters of this."), "n": 2}
    prompt = len("[user]\nCount the letters of this.[assistant]\n") + 1
    whole = server.ok(ROUTE, **request)["usage"]
    last = server.ok(ROUTE, **request, stream=True, stream_options={"include_usage": True})[-1]
    for usage in (whole, last["usage"]):
        assert (usage["prompt_tokens"], usage["completion_tokens"]) == (prompt, 8)
        assert usage["total_tokens"] == prompt + 8
    assert last["choices"] == []
    assert whole["prompt_tokens_details"]["cached_tokens"] < prompt // 2
    assert last["usage"]["prompt_tokens_details"]["cached_tokens"] > prompt // 2
