"""Tasks on a model behind a server."""

import json
import re
import zipfile
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from formcast import OptionError, OutputError, Quote, ServerError, Task, ToolCall, grammars, models
from tests.remote.fake import Fails, Says, calls, fake_server, last_message
from tests.remote.test_checking import weather

TEXT = "On 7 May 2025, Ana Ito paid 7,25 EUR."
TOPIC = Literal["fruit", "tool"]
THINGS = [
    (f"{size} {thing}", topic)
    for thing, topic in (("apple", "fruit"), ("hammer", "tool"))
    for size in range(20)
]


class Payment(BaseModel):
    name: Quote
    day: date
    total: float


class Coded(BaseModel):
    code: Annotated[str, grammars.regex("[A-Z]{3}")] = Field(description="The airport")


def payment(name="Ana Ito", total=7.25, **settings):
    return Says(json.dumps({"total": total, "name": name, "day": "2025-05-07"}), **settings)


def topic(body, **settings):
    return Says("fruit" if "apple" in last_message(body) else "tool", **settings)


@pytest.mark.parametrize("reply", [payment(), payment("ana ito"), payment(total=725)])
def test_values_are_held_to_the_text_with_their_spans(fake, reply):
    fake.plays(reply)
    done = Task(fake.model(), Payment).run(TEXT)
    assert done.value == Payment(name="Ana Ito", day=date(2025, 5, 7), total=7.25)
    spelled = {pointer: TEXT[slice(*field.span)] for pointer, field in done.fields.items()}
    assert spelled == {"/name": "Ana Ito", "/day": "7 May 2025", "/total": "7,25"}
    assert len(fake.requests) == 1


@pytest.mark.parametrize("reply", [payment("Bo Lund"), Says("No idea."), Says('{"name": "Ana"}')])
def test_a_reply_that_stays_invalid_fails_its_own_text(fake, reply):
    fake.plays(lambda body: payment() if "Again" in json.dumps(body) else reply)
    bad, good = Task(fake.model(), Payment).run([TEXT, f"Again: {TEXT}"])
    assert isinstance(bad.error, OutputError)
    assert good.value.name == "Ana Ito"


@pytest.mark.parametrize("name", ["Ana Ito", "ana Ito"])
def test_confidence_follows_the_servers_log_probabilities(fake, name):
    fake.plays(payment(name, chances={"Ito": 0.5, "25": 0.8}))
    done = Task(fake.model(), Payment).run(TEXT)
    sure = {pointer: field.confidence for pointer, field in done.fields.items()}
    assert sure == pytest.approx({"/name": 0.5, "/total": 0.8, "/day": 1})
    assert done.confidence == pytest.approx(0.4)


def test_a_wrapper_around_the_answer_does_not_count_in_its_confidence(fake):
    fake.plays(Says('{"value": "tool"}', chances={"value": 0.01, "tool": 0.6}))
    assert Task(fake.model(), TOPIC).run("a saw").confidence == pytest.approx(0.6)


def test_a_choice_with_no_examples_is_shown_how_other_texts_were_labelled(fake):
    fake.plays("tool")
    Task(fake.model(), TOPIC, "What is it?").run("a saw")
    _, *turns, asked = (message["content"] for message in fake.requests[0]["messages"])
    assert asked == "What is it?\nAnswer with one of: fruit, tool\nText: a saw"
    assert len(turns) == 6
    assert all(label in shown for shown, label in zip(turns[::2], turns[1::2], strict=True))


def test_without_log_probabilities_there_is_no_confidence(fake):
    fake.plays(topic)
    task = Task(fake.model(), TOPIC, examples=THINGS)
    done = task.run("an apple")
    assert (done.value, done.confidence, done.fields[""].confidence) == ("fruit", None, None)
    report = task.evaluate([("an apple", "fruit"), ("a saw", "fruit")])
    assert (report.whole, report.threshold(0.1)) == (0.5, None)
    assert "sure" not in str(report)


