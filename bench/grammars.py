"""The time of a step under context-free grammars, beside llguidance.

    python bench/grammars.py [--tokenizer NAME]

A step is one mask and one accepted token, called from Python. Both engines read the same grammar
and take turns on the same texts. Each table starts with empty caches and never repeats a text.
"""

import argparse
import json
import math
from pathlib import Path
from time import perf_counter_ns as now

import llguidance
import llguidance.hf
import numpy as np
from languages.samples import TABLES, Writer
from transformers import AutoTokenizer

from formcast import Matcher, Vocabulary, grammars
from formcast.ir import nodes

LANGUAGES = Path(__file__).parent / "languages"
AMBIGUOUS = 'start: e\ne: e "+" e | /[0-9]/\n'


class Formcast:
    def __init__(self, tokenizer):
        self.vocabulary = Vocabulary.from_tokenizer(tokenizer)
        self.mask = np.zeros(self.vocabulary.mask_words, dtype=np.int32)

    def compile(self, kind, source):
        self.grammar = getattr(grammars, kind)(source)

    def start(self):
        matcher = Matcher(self.grammar, self.vocabulary)
        return matcher.fill_mask, (self.mask,), matcher.accept


class Llguidance:
    def __init__(self, tokenizer):
        self.tokenizer = llguidance.hf.from_tokenizer(tokenizer)
        self.mask = np.zeros((self.tokenizer.vocab_size + 31) // 32, dtype=np.int32)

    def compile(self, kind, source):
        if kind == "sql_select":
            kind, source = "gbnf", as_gbnf(grammars.sql_select(source).root)
        grammar = llguidance.grammar_from(kind, source)
        self.first = llguidance.LLMatcher(self.tokenizer, grammar, log_level=0)

    def start(self):
        matcher = self.first.deep_copy()
        where = (self.mask.ctypes.data, self.mask.nbytes)
        return matcher.unsafe_compute_mask_ptr, where, matcher.consume_token


def as_gbnf(root):
    """A ready grammar in a notation that other engines read."""
    names = {root: "root"}
    waiting = [root]

    def written(node):
        if isinstance(node, bytes):
            return json.dumps(node.decode(), ensure_ascii=False)
        if node not in names:
            names[node] = f"n{len(names)}"
            waiting.append(node)
        return names[node]

    def in_class(code):
        return f"\\x{code:02x}" if code < 256 else chr(code)

    def body(node):
        match node:
            case nodes.Chars(ranges):
                spans = (f"{in_class(low)}-{in_class(high)}" for low, high in ranges)
                return f"[{''.join(spans)}]"
            case nodes.Concat(parts):
                return " ".join(map(written, parts))
            case nodes.Choice(options):
                return " | ".join(map(written, options))
            case nodes.Repeat(inner, low, high):
                return f"{written(inner)}{{{low},{high or ''}}}"
        return written(node.body)

    return "".join(f"{names[node]} ::= {body(node)}\n" for node in waiting)


def steps(engine, tokens):
    """Microseconds for each token, or `None` if the engine does not allow one."""
    fill, arguments, accept = engine.start()
    words, times = memoryview(engine.mask), []
    for token in tokens:
        start = now()
        fill(*arguments)
        if not words[token >> 5] >> (token & 31) & 1:
            return None
        accept(token)
        times.append((now() - start) / 1000)
    return times


def measure(tokenizer, kind, source, texts):
    """By engine: the steps of each text that both allow."""
    engines = {"formcast": Formcast(tokenizer), "llguidance": Llguidance(tokenizer)}
    for engine in engines.values():
        engine.compile(kind, source)
    times = {name: [] for name in engines}
    for text in texts:
        tokens = tokenizer.encode(text, add_special_tokens=False)
        # The peer goes first: a text that it rejects must not warm Formcast's caches.
        if theirs := steps(engines["llguidance"], tokens):
            times["llguidance"].append(theirs)
            times["formcast"].append(steps(engines["formcast"], tokens))
    if None in times["formcast"]:
        raise SystemExit("formcast rejects a valid text")
    if lost := len(texts) - len(times["llguidance"]):
        print(f"(llguidance rejects {lost} of the next {len(texts)} texts; those are left out)")
    return times


def compare(tokenizer, title, kind, source, texts):
    times = measure(tokenizer, kind, source, texts)
    if not times["formcast"]:
        return
    pooled = {name: np.concatenate(rows) for name, rows in times.items()}
    ratio = pooled["llguidance"].mean() / pooled["formcast"].mean()
    print(f"{title}: {len(pooled['formcast']):,} steps, mean {ratio:.1f} times faster")
    for name, column in pooled.items():
        p50, p99 = np.percentile(column, [50, 99])
        print(f"  {name:12}mean {column.mean():8.1f}   p50 {p50:8.1f}   p99 {p99:8.1f} µs")


def growth(tokenizer, title, source, texts):
    print(f"{title}: the mean step around token 200 and around token 2,000")
    for name, rows in measure(tokenizer, "lark", source, texts).items():
        # The first text meets every terminal for the first time, which would flatter the ratio.
        early, late = (
            np.mean([row[at - 100 : at + 100] for row in rows[1:]]) for at in (200, 2000)
        )
        print(f"  {name:12}{early:8.1f} and {late:8.1f} µs, {late / early:.2f} times")


def ambiguity(tokenizer):
    print('e: e "+" e: the time of a whole text, by its number of operands')
    earlier = None
    for operands in (50, 100, 200, 400):
        tokens = tokenizer.encode("+".join("7" * operands), add_special_tokens=False)
        runs = []
        for _ in range(3):
            engine = Formcast(tokenizer)
            engine.compile("lark", AMBIGUOUS)
            runs.append(sum(steps(engine, tokens)) / 1000)
        total = np.median(runs)
        power = f", as n to the {math.log2(total / earlier):.1f}" if earlier else ""
        print(f"  {operands:4}{total:10.1f} ms{power}")
        earlier = total


def long_text(write, separator=""):
    pieces = []
    while sum(map(len, pieces)) < 10_000:
        pieces.append(write())
    return separator.join(pieces)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = AutoTokenizer.from_pretrained(parser.parse_args().tokenizer)
    sql, c = ((LANGUAGES / name).read_text() for name in ("sql.lark", "c.lark"))
    writer = Writer(seed=0)
    queries = [writer.query() for _ in range(100)]
    compare(tokenizer, "SQL in Lark", "lark", sql, queries)
    compare(tokenizer, "sql_select", "sql_select", TABLES, queries)
    compare(tokenizer, "C in Lark", "lark", c, [writer.function() for _ in range(30)])
    growth(tokenizer, "C in Lark", c, [long_text(writer.function) for _ in range(8)])
    ambiguity(tokenizer)


if __name__ == "__main__":
    main()
