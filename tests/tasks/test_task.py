import asyncio
import json
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field, model_validator

from formcast import Example, ModelError, OptionError, Quote, Task, grammars, models
from tests.backends.vision_models import picture, tiny_vision_model
from tests.scripted import watched
from tests.tasks.helpers import CHATML, answering, blank, erratic, quote, record, with_template


class Line(BaseModel):
    product: Quote
    count: int = Field(ge=1, le=9)


class Order(BaseModel):
    """An order by mail."""

    buyer: Quote | None = Field(description="who orders")
    urgent: bool
    tags: set[Literal["gift", "bulk"]]
    due: date
    lines: list[Line] = Field(max_length=2)


ORDER = Order(buyer="Ana", urgent=False, tags={"gift"}, due=date(2031, 5, 4), lines=[])


@pytest.fixture(scope="module")
def chatty(bytewise):
    return with_template(bytewise, CHATML)


@pytest.mark.parametrize("tokenizer", ["bytewise", "chatty"])
@pytest.mark.parametrize("examples", [[], [("From Ana", ORDER)]])
def test_a_nested_type_gives_a_valid_value_and_its_fields(request, tokenizer, examples):
    task = Task(erratic(request.getfixturevalue(tokenizer)), Order, examples=examples)
    done = task.run("Two lamps for Bo")
    assert done.value == Order.model_validate_json(done.text)
    assert done.fields["/due"].value == done.value.due.isoformat()
    assert done.fields["/urgent"].value is done.value.urgent
    assert all(0 <= done.confidence <= field.confidence <= 1 for field in done.fields.values())
    assert done.usage.prompt_tokens > 0
    assert pickle.loads(pickle.dumps(done.fields)) == done.fields


@pytest.mark.parametrize("tokenizer", ["bytewise", "chatty"])
def test_the_prompt_has_the_type_the_instructions_and_the_nearest_examples(request, tokenizer):
    field = {"description": "who orders"}
    examples = [(f"filler number {n}", {"buyer": None}) for n in range(300)]
    examples[150] = ("Zanele wants lamps", {"buyer": "Zanele"})
    model = blank(request.getfixturevalue(tokenizer))
    task = Task(model, record("An order.", buyer=field), "Be exact.", examples)
    prompt = task.prompt("Bo wants lamps")
    for piece in ("An order.", "who orders", "Be exact.", "Zanele wants lamps", "Bo wants lamps"):
        assert piece in prompt
    assert prompt.count("filler") < 5


@pytest.mark.parametrize("kind", [bool, Literal["a", "b"], int, record(a=quote())])
def test_a_control_token_in_the_text_stays_text(bytewise, kind):
    def next_logits(tokens):
        assert bytewise.pad_token_id not in tokens[1:]
        return np.zeros(len(bytewise))

    model = models.from_function(next_logits, bytewise, context_length=4000)
    assert Task(model, kind, "Mind <pad>.", max_tokens=30).run("a <pad> b").error is None


def test_a_field_is_as_sure_as_its_least_sure_token(bytewise):
    answers = {'{"a": 12, "b": "x"}': 0.6, '{"a": 125, "b": "x"}': 0.4}
    schema = record(a={"type": "integer"}, b={"type": "string"})
    done = Task(answering(bytewise, lambda _: answers), schema).run("12 x")
    assert done.fields["/a"].confidence == pytest.approx(0.6, abs=0.01)
    assert done.fields["/b"].confidence == pytest.approx(1, abs=0.01)
    assert done.confidence == pytest.approx(0.6, abs=0.01)
    assert done.tokens is None


def test_a_value_that_the_text_lacks_is_less_sure(bytewise):
    task = Task(answering(bytewise, lambda _: {"1200": 1}), int)
    given, invented = task.run(["1,200 sheep", "some sheep"])
    assert invented.confidence < 0.6 < given.confidence


