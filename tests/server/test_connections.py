"""Requests beside each other, clients that leave, and the operator's settings."""

import asyncio
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import httpx
import openai
import pytest

from formcast.server import health, limits
from tests.scripted import chat
from tests.server.serving import CITY, OSLO, serving, wait_until

CHAT = "chat/completions"
KEY = "open-sesame"


@pytest.fixture(scope="module")
def shared_guarded(shared_puppet):
    settings = {"api_key": KEY, "any_name": False, "max_requests": 2, "max_tokens": 30}
    with serving(shared_puppet.model, **settings, show_type=False) as served:
        yield served


@pytest.fixture
def guarded(shared_guarded, puppet):
    """A server with none of the default settings."""
    return shared_guarded


@contextmanager
def sending(server, data, length=None):
    """A connection that has sent a request, and is closed at the end of the block."""
    head = f"POST /v1/{CHAT} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {KEY}\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), 60) as connection:
        connection.sendall(f"{head}Content-Length: {length or len(data)}\r\n\r\n{data}".encode())
        yield connection


def rows(puppet):
    stats = puppet.model.stats()
    return stats.running + stats.waiting


def test_requests_share_forward_passes_and_get_their_own_answers(server, puppet):
    def text(seed):
        body = server.ok(CHAT, messages=chat(f"No. {seed}"), regex="[a-z]{30}", seed=seed)
        return body["choices"][0]["message"]["content"]

    alone = [text(seed) for seed in range(8)]
    before, puppet.pause = puppet.model.stats().forward_passes, 0.002
    puppet.going.clear()
    with ThreadPoolExecutor(8) as pool:
        together = pool.map(text, range(8))
        wait_until(lambda: server.metric("formcast_open_requests") == 8)
        puppet.going.set()
        assert list(together) == alone
    assert puppet.model.stats().forward_passes - before < 8 * 30 / 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_rows(server, puppet, stream):
    puppet.says, puppet.pause = None, 0.005
    left = server.metric("formcast_requests_total", status="499")
    before = puppet.model.stats().forward_passes
    with sending(server, json.dumps({"messages": chat("Go on."), "n": 3, "stream": stream})):
        wait_until(lambda: rows(puppet) == 3)
    wait_until(lambda: rows(puppet) == 0)
    assert puppet.model.stats().forward_passes - before < 1000
    wait_until(lambda: server.metric("formcast_requests_total", status="499") == left + 1)
    assert server.metric("formcast_open_requests") == 0


def test_a_client_that_stops_sending_loses_its_place(server, monkeypatch):
    monkeypatch.setattr(limits, "CLIENT_SECONDS", 0.2)
    with sending(server, "{", length=99) as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_a_client_that_stops_reading_loses_its_place(server, puppet, monkeypatch):
    monkeypatch.setattr(limits, "CLIENT_SECONDS", 0.2)
    puppet.says = None
    request = {"messages": chat("Go on."), "n": 8, "logprobs": True, "top_logprobs": 20}
    left = server.metric("formcast_requests_total", status="499")
    with sending(server, json.dumps(request | {"stream": True})):
        wait_until(lambda: server.metric("formcast_requests_total", status="499") == left + 1)
        wait_until(lambda: rows(puppet) == 0)


def test_a_large_body_is_refused_unread_or_as_it_grows(server):
    with sending(server, "{", length=limits.MAX_BODY_BYTES + 1) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    megabytes = (bytes(1 << 20) for _ in range((limits.MAX_BODY_BYTES >> 20) + 1))
    assert server.http.post(f"/v1/{CHAT}", content=megabytes).status_code == 413


def test_a_burst_from_the_sdk_waits_for_its_turn(server, puppet):
    count, puppet.says = limits.MAX_RUNNING + 30, "Hi"

    async def burst():
        url = f"{server.url}/v1"
        async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as sdk:
            create = sdk.chat.completions.create
            asked = (create(model="any", messages=chat("Hi")) for _ in range(count))
            return [reply.choices[0].message.content for reply in await asyncio.gather(*asked)]

    puppet.going.clear()
    with ThreadPoolExecutor(1) as pool:
        replies = pool.submit(asyncio.run, burst())
        try:
            wait_until(lambda: server.metric("formcast_open_requests") == count)
            assert rows(puppet) <= limits.MAX_RUNNING
        finally:
            puppet.going.set()
        assert replies.result() == ["Hi"] * count


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (CHAT, {"messages": chat("Hi")}),
        ("responses", {"input": "Hi", "stream": True}),
        ("decisions", {"input": "Hi", "questions": [{"type": "predicate", "instructions": "So."}]}),
    ],
)
def test_health_fails_for_as_long_as_the_model_does(server, puppet, monkeypatch, route, body):
    monkeypatch.setattr(health, "PROBE_SECONDS", 60)
    puppet.is_broken = True
    server.post(route, **body)
    for _ in range(2):
        reply = server.http.get("/health")
        assert (reply.status_code, reply.json()["error"]["code"]) == (503, "engine_dead")
    puppet.is_broken = False
    assert server.http.get("/health").status_code == 200


