"""The engine itself: threads beside one batch, and what a token costs as its text grows.

    python bench/engine.py [WORKLOADS.json] [--only threads tokens turns] [--runs 3]

`threads` runs the workload's extractions on SmolLM2, as one batch and from a thread each, in turn
and with no prefix carried over. The other two use a back end that costs nothing, with SmolLM2's
tokenizer, so all that they time is Formcast's own work. Figures are medians of `--runs` runs.
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from statistics import median

import numpy as np
from transformers import AutoTokenizer

from formcast import Generator, grammars, models

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EARLY, LATE, WINDOW = 500, 20_000, 400
CHAT = [{"role": "user", "content": "Go on."}]


class FreeBackend:
    """Likes words, and gives the same logits every time. It notes when each length is reached."""

    device = "cpu"
    context_length = 10**6
    max_slots = max_cached_tokens = decoder_start = None
    cheap_rewind = True

    def __init__(self):
        self.tokenizer = models.tokenizer_from(AutoTokenizer.from_pretrained(SMOL))
        pieces = self.tokenizer.vocabulary.tokens
        self.logits = np.array([30 * piece.strip().isalpha() for piece in pieces], np.float32)
        self.names, self.lengths, self.reached = count(), {}, {}

    def open(self, source=None):
        return self.fork(None, 0)

    def fork(self, slot, length):
        self.lengths[child := next(self.names)] = length
        return child

    def truncate(self, slot, length):
        self.lengths[slot] = length

    def drop(self, slot):
        del self.lengths[slot]

    def extend(self, extensions, ids=None):
        for extension in extensions:
            self.lengths[extension.slot] += len(extension.tokens)
            self.reached[self.lengths[extension.slot]] = time.perf_counter()
        row = self.logits if ids is None else self.logits[np.asarray(ids)]
        return np.broadcast_to(row, (sum(it.logits for it in extensions), len(row)))

    def microseconds_around(self, length):
        marks = (length - WINDOW // 2, length + WINDOW // 2)
        first, last = (min(n for n in self.reached if n >= mark) for mark in marks)
        return 1e6 * (self.reached[last] - self.reached[first]) / (last - first)


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def threads(arguments):
    task = json.loads(arguments.workloads.read_text("utf-8"))["extraction"]
    texts = [task["one_shot"] + document["text"] for document in task["documents"]]
    prompts = [[{"role": "user", "content": text}] for text in texts]
    model = models.transformers(SMOL, "cpu")
    extract = Generator(model, task["schema"], temperature=0, max_tokens=256, on_limit="close")
    extract.run(prompts[0])

    def from_threads():
        with ThreadPoolExecutor(len(prompts)) as pool:
            list(pool.map(extract.run, prompts))

    ways = {"one batch": lambda: extract.run(prompts), "a thread each": from_threads}
    seconds, passes = {name: [] for name in ways}, {}
    for _ in range(arguments.runs):
        for name, way in ways.items():
            model.clear_cache()
            before = model.stats().forward_passes
            seconds[name].append(timed(way))
            passes[name] = model.stats().forward_passes - before
        # The engine's thread stays for a moment, and its pool of torch's would slow the next batch.
        time.sleep(1.5)
    for name in ways:
        ratio = median(seconds[name]) / median(seconds["one batch"])
        print(f"{name:16}{median(seconds[name]):6.2f} s{ratio:6.2f}x{passes[name]:5} passes")


def tokens(arguments):
    backend = FreeBackend()
    model = models.Model(backend)
    kinds = {
        "free text": (None, {}),
        "with penalties and a stop": (None, {"frequency_penalty": 0.1, "stop_at": "\n\n"}),
        "a JSON string": ({"type": "array", "items": {"type": "string"}, "minItems": 1}, {}),
        "reasoning": (grammars.reasoning(int), {}),
    }
    print(f"{'microseconds a token':38}{EARLY:>8,}{LATE:>8,}")
    for name, (kind, options) in kinds.items():
        generator = Generator(
            model, kind, max_tokens=LATE + 2 * WINDOW, seed=0, on_limit="close", **options
        )
        for way, run in (("", generator.run), (", streamed", generator.stream)):
            figures = []
            for _ in range(arguments.runs):
                backend.reached.clear()
                for _ in run([CHAT]):
                    pass
                figures.append([backend.microseconds_around(length) for length in (EARLY, LATE)])
            early, late = map(median, zip(*figures, strict=True))
            print(f"{name + way:38}{early:8.0f}{late:8.0f}{late / early:6.2f}x")


def turns(arguments):
    session = models.Model(FreeBackend()).session(CHAT)

    def turn():
        session.generate(max_tokens=16, seed=0)
        session.append(CHAT)

    seconds = [timed(turn) for _ in range(310)]
    early, late = (1000 * median(seconds[at - 10 : at + 10]) for at in (30, 300))
    print(f"a chat turn: {early:.1f} ms at 30, {late:.1f} ms at 300, {late / early:.2f}x")


def main():
    parts = {part.__name__: part for part in (threads, tokens, turns)}
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).with_name("workloads.json")
    parser.add_argument("workloads", nargs="?", type=Path, default=default)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](arguments)


if __name__ == "__main__":
    main()
