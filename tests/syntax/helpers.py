"""Random patterns and grammars, and ways to hold a grammar against an oracle."""

from itertools import product

import lark
import numpy as np

from formcast import GrammarError, Matcher, Vocabulary

END = 256
BYTES = [bytes([byte]) for byte in range(256)] + [b"<end>"]


def texts(alphabet, longest):
    """Every text over the alphabet, up to a length."""
    return ["".join(chars) for n in range(longest + 1) for chars in product(alphabet, repeat=n)]


def check(grammar, accept=(), reject=()):
    assert [text for text in accept if not grammar.matches(text)] == []
    assert [text for text in reject if grammar.matches(text)] == []


def disagreements(build, oracle, samples):
    """The texts on which a grammar and an oracle differ. A refusal as empty matches nothing."""
    try:
        matches = build().matches
    except GrammarError as error:
        if "no text matches" not in str(error):
            raise
        matches = lambda text: False  # noqa: E731
    return [text for text in samples if matches(text) != bool(oracle(text))][:5]


def walks(grammar, rng, count, budget=120):
    """Texts made by following the masks at random, leaning to ASCII."""
    vocabulary = Vocabulary(BYTES, eos_ids=[END], special_ids=[END])
    mask = np.zeros(vocabulary.mask_words, dtype=np.int32)
    for _ in range(count):
        matcher, text = Matcher(grammar, vocabulary, budget), b""
        while True:
            matcher.fill_mask(mask)
            allowed = np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little"))
            [token] = rng.choices(allowed.tolist(), [1 if 127 < t < END else 20 for t in allowed])
            if token == END:
                break
            matcher.accept(token)
            text += BYTES[token]
        yield text.decode()


QUANTIFIERS = ["*", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,}"]


def random_pattern(rng, depth, *, atoms, assertions=(), groups=("(", "(?:"), suffixes=("",)):
    def build(depth):
        kind = rng.random()
        if depth == 0 or kind < 0.15:
            return rng.choice(assertions if assertions and rng.random() < 0.25 else atoms)
        if kind < 0.5:
            return "".join(build(depth - 1) for _ in range(rng.randint(2, 3)))
        if kind < 0.65:
            return f"(?:{build(depth - 1)}|{build(depth - 1) if rng.random() < 0.9 else ''})"
        if kind < 0.8:
            return f"{rng.choice(groups)}{build(depth - 1)})"
        body = rng.choice(atoms) if rng.random() < 0.5 else f"(?:{build(depth - 1)})"
        return body + rng.choice(QUANTIFIERS) + rng.choice(suffixes)

    return build(depth)


def random_rules(rng, leaves, names=("start", "p", "q")):
    """Bodies for the names, as nested tuples that `written` spells in either notation."""

    def build(depth):
        kind = rng.random()
        if depth == 0 or kind < 0.2:
            return rng.choice(names if rng.random() < 0.35 else leaves)
        if kind < 0.6:
            return (" ", *(build(depth - 1) for _ in range(rng.randint(2, 3))))
        if kind < 0.75:
            return (" | ", build(depth - 1), build(depth - 1))
        return (rng.choice(["*", "+", "?", (2, 2), (0, 2)]), build(depth - 1))

    ways_out = [*leaves, (" ",)]
    return {name: (" | ", build(2), rng.choice(ways_out)) for name in names}


def written(expression, counts):
    if isinstance(expression, str):
        return expression
    operator, *members = expression
    if operator in (" ", " | "):
        return "(" + operator.join(written(member, counts) for member in members) + ")"
    suffix = operator if isinstance(operator, str) else counts.format(*operator)
    return f"({written(members[0], counts)}){suffix}"


def as_lark(rules):
    return "".join(f"{name}: {written(body, '~{}..{}')}\n" for name, body in rules.items())


def as_gbnf(rules):
    return "".join(f"{name} ::= {written(body, '{{{},{}}}')}\n" for name, body in rules.items())


def earley(text):
    """Whether Lark's own parser takes a text."""
    # That parser crashes on ignored text after a start rule that is recursive.
    options = {"lexer": "dynamic_complete", "ambiguity": "forest", "maybe_placeholders": False}
    parser = lark.Lark(text + "\nwhole: start", start="whole", **options)

    def parses(sample):
        try:
            parser.parse(sample)
        except lark.UnexpectedInput:
            return False
        return True

    return parses
