"""The engines of the mask benchmark, each behind its quickest public calls.

All are asked for the same language: any JSON white space, keys in their declared order, and extra
keys where the schema does not forbid them.
"""

import json
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tiktoken
from tiktoken.load import load_tiktoken_bpe

SIZE, END = 128_256, 128_001
PIECES = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Llama3:
    """Llama 3's tokenizer, from the `llama-models` package, and room for one mask."""

    def __init__(self):
        folder = Path(find_spec("llama_models").submodule_search_locations[0])
        self.ids = load_tiktoken_bpe(str(folder / "llama3" / "tokenizer.model"))
        self.specials = range(len(self.ids), SIZE)
        names = {f"<|reserved_{token}|>": token for token in self.specials}
        self.encoding = tiktoken.Encoding(
            "llama3", pat_str=PIECES, mergeable_ranks=self.ids, special_tokens=names
        )
        self.tokens = sorted(self.ids, key=self.ids.get) + [b""] * len(self.specials)
        self.words = np.zeros(SIZE // 32, np.int32)


class Sequence(NamedTuple):
    fill: Callable[[], object]
    accept: Callable[[int], object]


# An engine is a function of the tokenizer. It gives a function that compiles a schema, and that
# in turn gives a function that starts a sequence.


def formcast(llama):
    from formcast import Matcher, Vocabulary, grammars

    vocabulary = Vocabulary(llama.tokens, [END], llama.specials)

    def start(grammar, max_tokens=None):
        matcher = Matcher(grammar, vocabulary, max_tokens)
        return Sequence(partial(matcher.fill_mask, llama.words), matcher.accept)

    read = partial(grammars.json_schema, whitespace="any", extra_keys=True, key_order="declared")
    return lambda schema: partial(start, read(schema))


def llguidance(llama):
    from llguidance import LLMatcher
    from llguidance.tiktoken import lltokenizer_from_encoding

    tokenizer = lltokenizer_from_encoding(llama.encoding, eos_token=END)
    place = llama.words.ctypes.data, llama.words.nbytes

    def start(original):
        matcher = original.deep_copy()
        return Sequence(partial(matcher.unsafe_compute_mask_ptr, *place), matcher.consume_token)

    def compile_schema(schema):
        grammar = json.dumps({"grammars": [{"json_schema": schema}]})
        original = LLMatcher(tokenizer, grammar, log_level=0)
        if original.is_error():
            raise ValueError(original.get_error())
        return partial(start, original)

    return compile_schema


def xgrammar(llama):
    import torch
    from xgrammar import GrammarCompiler, GrammarMatcher, TokenizerInfo

    compiler = GrammarCompiler(TokenizerInfo(llama.tokens, stop_token_ids=[END]), max_threads=1)
    rows = torch.from_numpy(llama.words).unsqueeze(0)

    def start(grammar):
        matcher = GrammarMatcher(grammar)
        return Sequence(partial(matcher.fill_next_token_bitmask, rows), matcher.accept_token)

    read = partial(compiler.compile_json_schema, strict_mode=False)
    return lambda schema: partial(start, read(json.dumps(schema)))


def glrmask(llama):
    from glrmask import Expr, Grammar, TokenSet, Vocab

    vocabulary = Vocab.from_dict(llama.ids)

    def start(constraint):
        state = constraint.start()
        return Sequence(partial(state.fill_mask, llama.words), state.commit_token)

    def compile_schema(schema):
        ended = Expr.sequence(Grammar.from_json_schema(json.dumps(schema)), TokenSet([END]))
        return partial(start, Grammar.from_expr(ended).compile(vocabulary))

    return compile_schema


def outlines_core(llama):
    from outlines_core import Guide, Index, Vocabulary
    from outlines_core.json_schema import build_regex_from_schema

    vocabulary = Vocabulary(END, {text: [token] for text, token in llama.ids.items()})
    place = llama.words.ctypes.data, llama.words.size, llama.words.itemsize

    def start(index):
        guide = Guide(index)
        advance = partial(guide.advance, return_tokens=False)
        return Sequence(partial(guide.write_mask_into, *place), advance)

    def compile_schema(schema):
        return partial(start, Index(build_regex_from_schema(json.dumps(schema)), vocabulary))

    return compile_schema


ENGINES = {
    "formcast": formcast,
    "formcast-cold": formcast,  # made anew for each schema, so that no table is shared
    "formcast-budget": formcast,  # each text has a budget of just its own tokens
    "llguidance": llguidance,
    "xgrammar": xgrammar,
    "glrmask": glrmask,
    "outlines-core": outlines_core,
}
