"""A model picks a Python function and its arguments, which arrive validated and typed.

Usage: python examples/tools.py [MODEL]
"""

import sys
from datetime import date
from typing import Literal

from formcast import grammars, models


def weekday(day: date) -> str:
    """Tell which day of the week a date falls on."""
    return f"{day:%A}"


def convert(value: float, to: Literal["miles", "kilometres"]) -> float:
    """Convert a distance between kilometres and miles."""
    return round(value / 1.609344 if to == "miles" else value * 1.609344, 2)


FUNCTIONS = {function.__name__: function for function in (weekday, convert)}

# A model trained on tools learns of them from its chat template. This small one needs examples.
EXAMPLES = {
    "Which weekday was 1999-12-31?": '{"name": "weekday", "arguments": {"day": "1999-12-31"}}',
    "Convert 5 kilometres to miles.": (
        '{"name": "convert", "arguments": {"value": 5, "to": "miles"}}'
    ),
}


def main() -> None:
    name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = models.transformers(name)
    tools = grammars.tools(FUNCTIONS.values(), style="hermes", choice="required", parallel=False)
    history = []
    for question, call in EXAMPLES.items():
        history.append({"role": "user", "content": question})
        history.append({"role": "assistant", "content": f"<tool_call>\n{call}\n</tool_call>"})

    for question in ("Convert 42 kilometres to miles.", "Which weekday was 2024-02-29?"):
        messages = [*history, {"role": "user", "content": question}]
        for call in model(messages, tools, temperature=0, max_tokens=64):
            print(f"{question}\n  {call}\n  -> {FUNCTIONS[call.name](**call.arguments)}")


if __name__ == "__main__":
    main()