def test_fit_makes_few_calls_and_a_text_is_shown_its_nearest_examples(fake):
    fake.plays(lambda body: topic(body, chances={"fruit": 0.6}))
    task = Task(fake.model(), TOPIC, examples=THINGS).fit()
    assert len(fake.requests) == 24
    assert task.run("12 apple").confidence > 0.6
    shown = [it["content"] for it in fake.requests[-1]["messages"] if it["role"] == "user"]
    assert len(shown) == 4
    assert all("apple" in text for text in shown)
    assert "a red apple" in task.prompt("a red apple")


@pytest.mark.parametrize(
    ("output_type", "reply", "value", "shown"),
    [
        (None, "Fine.", "Fine.", "Oslo"),
        (re.compile("[A-Z]{3}"), "OSL", "OSL", "[A-Z]{3}"),
        (grammars.reasoning(int), "<think>Hm.</think>4", 4, "JSON"),
        (list[Quote], '{"value": ["Oslo"]}', ["Oslo"], "JSON"),
        (
            grammars.tools([weather]),
            calls(("weather", '{"city": "Oslo"}')),
            [ToolCall("weather", {"city": "Oslo"})],
            "The forecast",
        ),
    ],
)
def test_every_kind_of_type(fake, output_type, reply, value, shown):
    fake.plays(reply)
    task = Task(fake.model(), output_type, examples=[("Oslo or Rome", value)])
    assert task("Oslo, 4 days") == value
    assert shown in json.dumps(fake.requests[-1])
    assert task.evaluate([("Oslo, 4 days", value)]).whole == 1


def test_a_text_longer_than_the_servers_context_is_read_in_parts(fake):
    fake.cards[0]["max_model_len"] = 1000
    fake.plays(lambda body: json.dumps(re.findall("Ana|Bo", last_message(body))))
    assert Task(fake.model(), list[Quote])(f"Ana came. {'So it went. ' * 400} Bo left.") == [
        "Ana",
        "Bo",
    ]
    assert len(fake.requests) > 1


def test_an_outage_fails_no_text_and_what_needs_logits_is_refused(fake):
    fake.plays(Fails(503))
    task = Task(fake.model(), TOPIC)
    with pytest.raises(ServerError):
        task.run(["a", "b"])
    with pytest.raises(OptionError, match="logits"):
        task.probabilities("a")
    with pytest.raises(OptionError, match="beams"):
        task.run(["a"], beams=2)


def test_a_task_file_has_no_key_and_its_address_is_not_called_unasked(fake, tmp_path):
    fake.plays(lambda body: topic(body, chances={"fruit": 0.6}))
    task = Task(fake.model(api_key="sk-secret"), TOPIC, examples=THINGS)
    task.save(path := tmp_path / "topic.task")
    expected = task.run("an apple").confidence
    with zipfile.ZipFile(path) as archive:
        assert not any(b"sk-secret" in archive.read(name) for name in archive.namelist())

    fake.headers.clear()
    with pytest.raises(OptionError, match=f"{fake.url}.*unless you name it"):
        Task.load(path)
    with fake_server() as other:
        other.plays(lambda body: topic(body, chances={"fruit": 0.6}))
        assert Task.load(path, base_url=other.url).run("an apple").confidence == expected
        assert [request["model"] for request in other.requests] == ["tiny"]
        other.cards = [{"id": "large"}]
        with pytest.warns(UserWarning, match="another model"):
            Task.load(path, model=models.remote(other.url))
    assert not fake.headers


def test_a_stored_type_is_checked_as_strictly_as_the_original(fake, tmp_path):
    Task(fake.model(), Coded).save(path := tmp_path / "coded.task")
    Task.load(path, base_url=fake.url).save(path)
    fake.plays('{"code": "oslo"}', '{"code": "OSL"}')
    assert Task.load(path, base_url=fake.url)("Oslo") == {"code": "OSL"}