@pytest.mark.parametrize("count", [3, 10])
def test_an_example_that_is_answered_while_learning_is_not_in_its_own_prompt(bytewise, count):
    prompts = set()

    def next_logits(tokens):
        prompts.add(bytewise.decode(tokens))
        return np.zeros(len(bytewise))

    model = models.from_function(next_logits, bytewise, context_length=4000)
    Task(model, grammars.regex("[ab]"), examples=[(f"n{n}", "a") for n in range(count)]).fit()
    shown = [re.findall(r"Text: (n\d)", prompt) for prompt in prompts]
    assert len({texts[-1] for texts in shown if len(texts) > 1}) == count
    assert all(len(set(texts)) == len(texts) for texts in shown)


def test_examples_humble_a_model_that_is_sure_and_often_wrong(bytewise):
    examples = [(f"half of {2 * n}", 7 if n % 4 == 0 else n) for n in range(10, 34)]
    task = Task(answering(bytewise, lambda _: {"7": 0.9, "8": 0.1}), int, examples=examples)
    assert task.run("half of 44").confidence == pytest.approx(0.25, abs=0.1)


@pytest.mark.parametrize(
    ("kind", "answer", "value"),
    [
        (grammars.regex("[A-Z]{2}"), "AB", "AB"),
        (date, '"2031-05-04"', date(2031, 5, 4)),
        (tuple[int, str], '[1, "a"]', (1, "a")),
        (dict[str, int], '{"a/b": 1}', {"a/b": 1}),
        (grammars.reasoning(Literal["a", "b"]), "<think>hm</think>b", "b"),
        (grammars.reasoning(list[int]), "<think>hm</think>[5]", [5]),
    ],
)
def test_any_output_type_will_do(bytewise, kind, answer, value):
    done = Task(answering(bytewise, lambda _: {answer: 1}), kind, examples=[("x", value)]).run("y")
    assert done.value == value
    assert done.fields


def test_a_record_that_breaks_a_rule_between_its_fields_is_generated(bytewise):
    both, only_a = {"a": True, "b": True}, {"a": True, "b": False}

    def answers(text):
        """Yes to each field's own question, which follows the text."""
        if "Question:" in text:
            return {"yes": 0.99, "no": 0.01} if text.startswith("both") else {"yes": 0.5, "no": 0.5}
        return {json.dumps(both): 0.7, json.dumps(only_a): 0.3}

    model = answering(bytewise, answers)
    schema = record(a={"type": "boolean"}, b={"type": "boolean"})
    classified = Task(model, schema).run("both")
    assert (classified.value, classified.usage.output_tokens) == (both, 0)

    rule = {"not": {"properties": {"a": {"const": True}, "b": {"const": True}}}}
    generated = Task(model, schema | rule).run("both")
    assert generated.value == only_a
    assert generated.usage.output_tokens > 0


def test_validators_have_the_last_word(bytewise):
    class Pair(BaseModel):
        a: bool
        b: bool

        @model_validator(mode="after")
        def differ(self):
            assert self.a != self.b
            return self

    assert isinstance(Task(blank(bytewise), Pair, retries=20, seed=0)("text"), Pair)


@pytest.mark.filterwarnings("ignore::formcast.BudgetWarning")
def test_a_found_quote_is_cut_to_the_budget_only_on_request(bytewise):
    text = "a rather long run of words"
    model = answering(bytewise, lambda _: {text: 1}, "a:")
    task = Task(model, record(a=quote()), max_tokens=14)
    assert task(text) == {"a": text}
    assert len(task.run(text, on_limit="close").token_ids) <= 14


@pytest.mark.parametrize(
    ("kind", "example", "message"),
    [
        (Line, ("2 lamps", {"product": "lamps", "count": "two"}), "does not fit.*count"),
        (Line, ("2 lamps", Line(product="desks", count=2)), "'desks' at /product is not in"),
        (Line, ("2 lamps", {"count": 2}), 'lacks the key "product"'),
        (Line, ("2 lamps", object()), "cannot be written as JSON"),
        (Literal["a"], ("text", "b"), "'b' is no option"),
        (grammars.regex("a+"), ("text", "ab"), "does not fit"),
        (int, "text", "give a pair"),
        (int, (5, 5), "is of type int"),
    ],
)
def test_a_bad_example_is_refused_by_its_place(bytewise, kind, example, message):
    with pytest.raises(OptionError, match=f"example 0.*{message}"):
        Task(blank(bytewise), kind, examples=[example])