def test_one_failed_request_does_not_fail_health(server, puppet):
    puppet.is_broken = True
    server.refused(CHAT, 500, messages=chat("Hi"))
    puppet.is_broken = False
    assert server.http.get("/health").status_code == 200


def test_health_fails_while_the_model_hangs_and_not_while_it_idles(server, puppet, monkeypatch):
    monkeypatch.setattr(health, "STALL_SECONDS", 0.2)
    puppet.going.clear()
    with sending(server, json.dumps({"messages": chat("Wait.")})):
        wait_until(lambda: server.http.get("/health").status_code == 503)
    puppet.going.set()
    wait_until(lambda: rows(puppet) == 0)
    time.sleep(0.3)
    assert server.http.get("/health").status_code == 200


def test_a_full_server_says_when_to_try_again_and_stays_healthy(guarded, puppet):
    puppet.going.clear()
    with ExitStack() as stack:
        for _ in range(2):
            stack.enter_context(sending(guarded, json.dumps({"messages": chat("Wait.")})))
        wait_until(lambda: guarded.metric("formcast_open_requests") == 2)
        reply = guarded.post(CHAT, messages=chat("Me too."))
        assert (reply.status_code, reply.headers["Retry-After"]) == (429, "10")
        assert guarded.http.get("/health").status_code == 200
    puppet.going.set()
    wait_until(lambda: guarded.metric("formcast_open_requests") == 0)
    guarded.ok(CHAT, messages=chat("Me too."))


@pytest.mark.parametrize(
    "header", [None, "", "Bearer", "Bearer wrong", f"Basic {KEY}", KEY, "Bearer é"]
)
def test_the_key_guards_all_but_health(guarded, header):
    headers = {} if header is None else {"Authorization": header.encode()}
    with httpx.Client(base_url=guarded.url, headers=headers, verify=False) as stranger:
        for path in ("/metrics", "/v1/models", "/v1/models/tiny", "/health/", "/unknown"):
            assert stranger.get(path).status_code == 401
        for route in (CHAT, "completions", "responses", "decisions"):
            assert (
                stranger.post(f"/v1/{route}", json={}).json()["error"]["code"] == "invalid_api_key"
            )
        assert stranger.get("/health").json() == {"status": "ok"}


def test_with_a_key_any_name_and_origin_will_do_but_a_page_gets_no_cors(guarded):
    headers = {"Host": "llm.example", "Origin": "https://app.example"}
    reply = guarded.http.get("/v1/models", headers=headers)
    assert reply.status_code == 200
    assert "access-control-allow-origin" not in reply.headers


def test_a_model_with_a_name_answers_only_to_that(server, guarded):
    assert [model.id for model in guarded.sdk.models.list()] == ["tiny"]
    assert guarded.sdk.models.retrieve("tiny").id == "tiny"
    assert guarded.http.get("/v1/models/a/b").status_code == 404
    assert guarded.refused(CHAT, 404, model="big", messages=chat("Hi"))["code"] == "model_not_found"
    assert server.ok(CHAT, model="big", messages=chat("Hi"))["model"] == "tiny"


def test_the_operator_may_cap_the_budget_and_hide_the_type(guarded, puppet):
    puppet.says = OSLO
    body = guarded.ok(CHAT, messages=chat("Oslo?"), json_schema=CITY, max_tokens=99)
    assert body["usage"]["completion_tokens"] <= 30
    assert body["choices"][0]["finish_reason"] == "length"
    assert "people" not in puppet.prompt
    assert (
        guarded.ok("responses", input="Oslo?", json_schema=CITY, show_type=True)["status"]
        == "incomplete"
    )
    assert "people" in puppet.prompt


def test_metrics_count_requests_tokens_and_passes(server, puppet):
    def figures():
        return [
            server.metric("formcast_requests_total", route=f"/v1/{CHAT}", status="200"),
            server.metric("formcast_requests_total", route=f"/v1/{CHAT}", status="400"),
            server.metric("formcast_request_seconds_count"),
            server.metric("formcast_first_token_seconds_count"),
            server.metric("formcast_outputs_total", finish_reason="complete"),
            server.metric("formcast_tokens_total", kind="output"),
        ]

    puppet.says, before = "Four", figures()
    server.ok(CHAT, messages=chat("Hi"), n=2)
    server.refused(CHAT)
    assert [now - then for now, then in zip(figures(), before, strict=True)] == [1, 1, 2, 1, 2, 8]
    assert (
        server.metric("formcast_engine_forward_passes_total")
        == puppet.model.stats().forward_passes
        > 0
    )
