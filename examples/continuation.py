"""Ten continuations of one prompt: the same ten on every run."""

import torch

from formcast import generate, models

model = models.transformers("gpt2", "cpu")
torch.manual_seed(42)
texts = generate.continuation(model, max_tokens=100)("This is a prompt", samples=10)
print(*texts, sep="\n---\n")
