"""Whole generations, beside unconstrained `model.generate` and Outlines.

    python bench/generation.py [WORKLOADS.json] [--only one batch ...] [--device cuda]

All three run the same weights, in turn within each run, after a short warm-up. Formcast runs them
at its default precision. `model.generate` and Outlines run in bfloat16 on an accelerator. On a CPU,
`model.generate` is timed in float32 and in bfloat16, and both take the faster. It writes as many
tokens as Formcast's longest output, and Outlines as many as it wants. No prefix is carried from one
run to the next. Figures are medians of `--runs` runs. Outlines takes part in the first
`--outlines-runs`, since each adds about a minute.

For another version's figures, put its `src` on PYTHONPATH.

The workload file holds `extraction` (`schema`, the instructions `one_shot`, `documents`) and
`classification` (`labels`, `instruction`, `documents`). A document has a `text` and an `answer`.
"""

import argparse
import copy
import json
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

import networks
import torch
import transformers
from networks import GPT2, HYBRID, HYBRID_IN_16_BITS, SMOL

from formcast import Generator, models

MAX_TOKENS = 256
FLOOR_SIZE = 2048


class Work(NamedTuple):
    title: str
    model: str
    prompts: list
    output_type: object
    options: dict
    device: str = "cpu"
    dtype: torch.dtype = torch.bfloat16
    """That of `model.generate` and Outlines."""


def extraction(title, workloads, count=None):
    task = workloads["extraction"]
    texts = [task["one_shot"] + document["text"] for document in task["documents"][:count]]
    prompts = [[{"role": "user", "content": text}] for text in texts]
    return Work(title, SMOL, prompts, task["schema"], {"temperature": 0, "max_tokens": MAX_TOKENS})


def classification(workloads):
    task = workloads["classification"]
    prompts = [task["instruction"] + document["text"] for document in task["documents"]]
    labels = Literal[tuple(task["labels"])]
    options = {"temperature": 0, "max_tokens": 16}
    return Work(f"{len(prompts)} classifications, as a batch", SMOL, prompts, labels, options)


def free_text(name, workloads):
    prompts = [document["text"] for document in workloads["extraction"]["documents"]]
    options = {"temperature": 0, "max_tokens": 64, "min_tokens": 64}
    return Work(f"{name}, {len(prompts)} prompts of free text", name, prompts, None, options)


def races(workloads):
    count = len(workloads["extraction"]["documents"])
    samples = {"max_tokens": 100, "min_tokens": 100, "samples": 10}
    return {
        "one": extraction("One extraction", workloads, 1),
        "batch": extraction(f"{count} extractions, as a batch", workloads),
        "classify": classification(workloads),
        "samples": Work(
            "GPT-2, 10 samples of 100 tokens", GPT2, ["This is a prompt"], None, samples
        ),
        "hybrid": free_text(HYBRID, workloads),
        "hybrid16": free_text(HYBRID_IN_16_BITS, workloads),
    }


@cache
def load(name, device, dtype):
    weights, tokenizer = networks.load(name, dtype)
    tokenizer.padding_side = "left"
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return weights.to(device), tokenizer


@cache
def our_model(name, device):
    if device != "cpu":
        weights, tokenizer = load(name, device, torch.bfloat16)
        return models.transformers(weights, tokenizer=tokenizer)
    # From a folder, as a model is that is loaded by name. It may have random weights.
    weights, tokenizer = load(name, device, networks.STORED[name])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        weights.save_pretrained(folder)
        return models.transformers(folder, device, tokenizer=tokenizer)


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def run_formcast(work, **options):
    model = our_model(work.model, work.device)
    model.clear_cache()
    results = Generator(model, work.output_type, on_limit="close").run(
        work.prompts, **work.options | options
    )
    return results[0] if "samples" in work.options else results


def as_texts(work):
    render = partial(
        load(work.model, work.device, work.dtype)[1].apply_chat_template,
        add_generation_prompt=True,
        tokenize=False,
    )
    return [prompt if isinstance(prompt, str) else render(prompt) for prompt in work.prompts]


