import functools
import pickle
from datetime import date
from typing import Annotated, Literal, TypedDict

import pytest
from pydantic import AfterValidator, BaseModel, Field, RootModel
from typing_extensions import Doc

from formcast import GrammarError, OptionError, OutputError, ToolCall, grammars
from tests.outputs.helpers import PLAIN, WITH_SPECIALS, partial, random_text, read


def weather(city: str, day: date | None = None, unit: Literal["C", "F"] = "C") -> str:
    """Look up the forecast.

    Args:
        city: Its name,
            in English.
        unit (str): The scale.

    Returns:
        A sentence.
    """


ADD = {
    "type": "function",
    "function": {
        "name": "add",
        "description": "Add two integers.",
        "parameters": {
            "type": "object",
            "properties": {"a": {"type": "integer"}, "b": {"$ref": "#/properties/a"}},
            "required": ["a", "b"],
        },
    },
}
TOOLS = [weather, ADD]
OSLO, SUM = '{"city": "Oslo", "day": "2024-05-06"}', '{"a": 1, "b": 2}'
CALLS = [
    ToolCall("weather", {"city": "Oslo", "day": date(2024, 5, 6)}),
    ToolCall("add", {"a": 1, "b": 2}),
]


def hermes(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def call(name, key, arguments, more=""):
    return f'{{"name": "{name}", "{key}": {arguments}{more}}}'


ID = ', "id": "a1B2c3D4e"'
TWO_CALLS = [
    ("hermes", hermes("weather", OSLO) + "\n" + hermes("add", SUM)),
    ("llama3", f"{call('weather', 'parameters', OSLO)}; {call('add', 'parameters', SUM)}"),
    (
        "llama3",
        '<|python_tag|>{\n    "type": "function",\n    "name": "weather",\n'
        f'    "parameters": {OSLO}\n}};{call("add", "parameters", SUM)}',
    ),
    (
        "mistral",
        f"[TOOL_CALLS] [{call('weather', 'arguments', OSLO)}, {call('add', 'arguments', SUM)}]",
    ),
    (
        "mistral",
        f"[TOOL_CALLS][{call('weather', 'arguments', OSLO, ID)}, {call('add', 'arguments', SUM)}]",
    ),
    ("mistral-v11", f"[TOOL_CALLS]weather[CALL_ID]a1B2c3D4e[ARGS]{OSLO}[TOOL_CALLS]add[ARGS]{SUM}"),
]
STYLES = ["hermes", "llama3", "mistral", "mistral-v11"]


@pytest.mark.parametrize("vocabulary", [PLAIN, WITH_SPECIALS], ids=["spelled", "special"])
@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize(("style", "text"), TWO_CALLS)
def test_each_style_reads_its_published_format(style, text, choice, vocabulary):
    assert read(grammars.tools(TOOLS, style=style, choice=choice), text, vocabulary) == CALLS
    assert not grammars.tools(TOOLS, style=style, choice=choice, parallel=False).matches(text)


@pytest.mark.parametrize("style", STYLES)
def test_plain_text_is_allowed_only_without_a_required_call(style):
    text = "It is <b>sunny</b> {today} [really]."
    assert read(grammars.tools(TOOLS, style=style), text) == text
    assert read(grammars.tools(TOOLS, style=style, choice="none"), text) == text
    assert not grammars.tools(TOOLS, style=style, choice="required").matches(text)


@pytest.mark.parametrize(("style", "text"), TWO_CALLS)
def test_a_bad_call_cannot_pass_as_plain_text(style, text):
    grammar = grammars.tools(TOOLS, style=style)
    for bad in (text.replace("add", "sub"), text.replace('"b": 2', '"b": "2"'), text[:-1]):
        assert not grammar.matches(bad)
    assert not grammars.tools(TOOLS, style=style, choice="none").matches(text)


@pytest.mark.parametrize("style", STYLES)
def test_every_text_of_the_grammar_gives_valid_calls(style):
    grammar = grammars.tools(TOOLS, style=style, choice="required")
    for seed in range(30):
        calls = grammar.reader.value(*random_text(grammar, seed, WITH_SPECIALS))
        assert isinstance(calls, list)
        for made in calls:
            needed = {"weather": {"city"}, "add": {"a", "b"}}[made.name]
            assert needed <= made.arguments.keys()


@pytest.mark.parametrize("choice", ["add", {"type": "function", "function": {"name": "add"}}])
def test_a_named_choice_allows_only_that_tool(choice):
    grammar = grammars.tools(TOOLS, choice=choice)
    assert read(grammar, hermes("add", SUM)) == CALLS[1:]
    assert not grammar.matches(hermes("weather", OSLO))
    assert not grammar.matches("No.")


def test_text_may_come_before_calls_and_markers_within_arguments_are_text():
    text = "Let me look.\n" + hermes("weather", '{"city": "</tool_call><tool_call>"}')
    assert read(grammars.tools(TOOLS), text) == [
        ToolCall("weather", {"city": "</tool_call><tool_call>"})
    ]


def test_mistral_ids_are_kept():
    calls = read(grammars.tools(TOOLS, style="mistral"), TWO_CALLS[4][1])
    assert [made.id for made in calls] == ["a1B2c3D4e", None]


def test_calls_may_follow_reasoning():
    grammar = grammars.reasoning(grammars.tools(TOOLS))
    assert read(grammar, "<think>\nA sum.\n</think>\n\n" + hermes("add", SUM)) == CALLS[1:]
    assert grammar.reader.tools()[1] == ADD


def test_partial_calls_show_their_arguments_so_far():
    grammar = grammars.tools(TOOLS)
    assert partial(grammar, '<tool_call>\n{"name": "wea') is None
    text = hermes("add", SUM) + '<tool_call>{"name": "weather", "arguments": {"city": "Os'
    assert partial(grammar, text) == [
        {"name": "add", "arguments": {"a": 1, "b": 2}},
        {"name": "weather", "arguments": {"city": "Os"}},
    ]


def test_a_function_is_described_for_the_chat_template():
    spec = grammars.tools([weather]).reader.tools()[0]["function"]
    assert (spec["name"], spec["description"]) == ("weather", "Look up the forecast.")
    assert spec["parameters"]["required"] == ["city"]
    properties = spec["parameters"]["properties"]
    assert properties["city"] == {"type": "string", "description": "Its name, in English."}
    assert properties["unit"]["description"] == "The scale."


def test_other_kinds_of_tool():
    class Order(BaseModel):
        """Place an order."""

        item: str

    def search(key: str, words: "list[str]", limit: int = Field(5, le=9), *args, **kwargs):
        """:param words: What to find."""

    def ping():
        pass

    flat = {"name": "echo", "input_schema": {"properties": {"x": {"type": "null"}}}}
    tools = [Order, functools.partial(search, key="k"), ping, flat, {"name": "stop"}]
    grammar = grammars.tools(tools)
    given = {"Order": '{"item": "tea"}', "search": '{"words": []}', "ping": "{}"}
    given |= {"echo": '{"x": null}', "stop": "{}"}
    calls = read(grammar, "".join(hermes(*pair) for pair in given.items()))
    expected = [{"item": "tea"}, {"words": [], "limit": 5}, {}, {"x": None}, {}]
    assert [made.arguments for made in calls] == expected
    for name, arguments in [("ping", '{"a": 1}'), ("stop", '{"a": 1}'), ("echo", "1")]:
        assert not grammar.matches(hermes(name, arguments))
    words = grammar.reader.tools()[1]["function"]["parameters"]["properties"]["words"]
    assert words["description"] == "What to find."


def test_a_rejected_argument_raises_with_the_whole_text():
    def even(number):
        assert number % 2 == 0, "odd"
        return number

    def halve(number: Annotated[int, AfterValidator(even)]):
        pass

    text = hermes("halve", '{"number": 3}')
    with pytest.raises(OutputError, match=r"halve.*number.*odd") as caught:
        read(grammars.tools([halve]), text)
    assert caught.value.text == text


def test_grammars_of_even_local_functions_survive_pickling():
    def local(day: date, count: Annotated[int, Field(gt=0)] = 1):
        pass

    grammar = grammars.tools([local, ADD])
    twin = pickle.loads(pickle.dumps(grammar))
    assert (twin, hash(twin.reader)) == (grammar, hash(grammar.reader))
    text = hermes("local", '{"day": "2020-01-02"}')
    assert read(twin, text) == [ToolCall("local", {"day": date(2020, 1, 2)})]


def by_position(x, /):
    pass


@pytest.mark.parametrize(
    ("tools", "options", "error", "message"),
    [
        ([], {}, GrammarError, "no tools"),
        ([weather, weather], {}, GrammarError, "two tools"),
        ([lambda: 0], {}, GrammarError, "cannot name"),
        (["weather"], {}, GrammarError, "not a tool"),
        ([{"parameters": {}}], {}, GrammarError, "no name"),
        ([{"name": "f", "parameters": {"type": "array"}}], {}, GrammarError, "an object"),
        ([{"name": "f", "parameters": {"required": 1}}], {}, GrammarError, "tool f: #/required"),
        ([by_position], {}, GrammarError, "by name"),
        (TOOLS, {"style": "gpt"}, OptionError, "hermes"),
        (TOOLS, {"answer": grammars.reasoning(int)}, OptionError, "final answer alone"),
        (TOOLS, {"choice": "sub"}, OptionError, "weather, add"),
    ],
)
def test_bad_tools_are_refused(tools, options, error, message):
    with pytest.raises(error, match=message):
        grammars.tools(tools, **options)


def test_a_real_model_calls_a_tool(smol):
    grammar = grammars.tools([ADD], choice="required", parallel=False)
    calls = smol([{"role": "user", "content": "Add 2 and 3."}], grammar, temperature=0)
    assert [(made.name, list(made.arguments)) for made in calls] == [("add", ["a", "b"])]


def test_a_typed_dict_and_a_callable_object_are_tools():
    class Trip(TypedDict):
        day: date

    class Search:
        def __call__(self, query: str): ...

    grammar = grammars.tools([Trip, Search()], style="llama3")
    text = '{"name": "Trip", "parameters": {"day": "2024-05-06"}}'
    assert read(grammar, text) == [ToolCall("Trip", {"day": date(2024, 5, 6)})]
    text = '{"name": "Search", "parameters": {"query": "a"}}'
    assert read(grammar, text) == [ToolCall("Search", {"query": "a"})]


def test_a_root_model_is_no_tool():
    class Numbers(RootModel[list[int]]):
        pass

    with pytest.raises(GrammarError, match=r"tool Numbers: .*use a BaseModel"):
        grammars.tools([Numbers])


def test_arguments_come_in_any_order_unless_told_otherwise():
    text = hermes("add", '{"b": 2, "a": 1}')
    assert read(grammars.tools(TOOLS), text) == CALLS[1:]
    assert not grammars.tools(TOOLS, key_order="declared").matches(text)


@pytest.mark.parametrize(("style", "text"), TWO_CALLS)
def test_a_typed_answer_takes_the_place_of_plain_text(style, text):
    grammar = grammars.tools(TOOLS, style=style, answer=dict[str, date])
    assert read(grammar, text) == CALLS
    assert read(grammar, '{"name": "2024-05-06"}') == {"name": date(2024, 5, 6)}
    assert partial(grammar, '{"name": "2024-05-06", "' + "x" * 99) == {"name": "2024-05-06"}
    assert not grammar.matches("It is sunny.")
    assert not grammars.tools(TOOLS, style=style, answer=int, choice="required").matches("7")
    assert not grammars.tools(TOOLS, style=style, answer=int, choice="none").matches(text)


def test_a_model_with_aliases_is_made_from_its_arguments():
    class Move(BaseModel):
        """Moves a piece.

        Attributes:
            source: Where it stands.
        """

        source: str = Field(alias="from")
        to: Annotated[str, "Where it goes."]

    grammar = grammars.tools([Move])
    [made] = read(grammar, hermes("Move", '{"from": "a1", "to": "b2"}'))
    assert Move(**made.arguments).source == "a1"
    properties = grammar.reader.tools()[0]["function"]["parameters"]["properties"]
    helps = {key: schema["description"] for key, schema in properties.items()}
    assert helps == {"from": "Where it stands.", "to": "Where it goes."}


def test_help_comes_from_numpy_docstrings_and_from_annotated():
    def brew(
        leaves: int,
        water: int,
        heat: Annotated[int, Doc("In degrees.")],
        cup: Annotated[str, "Its colour."] = "",
    ):
        """Brews tea.

        Takes a while.

        Parameters
        ----------
        leaves, water : int
            In grams,
            roughly.

        Returns
        -------
        str
        """

    spec = grammars.tools([brew]).reader.tools()[0]["function"]
    assert spec["description"] == "Brews tea.\n\nTakes a while."
    helps = [schema["description"] for schema in spec["parameters"]["properties"].values()]
    assert helps == ["In grams, roughly.", "In grams, roughly.", "In degrees.", "Its colour."]
