"""`formcast serve` beside llama.cpp's server, with several users at once.

    python bench/llama_server.py LLAMA_SERVER [WORKLOADS.json ...] [--runs 3] [--threads 2]

Both serve SmolLM2-135M-Instruct: Formcast at its default precision beside an f16 file, and in int8
beside a q8_0 file. The files are converted as they are for the tests. Each run of each workload has
a fresh server, the servers take turns, and the figures are medians. The users are those of
`server.py`. A workload has an `extraction`, as in `workloads.json`.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median

import httpx
from server import measure

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PRECISIONS = {"f16": [], "q8_0": ["--quantize", "int8"]}
"""Formcast's options to set beside each kind of file."""


def converted(precision):
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.backends.contract.files import smol_gguf

    return smol_gguf(precision)


@contextmanager
def serving(command, threads):
    """Starts a server on a free port of this machine, and gives the port once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads))
    quiet = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    with subprocess.Popen(command, env=environment, **quiet) as server:
        try:
            while not is_healthy(port):
                if server.poll() is not None:
                    sys.exit(f"the server did not start: {' '.join(command)}")
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


def is_healthy(port):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    return False


def commands(arguments):
    for precision in arguments.precisions:
        ours = [sys.executable, "-m", "formcast", "serve", "--model", SMOL, "--device", "cpu"]
        yield ("Formcast", precision), [*ours, *PRECISIONS[precision]]
        sizes = ["-np", arguments.users, "-c", 1024 * arguments.users, "-t", arguments.threads]
        theirs = [arguments.llama_server, "--offline", "--model", converted(precision), *sizes]
        yield ("llama.cpp", precision), theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("llama_server", type=Path, help="built for this processor")
    default = [Path(__file__).with_name("workloads.json")]
    parser.add_argument("workloads", type=Path, nargs="*", default=default)
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    parser.add_argument("--users", type=int, default=12)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()

    servers, times = dict(commands(arguments)), defaultdict(list)
    for _ in range(arguments.runs):
        for path in arguments.workloads:
            work = json.loads(path.read_text(encoding="utf-8"))["extraction"]
            for (name, precision), command in servers.items():
                with serving(command, arguments.threads) as port:
                    seconds, details = measure(port, work, arguments.users, slow_schemas=False)
                times[path, precision, name].append(seconds)
                print(f"{path.stem}, {precision}, {name}: {seconds:.2f} s; {details}", flush=True)

    print("\n| Workload | Beside | llama.cpp | Formcast | Times faster |\n|---|---|---|---|---|")
    for precision in arguments.precisions:
        for path in arguments.workloads:
            theirs, ours = (median(times[path, precision, it]) for it in ("llama.cpp", "Formcast"))
            figures = f"{theirs:.1f} s | {ours:.1f} s | {theirs / ours:.1f}"
            print(f"| {path.stem} | {precision} | {figures} |")


if __name__ == "__main__":
    main()
