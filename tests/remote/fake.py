"""A server on loopback that speaks OpenAI's protocol, and replies or breaks as a test tells it."""

import json
import math
import re
import select
import threading
from collections import deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from formcast import models


@dataclass
class Says:
    """A reply. In a script, a plain string stands for one."""

    content: str | None = None
    finish: str = "stop"
    extra: dict = field(default_factory=dict)
    """More fields of the message."""
    usage: dict = field(default_factory=dict)
    chances: dict | None = None
    """Gives log-probabilities: the probability of these tokens, and 1 for any other."""
    breaks_off: bool = False

    def send(self, handler, body):
        pieces = re.findall(r"\w+|\W", self.content or "")
        read = len(json.dumps(body["messages"])) // 3
        usage = {"prompt_tokens": read, "completion_tokens": len(pieces)} | self.usage
        if not body.get("stream"):
            message = {"role": "assistant", "content": self.content} | self.extra
            choice = {"message": message, "finish_reason": self.finish}
            choices = [choice | self._logprobs(pieces, body)]
            data = json.dumps({"choices": choices, "usage": usage}).encode()
            return handler.reply(200, data[:-9] if self.breaks_off else data, length=len(data))
        choices = [{"delta": self.extra}]
        choices += [{"delta": {"content": it}} | self._logprobs([it], body) for it in pieces]
        events = [{"choices": [choice]} for choice in choices]
        if not self.breaks_off:
            events.append({"choices": [{"delta": {}, "finish_reason": self.finish}]})
            events.append({"choices": [], "usage": usage})
        data = "".join(f"data: {json.dumps(it, ensure_ascii=False)}\n\n" for it in events)
        return handler.reply(200, data.encode(), {"Content-Type": "text/event-stream"})

    def _logprobs(self, pieces, body):
        if self.chances is None or not body.get("logprobs"):
            return {}
        records = [{"token": it, "logprob": math.log(self.chances.get(it, 1))} for it in pieces]
        return {"logprobs": {"content": [it | {"top_logprobs": [it]} for it in records]}}


@dataclass
class Fails:
    status: int
    message: str = "no"
    headers: dict = field(default_factory=dict)

    def send(self, handler, body):
        data = json.dumps({"error": {"message": self.message}}).encode()
        handler.reply(self.status, data, self.headers)


@dataclass
class Garbles:
    data: bytes

    def send(self, handler, body):
        handler.reply(200, self.data)


class HangsUp:
    def send(self, handler, body):
        pass


class Stalls:
    """Says nothing until the client has gone."""

    def __init__(self):
        self.reached, self.left = threading.Event(), threading.Event()

    def send(self, handler, body):
        self.reached.set()
        if select.select([handler.connection], [], [], 60)[0]:
            self.left.set()


def calls(*made):
    """A reply with tool calls, each a name and its arguments as text."""
    entries = [
        {"id": f"call{n}", "index": n, "function": {"name": name, "arguments": arguments}}
        for n, (name, arguments) in enumerate(made)
    ]
    return Says(finish="tool_calls", extra={"tool_calls": entries})


class FakeServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.cards = [{"id": "tiny", "owned_by": "someone"}]
        self.requests = []
        """The body of each chat request."""
        self.headers = []
        """Those of every request."""
        self._script = deque(["Hello"])
        self._lock = threading.Lock()

    def plays(self, *script):
        """Each step answers one request, and the last all others. A function gets the body."""
        self._script = deque(script)
        self.requests.clear()

    def model(self, owner=None, **settings):
        if owner is not None:
            self.cards = [{"id": "tiny", "owned_by": owner}]
        return models.remote(self.url, "tiny", **settings)

    def next_step(self, body):
        with self._lock:
            self.requests.append(body)
            step = self._script.popleft() if len(self._script) > 1 else self._script[0]
        step = step(body) if callable(step) else step
        return Says(step) if isinstance(step, str) else step


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.headers.append(self.headers)
        if self.path == "/api/version":
            return self.reply(200, b'{"version": "0.24.0"}')
        if self.path != "/v1/models":
            return self.reply(404, b"")
        return self.reply(200, json.dumps({"data": self.server.cards}).encode())

    def do_POST(self):
        self.server.headers.append(self.headers)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert self.path == ("/api/chat" if "options" in body else "/v1/chat/completions")
        self.server.next_step(body).send(self, body)

    def reply(self, status, data, headers=(), length=None):
        usual = {"Content-Type": "application/json", "Content-Length": length or len(data)}
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in (usual | dict(headers)).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextmanager
def fake_server():
    with FakeServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def last_message(body):
    return body["messages"][-1]["content"]
