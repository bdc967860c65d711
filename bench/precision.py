"""What each precision costs in accuracy, and what a batch takes in memory.

    python bench/precision.py [WORKLOADS.json] [--model NAME] [--only divergence memory]
    python bench/precision.py --corpus CORPUS --tasks NAME ...

`divergence` is the mean KL divergence from transformers in float32, over every token of the
workload's documents. For SmolLM2, llama.cpp's q8_0 takes part. `memory` is the peak of a fresh
process that extracts from all the documents as one batch. With --corpus, which is as for
`documents.py`, it gives each precision's F1 on those tasks with 100 examples instead.
"""

import argparse
import json
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
import transformers
from documents import read_tasks, task_way
from generation import peak_megabytes
from llama_server import SMOL, converted
from networks import WORKLOADS

from formcast import Generator, models

PRECISIONS = {"float32": {"dtype": torch.float32}, "default": {}, "int8": {"quantize": "int8"}}


def of_transformers(name, dtype):
    network = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    return lambda tokens: network(torch.tensor([tokens])).logits[0].float()


def of_formcast(load):
    backend = load().backend

    def logits(tokens):
        slot = backend.open()
        rows = backend.extend([models.Extension(slot, tokens, len(tokens))])
        backend.drop(slot)
        return torch.as_tensor(rows)

    return logits


@torch.inference_mode()
def divergence(name, work):
    ways = {"transformers, bfloat16": of_transformers(name, torch.bfloat16)}
    for precision, options in PRECISIONS.items():
        load = partial(models.transformers, name, "cpu", **options)
        ways[f"Formcast, {precision}"] = of_formcast(load)
    if name == SMOL:
        ways["llama.cpp, q8_0"] = of_formcast(partial(models.llamacpp, converted("q8_0")))
    exact = of_transformers(name, torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    totals, count = dict.fromkeys(ways, 0.0), 0
    for document in work["documents"]:
        tokens = tokenizer.encode(document["text"])
        expected, count = exact(tokens).log_softmax(-1), count + len(tokens)
        for way, logits in ways.items():
            totals[way] += (expected.exp() * (expected - logits(tokens).log_softmax(-1))).sum()
    print(f"Mean KL divergence over {count:,} tokens:")
    for way, total in totals.items():
        print(f"{way:24}{total / count:z9.5f}")


def run_batch(name, work, options):
    transformers.logging.disable_progress_bar()
    model = models.transformers(name, "cpu", **options)
    texts = [work["one_shot"] + document["text"] for document in work["documents"]]
    extract = Generator(model, work["schema"], temperature=0, max_tokens=160, on_limit="close")
    start = time.perf_counter()
    extract([[{"role": "user", "content": text}] for text in texts])
    return time.perf_counter() - start, peak_megabytes()


def memory(name, work):
    for precision in ("default", "int8"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, peak = process.submit(run_batch, name, work, PRECISIONS[precision]).result()
        print(f"One batch, {precision}: {seconds:.1f} s, and a peak of {peak:,.0f} MB")


def accuracy(name, tasks):
    for precision, options in PRECISIONS.items():
        model = models.transformers(name, "cpu", **options)
        for task in tasks:
            found = task_way(model, task, task["items"][:100], task["examples"][:100])
            print(f"{precision:10}{task['name']:24}F1 {found['F1']:.1f}", flush=True)


def main():
    parts = {part.__name__: part for part in (divergence, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", type=Path, nargs="?", default=WORKLOADS)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--documents", type=int, help="take only the first so many")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--corpus")
    parser.add_argument("--tasks", nargs="+", metavar="NAME", help="of the corpus; by default all")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    if arguments.corpus:
        tasks = {task["name"]: task for task in read_tasks(arguments.corpus)}
        accuracy(arguments.model, [tasks[name] for name in arguments.tasks or tasks])
        return
    work = json.loads(arguments.workloads.read_text(encoding="utf-8"))["extraction"]
    work["documents"] = work["documents"][: arguments.documents]
    for part in arguments.only:
        parts[part](arguments.model, work)


if __name__ == "__main__":
    main()
