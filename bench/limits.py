"""Time and memory as inputs grow, at the limits, and under a long load.

    python bench/limits.py

Each input is compiled and taken to its first mask in a fresh process, with Llama 3's vocabulary.
Memory is the rise in that process's peak.
"""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial, reduce
from random import Random

from mask_engines import END, Llama3

from formcast import LimitError, Matcher, Vocabulary, grammars

TEXT = {"type": "string"}


def name(number):
    return f"{number * 2654435761 % 2**32:x}"


def record(properties):
    return {"type": "object", "properties": properties}


def properties(size):
    return partial(
        grammars.json_schema, record({name(i): TEXT | {"maxLength": i + 1} for i in range(size)})
    )


def branches(size):
    options = [record({"kind": {"const": name(i)}, name(i): TEXT}) for i in range(size)]
    return partial(
        grammars.json_schema, {"oneOf": [option | {"required": ["kind"]} for option in options]}
    )


def choices(size):
    return partial(grammars.choice, [name(i) for i in range(size)])


def gbnf_rules(size):
    rules = [f'r{i} ::= "{name(i)}" r{i + 1}? | "(" r{i} ")"' for i in range(size)]
    return partial(grammars.gbnf, "\n".join(["root ::= r0", *rules, f'r{size} ::= "."']))


def lark_rules(size):
    rules = [f'r{i}: "{name(i)}" r{i + 1}? | "(" r{i} ")"' for i in range(size)]
    return partial(grammars.lark, "\n".join(["start: r0", *rules, f'r{size}: "."']))


def nesting(size):
    return partial(
        grammars.json_schema, reduce(lambda inner, _: record({"in": inner}), range(size), TEXT)
    )


def look_aheads(size):
    return partial(
        grammars.regex, "".join(f"(?=.*{chr(0x4E00 + i)}{i})" for i in range(size)) + ".{0,40}"
    )


def unique_items(size):
    return partial(
        grammars.json_schema,
        {"items": TEXT, "type": "array", "uniqueItems": True, "minItems": size},
    )


INPUTS = [
    *[(properties, size) for size in (300, 3_000, 300_000)],
    *[(branches, size) for size in (100, 1_000, 100_000)],
    *[(choices, size) for size in (10_000, 100_000, 2_000_000)],
    *[(gbnf_rules, size) for size in (300, 3_000, 150_000)],
    *[(lark_rules, size) for size in (300, 3_000, 150_000)],
    (nesting, 100_000),
    (look_aheads, 30),
    (unique_items, 1_000_000),
]


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def first_mask(build, size):
    llama = Llama3()
    vocabulary = Vocabulary(llama.tokens, [END], llama.specials)
    build(2)()  # loads the modules
    compile_input = build(size)
    memory, began, outcome = peak_megabytes(), time.perf_counter(), "works"
    try:
        Matcher(compile_input(), vocabulary).fill_mask(llama.words)
    except LimitError:
        outcome = "`LimitError`"
    seconds, rise = time.perf_counter() - began, peak_megabytes() - memory
    return f"| {build.__name__.replace('_', ' ')} | {size:,} | {outcome} | {seconds:.3f} | {rise} |"


def long_load(schemas=5_000):
    """Each schema is new, and so are the keys and strings of its text."""
    llama, random = Llama3(), Random(0)
    began = time.perf_counter()
    vocabulary = Vocabulary(llama.tokens, [END], llama.specials)
    built, steps, most = time.perf_counter() - began, 0, 0
    for number in range(schemas):
        fields = {
            name(number * 10 + i): TEXT | {"maxLength": random.randint(20, 400)} for i in range(8)
        }
        fields["code"] = TEXT | {"pattern": f"^[0-9a-f]+(-{number})?$"}
        keys = [*fields, *(name(random.getrandbits(32)) for _ in range(6))]
        text = "{" + ", ".join(f'"{key}": "{random.getrandbits(48):x}"' for key in keys) + "}"
        matcher = Matcher(grammars.json_schema(record(fields), extra_keys=True), vocabulary)
        for token in llama.encoding.encode_ordinary(text):
            matcher.fill_mask(llama.words)
            matcher.accept(token)
            steps += 1
        most = max(most, vocabulary.cached_bytes)
    return (
        f"The vocabulary was built in {built:.2f} s. Over {steps:,} steps in {schemas:,} "
        f"schemas, its tables peaked at {most >> 20} MiB of {vocabulary.cache_bytes >> 20}, and "
        f"the process at {peak_megabytes()} MiB."
    )


def main():
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        print("| Input | Size | Result | Seconds | MiB |\n|---|---|---|---|---|")
        for build, size in INPUTS:
            print(pool.submit(first_mask, build, size).result(), flush=True)
        print("\n" + pool.submit(long_load).result())


if __name__ == "__main__":
    main()
