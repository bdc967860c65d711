"""The operators of one decode step on an accelerator, beside those of `model.generate`.

    python bench/launches.py [--device cuda]

A small model's step on a GPU is bound by its launches, which can be counted without one. The
default device is the tests' pretend one. The models are tiny and random, with 8 layers in bfloat16.
Both sides sample; Formcast also applies a regular expression's masks.
"""

import argparse
import sys
from pathlib import Path

import torch
import transformers

from formcast import Generator, grammars, models

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.backends import pretend_device
from tests.backends.helpers import byte_tokenizer, tiny_model
from tests.backends.operators import one_step

SETTINGS = {"llama": {}, "lfm2": {"layer_types": ["conv", "full_attention"] * 4}}
CASES = [("llama", 1, 0), ("llama", 32, 0), ("llama", 32, 100), ("lfm2", 32, 0)]


def count(kind, rows, shared, device):
    network = tiny_model(kind, num_hidden_layers=8, **SETTINGS[kind]).bfloat16().to(device)
    model = models.transformers(network, tokenizer=byte_tokenizer())
    letters = Generator(model, grammars.regex("[a-z]+"), batch_size=rows, shortcuts=["prefix"])
    prompts = ["x" * shared + chr(48 + row) + "abcd"[: row % 5] for row in range(rows)]
    inputs = byte_tokenizer()(prompts, return_tensors="pt", padding=True, padding_side="left")

    def ours(tokens):
        model.clear_cache()
        letters.run(prompts, min_tokens=tokens, max_tokens=tokens, on_limit="close", seed=0)

    def theirs(tokens):
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        network.generate(**inputs.to(device), **lengths, do_sample=True, top_k=0)

    return one_step(ours), one_step(theirs)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default=pretend_device.NAME)
    device = parser.parse_args().device
    if device == pretend_device.NAME:
        pretend_device.install()
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    print("| Model | Rows | Shared tokens | Formcast | `generate` | Ratio | Formcast's reads |")
    print("|---|---|---|---|---|---|---|")
    for case in CASES:
        ours, theirs = count(*case, device)
        launches = ours["launches"], theirs["launches"]
        cells = *case, *launches, f"{launches[0] / launches[1]:.2f}", ours["reads"]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
