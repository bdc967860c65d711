"""The real server on a thread, and a model that says what a test tells it to."""

import copy
import threading
import time
import zlib
from collections import deque
from contextlib import contextmanager

import httpx
import numpy as np
import openai
from prometheus_client.parser import text_string_to_metric_families

from formcast import models
from formcast.server import listener
from formcast.server.app import create_app
from formcast.server.settings import ServerSettings
from tests.backends.helpers import byte_tokenizer, tiny_model
from tests.server.protocol import check_reply, events_in

TEMPLATE = (
    "{% if tools %}[tools]\n{{ tools | tojson }}<eos>{% endif %}"
    "{% for m in messages %}[{{ m.role }}]\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}{% for call in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}'
    "\n</tool_call>{% endfor %}<eos>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% if enable_thinking %}<think>{% endif %}"
    "{% endif %}"
)
TURN = "[assistant]\n"
CITY = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "what its people call it"},
        "people": {"type": "integer"},
    },
    "required": ["name", "people"],
    "additionalProperties": False,
}
OSLO = '{"name": "Oslo", "people": 717710}'
# Logits that keep the puppet from opening a reasoning block by chance, by what it has said.
_NO_REASONING = {
    b"": {b"<": -25, b" ": -50, b"\t": -50, b"\r": -50, b"\n": -50},
    b"<t": {b"h": -50},
}


def call_text(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


def chat_tokenizer(template=TEMPLATE):
    tokenizer = copy.deepcopy(byte_tokenizer())
    tokenizer.chat_template = template
    return tokenizer


def save_tiny_model(folder):
    """A model with random weights, for `formcast serve --model`."""
    tiny_model("llama", max_position_embeddings=2048).save_pretrained(folder)
    chat_tokenizer().save_pretrained(folder)


class Puppet:
    """Writes `says` as its turn, a byte a token. Off that script, its logits are noise.

    If `says` is `None`, it never ends its turn. It may also be a function of the prompt.
    """

    def __init__(self, template=TEMPLATE):
        self._tokenizer = chat_tokenizer(template)
        self.model = models.from_function(self._logits, self._tokenizer, context_length=3000)
        self._pieces = self.model.vocabulary.tokens
        self.going = threading.Event()
        """While this is clear, the model waits within its forward pass."""
        self.reset()

    def reset(self):
        self.says = ""
        self.prompt = None
        """The last prompt, up to the model's turn."""
        self.texts = deque(maxlen=2000)
        """The last texts that the model went on from."""
        self.is_broken = False
        self.pause = 0
        self.going.set()

    def _logits(self, tokens):
        self.going.wait()
        time.sleep(self.pause)
        text = b"".join(self._pieces[token] for token in tokens)
        prompt, _, said = text.rpartition(TURN.encode())
        self.prompt = prompt.decode(errors="replace")
        self.texts.append(text.decode(errors="replace"))
        logits = np.random.default_rng(zlib.crc32(text)).normal(size=len(self._pieces))
        for piece, logit in _NO_REASONING.get(said, {}).items():
            logits[self._pieces.index(piece)] = logit
        if self.says is None:
            logits[self._tokenizer.eos_token_id] = -50
        elif (script := self._script().encode()).startswith(said):
            wish = script[len(said) :][:1] or b"<eos>"
            logits[self._pieces.index(wish)] = 50
        return logits * np.nan if self.is_broken else logits

    def _script(self):
        return self.says(self.prompt) if callable(self.says) else self.says


class Served:
    """A running server. Each reply that it finishes is kept for `check_replies`."""

    def __init__(self, url, replies, key):
        self.url, self._replies = url, replies
        headers = {} if key is None else {"Authorization": f"Bearer {key}"}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=300, trust_env=False)
        self.sdk = openai.OpenAI(base_url=f"{url}/v1", api_key=key or "none", max_retries=0)

    def post(self, route, **body):
        return self.http.post(f"/v1/{route}", json=body)

    def ok(self, route, **body):
        """The body of a reply, or the list of its events."""
        reply = self.post(route, **body)
        assert reply.status_code == 200, reply.text
        return events_in(reply.text) if body.get("stream") else reply.json()

    def refused(self, route, status=400, **body):
        reply = self.post(route, **body)
        assert reply.status_code == status, reply.text
        return reply.json()["error"]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def check_replies(self):
        while self._replies:
            check_reply(*self._replies.pop())


@contextmanager
def serving(model, tasks=None, **settings):
    settings, replies, ready = ServerSettings("tiny", **settings), [], threading.Event()
    app = create_app(model, settings, tasks or {})
    server = listener.Server(_recording(app, replies), ready.set)
    with listener.bind("127.0.0.1", 0) as socket:
        served = Served(listener.url_of(socket), replies, settings.api_key)
        thread = threading.Thread(target=server.run, args=([socket],), daemon=True)
        thread.start()
        try:
            assert ready.wait(120)
            with served.http, served.sdk:
                yield served
        finally:
            server.should_exit = True
            thread.join(120)
    served.check_replies()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def _recording(app, replies):
    async def recorded(scope, receive, send):
        messages = []

        async def keep(message):
            messages.append(message)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                start, *parts = messages
                content_type = dict(start["headers"])[b"content-type"].decode()
                text = b"".join(part["body"] for part in parts).decode()
                replies.append((scope["path"], start["status"], content_type, text))
            await send(message)

        await app(scope, receive, send if scope.get("method") == "OPTIONS" else keep)

    return recorded
