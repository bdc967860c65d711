"""A long run of mixed requests against `formcast serve`, to find failures and leaks.

    python bench/server_soak.py [--requests 5000] [--clients 64]

It serves a tiny model with random weights. The requests use every route, streamed or not; some
have a schema that was never seen, some a bad one, and some clients hang up at a random moment.
Each output is judged by `jsonschema` or `re`. Memory is that of the server and its workers.
The exit status is 1 after any 5xx, any other wrong status, or any invalid output.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import httpx
import jsonschema
import psutil

WORDS = ["oak", "shelf", "bill", "late", "Oslo", "blåbær", "日本", "42", 'a "b"', "x\\y"]
FIELDS = [
    {"type": "string", "maxLength": 6},
    {"type": "integer", "minimum": -5, "maximum": 500},
    {"type": ["number", "null"]},
    {"type": "boolean"},
    {"enum": WORDS},
    {"type": "string", "pattern": "^[A-F]{2}[0-9]+$"},
    {"type": "array", "items": {"type": "integer"}, "maxItems": 3, "uniqueItems": True},
    {"type": "string", "x-quote": True},
]
BAD_TYPES = [
    {"json_schema": {"type": "text"}},
    {"json_schema": {"$ref": "#/$defs/missing"}},
    {"json_schema": {"type": "integer", "minimum": 5, "maximum": 4}},
    {"json_schema": "{"},
    {"regex": "(a)\\1"},
    {"grammar": "root ::= root"},
    {"response_format": {"type": "json_schema"}},
]


class Case(NamedTuple):
    route: str
    body: dict
    is_valid: Callable[[str], object] | None
    """Judges each output. `None` if the request must be refused."""


def random_schema(rng):
    """One of forty, or in one case of five a new one."""
    rng = Random(rng.random() if rng.random() < 0.2 else rng.randrange(40))
    properties = {f"k{rng.getrandbits(12):x}": rng.choice(FIELDS) for _ in range(rng.randint(1, 3))}
    return {"type": "object", "properties": properties, "required": list(properties)}


def fits(schema, source, text):
    value = json.loads(text)
    quotes = (value[key] for key, field in schema["properties"].items() if "x-quote" in field)
    is_valid = jsonschema.Draft202012Validator(schema).is_valid(value)
    return is_valid and all(quote in source for quote in quotes)


def random_case(rng):
    text = " ".join(rng.choices(WORDS, k=rng.randint(2, 12)))
    route = rng.choices(
        ["chat/completions", "responses", "completions", "decisions"], [9, 5, 4, 1]
    )[0]
    if route == "decisions":
        choices = [{"value": word} for word in rng.sample(WORDS, 3)]
        questions = [{"type": "choice", "instructions": "Which?", "choices": choices}]
        return Case(route, {"input": text, "questions": questions}, WORDS.__contains__)

    body = {
        "chat/completions": {
            "messages": [{"role": "user", "content": text}],
            "n": rng.choice([1, 2]),
        },
        "responses": {"input": text},
        "completions": {"prompt": text, "logprobs": rng.choice([None, 2])},
    }[route] | {"stream": rng.random() < 0.5, "temperature": rng.choice([0, 1])}
    budget = "max_output_tokens" if route == "responses" else "max_tokens"
    schema, pattern = random_schema(rng), f"[a-f]{{{rng.randint(1, 9)}}}(-[0-9]+)?"
    is_value = partial(fits, schema, text)
    kinds = [
        ({budget: 8}, lambda _: True),
        ({budget: 64, "json_schema": schema}, is_value),
        ({budget: 64, "structured_outputs": {"json": schema}}, is_value),
        ({budget: 16, "regex": pattern}, re.compile(pattern).fullmatch),
        ({budget: 16, "structured_outputs": {"choice": WORDS}}, WORDS.__contains__),
        ({budget: 16, "grammar": 'root ::= "1" ("+" [0-9])*'}, re.compile(r"1(\+\d)*").fullmatch),
        (rng.choice(BAD_TYPES), None),
    ]
    if route != "completions":
        tool = {"type": "function", "name": "note", "parameters": schema}
        kinds.append(({budget: 128, "tools": [tool], "tool_choice": "required"}, is_value))
    fields, is_valid = rng.choice(kinds)
    return Case(route, body | fields, is_valid)


def outputs_of(case, reply):
    """The text of each output, or the arguments of each of its calls. `None` if a call was cut."""
    if case.route == "decisions":
        return [answer["choice"] for answer in reply.json()["answers"]]
    if case.body["stream"]:
        bodies = [json.loads(data) for data in re.findall(r"^data: (\{.*)$", reply.text, re.M)]
    else:
        bodies = [reply.json()]
    if "tools" in case.body and re.search(r'"(length|incomplete)"', reply.text):
        return None
    if case.route == "responses":
        items = bodies[-1].get("response", bodies[-1])["output"]
        answers = (item for item in items if item["type"] != "reasoning")
        return [item.get("arguments") or item["content"][0]["text"] for item in answers]

    texts = {}
    for choice in (choice for body in bodies for choice in body["choices"]):
        message = choice.get("message") or choice.get("delta") or {"content": choice.get("text")}
        pieces = {
            call.get("index", place): call["function"]["arguments"]
            for place, call in enumerate(message.get("tool_calls", ()))
        }
        for place, piece in (
            pieces if "tools" in case.body else {0: message.get("content")}
        ).items():
            key = choice["index"], place
            texts[key] = texts.get(key, "") + (piece or "")
    return list(texts.values())


async def verdict(client, rng):
    case = random_case(rng)
    try:
        async with asyncio.timeout(rng.uniform(0, 1) if rng.random() < 0.1 else None):
            reply = await client.post(f"/v1/{case.route}", json=case.body)
    except TimeoutError:
        return "hung up"
    if case.is_valid is None and reply.status_code == 400:
        return "refused"
    try:
        outputs = outputs_of(case, reply) if case.is_valid and reply.status_code == 200 else []
        if outputs is None:
            return "cut"
        if outputs and all(map(case.is_valid, outputs)):
            return "valid"
    except (KeyError, ValueError):
        pass
    print(f"WRONG: {case.route} {json.dumps(case.body)}\n  {reply.status_code} {reply.text[-400:]}")
    return "WRONG"


def megabytes(server):
    own, *workers = (p.memory_info().rss >> 20 for p in (server, *server.children()))
    return f"server {own} MB, workers {sum(workers)} MB"


async def soak(url, server, requests, clients):
    numbers, verdicts, began = iter(range(requests)), Counter(), time.perf_counter()

    async def user():
        async with httpx.AsyncClient(
            base_url=url, timeout=600, trust_env=False, verify=False
        ) as client:
            for number in numbers:
                verdicts.update([await verdict(client, Random(number))])
                if verdicts.total() % 500 == 0:
                    seconds = time.perf_counter() - began
                    print(f"{verdicts.total():6,} after {seconds:4.0f} s: {megabytes(server)}")

    await asyncio.gather(*(user() for _ in range(clients)))
    return verdicts


@contextmanager
def serving(folder):
    command = [sys.executable, "-m", "formcast", "serve", "--model", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            ready = next(line for line in process.stderr if " serving " in line)
            copy = threading.Thread(target=sys.stderr.writelines, args=[process.stderr])
            copy.start()
            yield ready.split()[-1].removesuffix("/v1"), psutil.Process(process.pid)
        finally:
            process.terminate()
        copy.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--clients", type=int, default=64)
    arguments = parser.parse_args()
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from tests.server.serving import save_tiny_model

    with tempfile.TemporaryDirectory() as folder:
        save_tiny_model(folder)
        with serving(folder) as (url, server):
            verdicts = asyncio.run(soak(url, server, arguments.requests, arguments.clients))
            time.sleep(1)
            metrics = httpx.get(f"{url}/metrics", trust_env=False).text
    print(", ".join(f"{count:,} {name}" for name, count in verdicts.most_common()))
    print(
        *re.findall(r"^formcast_(?:open_requests|engine_|requests_total).*", metrics, re.M),
        sep="\n",
    )
    sys.exit(bool(verdicts["WRONG"]) or 'status="5' in metrics)


if __name__ == "__main__":
    main()
