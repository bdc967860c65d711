"""A large model behind a server labels texts, and a small local one learns from that job.

    python bench/remote_teacher.py CORPUS http://127.0.0.1:8080/v1 --server-pid PID

CORPUS is as for `bench/answers.py`. One data set's texts are shuffled: the first are the test set,
and the next are labelled by the server's model, which is shown the labels' names and no example.
The cost is in CPU seconds, with those of the server's process. Prints a Markdown table.
"""

import argparse
import csv
import json
import lzma
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from formcast import Task, grammars, models


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def job_labels(texts, data, base_url):
    """Runs `formcast run` as a user would, and gives each answered text with its label."""
    with tempfile.TemporaryDirectory() as folder:
        rows, job = Path(folder, "texts.csv"), Path(folder, "job.jsonl")
        with rows.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["text"], *([text] for text in texts)])
        command = [sys.executable, "-m", "formcast", "run", "--base-url", base_url]
        command += ["--input", rows, "--text", "text", "--output", job]
        command += ["--instructions", data["instruction"]]
        subprocess.run([*command, *(f"--choice={label}" for label in data["labels"])], check=False)
        lines = map(json.loads, job.read_bytes().splitlines())
        return [(line["input"]["text"], line["output"]) for line in lines if "output" in line]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("base_url")
    parser.add_argument("--server-pid", type=int, required=True)
    parser.add_argument("--name", default="clinc-banking", help="a data set of kind classify")
    parser.add_argument("--student", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--label", type=int, default=64, help="texts to label")
    parser.add_argument("--test", type=int, default=50, help="texts to test on")
    arguments = parser.parse_args()

    with (lzma.open if arguments.corpus.suffix == ".xz" else open)(arguments.corpus, "rb") as file:
        data = next(it for it in map(json.loads, file) if it["name"] == arguments.name)
    truth = {it["text"]: it["answer"] for it in data["examples"] + data["items"]}
    pairs = random.Random(0).sample([*truth.items()], arguments.test + arguments.label)
    test, rest = pairs[: arguments.test], pairs[arguments.test :]
    processes = [psutil.Process(), psutil.Process(arguments.server_pid)]

    start = cpu_seconds(processes)
    labelled = job_labels([text for text, _ in rest], data, arguments.base_url)
    seconds = cpu_seconds(processes) - start
    right = sum(truth[text] == label for text, label in labelled)
    print(f"The job labelled {len(labelled)} texts in {seconds:.0f} s, {right} of them rightly.\n")

    teacher, student = models.remote(arguments.base_url), models.transformers(arguments.student)
    print("| Model | Learns from | F1 | Seconds to fit | Seconds a text |\n|---|---|---|---|---|")
    for name, model, source, examples in [
        ("teacher", teacher, "nothing", []),
        ("student", student, "nothing", []),
        ("student", student, "the job", labelled),
        ("student", student, "the true labels", rest),
    ]:
        start = cpu_seconds(processes)
        task = Task(model, grammars.choice(data["labels"]), data["instruction"], examples).fit()
        fitted = cpu_seconds(processes)
        f1 = task.evaluate(test).f1
        each = (cpu_seconds(processes) - fitted) / len(test)
        print(f"| {name} | {source} | {f1:.1%} | {fitted - start:.0f} | {each:.2f} |", flush=True)


if __name__ == "__main__":
    main()
