"""Networks and servers that fail, and keys that must not leak."""

import asyncio
import logging
import pickle
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from formcast import (
    BudgetError,
    ContextLengthError,
    Generator,
    ModelError,
    OptionError,
    OutputError,
    ServerError,
    models,
)
from formcast.remote import connection
from formcast.remote.address import Address
from tests.remote.fake import Fails, Garbles, HangsUp, Says, Stalls, fake_server, last_message

KEY = "sk-very-secret"
GLITCHES = [
    Fails(429),
    Fails(500),
    Fails(502),
    Fails(503),
    HangsUp(),
    Garbles(b"<html>Bad gateway</html>"),
    Garbles(b'{"choices": []}'),
    Garbles(b'{"choices": [{"message": 3}]}'),
    Garbles(b'{"error": {"message": "overloaded"}}'),
    Says("12", breaks_off=True),
    Says("12", finish="abort"),
]
BAD_REPLIES = [
    (Says("12", finish="length"), BudgetError, "cut at the server's own limit"),
    (Says("12", finish="insufficient_system_resource"), BudgetError, "insufficient_system"),
    (Says(extra={"refusal": "I must not."}), OutputError, "refuses to answer: I must not"),
    (Says("12", finish="content_filter"), OutputError, "content filter"),
    (Says(" \n"), OutputError, "empty"),
    (Says(None), OutputError, "empty"),
    (Says("<think>Hm"), OutputError, "empty"),
]


def test_a_server_that_breaks_in_every_way_costs_no_row(fake):
    faults = [*GLITCHES, *(reply for reply, _, _ in BAD_REPLIES), Stalls()]
    waiting = dict(enumerate(faults))

    def reply(body):
        row = int(body["messages"][0]["content"].split()[0])
        return waiting.pop(row, None) or str(row)

    fake.plays(reply)
    rows = range(len(faults))
    assert fake.model(timeout=2)(list(map(str, rows)), int) == list(rows)
    assert not waiting


@pytest.mark.parametrize("glitch", [*GLITCHES, Fails(400), Fails(401), Fails(402), Fails(404)])
def test_a_server_that_keeps_failing_ends_the_batch_and_fails_no_row(fake, glitch):
    fake.plays(glitch)
    with pytest.raises(ServerError, match=fake.url):
        Generator(fake.model(), int).run(["a", "b"])
    assert len(fake.requests) <= 4 * connection.TRIES


def test_a_server_that_is_down(fake):
    with fake_server() as gone:
        model = gone.model()
    with pytest.raises(ServerError, match="Check that it is running"):
        Generator(model).run(["a", "b"])


def test_a_server_that_never_answers(fake):
    fake.plays(Stalls())
    with pytest.raises(ServerError, match="Raise timeout"):
        fake.model(timeout=0.3)("x")


@pytest.mark.parametrize("status", [400, 403, 500])
def test_a_prompt_that_a_working_server_refuses_fails_alone(fake, status):
    fake.plays(lambda body: Fails(status, "odd") if "poison" in last_message(body) else "1")
    bad, good = Generator(fake.model(), int).run(["poison", "bread"])
    assert type(bad.error) is ModelError
    assert "odd" in str(bad.error)
    assert good.value == 1


def test_a_server_that_recovers_just_in_time_blames_no_prompt(fake):
    fake.plays(*[Fails(500)] * (connection.TRIES + 1), "Hello")
    assert fake.model()("x") == "Hello"


@pytest.mark.parametrize(("reply", "kind", "message"), BAD_REPLIES)
@pytest.mark.parametrize("output_type", [None, int])
def test_cut_refused_and_empty_replies_are_errors(fake, reply, kind, message, output_type):
    fake.plays(reply)
    with pytest.raises(kind, match=message):
        fake.model()("x", output_type)


def test_at_max_tokens_free_text_just_ends_and_a_typed_output_fails_at_once(fake):
    fake.plays(Says("12", finish="length"))
    assert Generator(fake.model()).run("x", max_tokens=1).finish_reason == "length"
    with pytest.raises(BudgetError, match="Raise max_tokens"):
        fake.model()("x", int, max_tokens=1)
    assert len(fake.requests) == 2


@pytest.mark.parametrize("prompt", ["word " * 3000, "漢字" * 4000], ids=["words", "ideographs"])
def test_a_prompt_that_the_server_shortened_or_refused_is_too_long(fake, prompt):
    for reply in Says("1", usage={"prompt_tokens": 2048}), Fails(400, "over the context length"):
        fake.plays(reply)
        with pytest.raises(ContextLengthError):
            fake.model(api_key="x")(prompt, int)
        assert len(fake.requests) == 1