def generate_options(work, tokens, *, exactly):
    options = {
        "max_new_tokens": tokens,
        "pad_token_id": load(work.model, work.device, work.dtype)[1].pad_token_id,
    }
    if exactly or "min_tokens" in work.options:
        options["min_new_tokens"] = tokens
    if "samples" not in work.options:
        return options | {"do_sample": False}
    samples = work.options["samples"]
    return options | {"do_sample": True, "top_k": 0, "num_return_sequences": samples}


def run_generate(work, tokens):
    weights, tokenizer = load(work.model, work.device, work.dtype)
    inputs = tokenizer(as_texts(work), return_tensors="pt", padding=True).to(work.device)
    return weights.generate(**inputs, **generate_options(work, tokens, exactly=True)).cpu()


def outlines_runner(work):
    """Its index for the output type is built here, outside the timings."""
    import outlines

    weights, tokenizer = load(work.model, work.device, work.dtype)
    # Outlines would put every prompt through the chat template, also those that are raw.
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = None
    output_type = work.output_type
    if isinstance(output_type, dict):
        output_type = outlines.types.JsonSchema(output_type)
    generator = outlines.Generator(outlines.from_transformers(weights, tokenizer), output_type)

    def run(work, tokens):
        return generator.batch(as_texts(work), **generate_options(work, tokens, exactly=False))

    return run


def warm_up(work):
    session = our_model(work.model, work.device).session(work.prompts[0])
    session.run(work.output_type, max_tokens=8, on_limit="pause")


def faster_dtype(work):
    """By a short run of the whole batch. A CPU with no bfloat16 is many times slower in it."""
    if work.device != "cpu":
        return torch.bfloat16

    def seconds(dtype):
        trial = work._replace(dtype=dtype)
        run_generate(trial._replace(prompts=work.prompts[:1]), 2)
        return timed(partial(run_generate, trial, min(work.options["max_tokens"], 16)))[0]

    return min((torch.float32, torch.bfloat16), key=seconds)


def race(work, runs, outlines_runs):
    first = work._replace(prompts=work.prompts[:1])
    warm_up(first)
    work = work._replace(dtype=faster_dtype(work))
    first = first._replace(dtype=work.dtype)
    run_generate(first, 2)
    if outlines_runs:
        run_outlines = outlines_runner(work)
        run_outlines(first, 2)
    ours, theirs, outlines = [], [], []
    for run in range(runs):
        seconds, completions = timed(partial(run_formcast, work))
        ours.append(seconds)
        tokens = max(len(completion.token_ids) for completion in completions)
        theirs.append(timed(partial(run_generate, work, tokens))[0])
        if run < outlines_runs:
            outlines.append(timed(partial(run_outlines, work, work.options["max_tokens"]))[0])
    rivals = [median(times) for times in (theirs, outlines) if times]
    cells = [f"{seconds:.2f} s | {seconds / median(ours):.2f}×" for seconds in rivals]
    title = f"{work.title} ({str(work.dtype).removeprefix('torch.')})"
    print(f"| {title} | {tokens} | {median(ours):.2f} s | {' | '.join(cells)} |", flush=True)


def best_rate():
    """Operations a second in one large product, at its best and in its faster dtype."""
    matrix = torch.randn(FLOOR_SIZE, FLOOR_SIZE)
    times = [timed(partial(torch.mm, it, it))[0] for it in (matrix, matrix.bfloat16()) * 4]
    return 2 * FLOOR_SIZE**3 / min(times)


def compare_floor(workloads, runs):
    """The floor is the time for the needed tokens' products with the weights, at the best rate."""
    work = extraction("", workloads)
    warm_up(work)
    rates, times = [], []
    for _ in range(runs):
        rates.append(best_rate())
        seconds, completions = timed(partial(run_formcast, work))
        times.append(seconds)
    usages = [completion.usage for completion in completions]
    tokens = sum(u.prompt_tokens - u.cached_tokens + u.output_tokens for u in usages)
    print(f"\n{tokens:,} tokens needed, at {max(rates) / 1e9:.0f} GFLOP/s: {median(times):.2f} s")
    weights = load(SMOL, "cpu", torch.bfloat16)[0]
    for name, part in [("the layers", weights.base_model), ("the layers and the head", weights)]:
        size = sum(m.weight.numel() for m in part.modules() if isinstance(m, torch.nn.Linear))
        floor = 2 * size * tokens / max(rates)
        print(f"Floor for {name}: {floor:.2f} s. The time is {median(times) / floor:.2f} of that.")


