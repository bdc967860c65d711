"""How often a server's first reply is valid, and how often Formcast's result is.

Each schema has a keyword that llama.cpp and Ollama pass over. `jsonschema` judges every value.

    python bench/remote.py http://127.0.0.1:8080/v1 [--model NAME] [--samples 15]
"""

import argparse
import logging
import time
from collections import Counter

import jsonschema

from formcast import Generator, models

COLOUR = {"enum": ["red", "green", "blue", "black"]}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
FLAG = {"type": "boolean"}


def record(required=None, **properties):
    return {"type": "object", "properties": properties, "required": required or list(properties)}


def array(items, size, **keywords):
    return {"type": "array", "items": items, "minItems": size, "maxItems": size, **keywords}


CASES = {
    "uniqueItems": ("List three colours.", record(colours=array(COLOUR, 3, uniqueItems=True))),
    "uniqueItems, numbers": ("Pick three digits.", array(DIGIT, 3, uniqueItems=True)),
    "contains": ("List two colours.", array(COLOUR, 2, contains={"const": "green"})),
    "maxContains": (
        "Toss a coin three times.",
        array(FLAG, 3, contains={"const": True}, maxContains=1),
    ),
    "not": ("Name a colour.", record(colour=COLOUR | {"not": {"const": "red"}})),
    "if": (
        "Is it urgent, and in how many days is it due?",
        record(urgent=FLAG, days=DIGIT)
        | {
            "if": {"properties": {"urgent": {"const": True}}},
            "then": {"properties": {"days": {"maximum": 2}}},
        },
    ),
    "dependentRequired": (
        "Paint the door.",
        record(["door"], door=FLAG, colour=COLOUR, coats=DIGIT)
        | {"dependentRequired": {"colour": ["coats"]}},
    ),
    "minProperties": (
        "Paint the door.",
        record(["door"], door=FLAG, colour=COLOUR, coats=DIGIT) | {"minProperties": 3},
    ),
    "patternProperties": (
        "How many cats and dogs?",
        record(cats=DIGIT, dogs=DIGIT) | {"patternProperties": {"^d": {"minimum": 2}}},
    ),
    "bounds on number": (
        "How likely is rain?",
        record(chance={"type": "number", "minimum": 0, "maximum": 1}),
    ),
    "multipleOf": ("Pick an even digit.", record(digit=DIGIT | {"multipleOf": 2})),
    "oneOf": (
        "Pick a digit.",
        record(digit={"oneOf": [DIGIT | {"maximum": 5}, DIGIT | {"minimum": 1}]}),
    ),
    "format email": (
        "Make up Ann's email address.",
        record(email={"type": "string", "format": "email", "maxLength": 30}),
    ),
    "format ipv4": (
        "Give a router's IP address.",
        record(address={"type": "string", "format": "ipv4", "maxLength": 15}),
    ),
}


class Rejections(logging.Handler):
    """Counts the rejected first replies, which Formcast logs by their number."""

    first = 0

    def emit(self, record):
        self.first += record.getMessage().startswith("reply 1 ")


def table_row(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("base_url")
    parser.add_argument("--model")
    parser.add_argument("--samples", type=int, default=15, help="calls for each schema")
    arguments = parser.parse_args()

    model = models.remote(arguments.base_url, arguments.model, concurrency=4)
    log = logging.getLogger("formcast")
    log.setLevel(logging.INFO)
    log.addHandler(rejections := Rejections())
    total, start = Counter(), time.monotonic()
    print(
        "| Keyword | Calls | First reply valid | Succeeded | Invalid values |\n" + "|---" * 5 + "|"
    )
    for keyword, (prompt, schema) in CASES.items():
        kind = jsonschema.Draft202012Validator
        judge, rejections.first = kind(schema, format_checker=kind.FORMAT_CHECKER), 0
        generator = Generator(model, schema, max_tokens=60, seed=0, progress=False)
        done = generator.run(prompt, samples=arguments.samples)
        values = [completion.value for completion in done if completion.error is None]
        row = {
            "calls": len(done),
            "first": len(done) - rejections.first,
            "succeeded": len(values),
            "invalid": sum(not judge.is_valid(value) for value in values),
        }
        total.update(row)
        print(table_row(keyword, *row.values()), flush=True)
    print(table_row("all", *total.values()))
    print(f"\n{time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    main()
