"""The time of a mask, beside other engines.

    python bench/masks.py CORPUS [--every 40] [--engines formcast llguidance] [--plot FILE.png]

CORPUS is JSON Lines, or that compressed with xz. Each line has a JSON Schema under `spec` and
valid texts under `accept`. A step is one mask and one accepted token, called from Python. The
first mask is the time from a schema not seen before to its first mask. Each engine has a process
of its own, and they take turns schema by schema. Times cover the schemas that all of them pass.
"""

import argparse
import json
import lzma
import multiprocessing
import os
from contextlib import ExitStack, closing
from pathlib import Path
from time import perf_counter_ns as now
from typing import NamedTuple

import numpy as np
from mask_engines import ENGINES, Llama3

from formcast import BudgetError

STEP_POINTS, FIRST_POINTS = (50, 99, 99.9), (50, 99)


class Timing(NamedTuple):
    first: int
    steps: list[int]


def time_case(compile_schema, llama, case, budget):
    """The times in nanoseconds, or None if the engine refuses the schema or a valid text."""
    began = now()
    try:
        start = compile_schema(case["spec"])
        start().fill()
    except Exception:  # each engine has its own errors
        return None
    timing, words = Timing(now() - began, []), memoryview(llama.words)
    for text in case["accept"]:
        tokens = llama.encoding.encode_ordinary(text)
        try:
            fill, accept = start(len(tokens)) if budget else start()
        except BudgetError:
            return None
        for token in tokens:
            began = now()
            fill()
            if not words[token // 32] >> token % 32 & 1:
                return None
            accept(token)
            timing.steps.append(now() - began)
    return timing


def serve(name, connection):
    llama = Llama3()
    compile_schema = ENGINES[name](llama)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # some engines warn about each schema
    while True:
        connection.send("ready")
        connection.send(
            time_case(compile_schema, llama, connection.recv(), name.endswith("-budget"))
        )
        if name.endswith("-cold"):
            compile_schema = ENGINES[name](llama)


class Runner:
    """An engine's process, replaced when it crashes or takes too long."""

    def __init__(self, name):
        self.name = name
        self.launch()

    def launch(self):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(self.name, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.connection.recv()

    def time(self, case, seconds):
        self.connection.send(case)
        try:
            if self.connection.poll(seconds):
                timing = self.connection.recv()
                self.connection.recv()  # it is idle again, so the next engine runs alone
                return timing
        except (EOFError, ConnectionError):
            pass
        self.close()
        self.launch()
        return None

    def close(self):
        self.process.kill()
        self.process.join()


def microseconds(timings):
    steps = [step for timing in timings for step in timing.steps]
    return np.array(steps) / 1000, np.array([timing.first for timing in timings]) / 1000


def print_table(results, times):
    points = [f"step p{p}" for p in STEP_POINTS] + [f"first p{p}" for p in FIRST_POINTS]
    print("| Engine | passes | step mean |", " | ".join(points), "|\n" + "|---" * 8 + "|")
    for name, (steps, firsts) in times.items():
        passed = sum(timing is not None for timing in results[name])
        figures = [*np.percentile(steps, STEP_POINTS), *np.percentile(firsts, FIRST_POINTS)]
        cells = [f"{x:,.{1 if x < 100 else 0}f}" for x in [steps.mean(), *figures]]
        print(f"| {name} | {passed} of {len(results[name])} |", " | ".join(cells), "|")


def plot(times, path):
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, 2, figsize=(11, 4), layout="constrained")
    for column, (panel, title) in enumerate(zip(panels, ["Step", "First mask"], strict=True)):
        for name, samples in times.items():
            ordered = np.sort(samples[column])
            panel.loglog(ordered, np.arange(len(ordered), 0, -1) / len(ordered), label=name)
        panel.set(title=title, xlabel="microseconds", ylabel="share that takes at least this long")
        panel.grid(alpha=0.3)
    panels[0].legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--every", type=int, default=40, help="take every Nth schema")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--seconds", type=float, default=5, help="the limit for one schema")
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()

    with (lzma.open if args.corpus.suffix == ".xz" else open)(args.corpus, "rb") as lines:
        cases = [json.loads(line) for line in list(lines)[:: args.every]]
    with ExitStack() as stack:
        runners = [stack.enter_context(closing(Runner(name))) for name in args.engines]
        rows = [[runner.time(case, args.seconds) for runner in runners] for case in cases]

    results = dict(zip(args.engines, zip(*rows, strict=True), strict=True))
    common = [row for row in rows if None not in row]
    times = {name: microseconds([row[i] for row in common]) for i, name in enumerate(args.engines)}
    print(f"Microseconds, over the {len(common)} schemas that all of them pass.\n")
    print_table(results, times)
    if args.plot:
        plot(times, args.plot)


if __name__ == "__main__":
    main()