def test_a_stream_is_sent_again_only_if_it_has_shown_nothing(fake):
    fake.plays(Fails(503), Says("", breaks_off=True), "a b", Says("a b", breaks_off=True))
    assert "".join(map(str, fake.model().stream("x"))) == "a b"
    with pytest.raises(ServerError, match="broke off"):
        list(fake.model().stream("x"))
    assert len(fake.requests) == 4


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(fake, as_date):
    due = int(time.time()) + 2 if as_date else time.time() + 0.5
    asked = formatdate(due, usegmt=True) if as_date else "0.5"
    fake.plays(Fails(429, headers={"Retry-After": asked}), lambda body: repr(time.time()))
    assert float(fake.model()("x")) >= due - 0.01


def test_retry_after_holds_for_the_other_requests_too(fake, caplog):
    caplog.set_level(logging.INFO, "formcast")
    model, due = fake.model(), time.time() + 0.5
    fake.plays(Fails(429, headers={"Retry-After": "0.5"}), lambda body: repr(time.time()))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(model, "x")
        while "trying again" not in caplog.text and not first.done():
            time.sleep(0.001)
        assert float(model("y")) >= due - 0.01


def test_a_wait_of_hours_is_an_outage(fake):
    fake.plays(Fails(429, headers={"Retry-After": "7200"}))
    with pytest.raises(ServerError, match="7,200 s"):
        fake.model()("x")
    assert len(fake.requests) == 1


def test_concurrency_is_reached_and_bounded_across_threads(fake):
    meeting, running, counts = threading.Barrier(3), [], []

    def reply(body):
        running.append(body)
        counts.append(len(running))
        meeting.wait(30)
        running.pop()
        return "ok"

    fake.plays(reply)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(fake.model(concurrency=3), [["x"] * 9] * 2)) == [["ok"] * 9] * 2
    assert max(counts) == 3


def test_cancelling_closes_the_connection(fake):
    fake.plays(stall := Stalls(), "Hello")
    model = fake.model(concurrency=1)

    async def cancel():
        task = asyncio.create_task(Generator(model).arun("x"))
        await asyncio.to_thread(stall.reached.wait, 30)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())
    assert stall.left.wait(30)
    assert model("x") == "Hello"


@pytest.mark.parametrize("status", [400, 401, 500, 503])
def test_the_key_is_in_no_error_log_repr_or_pickle(fake, caplog, status):
    caplog.set_level(logging.DEBUG)
    model = fake.model(api_key=f"{KEY}\n")
    fake.plays(Fails(status, f"bad token {KEY}"))
    with pytest.raises(ServerError) as raised:
        model("x")
    assert {it["Authorization"] for it in fake.headers} == {f"Bearer {KEY}"}
    shown = [*traceback.format_exception(raised.value), caplog.text, model, model.origin]
    assert KEY not in repr([*shown, Generator(model), vars(model), pickle.dumps(model)])
    fake.plays("Hello")
    assert pickle.loads(pickle.dumps(model))("x") == "Hello"
    assert "Authorization" not in fake.headers[-1]


def test_a_model_that_is_to_send_no_key_sends_none_after_pickling(fake, monkeypatch):
    monkeypatch.setenv("FORMCAST_REMOTE_KEY", KEY)
    assert pickle.loads(pickle.dumps(fake.model(api_key="")))("x") == "Hello"
    assert not any("Authorization" in it for it in fake.headers)


def test_a_redirect_is_not_followed(fake):
    with fake_server() as other:
        fake.plays(Fails(307, headers={"Location": f"{other.url}/chat/completions"}))
        with pytest.raises(ServerError, match=other.url):
            fake.model(api_key=KEY)("x")
        assert not other.headers


def test_loopback_takes_no_proxy_from_the_environment(fake, monkeypatch):
    with fake_server() as proxy:
        for name in "http_proxy", "HTTP_PROXY", "ALL_PROXY":
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        assert fake.model(api_key=KEY)("x") == "Hello"
        assert not proxy.headers


@pytest.mark.parametrize(
    ("url", "gets_key"),
    [
        ("https://api.openai.com/v1", True),
        ("https://API.openai.com", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
        ("https://example.test/api.openai.com", False),
        ("http://127.0.0.1:8000/v1", False),
    ],
)
def test_openais_key_is_for_its_own_address_alone(monkeypatch, url, gets_key):
    """An `Address` only reads a URL. Nothing is sent."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("FORMCAST_REMOTE_KEY", raising=False)
    assert Address(url).has_key == gets_key
    monkeypatch.setenv("FORMCAST_REMOTE_KEY", "ours")
    assert Address(url).headers() == {"Authorization": "Bearer ours"}
    assert not Address(url, "").has_key


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": f"http://me:{KEY}@127.0.0.1:1/v1"},
        {"base_url": f"http://127.0.0.1:1/v1?key={KEY}"},
        {"base_url": KEY},
        {"base_url": "http://127.0.0.1:port/v1"},
        {"api_key": f"{KEY}\nmore"},
        {"api_key": KEY.encode()},
        {"concurrency": 0},
        {"timeout": -1},
    ],
)
def test_bad_settings_are_refused_and_not_repeated(fake, settings):
    with pytest.raises(OptionError) as raised:
        models.remote(**{"base_url": fake.url, "name": "tiny"} | settings)
    assert KEY not in str(raised.value)
