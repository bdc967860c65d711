"""What a type checker sees of the calls."""

import subprocess
import sys
from dataclasses import fields
from pathlib import Path

from formcast.api.options import AllOptions, Options

PROGRAM = """
from typing import Any, Literal, assert_type

from formcast import Completion, Generator, models


class Order: ...


async def calls(model: models.Model) -> None:
    chat = [{"role": "user", "content": "Hi"}]
    assert_type(model("a"), str)
    assert_type(model("a", Order, temperature=0), Order)
    assert_type(model(chat, list[int]), list[int])
    assert_type(model(["a", "b"], Order), list[Order])
    assert_type(model([chat], Order), list[Order])
    assert_type(model("a", Order, samples=2), Any)
    assert_type(model("a", {"type": "object"}), Any)
    model("a", Literal["x", "y"])
    orders = Generator(model, Order, max_tokens=9)
    assert_type(orders(chat), Order)
    assert_type(orders.run("a").value, Order)
    assert_type(await orders.arun(["a"]), list[Completion[Order]])
    assert_type(model.session("a").generate(Order), Order)
    model("a", Order, temprature=0)  # type: ignore[call-overload]
    orders.run("a", max_tokens="9")  # type: ignore[call-overload]
    orders.stream("a", sed=1)  # type: ignore[call-arg]
"""


def test_mypy_knows_each_result_and_finds_a_misspelled_option(tmp_path):
    """It runs with the project's settings, under which an ignore that is not needed is an error."""
    (program := tmp_path / "program.py").write_text(PROGRAM)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--follow-imports=silent", program],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_typed_options_are_all_the_options():
    assert AllOptions.__optional_keys__ == {field.name for field in fields(Options)}
