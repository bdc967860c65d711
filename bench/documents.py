"""How right a task is on entities, pages, rows, tags and labels, and what it costs.

Usage: python bench/documents.py CORPUS [--model NAME] [--ways plain,described,examples]

CORPUS is JSON Lines, plain or .xz, with a task on each line: its `name`, `kind` and `schema`, an
optional `instruction`, and lists of `examples` and `items`, each a `text` and its `answer`. It
may also be a folder that examples/sample_invoices.py wrote, whose one task is named "invoices".
"""

import argparse
import json
import lzma
import time
import warnings
from collections import Counter
from pathlib import Path

import formcast
from formcast.tasks import describe
from formcast.tasks.answers.facts import Scores, facts_of
from formcast.tasks.schema.view import SchemaView

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 600


def sample_invoices(folder):
    def labelled(name):
        rows = map(json.loads, (folder / name).read_bytes().splitlines())
        return [row | {"text": formcast.read_document(folder / row["file"])} for row in rows]

    task = {"name": "invoices", "kind": "document"}
    task["schema"] = json.loads((folder / "invoice.json").read_bytes())
    return task | {"examples": labelled("inbox.jsonl"), "items": labelled("later.jsonl")}


def read_tasks(path):
    if Path(path).is_dir():
        return [sample_invoices(Path(path))]
    data = Path(path).read_bytes()
    lines = (lzma.decompress(data) if path.endswith(".xz") else data).decode().split("\n")
    return [json.loads(line) for line in lines if line]


def pairs(items):
    return [(item["text"], item["answer"]) for item in items]


def ranking(rows):
    """AUROC: the chance that a right fact has more confidence than a wrong one."""
    right, wrong = ([sure for sure, ok in rows if ok is side] for side in (True, False))
    wins = sum((one > other) + (one == other) / 2 for one in right for other in wrong)
    return wins / (len(right) * len(wrong)) if right and wrong else float("nan")


def figures(schema, items, completions):
    """F1 and precision over facts. A row's confidence is that of its least sure field."""
    view, total, rows = SchemaView.of(schema), Scores(), []
    for item, done in zip(items, completions, strict=True):
        expected = Counter(facts_of(item["answer"], view))
        given = [] if done.error else [*facts_of(done.value, view)]
        total += Scores.of(given, expected.elements())
        for fact in given if done.fields else ():
            own = (it for at, it in done.fields.items() if f"{at}/".startswith(f"{fact.pointer}/"))
            rows.append((min(field.confidence for field in own), fact in expected))
    found = {"F1": 100 * total.f1, "precision": 100 * total.precision}
    if rows:
        found["confidence"] = 100 * sum(sure for sure, _ in rows) / len(rows)
        found["ranking"] = ranking(rows)
    return found


def plain_way(model, task, items):
    """What any mask library gives: one prompt that describes the type, and one answer."""
    lead = f"{task.get('instruction', 'Extract this from the text.')} Answer in JSON:\n"
    lead += describe(formcast.grammars.json_schema(task["schema"]))
    system = {"role": "system", "content": lead}
    prompts = [[system, {"role": "user", "content": item["text"]}] for item in items]
    start = time.process_time()
    generator = formcast.Generator(model, task["schema"], temperature=0, on_limit="close")
    done = generator.run(prompts, max_tokens=MAX_TOKENS)
    seconds = (time.process_time() - start) / len(items)
    return figures(task["schema"], items, done) | {"s a text": seconds}


def task_way(model, task, items, examples):
    start = time.process_time()
    solver = formcast.Task(model, task["schema"], task.get("instruction"), pairs(examples)).fit()
    learned = time.process_time()
    done = solver.run([item["text"] for item in items], max_tokens=MAX_TOKENS)
    seconds = {
        "s a text": (time.process_time() - learned) / len(items),
        "s to learn": learned - start,
    }
    return figures(task["schema"], items, done) | seconds


def shown(found):
    return ", ".join(f"{name} {value:.3g}" for name, value in found.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--ways", default="plain,described,examples")
    parser.add_argument("--items", type=int, default=100)
    parser.add_argument("--examples", type=int, default=100)
    parser.add_argument("--only", default="", help="words, with commas, in a task's kind or name")
    args = parser.parse_args()

    warnings.simplefilter("ignore")
    model = formcast.models.transformers(args.model)
    for task in read_tasks(args.corpus):
        if any(word in f"{task['kind']} {task['name']}" for word in args.only.split(",")):
            items = task["items"][: args.items]
            for way in args.ways.split(","):
                examples = task["examples"][: args.examples] if way == "examples" else []
                found = (
                    plain_way(model, task, items)
                    if way == "plain"
                    else task_way(model, task, items, examples)
                )
                print(f"{task['name']:22}{way:10}{shown(found)}", flush=True)


if __name__ == "__main__":
    main()
