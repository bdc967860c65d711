"""However a model spells its calls, and wherever they are cut, only whole ones parse."""

import json
from contextlib import suppress

import pytest

from formcast.server.calls import CallBuffer
from formcast.server.constraints import Tool, TypeSource
from tests.chat.probing.test_call_format import NOTE, bound, note, ping, turn
from tests.chat.templates import CALLING

TOOLS = [Tool(name, "", TypeSource("json", "{}", "")) for name in ("note", "ping")]


@pytest.mark.parametrize("shape", CALLING)
def test_the_last_call_of_a_cut_output_never_parses(shape):
    calls = [("note", NOTE), ("ping", {}), ("note", NOTE)][: 1 if shape == "channels" else 3]
    text, reader = turn(shape, *calls), bound(shape, note, ping).reader
    for end in range(len(text) + 1):
        buffer = CallBuffer(TOOLS)
        list(buffer.add(reader.stream().feed(text[:end], last=True).calls))
        parsed = []
        for call in buffer.sent:
            with suppress(ValueError):
                parsed.append((call.tool.name, json.loads(call.arguments or "{}")))
        assert parsed == calls[: min(len(parsed), len(calls) - 1)], text[:end]
        assert len(parsed) >= len(buffer.sent) - 1
    list(buffer.finish())
    assert [(call.tool.name, json.loads(call.arguments)) for call in buffer.sent] == calls