def test_an_example_may_have_its_keys_in_any_order_and_quote_within_a_word(bytewise):
    task = Task(blank(bytewise), Line, examples=[("2 lamps", {"count": 2, "product": "lamp"})])
    assert '{"product": "lamp", "count": 2}' in task.prompt("text")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ([{"role": "user", "content": "hi"}], {}, "use a Generator"),
        (None, {}, "NoneType"),
        ("text", {"max_token": 5}, "did you mean max_tokens"),
        ("text", {"beams": 2, "samples": 2}, "leave out samples"),
    ],
)
def test_a_bad_call_is_refused(bytewise, text, options, message):
    with pytest.raises(OptionError, match=message):
        Task(blank(bytewise), int)(text, **options)


@pytest.mark.parametrize("kind", [bool, Literal[1, 2] | Literal["x"], record(a=quote())])
def test_a_text_that_cannot_be_read_fails_alone(bytewise, kind):
    done = Task(blank(bytewise), kind).run(["one", "lone \ud800", "two"])
    assert [it.error is None for it in done] == [True, False, True]


def test_an_answer_does_not_depend_on_its_batch_or_thread(bytewise):
    task, texts = Task(erratic(bytewise), Order), ["lamps for Bo", "a desk", "Ana: two chairs"]
    with ThreadPoolExecutor(3) as pool:
        alone = list(pool.map(task.run, texts))
    for one, other in zip(alone, task.run(texts), strict=True):
        assert one.text == other.text
        assert one.confidence == pytest.approx(other.confidence)
    assert task([]) == []


def test_a_task_is_greedy_unless_it_is_told_to_sample(bytewise):
    task = Task(answering(bytewise, lambda _: {"1": 0.6, "2": 0.4}), int)
    assert task("text", samples=8) == [1] * 8
    drawn = task(["text"], samples=16, temperature=1, seed=0)
    assert set(drawn[0]) == {1, 2}
    assert drawn == task(["text"], samples=16, temperature=1, seed=0)


def test_what_the_prompts_share_is_read_once(bytewise):
    model = watched(blank(bytewise))
    task = Task(model, Literal["a", "b"])
    task("first")
    before = model.backend.tokens
    task([f"text {n}" for n in range(10)])
    assert model.backend.tokens - before < len(task.prompt("text 0"))


def test_cancelling_a_task_while_it_learns_leaves_it_usable(bytewise):
    reached, go_on = threading.Event(), threading.Event()

    def next_logits(tokens):
        reached.set()
        go_on.wait()
        return np.zeros(len(bytewise))

    model = models.from_function(next_logits, bytewise, context_length=4000)
    task = Task(model, Literal["cat", "dog"])

    async def main():
        running = asyncio.ensure_future(task.arun("a dog"))
        await asyncio.to_thread(reached.wait)
        running.cancel()
        await asyncio.sleep(0)
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await running
        return await task.arun("a dog")

    assert asyncio.run(main()).value == "dog"


def test_an_image_stands_in_the_place_of_a_text(bytewise):
    weights, processor = tiny_vision_model("llava")
    model = models.transformers(weights, tokenizer=processor)
    choose = Task(model, Literal["cat", "dog"], examples=[(picture(0), "cat")])
    first, second = choose.probabilities([picture(1), picture(2)])
    assert first != second
    assert choose((picture(1), "which?")) in first
    done = Task(model, record(pet={"enum": ["cat", "dog"]}), max_tokens=24).run(picture(1))
    assert json.loads(done.text)["pet"] == done.fields["/pet"].value
    with pytest.raises(ModelError, match="image"):
        Task(blank(bytewise), int)(picture(1))


