"""Saved tasks, at their own route and as models to chat with."""

import json
from typing import Literal

import pydantic
import pytest

from formcast import Task, grammars
from formcast.server import limits
from formcast.server.served_task import ServedTask
from tests.remote.fake import Fails
from tests.scripted import chat
from tests.server.serving import Puppet, serving
from tests.tasks.helpers import blank, quote, record

CHAT = "chat/completions"
TEAMS = [("Refund my payment", "billing"), ("Where is my parcel?", "shipping")]
GUESTS = [(f"A table for {name} today", {"name": name}) for name in ("Ana", "Bo", "Cy", "Di")]
OWN_BUDGET = 12
BOOKING = "A table for Zoë today"


class Guest(pydantic.BaseModel):
    name: str | None


@pytest.fixture(scope="module")
def speller():
    return Puppet()


@pytest.fixture(scope="module")
def tasks(bytewise, speller):
    model = blank(bytewise)
    return {
        "teams": Task(model, Literal["billing", "shipping"], examples=TEAMS),
        "guests": Task(model, record(name=quote()), examples=GUESTS),
        "word": Task(speller.model, grammars.regex("[a-z]{1,30}!")),
    }


@pytest.fixture(scope="module")
def server(tasks):
    served = {
        name: ServedTask(task, OWN_BUDGET if name == "word" else None)
        for name, task in tasks.items()
    }
    with serving(tasks["teams"].model, served, api_key="sesame") as running:
        yield running


def test_each_text_gets_the_librarys_answer_or_an_error_of_its_own(server, tasks):
    done = tasks["guests"].run(BOOKING)
    good, empty = server.ok("tasks/guests", input=[BOOKING, " "])["results"]
    field = {"value": "Zoë", "confidence": done.fields["/name"].confidence, "span": [12, 15]}
    assert good == {"output": done.value, "confidence": done.confidence, "fields": {"/name": field}}
    assert list(empty) == ["error"]
    assert server.ok("tasks/guests", input=BOOKING) == {"results": [good]}


def test_a_task_is_a_model_that_answers_for_the_last_user_message(server):
    assert [model.id for model in server.sdk.models.list()] == ["teams", "guests", "word", "tiny"]
    assert server.sdk.models.retrieve("teams").id == "teams"
    earlier = [*chat(TEAMS[0][0]), {"role": "assistant", "content": "billing"}]
    reply = server.ok(CHAT, model="teams", messages=[*earlier, *chat(TEAMS[1][0])])
    [choice], [result] = reply["choices"], server.ok("tasks/teams", input=TEAMS[1][0])["results"]
    assert (reply["model"], choice["message"]["content"]) == ("teams", "shipping")
    assert (choice["confidence"], choice["fields"]) == (result["confidence"], result["fields"])


def test_the_sdk_parses_and_streams_a_tasks_answer(server):
    sdk, request = server.sdk, {"model": "guests", "messages": chat(BOOKING)}
    reply = sdk.chat.completions.parse(**request, response_format=Guest)
    assert reply.choices[0].message.parsed == Guest(name="Zoë")
    chunks = sdk.chat.completions.create(**request, stream=True)
    assert json.loads("".join(it.choices[0].delta.content for it in chunks)) == {"name": "Zoë"}
    with sdk.responses.stream(model="guests", input=BOOKING, text_format=Guest) as stream:
        assert stream.get_final_response().output_parsed == Guest(name="Zoë")
    label = {"enum": ["billing", "shipping"]}
    reply = server.ok(CHAT, model="teams", messages=chat(TEAMS[0][0]), json_schema=label)
    assert reply["choices"][0]["message"]["content"] == '"billing"'


@pytest.mark.parametrize(
    "fields",
    [
        {"json_schema": record(age={"type": "integer"})},
        {"regex": r"\d+"},
        {"n": 2},
        {"logprobs": True},
        {"stop": "a"},
        {"tool_choice": "required", "tools": [{"type": "function", "name": "f"}]},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_what_a_task_cannot_honour_is_refused(server, fields):
    error = server.refused(CHAT, model="guests", messages=chat(BOOKING), **fields)
    assert error["param"] == next(iter(fields))


def test_a_misspelt_name_never_reaches_the_bare_model(server):
    assert "'guests'" in server.refused(CHAT, 404, model="gests", messages=chat("Hi"))["message"]
    assert server.refused(CHAT, messages=chat("Hi"))["param"] == "model"
    assert "is a task" in server.refused("completions", model="teams", prompt="Hi")["message"]
    for name in "gests", "tiny":
        server.refused(f"tasks/{name}", 404, input="Hi")
    assert server.ok("completions", model="tiny", prompt="Hi", max_tokens=1)["model"] == "tiny"


def test_the_route_has_the_servers_key_limits_and_metrics(server):
    keyless = server.http.post("/v1/tasks/teams", json={}, headers={"Authorization": "Bearer x"})
    assert keyless.status_code == 401
    server.refused("tasks/teams", input=["a"] * (limits.MAX_TEXTS + 1))
    server.refused("tasks/teams", 413, input="a" * (limits.MAX_TASK_CHARACTERS + 1))
    assert server.metric("formcast_requests_total", route="/v1/tasks/{model}", status="413") == 1
    before = server.metric("formcast_tokens_total", kind="prompt")
    server.ok("tasks/teams", input="Hello")
    assert server.metric("formcast_tokens_total", kind="prompt") > before


def test_a_cut_answer_says_so(server, speller):
    speller.says = "abcdefghij!"
    [choice] = server.ok(CHAT, model="word", messages=chat("Hi"), max_tokens=4)["choices"]
    assert (choice["finish_reason"], "!" in choice["message"]["content"]) == ("length", False)


def test_a_request_cannot_raise_a_tasks_own_budget(server, speller):
    speller.says = "a" * (OWN_BUDGET + 5) + "!"
    [choice] = server.ok(CHAT, model="word", messages=chat("Hi"), max_tokens=40)["choices"]
    assert choice["finish_reason"] == "length"


def test_a_tasks_own_model_counts_for_the_servers_health(server, speller):
    speller.is_broken = True
    server.refused("tasks/word", 500, input="Hello")
    assert server.http.get("/health").status_code == 503
    speller.is_broken = False
    assert server.http.get("/health").status_code == 200


def test_a_task_on_a_remote_model_is_served_with_no_local_one(fake):
    task = ServedTask(Task(fake.model(), Literal["billing", "shipping"]))
    with serving(None, {"teams": task}) as server:
        fake.plays("shipping")
        assert [model.id for model in server.sdk.models.list()] == ["teams"]
        assert server.sdk.responses.create(model="teams", input="Late!").output_text == "shipping"
        server.refused("completions", 404, model="tiny", prompt="Hi")
        fake.plays(Fails(401, "no such key"))
        assert fake.url not in server.refused("tasks/teams", 502, input="Late!")["message"]
