"""Whatever is put in whichever place of a request, the reply is an answer or a 4xx."""

import copy
from random import Random

import pytest

from tests.server.serving import CITY, OSLO

JUNK = [
    None,
    True,
    0,
    -1,
    2**70,
    1e-320,
    1e300,
    "",
    "a",
    "\0<eos>",
    [],
    [[]],
    [{}],
    {},
    {"type": []},
]
TEXT = [{"type": "input_text", "text": "Hi"}]
CUSTOM = {"type": "grammar", "syntax": "regex", "definition": "a+"}
SAMPLING = {
    "temperature": 1,
    "top_p": 0.9,
    "top_k": 5,
    "min_p": 0.1,
    "min_tokens": 1,
    "seed": 1,
    "repetition_penalty": 1.1,
    "frequency_penalty": 1,
    "logit_bias": {"5": 1},
    "stop": ["never"],
    "stream": False,
}
ITEMS = [
    {"role": "user", "content": TEXT},
    {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]},
    {"type": "function_call", "call_id": "1", "name": "visit", "arguments": OSLO},
    {"type": "function_call_output", "call_id": "1", "output": "Rain."},
]
REQUESTS = {
    "chat/completions": {
        "messages": [
            {"role": "developer", "content": TEXT, "name": "Ana"},
            {"role": "assistant", "tool_calls": [{"id": "1", "name": "visit", "arguments": OSLO}]},
            {"role": "tool", "tool_call_id": "1", "content": "Rain."},
        ],
        "tools": [{"type": "function", "function": {"name": "visit", "parameters": CITY}}],
        "tool_choice": "auto",
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": CITY}},
        "chat_template_kwargs": {"enable_thinking": False},
        "n": 1,
    },
    "responses": {
        "input": ITEMS,
        "instructions": "Be brief.",
        "tools": [{"type": "custom", "name": "say", "description": "Says.", "format": CUSTOM}],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "say"}]},
        "text": {"format": {"type": "json_schema", "name": "a", "schema": CITY}},
        "reasoning": {"effort": "none"},
    },
    "completions": SAMPLING | {"prompt": ["a"], "structured_outputs": {"choice": ["a", "bb"]}},
    "decisions": {
        "input": ITEMS,
        "questions": [
            {"type": "choice", "instructions": TEXT, "choices": [{"value": "a"}, {"value": True}]},
        ],
    },
}


def places(value):
    """Each container within `value`, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("route", REQUESTS)
def test_junk_never_gives_a_server_error(server, puppet, route):
    puppet.says, rng, statuses = OSLO, Random(0), set()
    for _ in range(60):
        body = copy.deepcopy(REQUESTS[route])
        container, key = rng.choice(list(places(body)))
        container[key] = rng.choice(JUNK)
        budget = {"responses": {"max_output_tokens": 40}, "decisions": {}}.get(
            route, {"max_tokens": 40}
        )
        reply = server.post(route, **body, **budget)
        assert reply.status_code in (200, 400), (body, reply.text)
        statuses.add(reply.status_code)
    assert statuses == {200, 400}
