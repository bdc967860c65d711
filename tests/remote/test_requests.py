"""What each kind of server is sent, judged by that server's own types where they are at hand."""

import json
import re
from typing import Literal

import jsonschema
import PIL.Image
import pytest
from openai.lib._pydantic import _ensure_strict_json_schema
from openai.types.chat.completion_create_params import CompletionCreateParams
from pydantic import BaseModel, TypeAdapter

from formcast import Generator, ToolCall, grammars, models
from formcast.remote.notations import to_gbnf, to_regex
from tests.remote.fake import Fails, Garbles, calls
from tests.remote.test_checking import GOOD, ORDER, weather
from tests.scripted import chat
from tests.server.serving import CITY, OSLO, Puppet, call_text, serving


class Tree(BaseModel):
    kind: Literal["leaf", "fork"]
    size: tuple[int, float] = (0, 0)
    children: list["Tree"] = []


SUMS = grammars.lark('start: start "+" N | N\nN: /[0-9]+/')
PICTURE = chat([{"type": "image", "image": PIL.Image.new("RGB", (2, 2))}])
HISTORY = [
    *chat("Oslo?"),
    {"role": "assistant", "tool_calls": [ToolCall("weather", {"city": "Oslo"})], "reasoning": "Hm"},
    {"role": "tool", "content": "Wet"},
]


def requests_of_every_kind(fake, model, **options):
    for prompt, output_type, reply in [
        ("x", None, "Hello"),
        ("x", ORDER, GOOD),
        ("x", Tree, '{"kind": "leaf"}'),
        ("x", list[Tree], "[]"),
        ("x", dict[str, int], "{}"),
        (PICTURE, Literal["a", "b"], "a"),
        ("x", re.compile("a+"), "a"),
        ("x", SUMS, "1+2"),
        (HISTORY, grammars.tools([weather], parallel=False), "Wet"),
        ("x", grammars.tools([weather], choice="weather"), calls(("weather", '{"city": "O"}'))),
    ]:
        fake.plays(reply)
        options |= {"max_tokens": 9, "seed": 1, "top_logprobs": 2, "logit_bias": {5: -100}}
        model(prompt, output_type, stop_at="END", **options)
        list(model.stream(prompt, output_type, **options))
        yield from fake.requests


