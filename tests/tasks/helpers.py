"""Quick models for tasks. They read bytes, so a prompt's text is plain to see."""

import copy
import zlib

import numpy as np

from formcast import models

CHATML = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}</{{ m.role }}>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def with_template(tokenizer, template):
    copied = copy.deepcopy(tokenizer)
    copied.chat_template = template
    return copied


def record(description="", **fields):
    return {
        "type": "object",
        "description": description,
        "properties": fields,
        "required": list(fields),
    }


def quote(description="", **more):
    return {"type": ["string", "null"], "x-quote": True, "description": description, **more}


def blank(tokenizer, context_length=4000):
    """Has no opinion, so all that a task gets right comes from its examples and labels."""
    logits = np.zeros(len(tokenizer), np.float32)
    return models.from_function(lambda tokens: logits, tokenizer, context_length=context_length)


def erratic(tokenizer, context_length=4000):
    """Has strong opinions at random."""

    def next_logits(tokens):
        rng = np.random.default_rng(zlib.crc32(repr((len(tokens), tokens[-3:])).encode()))
        return 3 * rng.standard_normal(len(tokenizer), np.float32)

    return models.from_function(next_logits, tokenizer, context_length=context_length)


def answering(tokenizer, answers, cue="Answer:", context_length=4000):
    """After the last `cue`, writes one of `answers(text)`, a mapping to their probabilities.

    `text` is what stands between the last "Text: " and the cue.
    """
    pieces = models.from_function(lambda _: None, tokenizer).vocabulary.tokens
    token_of = {piece: token for token, piece in enumerate(pieces)}

    def next_logits(tokens):
        seen = b"".join(pieces[token] for token in tokens)
        asked, _, begun = seen.rpartition(cue.encode())
        text = asked.rpartition(b"Text: ")[2].decode(errors="ignore").removesuffix("\n")
        shares = np.full(len(pieces), 1e-12)
        for answer, share in answers(text).items():
            spelled = f" {answer}\n".encode()
            if spelled.startswith(begun) and (following := spelled[len(begun) :][:1]):
                shares[token_of[following]] += share
                if following == b"\n":
                    shares[tokenizer.eos_token_id] += share
        if begun.endswith(b"\n"):
            shares[tokenizer.eos_token_id] = 1
        return np.log(shares)

    return models.from_function(next_logits, tokenizer, context_length=context_length)
