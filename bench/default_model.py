"""How often each model is right on invoices and tickets, prompted as `formcast run` prompts it.

Usage: python bench/default_model.py WORKLOADS.json MODEL [MODEL ...]

The file holds "extraction" (a "schema", a "zero_shot" instruction and "documents") and
"classification" ("labels", an "instruction" and "documents"). A document has a "text" and its
"answer". Prints a row of a Markdown table for each model.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

from formcast import Generator, grammars, models

MAX_TOKENS = 200


def normalized(value: Any) -> Any:
    """Letter case and outer white space do not make an answer wrong."""
    if isinstance(value, dict):
        return {key: normalized(part) for key, part in value.items()}
    if isinstance(value, list):
        return [normalized(part) for part in value]
    return value.strip().casefold() if isinstance(value, str) else value


def answers(model: models.Model, output_type: Any, texts: list[str], *, chat: bool) -> list[Any]:
    prompts = [[{"role": "user", "content": text}] for text in texts] if chat else texts
    generator = Generator(model, output_type, temperature=0, max_tokens=MAX_TOKENS)
    return [normalized(completion.value) for completion in generator.run(prompts)]


def fields_right(model: models.Model, work: dict[str, Any]) -> list[list[bool]]:
    texts = [work["zero_shot"] + document["text"] for document in work["documents"]]
    found = answers(model, work["schema"], texts, chat=True)
    return [
        [invoice[key] == value for key, value in normalized(document["answer"]).items()]
        for invoice, document in zip(found, work["documents"], strict=True)
    ]


def labels_right(model: models.Model, work: dict[str, Any], *, chat: bool) -> list[bool]:
    texts = [work["instruction"] + document["text"] for document in work["documents"]]
    found = answers(model, grammars.choice(work["labels"]), texts, chat=chat)
    return [
        label == normalized(document["answer"])
        for label, document in zip(found, work["documents"], strict=True)
    ]


def measure(name: str, workloads: dict[str, Any]) -> list[str]:
    model = models.transformers(name)
    started = time.process_time()
    fields = fields_right(model, workloads["extraction"])
    in_chat = labels_right(model, workloads["classification"], chat=True)
    seconds = time.process_time() - started
    raw = labels_right(model, workloads["classification"], chat=False)
    scores = [[right for row in fields for right in row], [*map(all, fields)], in_chat, raw]
    return [name, *(f"{sum(score)}/{len(score)}" for score in scores), f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", type=Path)
    parser.add_argument("models", nargs="+")
    arguments = parser.parse_args()
    workloads = json.loads(arguments.workloads.read_text(encoding="utf-8"))
    print("| Model | Invoice fields | Whole invoices | Tickets | Tickets, raw | CPU seconds |")
    print("|---|---|---|---|---|---|")
    for name in arguments.models:
        print(f"| {' | '.join(measure(name, workloads))} |", flush=True)


if __name__ == "__main__":
    main()
