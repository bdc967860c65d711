"""The kernel's slow twin: it lists a grammar's texts, and tries each token against them.

It shares no idea with the kernel: no derivatives, no parser states, no trie. Languages are cut
off at a length, so it is exact about texts up to that length and says nothing of longer ones.
"""

import json
import re
from collections import defaultdict
from decimal import Decimal

from formcast.ir import nodes


class TooManyTexts(Exception):
    pass


class Language:
    """All the texts of a node that have at most `limit` bytes, each of them out of `alphabet`."""

    def __init__(self, root, alphabet, limit, most=4_000):
        self.alphabet, self.limit, self.most = sorted(alphabet), limit, most
        self.rules = {}
        while True:  # the least fixed point, for rules that contain themselves
            self.known, self.grew = {}, False
            self.texts = self.of(root)
            if not self.grew:
                break

    def of(self, node):
        if id(node) not in self.known:
            if isinstance(node, nodes.Rule):
                before = self.known[id(node)] = self.rules.get(node, set())
                self.rules[node] = self.of(node.body)
                self.grew |= self.rules[node] != before
            self.known[id(node)] = self.list_texts(node)
        return self.known[id(node)]

    def list_texts(self, node):
        match node:
            case bytes():
                return (
                    {node} if len(node) <= self.limit and set(node) <= set(self.alphabet) else set()
                )
            case nodes.Chars(ranges):
                codes = (code for low, high in ranges for code in range(low, high + 1))
                return set().union(*(self.list_texts(chr(code).encode()) for code in codes))
            case nodes.Concat(parts):
                return self.join(*map(self.of, parts))
            case nodes.Choice(options):
                return set().union(*map(self.of, options))
            case nodes.Repeat(body, low, high):
                return self.repeat(self.of(body), low, high)
            case nodes.Intersection(parts):
                return set.intersection(*map(self.of, parts))
            case nodes.Difference(body, excluded):
                return self.of(body) - self.of(excluded)
            case nodes.Multiple(modulus):
                anything = self.repeat({bytes([byte]) for byte in self.alphabet}, 0, None)
                return {t for t in anything if int(re.sub(rb"\D", b"", t) or 0) % modulus == 0}
            case nodes.Automaton():
                return self.automaton(node)
            case nodes.Terminal(body) | nodes.Capture(_, body):
                return self.of(body)
            case nodes.Rule():
                return self.rules[node]
            case nodes.Members():
                return set(self.members(node, b"", (), ()))
        raise TypeError(node)

    def join(self, *parts):
        texts = {b""}
        for part in parts:
            by_length = defaultdict(list)
            for text in part:
                by_length[len(text)].append(text)
            joined = set()
            for head in texts:
                for length in range(self.limit - len(head) + 1):
                    joined.update(head + tail for tail in by_length[length])
                if len(joined) > self.most:
                    raise TooManyTexts
            texts = joined
        return texts

    def repeat(self, body, low, high):
        if high is not None and high < low:
            return set()
        texts = newest = self.join(*[body] * low)
        while newest and low != high:
            newest = self.join(newest, body) - texts
            texts, low = texts | newest, low + 1
        return texts

    def automaton(self, node):
        reaching = [{b""}] + [set() for _ in node.edges[1:]]
        for _ in range(self.limit):
            for state, edges in enumerate(node.edges):
                for label, target in edges:
                    reaching[target] = reaching[target] | self.join(reaching[state], self.of(label))
        return set().union(*(reaching[state] for state in node.accepting))

    def members(self, node, text, taken, keys):
        count = len(taken) + len(keys)
        if count >= node.min and set(node.required) <= set(taken):
            yield text
        if count == node.max:
            return
        leads = self.join({text}, self.of(node.separator if count else node.opening))
        for index, member in enumerate(node.listed):
            if index not in taken and not is_late(node, index, taken, keys):
                for longer in self.join(leads, self.of(member)):
                    yield from self.members(node, longer, (*taken, index), keys)
        for key_node, value in node.free:
            for key in self.of(key_node):
                meaning = json_meaning(key) if node.json_keys else key
                if meaning not in keys:
                    for longer in self.join(leads, {key}, self.of(value)):
                        yield from self.members(node, longer, taken, (*keys, meaning))


def is_late(node, index, taken, keys):
    """Whether a member that had to come after the listed one at `index` is there already."""
    if node.ordered == "required":
        return index in node.required and any(i > index for i in taken if i in node.required)
    return node.ordered and (keys or any(i > index for i in taken))


def json_meaning(text):
    """Equal for equal JSON values, and for no others: `true` is not `1`."""

    def tagged(value):
        if isinstance(value, dict):
            return frozenset((key, tagged(item)) for key, item in value.items())
        return tuple(map(tagged, value)) if isinstance(value, list) else (type(value), value)

    return tagged(json.loads(text, parse_float=Decimal, parse_int=Decimal))


class Twin:
    """Allows a token where some listed text starts with it, and tokens can spell the rest."""

    def __init__(self, texts, tokens):
        self.texts, self.tokens = texts, tokens
        self.live = set()
        pieces = set(tokens) - {b""}
        for text in texts:
            ends = {len(text)}
            for start in reversed(range(len(text))):
                if any(text[start:end] in pieces for end in ends):
                    ends.add(start)
            self.live.update(text[:end] for end in ends)

    def allowed(self, text):
        return {i for i, token in enumerate(self.tokens) if token and text + token in self.live}
