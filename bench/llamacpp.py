"""Invoice extraction on llama.cpp: Formcast beside llama-cpp-python's own JSON-schema mode.

    python bench/llamacpp.py [WORKLOADS.json] [--model FILE.gguf]

Both sides get the same file, messages, schema, token limit and threads, and decode greedily. Each
run starts from an empty cache, and each side reuses the shared start of the prompts within a run.
Without --model, SmolLM2-135M-Instruct is converted as it is for the tests.
"""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import jsonschema
import llama_cpp
import torch
from llama_server import converted

from formcast import Generator, models

WORKLOADS = Path(__file__).with_name("workloads.json")


class Output(NamedTuple):
    text: str
    tokens: int


def own_schema_mode(llama, chats, schema, max_tokens):
    llama.reset()
    outputs = []
    for chat in chats:
        answer = llama.create_chat_completion(
            chat,
            response_format={"type": "json_object", "schema": schema},
            max_tokens=max_tokens,
            temperature=0,
        )
        text = answer["choices"][0]["message"]["content"]
        outputs.append(Output(text, answer["usage"]["completion_tokens"]))
    return outputs


def formcast(model, chats, schema, max_tokens, batched):
    model.clear_cache()
    extract = Generator(
        model, schema, max_tokens=max_tokens, on_limit="close", temperature=0, progress=False
    )
    completions = extract.run(chats) if batched else [extract.run(chat) for chat in chats]
    return [Output(completion.text, completion.usage.output_tokens) for completion in completions]


def score(outputs, answers, schema):
    """How many outputs are valid, and how many of their fields are right."""
    valid = right = 0
    for output, answer in zip(outputs, answers, strict=True):
        try:
            value = json.loads(output.text)
            jsonschema.validate(value, schema, format_checker=jsonschema.FormatChecker())
        except (ValueError, jsonschema.ValidationError):
            continue
        valid += 1
        right += sum(value[field] == expected for field, expected in answer.items())
    return valid, right


def main():
    threads = torch.get_num_threads()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", type=Path, nargs="?", default=WORKLOADS)
    parser.add_argument("--model", type=Path, help="a GGUF file")
    parser.add_argument("--precision", choices=["q8_0", "f16"], default="q8_0")
    parser.add_argument("--threads", type=int, default=threads)
    parser.add_argument("--max-tokens", type=int, default=176)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    work = json.loads(args.workloads.read_text())["extraction"]
    schema, documents = work["schema"], work["documents"]
    chats = [[{"role": "user", "content": work["one_shot"] + d["text"]}] for d in documents]
    answers = [document["answer"] for document in documents]

    path = args.model or converted(args.precision)
    torch.set_num_threads(args.threads)
    sizes = {"n_threads": args.threads, "n_threads_batch": args.threads}
    llama = llama_cpp.Llama(str(path), n_ctx=2048, verbose=False, **sizes)
    model = models.llamacpp(path, **sizes)
    task = (schema, args.max_tokens)
    sides = {
        "llama-cpp-python's JSON-schema mode": lambda chats: own_schema_mode(llama, chats, *task),
        "Formcast, one at a time": lambda chats: formcast(model, chats, *task, batched=False),
        "Formcast, as a batch": lambda chats: formcast(model, chats, *task, batched=True),
    }

    seconds = {name: [] for name in sides}
    outputs = {name: side(chats[:1]) for name, side in sides.items()}  # Warms each side up.
    for _ in range(args.runs):
        for name, side in sides.items():
            start = time.perf_counter()
            outputs[name] = side(chats)
            seconds[name].append(time.perf_counter() - start)

    medians = {name: statistics.median(times) for name, times in seconds.items()}
    peer = next(iter(medians.values()))
    print(
        f"{len(chats)} extractions, {args.model or f'SmolLM2-135M-Instruct {args.precision}'}, "
        f"llama-cpp-python {llama_cpp.__version__}, {args.threads} threads, "
        f"median of {args.runs} runs\n"
    )
    print("| | Seconds | Times faster | Output tokens | Valid | Fields right |")
    print("|---|---|---|---|---|---|")
    for name, median in medians.items():
        valid, right = score(outputs[name], answers, schema)
        tokens = sum(output.tokens for output in outputs[name])
        print(
            f"| {name} | {median:.1f} | {peer / median:.2f} | {tokens} | {valid} of {len(chats)} "
            f"| {right} of {sum(map(len, answers))} |"
        )


if __name__ == "__main__":
    main()
