"""How often a model is right on labelled texts: with a one-line prompt, and as a `Task`.

Usage: python bench/answers.py CORPUS [--model NAME] [--items N] [--only WORD] [--ways WAY ...]

CORPUS is JSON Lines, plain or .xz, with a data set on each line: its "name", its "kind", and its
"items" and "examples", each of which has a "text" and an "answer".

    kind       also has                    an answer is
    classify   "labels", "instruction"     a label
    extract    "schema" of strings         an object, with null for what is absent
    call       "tools" in each item        {tool: {argument: [each right value]}}, "" if optional

Sets of one kind are pooled, but for sets of labels that differ in number. Prints a Markdown table.
"""

import argparse
import json
import lzma
import re
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from formcast import Completion, Generator, Task, grammars, models

MAX_TOKENS = 200
WAYS = ("plain", "described", "examples")
COLUMNS = "Task | Way | Items | Right | Whole | Confidence | Ranking | Tokens | Seconds | x plain"


@dataclass
class Tally:
    """A claim is one stated field in extraction, and else the whole answer."""

    right_claims: int = 0
    claims_and_truths: int = 0
    wholes: list[bool] = field(default_factory=list)
    confidences: list[float] = field(default_factory=list)
    tokens: int = 0
    seconds: float = 0

    def add(self, kind: str, done: Completion, answer: Any) -> None:
        value = None if done.error else done.value
        if kind == "extract":
            claims, truths = stated(value or {}), stated(answer)
        else:
            is_right = value == answer if kind == "classify" else is_right_call(value, answer)
            claims, truths = {is_right}, {True}
        self.right_claims += len(claims & truths)
        self.claims_and_truths += len(claims) + len(truths)
        self.wholes.append(claims == truths)
        self.confidences.append(np.nan if done.confidence is None else done.confidence)

    def cells(self) -> list[str]:
        wholes, confidences = np.array(self.wholes), np.array(self.confidences)
        margins = confidences[wholes, None] - confidences[~wholes]
        auroc = (np.sign(margins).mean() + 1) / 2 if margins.size else np.nan
        cells = [
            f"{len(wholes)}",
            f"{200 * self.right_claims / self.claims_and_truths:.0f}",
            f"{wholes.mean():.0%}",
            f"{confidences.mean():.0%}",
            f"{auroc:.2f}",
            f"{self.tokens / len(wholes):.0f}",
            f"{self.seconds:.0f}",
        ]
        return ["" if "nan" in cell else cell for cell in cells]


def stated(record: dict[str, Any]) -> set[tuple[str, str]]:
    return {(key, value.casefold()) for key, value in record.items() if value}


def is_right_call(calls: Any, answer: dict[str, Any]) -> bool:
    return bool(calls) and calls[0].name in answer and fits(calls[0].arguments, *answer.values())


def fits(value: Any, truth: Any) -> bool:
    """Letter case and punctuation do not count, as on the leaderboard that the calls come from."""
    match value, truth:
        case str(), str():
            return len({re.sub(r"[-_ ,./*^]", "", it).lower() for it in (value, truth)}) == 1
        case list(), list():
            return len(value) == len(truth) and all(map(fits, value, truth))
        case dict(), dict():
            keys = value.keys() | truth.keys()
            return all(any(fits(value.get(k, ""), it) for it in truth.get(k, ())) for k in keys)
    return bool(value == truth)


def posed(data: dict[str, Any], item: dict[str, Any], quotes: bool) -> tuple[Any, str]:
    """The output type, and the line that a plain prompt starts with."""
    if data["kind"] == "classify":
        lead = f"{data['instruction']} Answer with one of: {', '.join(data['labels'])}."
        return grammars.choice(data["labels"]), lead
    if data["kind"] == "call":
        lead = f"Call one of these tools: {json.dumps([it['function'] for it in item['tools']])}"
        return grammars.tools(item["tools"], choice="required", parallel=False), lead
    fields = {key: it | {"x-quote": quotes} for key, it in data["schema"]["properties"].items()}
    lead = f"Extract {', '.join(fields)} as JSON, with null for what is missing."
    return data["schema"] | {"properties": fields}, lead


def run(model: models.Model, data: dict[str, Any], items: list[Any], way: str) -> list[Completion]:
    """For items that have one output type."""
    output_type, lead = posed(data, items[0], quotes=way != "plain")
    if way == "plain":
        chats = [[{"role": "user", "content": f"{lead}\n\n{item['text']}"}] for item in items]
        generator = Generator(model, output_type, temperature=0, on_limit="close")
        return generator.run(chats, max_tokens=MAX_TOKENS)
    examples = [(it["text"], it["answer"]) for it in data["examples"] if way == "examples"]
    task = Task(model, output_type, data.get("instruction"), examples, max_tokens=MAX_TOKENS)
    return task.run([item["text"] for item in items])


def measure(model: models.Model, sets: list[dict[str, Any]], way: str, count: int) -> Tally:
    """The time and the tokens include learning from the examples, with nothing cached before."""
    tally = Tally()
    model.clear_cache()
    started, tokens = time.perf_counter(), model.stats().computed_tokens
    for data in sets:
        items = data["items"][:count]
        for batch in [[item] for item in items] if data["kind"] == "call" else [items]:
            for item, done in zip(batch, run(model, data, batch, way), strict=True):
                tally.add(data["kind"], done, item["answer"])
    tally.seconds = time.perf_counter() - started
    tally.tokens = model.stats().computed_tokens - tokens
    return tally


def read_pools(path: Path, only: str) -> dict[str, list[dict[str, Any]]]:
    pools = defaultdict(list)
    with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8") as lines:
        for data in map(json.loads, lines):
            if only in f"{data['kind']} {data['name']}":
                labels = f", {len(data['labels'])} labels" if "labels" in data else ""
                pools[data["kind"] + labels].append(data)
    return pools


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--items", type=int, default=100, help="the most from each set")
    parser.add_argument("--only", default="", help="the sets with this in their kind or name")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    arguments = parser.parse_args()

    model = models.transformers(arguments.model)
    print(f"| {COLUMNS} |\n|{'---|' * (COLUMNS.count('|') + 1)}")
    for name, sets in read_pools(arguments.corpus, arguments.only).items():
        plain = None
        for way in arguments.ways:
            if way != "examples" or all(data["examples"] for data in sets):
                tally = measure(model, sets, way, arguments.items)
                plain = tally.seconds if way == "plain" else plain
                ratio = f"{tally.seconds / plain:.1f}" if plain else ""
                print(f"| {' | '.join([name, way, *tally.cells(), ratio])} |", flush=True)


if __name__ == "__main__":
    main()