@pytest.mark.filterwarnings("ignore::formcast.BudgetWarning")
def test_an_encoder_decoder_model_will_do(bytewise):
    import transformers

    transformers.set_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    ends = {"eos_token_id": bytewise.eos_token_id, "decoder_start_token_id": bytewise.pad_token_id}
    config = transformers.T5Config(vocab_size=len(bytewise), **sizes, **ends)
    model = models.transformers(
        transformers.T5ForConditionalGeneration(config).eval(), tokenizer=bytewise
    )
    schema = record(who=quote(), late={"type": "boolean"}, count={"enum": [1]})
    examples = [("Ana came", {"who": "Ana", "late": False, "count": 1})]
    done = Task(model, schema, examples=examples, max_tokens=60).run("Bo")
    assert done.value["who"] in ("Bo", None)
    assert list(done.fields) == ["/who", "/late", "/count"]


@pytest.mark.extras
def test_a_real_model_on_llama_cpp_routes_and_quotes():
    from tests.backends.contract import files

    model = models.llamacpp(files.smol_gguf())
    route = Task(model, grammars.choice({"billing": "charges and refunds", "shipping": "parcels"}))
    assert route(["I was charged twice", "My box never came"]) == ["billing", "shipping"]
    schema = record("A request to book a table.", name=quote("the guest's name"))
    book = Task(model, schema, examples=[("Two, for Ana", {"name": "Ana"})])
    assert book("Put Okafor down for four") == {"name": "Okafor"}


@pytest.mark.parametrize("kind", [Literal["a", "b"], list[int], str])
def test_an_empty_text_fails_alone(bytewise, kind):
    task = Task(answering(bytewise, lambda _: {"[]": 1}), kind)
    empty, other = task.run([" \n", "words"])
    assert "is empty" in str(empty.error)
    assert other.error is None


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (("", {"a": None}), "is empty"),
        (("bad \ud800", {"a": None}), "lone surrogate at character 4"),
        (Example("to Ana", {"a": "Ana"}, {"/a": (0, 2)}), "holds 'to', not the quote"),
        (Example("to Ana", {"a": "Ana"}, {"/a": (3, 9)}), "within the text's 6 characters"),
        (Example("to Ana", {"a": "Ana"}, {"/b": (3, 6)}), "for no value"),
    ],
)
def test_an_example_that_cannot_be_read_is_named_at_once(bytewise, example, message):
    with pytest.raises(OptionError, match=f"example 1.*{message}"):
        Task(blank(bytewise), record(a=quote()), examples=[("fine", {"a": None}), example])


def test_an_example_that_is_too_long_to_show_leaves_the_others_in_the_prompt(bytewise):
    examples = [("first", 1), ("long " * 900, 2), ("last", 3)]
    prompt = Task(blank(bytewise), int, examples=examples, max_tokens=3).prompt("hi")
    assert "first" in prompt
    assert "last" in prompt


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"state": "Paid", "cost": 4}, r'example 0: .* /state .*"paid"'),
        ({"state": "paid"}, r"example 0: .*cost"),
    ],
)
def test_a_bad_example_names_its_field(bytewise, answer, message):
    schema = record(state={"enum": ["paid", "open"]}, cost={"type": "number"})
    with pytest.raises(OptionError, match=message):
        Task(blank(bytewise), schema, examples=[("paid 4", answer)])


def test_a_document_given_as_a_path_is_pointed_to_read_document(bytewise, tmp_path):
    (path := tmp_path / "bill.pdf").write_bytes(b"%PDF-1.4")
    with pytest.raises(OptionError, match="read_document"):
        Task(blank(bytewise), int)(path)


def test_evaluating_on_a_text_that_was_learned_from_warns(bytewise):
    task = Task(blank(bytewise), bool, examples=[("yes", True), ("no", False)])
    with pytest.warns(UserWarning, match="1 of these 2 texts"):
        task.evaluate([("yes", True), ("sure", True)])
