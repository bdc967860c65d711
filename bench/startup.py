"""One choice from a GGUF file by the command, from the start of the process to its end.

    python bench/startup.py [--model FILE.gguf] [--baseline SRC]

SRC is the folder that holds another built version of the package. The versions run in turn, after
one run each that warms the disk's cache and shows what they import.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

QUESTION = ["--choice", "yes", "--choice", "no", "Is the sky blue?"]


def converted():
    """SmolLM2-135M-Instruct in q8_0, made in a child, since children inherit the peak of memory."""
    program = "from tests.backends.contract.files import smol_gguf; print(smol_gguf('q8_0'))"
    root = Path(__file__).parents[1]
    return subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True).split(
        "\n"
    )[-2]


def run(model, environment, *flags):
    """The seconds, the peak of memory in MB, and what the command wrote to standard error."""
    command = [sys.executable, *flags, "-m", "formcast", "run", "--model", model, *QUESTION]
    start = time.perf_counter()
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as child:
        errors = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(errors)
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - start, megabytes, errors


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", help="a GGUF file")
    parser.add_argument("--baseline", metavar="SRC")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    model = args.model or converted()
    versions = {"this": dict(os.environ)}
    if args.baseline:
        versions["baseline"] = {**os.environ, "PYTHONPATH": args.baseline}

    imports = {name: run(model, env, "-Ximporttime")[2] for name, env in versions.items()}
    runs = [{name: run(model, env) for name, env in versions.items()} for _ in range(args.runs)]
    print("| Version | Seconds | Peak memory | Imports |\n|---|---|---|---|")
    for name in versions:
        seconds, megabytes = (median(each[name][part] for each in runs) for part in (0, 1))
        heavy = re.findall(r"\| +(torch|transformers)$", imports[name], re.MULTILINE)
        shown = ", ".join(heavy) or "neither torch nor transformers"
        print(f"| {name} | {seconds:.2f} | {megabytes:.0f} MB | {shown} |")


if __name__ == "__main__":
    main()
