"""The agent frameworks' own clients, with their defaults, on a model that follows a script."""

import asyncio
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.server.serving import OSLO, TEMPLATE, Puppet, call_text, serving


class City(BaseModel):
    name: str
    people: int


def script(prompt):
    """Each reply depends on an earlier turn's having reached the model."""
    if "[user]\nOslo?" in prompt:
        return OSLO
    if "[assistant]\nHello.<eos>" in prompt:
        return "Hello again."
    if f"Well.{call_text('visit', OSLO)}<eos>[tool]\nRain." in prompt:
        return "Wet."
    return f"Well.{call_text('visit', OSLO)}" if "[tools]" in prompt else "Hello."


@pytest.fixture(scope="module")
def plain_server():
    """Its model has no markers for reasoning, and would lose its script if made to write any."""
    puppet = Puppet(re.sub("</?think>|{{ m.reasoning_content }}", "", TEMPLATE))
    puppet.says = script
    with serving(puppet.model) as served:
        yield served


def test_the_openai_agents_sdk(plain_server, monkeypatch):
    import agents

    agents.set_tracing_disabled(True)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{plain_server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    visited = []

    @agents.function_tool
    def visit(name: str, people: int) -> str:
        visited.append(name)
        return "Rain."

    async def use():
        run, plain = agents.Runner.run, agents.Agent("plain")
        first = await run(plain, "Hi.")
        second = await run(plain, [*first.to_input_list(), {"role": "user", "content": "Again."}])
        traveller = agents.Agent("traveller", instructions="Travel.", tools=[visit])
        called = await run(traveller, "Go.")
        streamed = agents.Runner.run_streamed(traveller, "Go.")
        async for _ in streamed.stream_events():
            pass
        typed = await run(agents.Agent("typed", output_type=City), "Oslo?")

        hasty = traveller.clone(model_settings=agents.ModelSettings(max_tokens=60))
        with pytest.raises(agents.AgentsException):
            await run(hasty, "Go.", max_turns=2)
        return [result.final_output for result in (first, second, called, streamed, typed)]

    oslo = City.model_validate_json(OSLO)
    assert asyncio.run(use()) == ["Hello.", "Hello again.", "Wet.", "Wet.", oslo]
    assert visited == ["Oslo"] * 2


@pytest.mark.extras
def test_the_vercel_ai_sdk(plain_server, tmp_path):
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = Path(os.environ.get("FORMCAST_TEST_CACHE") or home / "formcast-tests")
    packages = cache / "ai-sdk" / "node_modules"
    assert packages.is_dir(), "run .ci/install-extras"
    # Node looks for a module's packages beside the module.
    (tmp_path / "node_modules").symlink_to(packages)
    program = shutil.copy(Path(__file__).with_name("ai_sdk.mjs"), tmp_path)
    command, environment = ["node", program, f"{plain_server.url}/v1"], {"PATH": os.environ["PATH"]}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "texts": ["Hello.", "Hello again.", "Wet.", "Well.Wet."],
        "visited": ["Oslo"] * 2,
        "object": json.loads(OSLO),
        "cut": ["length"] * 2,
    }
