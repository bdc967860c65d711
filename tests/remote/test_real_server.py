"""SmolLM2 behind llama.cpp's own server, or behind the one that `$FORMCAST_TEST_BASE_URL` names."""

import os
import re
import shutil
import socket
import subprocess
import time
from typing import Annotated, Literal

import httpx
import pytest
from pydantic import BaseModel, Field

from formcast import ContextLengthError, Generator, OutputError, grammars, models
from tests.backends.contract import files

pytestmark = pytest.mark.extras

COLOURS = {
    "type": "array",
    "items": {"enum": ["red", "vermilion", "ultramarine"]},
    "minItems": 3,
    "maxItems": 3,
    "uniqueItems": True,
}


class City(BaseModel):
    name: str = Field(max_length=20)
    continent: Literal["Africa", "America", "Asia", "Europe"]


def weather(city: Annotated[str, Field(max_length=12)]):
    """The forecast for a city."""


@pytest.fixture(scope="module")
def model():
    if url := os.environ.get("FORMCAST_TEST_BASE_URL"):
        yield models.remote(url, api_key="")
        return
    weights = files.smol_gguf()
    program = shutil.which("llama-server") or weights.parent / "llama-server/bin/llama-server"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = f"--host 127.0.0.1 --port {port} --offline --threads 1 --ctx-size 2048 --parallel 2"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, "--model", weights, *command.split()], **quiet) as server:
        try:
            while not is_ready(port):
                assert server.poll() is None
                time.sleep(0.1)
            yield models.remote(f"http://127.0.0.1:{port}", api_key="")
        finally:
            server.kill()


def is_ready(port):
    try:
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


def test_a_keyword_that_the_server_skips_still_holds(model):
    generator = Generator(model, COLOURS, max_tokens=40, seed=0, retries=0)
    done = generator.run('Repeat this: ["red", "red", "red"]', samples=4)
    assert any(isinstance(it.error, OutputError) and "repeats" in str(it.error) for it in done)
    assert all(len(set(it.value)) == 3 for it in done if it.error is None)


@pytest.mark.parametrize(
    "output_type", [City, Literal["yes", "no"], bool, re.compile(r'[A-Z]"-[0-9]{2}\.')]
)
def test_the_server_takes_our_constraint_and_streams(model, output_type):
    generator = Generator(model, output_type, temperature=0, max_tokens=60, retries=0)
    chunks = list(generator.stream("Describe Oslo.", logprobs=True))
    done = chunks[-1].completion
    assert generator.grammar.matches(done.text)
    assert "".join(map(str, chunks)) == done.text
    assert done.logprob < 0 < done.usage.prompt_tokens


def test_a_left_recursive_grammar(model):
    if ":" in model.name:
        pytest.skip("Ollama, which tags its models, takes no grammar")
    sums = grammars.lark('start: sum "=" N\nsum: sum "+" N | N\nN: /[0-9]/')
    assert sums.matches(model("Write a sum, such as 1+2=3.", sums, temperature=0, max_tokens=40))


def test_a_model_that_knows_no_tools_calls_one(model):
    tools = grammars.tools([weather], choice="required", parallel=False)
    [call] = model("Will it rain in Oslo?", tools, temperature=0, max_tokens=120)
    assert (call.name, [*call.arguments]) == ("weather", ["city"])


def test_a_long_chat_is_refused_and_not_cut(model):
    # Few words, so that only the server can tell that it is too long.
    turns = [{"role": "user", "content": "9" * 9000}, {"role": "assistant", "content": "Yes."}]
    with pytest.raises(ContextLengthError):
        model([*turns, {"role": "user", "content": "Which digit was that?"}], max_tokens=5)
