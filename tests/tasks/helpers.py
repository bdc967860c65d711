"""Quick models for tasks. They read bytes, so a prompt's text is plain to see."""

import copy
import json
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


def tiny(tokenizer, seed=0):
    """A random model that gives hidden states. They tell a token and its neighbours apart."""
    return models.transformers(tiny_network(tokenizer, seed), tokenizer=tokenizer)


def tiny_network(tokenizer, seed=0):
    import transformers

    transformers.set_seed(seed)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=512,
        eos_token_id=tokenizer.eos_token_id,
    )
    return transformers.LlamaForCausalLM(config).eval()


def writing(tokenizer, answer, context_length=4000):
    """Writes `answer`, or `answer(text)`, as JSON."""

    def answers(text):
        return {json.dumps(answer(text) if callable(answer) else answer, ensure_ascii=False): 1}

    return answering(tokenizer, answers, context_length=context_length)


def listed(item):
    return {"type": "array", "items": item}


QUOTE = {"type": "string", "x-quote": True}