def fields_right(value, answer):
    """How many of the answer's leaves the value has in the same place."""
    if isinstance(answer, dict):
        return sum(fields_right(value.get(key), part) for key, part in answer.items())
    if isinstance(answer, list):
        return sum(map(fields_right, value, answer))
    return int(value == answer)


def compare_shortcuts(workloads):
    work = extraction("", workloads)
    answers = [document["answer"] for document in workloads["extraction"]["documents"]]
    total = fields_right(answers, answers)
    run_formcast(extraction("", workloads, 1))
    print("\n| Shortcuts | Fields right | Time | Output tokens | Forced | Drafted | Passes a row |")
    print("|---|---|---|---|---|---|---|")
    for name, shortcuts in [("on", None), ("off", ())]:
        seconds, completions = timed(partial(run_formcast, work, shortcuts=shortcuts))
        right = fields_right([completion.value for completion in completions], answers)
        output, forced, drafted, passes = (
            sum(getattr(completion.usage, counter) for completion in completions)
            for counter in ("output_tokens", "forced_tokens", "drafted_tokens", "forward_passes")
        )
        print(
            f"| {name} | {right} of {total} | {seconds:.1f} s | {output} | {forced} | {drafted} "
            f"| {passes / len(completions):.0f} |"
        )


def time_session(runs):
    def chunks(seed):
        session = our_model(SMOL, "cpu").session("Once upon a time")
        chunk = partial(session.generate, max_tokens=10, min_tokens=10, seed=seed)
        return [timed(chunk)[0] for _ in range(10)]

    costs = [median(times) for times in zip(*map(chunks, range(runs)), strict=True)]
    print(f"\nA session's 10-token chunks: second {costs[1]:.3f} s, tenth {costs[9]:.3f} s")


def run_prompts(work, count):
    transformers.logging.disable_progress_bar()
    prompts = [f"{work.prompts[n % len(work.prompts)]} {n:03}" for n in range(count)]
    models.transformers(work.model, "cpu")(prompts, max_tokens=8, min_tokens=8)
    return peak_megabytes()


def peak_megabytes():
    # Linux carries ru_maxrss over from the parent process, but not this figure.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def compare_memory(workloads):
    work = classification(workloads)._replace(output_type=None)
    print()
    for count in (20, 200):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            peak = process.submit(run_prompts, work, count).result()
        print(f"Peak memory of a fresh process for {count} prompts: {peak:,.0f} MB")


def main():
    anywhere = ["one", "batch", "classify", "samples", "hybrid", "hybrid16"]
    on_cpu = ["floor", "fields", "session", "memory"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", type=Path, nargs="?", default=networks.WORKLOADS)
    parser.add_argument("--only", nargs="+", choices=anywhere + on_cpu)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--outlines-runs", type=int, default=0, help="0 leaves Outlines out")
    arguments = parser.parse_args()
    only = arguments.only or anywhere + on_cpu * (arguments.device == "cpu")
    workloads = json.loads(arguments.workloads.read_text())
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    print(
        f"torch {torch.__version__} on {arguments.device}, {torch.get_num_threads()} threads; "
        f"{arguments.runs} runs, {min(arguments.outlines_runs, arguments.runs)} with Outlines\n"
    )

    if chosen := [work for name, work in races(workloads).items() if name in only]:
        rivals = ["`generate`", "Outlines"][: 1 + bool(arguments.outlines_runs)]
        columns = ["Work", "Tokens", "Formcast", *(f"{rival} | Speed-up" for rival in rivals)]
        print(f"| {' | '.join(columns)} |\n{'|---' * (3 + 2 * len(rivals))}|")
        for work in chosen:
            race(work._replace(device=arguments.device), arguments.runs, arguments.outlines_runs)
    if "floor" in only:
        compare_floor(workloads, arguments.runs)
    if "fields" in only:
        compare_shortcuts(workloads)
    if "session" in only:
        time_session(arguments.runs)
    if "memory" in only:
        compare_memory(workloads)


if __name__ == "__main__":
    main()
