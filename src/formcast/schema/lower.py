"""Lowers terms to grammar nodes, by way of their normal forms."""

from __future__ import annotations

from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from formcast import _kernel, limits
from formcast.errors import LimitError
from formcast.ir import Note
from formcast.ir.builders import either
from formcast.ir.nodes import Choice, Node, Rule, Terminal
from formcast.schema import arrays, numbers, objects, strings
from formcast.schema.algebra import Algebra
from formcast.schema.keywords import SchemaParser
from formcast.schema.plain import MAX_DEPTH, Parts
from formcast.schema.shapes import (
    ANY_OBJECT,
    BARE_TYPES,
    EVERYTHING,
    TYPES,
    Array,
    LiteralName,
    Number,
    Object,
    Shape,
    String,
)
from formcast.schema.spelling import Punctuation, quoted
from formcast.schema.terms import ANYTHING, Atom, Subschema, Term, place_of, pointer
from formcast.schema.work import KERNEL_CALL

_LITERAL_NAMES = {None: b"null", True: b"true", False: b"false"}

Order: TypeAlias = bool | Literal["required"]
"""Which keys keep their order, as in `Members.ordered`."""


class Options(NamedTuple):
    punctuation: Punctuation
    extra_keys: bool
    ordered: Order
    comparable: bool = False
    """Whether this is inside a `uniqueItems` array, where numbers must compare by their text."""


class _Shared(NamedTuple):
    """What all schemas that are lowered with the same options share."""

    nodes: dict[Term, Node]
    """The nodes of bare types such as {"type": "string"}, and of any value."""
    plain: _kernel.PlainLowering


