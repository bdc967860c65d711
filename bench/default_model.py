"""How often each model is right on invoices and tickets, as `formcast run --text` asks it.

Usage: python bench/default_model.py WORKLOADS.json MODEL [MODEL ...]

The file holds "extraction" (a "schema" and "documents") and "classification" ("labels" and
"documents"). A document has a "text" and its "answer". Each is a `Task` with no examples. Prints a
row of a Markdown table for each model.
"""

import argparse
import json
import re
import time
from pathlib import Path
from typing import Any

from formcast import Task, grammars, models

MAX_TOKENS = 200
CUE = re.compile(r"\n\w+:$")
"""A ticket's last line is a cue such as "Trade:", for the benchmarks that use it as a prompt."""


def normalized(value: Any) -> Any:
    """Letter case and outer white space do not make an answer wrong."""
    if isinstance(value, dict):
        return {key: normalized(part) for key, part in value.items()}
    if isinstance(value, list):
        return [normalized(part) for part in value]
    return value.strip().casefold() if isinstance(value, str) else value


def pairs(model: models.Model, output_type: Any, documents: list[Any]) -> list[tuple[Any, Any]]:
    """What the model gave for each document, and what is right."""
    texts = [CUE.sub("", document["text"]) for document in documents]
    values = Task(model, output_type, max_tokens=MAX_TOKENS, on_limit="close")(texts)
    answers = [document["answer"] for document in documents]
    return list(zip(normalized(values), normalized(answers), strict=True))


def measure(name: str, workloads: dict[str, Any]) -> list[str]:
    model = models.transformers(name)
    extraction, classification = workloads["extraction"], workloads["classification"]
    started = time.process_time()
    invoices = pairs(model, extraction["schema"], extraction["documents"])
    tickets = pairs(model, grammars.choice(classification["labels"]), classification["documents"])
    seconds = time.process_time() - started
    scores = [
        [found[key] == answer[key] for found, answer in invoices for key in answer],
        [found == answer for found, answer in invoices],
        [found == answer for found, answer in tickets],
    ]
    return [name, *(f"{sum(score)}/{len(score)}" for score in scores), f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", type=Path)
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    workloads = json.loads(arguments.workloads.read_text(encoding="utf-8"))
    print("| Model | Invoice fields | Whole invoices | Tickets | CPU seconds |")
    print("|---|---|---|---|---|")
    for name in arguments.models:
        print(f"| {' | '.join(measure(name, workloads))} |", flush=True)


if __name__ == "__main__":
    main()
