import json

import pytest

from formcast import OptionError, Quote, Task, ToolCall, grammars
from tests.tasks.helpers import answering, erratic, with_template

TOOL_TEMPLATE = (
    "{% if tools %}<tools>{{ tools | tojson }}</tools>{% endif %}"
    "{% for m in messages %}<{{ m.role }}>{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}'
    "\n</tool_call>{% endfor %}<eos>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def weather(city: Quote):
    """Get the weather in a city."""


def add(a: int, b: int):
    """Add two numbers."""


@pytest.mark.filterwarnings("ignore::formcast.BudgetWarning")
def test_a_real_model_with_no_format_for_tools_calls_one(smol):
    task = Task(smol, grammars.tools([weather, add]), max_tokens=24)
    assert task("Is it raining in Oslo?") == [ToolCall("weather", {"city": "Oslo"})]
    assert isinstance(task("Thanks, bye", max_tokens=4), str)


def test_a_routed_call_is_a_valid_text_with_fields(bytewise):
    model = answering(bytewise, lambda _: {'{"a": 4, "b": 19}': 1})
    grammar = grammars.tools([add], choice="required")
    done = Task(model, grammar).run("4 and 19")
    assert done.value == [ToolCall("add", {"a": 4, "b": 19})]
    assert grammar.matches(done.text)
    assert list(done.fields) == ["/0/name", "/0/arguments/a", "/0/arguments/b"]
    assert json.loads(done.message["tool_calls"][0]["function"]["arguments"]) == {"a": 4, "b": 19}


def test_only_the_named_tool_is_called(bytewise):
    task = Task(erratic(bytewise), grammars.tools([weather, add], choice="weather"))
    [call] = task("add two numbers")
    assert call.name == "weather"


def test_a_model_that_knows_tools_sees_them_and_its_examples_in_its_own_format(bytewise):
    tokenizer = with_template(bytewise, TOOL_TEMPLATE)
    grammar = grammars.tools([weather, add], choice="required", parallel=False)
    examples = [("1 plus 2", ToolCall("add", {"a": 1, "b": 2}))]
    task = Task(erratic(tokenizer), grammar, "Be exact.", examples, max_tokens=110)

    prompt = task.prompt("Lima")
    assert "<tools>" in prompt
    assert '<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}' in prompt
    done = task.run("Lima")
    [call] = done.value
    assert done.fields["/0/name"].value == call.name
    assert {f"/0/arguments/{key}" for key in call.arguments} <= done.fields.keys()
    assert 0 <= done.confidence <= done.fields["/0/name"].confidence


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (ToolCall("sub", {}), "'sub' may not be called"),
        ({"name": "add", "arguments": {"a": 1}}, "does not fit"),
        ("three", "has to be a call"),
        ([ToolCall("add", {"a": 1, "b": 2})] * 2, "parallel=False"),
    ],
)
def test_an_example_that_is_no_valid_call_is_refused(bytewise, answer, message):
    grammar = grammars.tools([add], choice="required", parallel=False)
    with pytest.raises(OptionError, match=f"example 0: .*{message}"):
        Task(erratic(bytewise), grammar, examples=[("1 plus 2", answer)])