def unrolled(value):
    """Pydantic validates an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: unrolled(member) for key, member in value.items()}
    is_many = hasattr(value, "__iter__") and not isinstance(value, str)
    return [unrolled(item) for item in value] if is_many else value


def test_openai_gets_requests_of_its_own_types_and_schemas_that_are_strict(fake):
    adapter, strict = TypeAdapter(CompletionCreateParams), 0
    for request in requests_of_every_kind(fake, fake.model("openai")):
        # A key that the types lack would be dropped here.
        assert unrolled(adapter.validate_python(request)) == request
        assert "max_tokens" not in request
        formats = [request.get("response_format", {}).get("json_schema", {})]
        for one in formats + [tool["function"] for tool in request.get("tools", ())]:
            if one.get("strict"):
                schema = one.get("schema") or one["parameters"]
                copy = json.loads(json.dumps(schema))
                assert _ensure_strict_json_schema(copy, path=(), root=copy) == schema
                assert schema["type"] == "object"
                assert not re.search("allOf|oneOf|prefixItems|uniqueItems", json.dumps(schema))
                strict += 1
    assert strict == 14


def test_a_null_that_the_strict_form_forced_stands_for_a_key_left_out(fake):
    reply = {"value": [{"kind": "fork", "size": None, "children": None}]}
    fake.plays(json.dumps(reply))
    assert fake.model("openai")("x", list[Tree]) == [Tree(kind="fork")]
    [request] = fake.requests
    jsonschema.validate(reply, request["response_format"]["json_schema"]["schema"])


@pytest.mark.extras
def test_vllm_gets_requests_of_its_own_types(fake, monkeypatch):
    monkeypatch.setenv("VLLM_NO_USAGE_STATS", "1")
    monkeypatch.setenv("VLLM_HOST_IP", "127.0.0.1")
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

    kinds = set()
    for request in requests_of_every_kind(fake, fake.model("vllm"), top_k=5, min_tokens=1):
        parsed = ChatCompletionRequest.model_validate(request)
        assert not parsed.model_extra
        constraint = parsed.to_sampling_params(9, {}).structured_outputs
        kinds |= {it for it in ("json", "choice", "regex", "grammar") if getattr(constraint, it, 0)}
    assert kinds == {"json", "choice", "regex", "grammar"}


@pytest.mark.parametrize(
    ("owner", "output_type", "reply", "field"),
    [
        ("llamacpp", Literal["a", "b"], "a", "grammar"),
        ("llamacpp", list[int], "[]", "response_format"),
        ("sglang", re.compile("a+"), "a", "regex"),
        ("sglang", SUMS, "1", "ebnf"),
        ("vllm", SUMS, "1", "structured_outputs"),
        ("someone", re.compile("a+"), "a", "response_format"),
    ],
)
def test_each_server_gets_the_type_in_its_own_field(fake, owner, output_type, reply, field):
    fake.plays(reply)
    fake.model(owner)("x", output_type)
    assert field in fake.requests[0]


def test_ollama_is_told_on_its_own_route_not_to_cut_the_prompt(fake):
    fake.cards = [{"id": "tiny:latest", "owned_by": "library"}]
    fake.plays(Garbles(b'{"message": {"content": "[1]"}, "done": true, "eval_count": 3}'))
    generator = Generator(fake.model(), list[int], chat_template_kwargs={"enable_thinking": False})
    done = generator.run([*PICTURE, *HISTORY], max_tokens=9)
    assert (done.value, done.usage.output_tokens) == ([1], 3)
    [request] = fake.requests
    assert [request[it] for it in ("truncate", "shift", "stream", "think")] == [False] * 4
    assert (request["format"]["type"], request["options"]["num_predict"]) == ("array", 9)
    picture, _, call, _ = request["messages"]
    assert len(picture["images"]) == 1
    assert call["tool_calls"][0]["function"]["arguments"] == {"city": "Oslo"}


def test_a_constraint_that_is_refused_gives_way_to_a_weaker_one_from_then_on(fake):
    def reply(body):
        return Fails(400) if "json_schema" in body.get("response_format", {}) else GOOD

    fake.plays(reply)
    model = fake.model()
    model("x", ORDER)
    assert len(fake.requests) == 4
    fake.plays(reply)
    model("x", ORDER)
    assert [it["response_format"] for it in fake.requests] == [{"type": "json_object"}]


def test_fields_that_a_model_does_not_support_are_left_out_with_a_warning(fake, caplog):
    def reply(body):
        if "max_tokens" in body:
            return Fails(400, "Unsupported: max_tokens. Use max_completion_tokens")
        name = next((it for it in ("temperature", "logprobs") if it in body), None)
        return Fails(400, f"Unsupported parameter: {name}") if name else GOOD

    fake.plays(reply)
    model = fake.model()
    assert model("x", ORDER, temperature=0, logprobs=True, max_tokens=99)
    assert fake.requests[-1]["response_format"] == fake.requests[0]["response_format"]
    assert fake.requests[-1]["max_completion_tokens"] == 99
    assert "does not take temperature" in caplog.text
    fake.plays(GOOD)
    model("x", ORDER, temperature=0)
    assert "temperature" not in fake.requests[0]


def test_a_complaint_about_a_property_named_temperature_leaves_calls_greedy(fake):
    def reply(body):
        is_typed = "json_schema" in body.get("response_format", ())
        return Fails(400, "In properties/temperature, not is unsupported") if is_typed else "{}"

    fake.plays(reply)
    schema = {"type": "object", "properties": {"temperature": {"not": {"const": 0}}}}
    assert fake.model()("x", schema, temperature=0) == {}
    assert fake.requests[-1]["temperature"] == 0


@pytest.mark.parametrize(
    ("grammar", "valid", "invalid"),
    [
        (grammars.regex(r"\d{2,3}[^,\]\\]é?"), ["12x", '123"é', "١٢\n"], ["1x", "12,", "12]"]),
        (grammars.regex(r"(?i)a.b|\(-\)|"), ["A🙂b", "(-)", ""], ["a\nb", "-"]),
        (grammars.regex(r"(?s).{1,5000}"), ["\n" * 3000], [""]),
        (grammars.choice(['a"b', "c\\d", "e\nf"]), ['a"b', "c\\d", "e\nf"], ["ab"]),
        (grammars.regex(r"(?!ab)[a-c]+\b"), ["ba", "aa"], []),
        (grammars.json_schema({"type": "integer", "multipleOf": 7}) + "!", ["14!"], ["14"]),
        (grammars.json_schema(ORDER) + "!", [f"{GOOD}!"], ["{}!"]),
        (SUMS, ["1", "1+22+3"], ["+1", "1+"]),
        (grammars.sql_select({"t": ["a"]}), ["SELECT a FROM t"], ["SELECT"]),
    ],
)
def test_the_notations_keep_every_valid_text(grammar, valid, invalid):
    written, pattern = grammars.gbnf(to_gbnf(grammar.root)), to_regex(grammar.root)
    for text in valid + invalid:
        assert grammar.matches(text) == written.matches(text) == (text in valid)
        assert pattern is None or bool(re.fullmatch(pattern, text)) == (text in valid)


def test_our_own_server_serves_every_kind_of_type():
    puppet = Puppet()
    with serving(puppet.model, api_key="secret") as served:
        model = models.remote(served.url, api_key="secret")
        puppet.says = OSLO
        done = Generator(model, CITY).run("Oslo?", logprobs=True)
        assert (done.value, len(done.tokens)) == (json.loads(OSLO), len(OSLO))
        assert "".join(map(str, model.stream("Oslo?", CITY))) == OSLO
        puppet.says = "1+2"
        assert model("x", SUMS) == "1+2"
        assert model("x", re.compile("[a-c]{3}"), retries=0)
        assert model("x", Literal["a", "b"], retries=0)
        puppet.says = call_text("weather", '{"city": "Oslo"}')
        assert model("x", grammars.tools([weather])) == [ToolCall("weather", {"city": "Oslo"})]
