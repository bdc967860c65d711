"""Models whose wishes are known, and a back end that watches what the loop asks of it."""

import zlib

import torch

from formcast import models

PERSON = {
    "type": "object",
    "properties": {
        "full_name": {"type": "string", "maxLength": 12},
        "age_in_years": {"type": "integer", "minimum": 0, "maximum": 120},
        "hobbies": {"type": "array", "items": {"enum": ["chess", "rowing"]}, "maxItems": 2},
    },
    "required": ["full_name", "age_in_years", "hobbies"],
}


def chat(text):
    return [{"role": "user", "content": text}]


def drafting(next_logits, tokenizer, **settings):
    """A function as a model whose further tokens are cheap, as a real one's are."""
    model = models.from_function(next_logits, tokenizer, **settings)
    model.backend.token_cost = 0.1
    return model


def noisy(tokenizer, memory=2, sharpness=4.0, **settings):
    """Random logits that depend on the last `memory` tokens alone, so that texts repeat."""

    def next_logits(tokens):
        rng = torch.Generator().manual_seed(zlib.crc32(repr(tokens[-memory:]).encode()))
        return sharpness * torch.randn(len(tokenizer), generator=rng)

    return drafting(next_logits, tokenizer, **settings)


def scripted(tokenizer, *texts, **settings):
    """Recites the first of `texts` that starts with what it has read, in its usual tokens."""
    scripts = [[*tokenizer.encode(text), tokenizer.eos_token_id] for text in texts]

    def next_logits(tokens):
        logits = torch.zeros(len(tokenizer))
        for script in scripts:
            if script[: len(tokens)] == tokens and len(script) > len(tokens):
                logits[script[len(tokens)]] = 50
                break
        return logits

    return drafting(next_logits, tokenizer, **settings)


def constant(tokenizer, wishes, rest=-30.0):
    """Always the same logits: `wishes` by token text, and `rest` for all others."""
    logits = torch.full((len(tokenizer),), rest)
    for text, logit in wishes.items():
        [token] = tokenizer.encode(text)
        logits[token] = logit
    return drafting(lambda tokens: logits, tokenizer)


class Watched:
    """Counts a back end's work, and holds the loop to `limits` such as `max_slots`."""

    def __init__(self, backend, **limits):
        self.inner = backend
        self.lengths = {}
        self.passes = self.tokens = self.most_slots = self.most_rows = self.rewinds = 0
        self.most_tokens = 0
        vars(self).update(limits)

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def open(self, source=None):
        return self._opened(self.inner.open(source), 0)

    def fork(self, slot, length):
        assert length <= self.lengths[slot]
        self.rewinds += length < self.lengths[slot]
        return self._opened(self.inner.fork(slot, length), length)

    def truncate(self, slot, length):
        assert length <= self.lengths[slot]
        self.rewinds += 1
        self.lengths[slot] = length
        self.inner.truncate(slot, length)

    def drop(self, slot):
        del self.lengths[slot]
        self.inner.drop(slot)

    def extend(self, extensions, ids=None):
        assert len({extension.slot for extension in extensions}) == len(extensions)
        for extension in extensions:
            assert len(extension.tokens) >= max(extension.logits, 1)
            self.lengths[extension.slot] += len(extension.tokens)
            self.tokens += len(extension.tokens)
        assert max(self.lengths.values()) <= self.context_length
        assert sum(self.lengths.values()) <= (self.max_cached_tokens or float("inf"))
        self.most_tokens = max(self.most_tokens, sum(self.lengths.values()))
        self.passes += 1
        self.most_rows = max(self.most_rows, len(extensions))
        return self.inner.extend(extensions, ids)

    def _opened(self, slot, length):
        self.lengths[slot] = length
        self.most_tokens = max(self.most_tokens, sum(self.lengths.values()))
        self.most_slots = max(self.most_slots, len(self.lengths))
        assert self.most_slots <= (self.max_slots or float("inf"))
        return slot


def watched(model, prefix_tokens=4096, **limits):
    """The same model with a cache of its own, on a `Watched` back end."""
    return models.Model(Watched(model.backend, **limits), prefix_tokens=prefix_tokens)