class Lowering:
    """Builds and caches the nodes of one schema's terms."""

    def __init__(
        self, parser: SchemaParser, options: Options, shared: _Shared | None = None
    ) -> None:
        nodes, self._plain = shared or _shared(options)
        self.parser = parser
        self.algebra = parser.algebra
        self.options = options
        self.punctuation = options.punctuation
        self.notes: dict[Note, None] = {}
        self.opened: dict[object, Rule | None] = {}
        """The terms being lowered now. One that turns out to be recursive gets a `Rule`."""
        self.plain_nodes: dict[object, Node] = {}
        """The nodes of plain subschemas, which the kernel builds without terms."""
        self._nodes = nodes.copy()
        self._numbers: dict[Number, numbers.Lowered] = {}
        self._postponed: list[tuple[Lowering, Term, Rule]] = []
        self._comparing: Lowering | None = self if options.comparable else None

    def root(self) -> Node:
        """The node of the whole schema, with all postponed rules filled in."""
        top = self.parser.top
        node = self._plain.lower(self, top.root, top.place, top, 0)
        return self._finished(node or self.node(self.parser.root()))

    def finish(self, term: Term) -> Node:
        """The node of `term`, with all postponed rules filled in."""
        return self._finished(self.node(term))

    def node(self, term: Term) -> Node:
        node = self._nodes.get(term)
        if node is not None:
            return node
        algebra = self.algebra
        outer = algebra.place
        if type(term) is Subschema:
            node = self._plain.lower(self, term.value, term.place, term.scope, term.depth)
            algebra.place = outer
            if node is not None:
                return node
        if len(self.opened) >= MAX_DEPTH:
            node = self._nodes[term] = Rule("value")
            self._postponed.append((self, term, node))
            return node
        inner = algebra.alias(term)
        algebra.place = inner.place if type(inner) is Subschema else place_of(inner) or outer
        if inner is not term:
            node = self.node(inner)
        elif term in self.opened:
            node = self.opened[term] = self.opened[term] or Rule("value")
        else:
            self.opened[term] = None
            node = self._union(term)
            if (rule := self.opened.pop(term)) is not None:
                rule.body, node = node, rule
        self._nodes[term] = node
        algebra.place = outer
        return node

    def comparing(self) -> Lowering:
        """The lowering for the items of an array with `uniqueItems`."""
        if self._comparing is None:
            self._comparing = Lowering(self.parser, self.options._replace(comparable=True))
            self._comparing.notes, self._comparing._postponed = self.notes, self._postponed
        return self._comparing

    def note(self, message: str) -> None:
        self.notes[Note(pointer(self.algebra.place), message)] = None

    def _finished(self, node: Node) -> Node:
        while self._postponed:
            lowering, waiting, rule = self._postponed.pop()
            del lowering._nodes[waiting]
            rule.body = lowering.node(waiting)
        return node

    def _union(self, term: Term) -> Node:
        form = self.algebra.form(term)
        if term in self.algebra.truncated:
            self.note("its branches overlap in too many ways, so only some of them are generated")
        options: list[Node] = []
        literals: list[Node] = []
        records: list[Object] = []
        for shape in form:
            if getattr(shape, "min", 0) > limits.MAX_NODES:
                raise LimitError(
                    f"{pointer(self.algebra.place)}: the minimum length or count is above "
                    f"{limits.MAX_NODES:,}. Lower it."
                )
            if isinstance(shape, Object):
                records.append(shape)
            elif isinstance(shape, Array):
                options += arrays.lower(shape, self)
            elif shape.values is None or (
                isinstance(shape, String) and (shape.within or shape.outside)
            ):
                options.append(self.scalar(shape))
            else:
                literals += self._literals(shape)
        if records:
            options += objects.lower(records, self)
        if literals:
            options.append(literals[0] if len(literals) == 1 else Terminal(Choice(tuple(literals))))
        return either(options)

    def scalar(self, shape: Shape) -> Node:
        """The node of a string or a number."""
        if isinstance(shape, String):
            if shape.within or shape.outside:
                self.algebra.spend(len(shape.within) + KERNEL_CALL * len(shape.outside))
                for caveat in strings.caveats(shape, self.algebra):
                    self.note(caveat)
            return strings.string_node(shape)
        assert isinstance(shape, Number)
        if shape not in self._numbers:
            self.algebra.spend(numbers.cost(shape))
            self._numbers[shape] = numbers.number_node(shape, self.options.comparable)
        node, caveat = self._numbers[shape]
        if caveat:
            self.note(caveat)
        return node

    def _literals(self, shape: LiteralName | Number | String) -> list[Node]:
        if isinstance(shape, LiteralName):
            return [_LITERAL_NAMES[value] for value in shape.values]
        self.algebra.spend(len(shape.values or ()) // 2)
        if isinstance(shape, String):
            self.algebra.spend(sum(map(len, shape.values or ())) // 64)
            return [quoted(value) for value in shape.values or ()]
        # Strict parsers refuse 1.0 for the constant 1, so only `whitespace="any"` allows it.
        strict, texts = self.punctuation.margin is None, []
        for value in shape.values or ():
            bare = shape.integer or (strict and isinstance(value, int))
            texts += numbers.spellings(value, bare, self.options.comparable)
        return texts


@lru_cache(maxsize=64)
def _shared(options: Options) -> _Shared:
    # Bootstrap: bare types have no subschemas, so an empty plain lowering is enough for them.
    start = _Shared({}, _kernel.PlainLowering(Parts(options, {}, {}, ())))
    lowering = Lowering(SchemaParser(True, {}, Algebra()), options, start)
    terms: dict[str, Term] = {"": ANYTHING, **BARE_TYPES}
    bare = {name: lowering.finish(term) for name, term in terms.items()}
    nullable = {
        name: lowering.finish(Atom((shape, TYPES["null"])))
        for name, shape in TYPES.items()
        if name != "null"
    }
    others = lowering.finish(Atom(tuple(shape for shape in EVERYTHING if shape is not ANY_OBJECT)))
    assert isinstance(others, Choice)
    plain = _kernel.PlainLowering(Parts(options, bare, nullable, others.options))
    return _Shared({terms[name]: node for name, node in bare.items()}, plain)
