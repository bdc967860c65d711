"""Random graphs of nodes over a few bytes, with every kind of node in them."""

from formcast.ir import nodes as n

ALPHABET = b"ab1,"


def word(random, longest=3, letters=b"ab1"):
    return bytes(random.choices(letters, k=random.randint(1, longest)))


def counts(random, large=False):
    low = random.choice([0, 0, 0, 1, 1, 2, 3])
    return low, random.choice([None, low, low + 1, low + 2, *([8, 9] if large else [])])


def regular(random, depth):
    def part():
        return regular(random, depth - 1)

    def some():
        return tuple(part() for _ in range(random.randint(2, 3)))

    match random.randrange(10) if depth else random.randrange(2):
        case 0:
            return word(random) if random.random() < 0.9 else b""
        case 1:
            return n.Chars(random.choice([((97, 98),), ((49, 49), (97, 97)), ((44, 44),)]))
        case 2 | 3:
            return n.Concat(some())
        case 4:
            return n.Choice(some())
        case 5 | 6:
            return n.Repeat(part(), *counts(random, large=True))
        case 7:
            other = n.Repeat(n.Chars(((49, 49), (97, 98))), *counts(random, large=True))
            return n.Intersection((part(), random.choice([part(), other, n.Multiple(3)])))
        case 8:
            return n.Difference(part(), part())
    size = random.randint(1, 3)
    edges = [[(word(random, 2), random.randrange(size)) for _ in range(2)] for _ in range(size)]
    return n.Automaton(tuple(map(tuple, edges)), (random.randrange(size),))


def members(random, part):
    """Listed members start with "1" and keys with a letter, which keeps them disjoint."""
    listed = [n.Concat((name, part())) for name in (b"1a", b"1b", b"11")[: random.randint(0, 3)]]
    starts = (b"a", b"b")[: random.randint(0, 2)]
    keys = [n.Concat((start, random.choice([regular(random, 1), part()]))) for start in starts]
    low, high = counts(random)
    return n.Members(
        listed=tuple(listed),
        required=tuple(i for i in range(len(listed)) if random.random() < 0.3),
        free=tuple((key, random.choice([b"", b"1", part()])) for key in keys),
        opening=random.choice([b"", b","]),
        separator=random.choice([b",", b",", b"", n.Repeat(b",", 1, 2)]),
        min=low,
        max=high,
        ordered=random.choice([True, False, "required"]),
    )


def grammar(random):
    rules = [n.Rule(f"rule{i}") for i in range(random.randint(1, 3))]

    def node(depth, recursive=True, in_members=False):
        def part():
            return node(depth - 1, recursive, in_members)

        match random.randrange(10) if depth else random.randrange(3):
            case 0:
                return random.choice(rules) if recursive else word(random)
            case 1:
                return word(random, 2, ALPHABET)
            case 2:
                return n.Terminal(regular(random, random.randint(1, 3)))
            case 3 | 4:
                return n.Concat(tuple(part() for _ in range(random.randint(2, 3))))
            case 5 | 6:
                return n.Choice((part(), part(), random.choice(rules) if recursive else b""))
            case 7:
                return n.Repeat(part(), *counts(random))
            case 8 if not in_members:
                return n.Capture("span", node(depth - 1, recursive=False))
        return members(random, lambda: node(min(depth - 1, 1), recursive=False, in_members=True))

    for rule in rules:
        rule.body = node(random.randint(1, 3))
    return rules[0]


def tokens(random, gaps):
    """Mostly short, some long enough to cross several terminals, and a few of them twice."""
    singles = [bytes([byte]) for byte in ALPHABET]
    if gaps:
        singles.remove(random.choice(singles))
    lengths = [3] * 25 + [6] * 15 + [10] * 5
    return singles + [word(random, random.choice(lengths), ALPHABET) for _ in range(45)]
