"""Real clients, with their default settings, on a real model whose template has no tools."""

from typing import Literal

import pytest
from pydantic import BaseModel

from tests.scripted import chat
from tests.server.serving import serving
from tests.test_docs import ROOT, blocks

ORDER = "Ana orders 3 large pizzas."


class Order(BaseModel):
    """An order of pizzas."""

    customer: str
    quantity: int
    size: Literal["small", "medium", "large"]


EXPECTED = Order(customer="Ana", quantity=3, size="large")


@pytest.fixture(scope="module")
def smol_server(smol):
    with serving(smol) as served:
        yield served


@pytest.fixture
def real(smol_server, monkeypatch):
    """The clients find the server as they find OpenAI's: by these variables."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{smol_server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    yield smol_server
    smol_server.check_replies()


def test_the_sdk_parses_a_stream_of_chunks(real):
    request = {"model": "tiny", "messages": chat(ORDER), "response_format": Order}
    with real.sdk.chat.completions.stream(**request) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == EXPECTED


def test_the_sdk_parses_a_stream_of_response_events(real):
    with real.sdk.responses.stream(model="tiny", input=ORDER, text_format=Order) as stream:
        assert stream.get_final_response().output_parsed == EXPECTED


def test_instructor_streams_partial_values(real):
    import instructor

    client = instructor.from_provider("openai/tiny")
    partials = list(client.create_partial(response_model=Order, messages=chat(ORDER)))
    assert len(partials) > 3
    Order.model_validate(partials[-1].model_dump())


def test_langchain_calls_a_tool(real):
    from langchain_openai import ChatOpenAI

    reply = ChatOpenAI(model="tiny").bind_tools([Order], tool_choice="Order").invoke(ORDER)
    [call] = reply.tool_calls
    Order.model_validate(call["args"])
    assert reply.usage_metadata["output_tokens"] > 0


def test_pydantic_ai_streams_a_typed_result(real):
    from pydantic_ai import Agent

    result = Agent("openai:tiny", output_type=Order).run_stream_sync(ORDER)
    assert isinstance(result.get_output(), Order)


def test_each_client_in_the_manual_gets_a_typed_value(real):
    names = {}
    for _, code in blocks(ROOT / "docs" / "server.md", "python", ["not run: needs the server"]):
        names.pop("order", None)
        exec(code.replace("http://127.0.0.1:8000", real.url), names)
        if "order = " in code:
            assert isinstance(names["order"], names["Order"])
    assert {"OpenAI", "instructor", "ChatOpenAI", "Agent"} <= names.keys()


def test_decisions_are_probabilities_that_follow_the_input(real):
    topic = {
        "type": "choice",
        "name": "topic",
        "instructions": "What is it about?",
        "choices": [{"value": "sport"}, {"value": "cooking", "description": "food and recipes"}],
    }
    for text, expected in [
        ("Fry the onions in butter.", "cooking"),
        ("He scored a goal.", "sport"),
    ]:
        decision = real.sdk.decisions.create(model="tiny", input=text, questions=[topic])
        [answer] = decision.answers
        assert (answer.name, answer.choice) == ("topic", expected)
        assert decision.usage.input_tokens > 0
