"""`formcast serve` as a process of its own. `tests/server` has the protocol."""

import os
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from formcast.cli import main, settings
from formcast.cli.commands import serve
from formcast.errors import ModelError
from tests.scripted import chat
from tests.server.protocol import check_reply, events_in
from tests.server.serving import save_tiny_model

ROUTE = "/v1/chat/completions"


def test_it_serves_on_loopback_and_finishes_its_requests_at_sigterm(tmp_path):
    save_tiny_model(tmp_path / "tiny")
    command = [
        sys.executable,
        "-m",
        "formcast",
        "serve",
        "--model",
        tmp_path / "tiny",
        "--port",
        "0",
    ]
    environment = os.environ | {"FORMCAST_API_KEY": "sesame"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            ready = process.stderr.readline()
            assert ready.startswith("formcast: serving tiny at http://127.0.0.1:")
            url, workers = (
                ready.split()[-1].removesuffix("/v1"),
                psutil.Process(process.pid).children(),
            )
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                assert client.get("/v1/models").status_code == 401
                client.headers["Authorization"] = "Bearer sesame"
                assert client.post(
                    ROUTE, json={"messages": chat("Psst"), "regex": "("}
                ).is_client_error
                request = {"messages": chat("Psst"), "regex": "[a-z]{300}", "stream": True}
                with client.stream("POST", ROUTE, json=request) as reply:
                    process.send_signal(signal.SIGTERM)
                    text = reply.read().decode()
            check_reply(ROUTE, reply.status_code, reply.headers["content-type"], text)
            deltas = (chunk["choices"][0]["delta"] for chunk in events_in(text))
            assert sum(len(delta.get("content", "")) for delta in deltas) == 300
            assert (process.wait(120), process.stderr.read()) == (0, "")
            # Python's tracker of the pool's resources ends a moment after the server does.
            _, left = psutil.wait_procs(workers, timeout=10)
            assert all(worker.status() == "zombie" for worker in left)
        finally:
            process.kill()


@pytest.fixture
def says(monkeypatch, capsys):
    """What the command says up to where it would load the model. So it never listens."""

    def no_model(*_, **__):
        raise ModelError("loading")

    def run(*arguments):
        with pytest.raises(SystemExit, match="1"):
            main(["serve", "--port", "0", *arguments])
        return capsys.readouterr().err

    monkeypatch.setattr(settings, "load", no_model)
    monkeypatch.delenv(serve.KEY_VARIABLE, raising=False)
    return run


def test_it_does_not_listen_beyond_loopback_with_no_key_unless_told_to(says):
    refusal = says("--host", "0.0.0.0")
    assert "--no-key" in refusal
    assert "loading" not in refusal
    for arguments in (
        [],
        ["--host", "localhost"],
        ["--host", "0.0.0.0", "--api-key", "sesame"],
        ["--host", "0.0.0.0", "--no-key"],
    ):
        assert says(*arguments) == "formcast: ModelError: loading\n"


def test_options_of_access_that_cannot_work_are_told_before_the_model_loads(says):
    assert "keep one" in says("--no-key", "--api-key", "sesame")
    assert "is no origin" in says("--allow-origin", "localhost:3000")
    assert "is no host's name" in says("--allow-host", "http://llm.internal")


def test_an_empty_key_does_not_open_the_server(says, monkeypatch):
    assert "the API key is empty" in says("--api-key", "")
    monkeypatch.setenv(serve.KEY_VARIABLE, "")
    assert "the API key is empty" in says()


def test_a_port_in_use_is_told_before_the_model_loads(says):
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert "Give another --host or --port" in says("--port", str(other.getsockname()[1]))
