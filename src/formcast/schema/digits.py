"""Ranges of unsigned decimal numbers, as regular nodes."""

from functools import cache, lru_cache

from formcast.ir.builders import either, optional
from formcast.ir.nodes import NOTHING, Chars, Choice, Concat, Node, Repeat


@cache
def digit(low: int, high: int) -> Node:
    return Chars(((48 + low, 48 + high),)) if low <= high else NOTHING


@lru_cache(maxsize=256)
def run(fewest: int, most: int) -> Node:
    """Any `fewest` to `most` digits."""
    return Repeat(digit(0, 9), max(fewest, 0), most) if most else b""


@lru_cache(maxsize=512)
def integers(low: int, high: int) -> Node:
    """From `low` to `high`, both 0 or more, without leading zeros."""
    if low > high:
        return NOTHING
    first, last = str(low), str(high)
    if len(first) == len(last):
        return _between(first, last, len(first))
    options: list[Node] = []
    shortest, longest = len(first), len(last)
    if first.rstrip("0") != "1":
        options.append(_between(first, "9" * shortest, shortest))
        shortest += 1
    if last.strip("9"):
        options.append(_between("1".ljust(longest, "0"), last, longest))
        longest -= 1
    if shortest <= longest:
        options.append(Concat((digit(1, 9), run(shortest - 1, longest - 1))))
    return either(options)


def decimals(low: int, high: int, places: int) -> Node:
    """From `low` to `high` units of 10**-places, each with a point and 1 to `places` decimals."""
    if low > high:
        return NOTHING
    scale = 10**places

    def piece(wholes: Node, start: int, end: int) -> Node:
        return Concat((wholes, b".", _between(f"{start:0{places}}", f"{end:0{places}}", 1)))

    (first, start), (last, end) = divmod(low, scale), divmod(high, scale)
    if first == last:
        return piece(b"%d" % first, start, end)
    options = []
    if start:
        options.append(piece(b"%d" % first, start, scale - 1))
        first += 1
    if end < scale - 1:
        options.append(piece(b"%d" % last, 0, end))
        last -= 1
    return either([*options, piece(integers(first, last), 0, scale - 1)])


@lru_cache(maxsize=512)
def _between(low: str, high: str, fewest: int) -> Node:
    """Strings of at least `fewest` digits that, padded with trailing zeros, are `low` to `high`."""
    width = len(low)
    shared = next((place for place in range(width) if low[place] != high[place]), width)
    if not low.strip("0") and not high.strip("9"):
        return run(fewest, width)
    may_end = max(fewest, len(low.rstrip("0")))
    if shared == width:
        return Concat((low[:may_end].encode(), Repeat(b"0", 0, width - may_end)))
    first, last, after = int(low[shared]), int(high[shared]), shared + 1
    options: list[Node] = []
    if low[after:].strip("0"):
        options.append(Concat((b"%d" % first, _at_least(low[after:], fewest - after))))
        first += 1
    if high[after:].strip("9"):
        options.append(Concat((b"%d" % last, _at_most(high[after:], fewest - after))))
        last -= 1
    node = either([*options, Concat((digit(first, last), run(fewest - after, width - after)))])
    for position in range(shared, may_end - 1, -1):
        node = optional(node if position == shared else Concat((b"0", node)))
    return Concat((low[: min(shared, may_end)].encode(), node))


def _at_least(low: str, fewest: int) -> Node:
    needed = len(low.rstrip("0"))
    node = run(fewest - needed, len(low) - needed)
    for position in reversed(range(needed)):
        value, after = int(low[position]), position + 1
        node = Concat((b"%d" % value, node))
        if value < 9:
            node = Choice(
                (node, Concat((digit(value + 1, 9), run(fewest - after, len(low) - after))))
            )
    return node


def _at_most(high: str, fewest: int) -> Node:
    needed = len(high.rstrip("0" if high.endswith("0") else "9"))
    tail = b"0" if high.endswith("0") else digit(0, 9)
    node: Node = Repeat(tail, max(fewest - needed, 0), len(high) - needed)
    for position in reversed(range(needed)):
        value, after = int(high[position]), position + 1
        options: list[Node] = [Concat((b"%d" % value, node))]
        if value:
            options.append(Concat((digit(0, value - 1), run(fewest - after, len(high) - after))))
        node = either([*options, b""] if position >= fewest else options)
    return node
