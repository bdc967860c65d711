"""Several users at once against any server of OpenAI's protocol on this machine.

    python bench/server.py PORT [PORT ...] [--users 12] [--slow-schemas] [--workloads FILE]

The users share out the documents, and stream an extraction of each: greedy, under its schema, and
of at most 160 tokens. Give each run a freshly started server, so that no prompt is cached.
With --slow-schemas, one more client keeps sending new schemas that take long to compile.
"""

import argparse
import itertools
import json
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import jsonschema

CHAT = "/v1/chat/completions"
SLOW_SIZES = (3_000, 10_000, 100_000)
"""Numbers of properties, from a large schema to one that is past the limits."""


class Answer(NamedTuple):
    times: list[float]
    """When each piece of text came, in seconds from the request."""
    text: str


def request(model, prompt, schema, max_tokens):
    return {
        "model": model,
        "messages": [{"role": "user", "content": prompt}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}},
        "temperature": 0,
        "max_tokens": max_tokens,
    }


def extract(client, model, work, document):
    body = request(model, work["one_shot"] + document["text"], work["schema"], 160)
    began, times, texts = time.perf_counter(), [], []
    with client.stream("POST", CHAT, json=body | {"stream": True}) as reply:
        for line in reply.raise_for_status().iter_lines():
            if line.startswith("data: {"):
                for choice in json.loads(line.removeprefix("data: "))["choices"]:
                    if text := choice["delta"].get("content"):
                        times.append(time.perf_counter() - began)
                        texts.append(text)
    return Answer(times, "".join(texts))


def send_slow_schemas(client, model, done):
    """Gives how many were answered. With one token and no type shown, only the schemas cost."""
    for number, size in enumerate(itertools.cycle(SLOW_SIZES)):
        if done.is_set():
            return number
        names = (f"{(number << 20 | place) * 2654435761 % 2**40:x}" for place in range(size))
        fields = {name: {"type": "string", "maxLength": at + 1} for at, name in enumerate(names)}
        body = request(model, "Hi", {"type": "object", "properties": fields}, 1)
        client.post(CHAT, json=body | {"show_type": False})
    raise AssertionError


def is_valid(text, schema):
    try:
        return jsonschema.Draft202012Validator(schema).is_valid(json.loads(text))
    except ValueError:
        return False


def measure(port, work, users, slow_schemas):
    with (
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False) as client,
        ThreadPoolExecutor(users) as pool,
        ThreadPoolExecutor(1) as stranger,
    ):
        model = client.get("/v1/models").raise_for_status().json()["data"][0]["id"]
        client.post(CHAT, json=request(model, "Hi", {"type": "null"}, 4)).raise_for_status()
        done = threading.Event()
        sent = stranger.submit(send_slow_schemas, client, model, done) if slow_schemas else None
        began = time.perf_counter()
        try:
            answers = list(pool.map(partial(extract, client, model, work), work["documents"]))
        finally:
            done.set()
        seconds = time.perf_counter() - began

    pauses = [b - a for answer in answers for a, b in itertools.pairwise(answer.times)]
    valid = sum(is_valid(answer.text, work["schema"]) for answer in answers)
    return seconds, (
        f"first text {statistics.median(answer.times[0] for answer in answers):.2f} s and "
        f"answer {statistics.median(answer.times[-1] for answer in answers):.2f} s (medians), "
        f"longest pause {max(pauses):.2f} s, {valid} of {len(answers)} valid"
        + (f", beside {sent.result()} slow schemas" if sent else "")
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ports", metavar="PORT", type=int, nargs="+")
    parser.add_argument("--users", type=int, default=12)
    parser.add_argument("--slow-schemas", action="store_true")
    parser.add_argument("--workloads", type=Path, default=Path(__file__).parent / "workloads.json")
    arguments = parser.parse_args()
    work = json.loads(arguments.workloads.read_text(encoding="utf-8"))["extraction"]
    first = None
    for port in arguments.ports:
        seconds, details = measure(port, work, arguments.users, arguments.slow_schemas)
        first = first or seconds
        print(f"port {port}: {seconds:.2f} s, {first / seconds:.2f} times as fast; {details}")


if __name__ == "__main__":
    main()
