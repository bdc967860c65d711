"""Nonsense at each entry point of the kernel. `make sanitize` runs this under the sanitizers."""

import os
from contextlib import suppress
from dataclasses import fields
from random import Random

import numpy as np
import pytest

from formcast import FormcastError, Grammar, GrammarError, LimitError, Matcher, fill_masks
from formcast.ir import nodes as n
from tests.kernel import random_grammars
from tests.kernel.support import BYTES, allowed, vocabulary_of

SEEDS = range(int(os.environ.get("FORMCAST_TEST_BATCHES", "6")))
KINDS = [kind for kind in n.Node.__args__ if kind is not bytes]
JUNK = [None, -1, 0, 1, 3, 2**31, 2**80, 1.5, "", "<tool>", "\ud800", b"", b"\xff", (), [], (0,)]
JUNK += [((5, 1),), ((0, 0x110000),), ((97, 99), (98, 98)), (((b"a", 7),),), ((b"", b""),)]
BUFFERS = [None, b"", bytearray(64), "words", np.zeros(0, np.int32), np.zeros((0, 9), np.int32)]
BUFFERS += [
    np.zeros(shape, np.int32) for shape in [1, 2, 9, 18, 100, (2, 1), (3, 9), (2, 2, 9), ()]
]
BUFFERS += [np.zeros(40, np.uint8)[1:37].view(np.int32)]


def broken_node(random, depth):
    """A node of any kind, with anything in any of its fields."""

    def value():
        choice = random.randrange(6 if depth else 2)
        if choice < 2:
            return random.choice([random.choice(JUNK), random_grammars.regular(random, 1)])
        parts = tuple(broken_node(random, depth - 1) for _ in range(2))
        return [parts[0], parts[0], parts, (parts,)][choice - 2]

    kind = random.choice(KINDS)
    names = [field.name for field in fields(kind) if field.init]
    needed = 0 if kind is n.Members else 1 if kind in (n.Repeat, n.Token) else len(names)
    return kind(
        **{name: value() for i, name in enumerate(names) if i < needed or random.random() < 0.3}
    )


def unusual_node(random):
    """Well-formed, but with broken promises: overlapping keys, keys that are no JSON."""
    body = random_grammars.grammar(random)
    key = n.Concat((random.choice([b"a", b'"', b"[", b'{"', b'"\\u', b"1."]), body))
    rule = n.Rule("self")
    rule.body = random.choice(
        [
            n.Members(free=((key, b""), (key, body)), min=random.randrange(4), json_keys=True),
            n.Members(listed=(key, key), free=((key, b""),), open_ended=True, ordered=False),
            n.Repeat(n.Capture("capped", n.Choice((body, n.Token("<tool>"))), random.randrange(3))),
            n.Choice((b"a", n.Capture("inside itself", n.Concat((body, rule))))),
            n.Choice((b"a", n.Members(free=((n.Concat((b",", rule)), b""),), min=2))),
            n.Terminal(n.Choice((body, rule))),
        ]
    )
    return rule


def abuse(random, matcher, vocabulary):
    def token():
        return random.choice([*allowed(matcher, vocabulary)] or [0])

    calls = [
        lambda: matcher.accept(token()),
        lambda: matcher.accept(token()),
        lambda: matcher.accept(random.choice([*JUNK, random.randrange(len(vocabulary) + 2)])),
        lambda: matcher.allows(random.choice(JUNK)),
        lambda: matcher.rollback(random.choice([0, 1, 2, 99, -1, 2**80])),
        lambda: matcher.fill_mask(random.choice(BUFFERS)),
        lambda: matcher.fill_draft_masks(
            [token(), 10**9][: random.randrange(3)], random.choice(BUFFERS)
        ),
        lambda: fill_masks([matcher, None, matcher][: random.randrange(4)], random.choice(BUFFERS)),
        lambda: (matcher.forced_bytes(), matcher.must_end, matcher.closing),
        lambda: matcher.copy().spans(),
    ]
    for _ in range(40):
        with suppress(FormcastError):
            random.choice(calls)()


@pytest.mark.parametrize("seed", SEEDS)
def test_only_formcast_errors_come_out_and_the_tables_stay_right(seed):
    random = Random(seed)
    tokens = [*BYTES, *random_grammars.tokens(random, gaps=False), b""]
    vocabulary = vocabulary_of(tokens, [b"<tool>"], cache_bytes=8 << 20)
    for build in [lambda: broken_node(random, 2)] * 300 + [lambda: unusual_node(random)] * 12:
        with suppress(FormcastError):
            grammar = Grammar(build())
            abuse(random, Matcher(grammar, vocabulary, random.choice([None, 2, 9])), vocabulary)
            grammar.probe("ab")
    matcher = Matcher(Grammar(n.Concat((b"\x01", n.Repeat(b"\x02")))), vocabulary)
    abuse(random, matcher.copy(), vocabulary)
    assert allowed(matcher, vocabulary) == {1}


def nested(wrap, depth, node=b"a"):
    for _ in range(depth):
        node = wrap(node)
    return node


@pytest.mark.parametrize(
    "wrap",
    [
        lambda node: n.Concat((b"(", node, b")")),
        lambda node: n.Choice((node, n.Concat((b"b", node)))),
        lambda node: n.Rule("deeper", n.Concat((node, n.Repeat(b"b", 0, 1)))),
    ],
)
def test_the_parser_does_not_recurse_on_depth(wrap):
    grammar = Grammar(nested(wrap, 20_000))
    assert grammar.matches(grammar.probe().completion.decode())


@pytest.mark.parametrize(
    "root",
    [
        n.Terminal(nested(lambda node: n.Repeat(n.Concat((node, b"b")), 1, 2), 3_000)),
        nested(lambda node: n.Capture("deeper", node), 3_000),
        nested(lambda node: n.Concat((node, node)), 40),
        n.Repeat(b"a", 2**40),
        n.Intersection((n.Multiple(2**31 - 1), n.Repeat(b"7", 1))),
    ],
    ids=["deep pattern", "deep captures", "huge text", "huge minimum", "long search"],
)
def test_past_a_limit_comes_an_error_and_the_process_goes_on(root):
    with pytest.raises(LimitError):
        Grammar(root).probe()
    assert Grammar(b"a").matches("a")


def test_a_long_row_of_optional_parts_loads():
    rule = n.Rule("item")
    rule.body = n.Choice((b"a", n.Concat((b"(", rule, b")"))))
    assert Grammar(n.Concat((n.Repeat(rule, 0, 1),) * 60_000)).matches("(a)")


@pytest.mark.parametrize("key", [n.Token(7), n.Concat((b"a", n.Capture("inner", b"b")))])
def test_a_key_is_plain_text(key):
    with pytest.raises(GrammarError, match="a key holds"):
        Grammar(n.Members(free=((key, b""),))).probe()


def test_a_terminal_cannot_hold_recursion():
    rule = n.Rule("balanced")
    rule.body = n.Choice((b"", n.Concat((b"(", n.Terminal(rule), b")"))))
    with pytest.raises(GrammarError, match="only regular parts"):
        Grammar(rule).matches("()")
