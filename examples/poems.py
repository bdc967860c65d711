"""Twenty poems as JSON. However long the model would go on, each one parses."""

import json

import torch

from formcast import generate, models

model = models.transformers("gpt2", "cpu")
schema = json.dumps({"type": "object", "properties": {"poem": {"type": "string"}}})
generator = generate.json(model, schema, whitespace_pattern=r"[ ]?")
rng = torch.Generator().manual_seed(789001)
for _ in range(20):
    print(
        json.dumps(generator("Write a very long poem", rng=rng, max_tokens=200, on_limit="close"))
    )
