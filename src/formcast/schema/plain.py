"""The common case: subschemas that need no algebra.

Most subschemas are *plain*. They are a local `$ref`, an enum of strings, or one type, perhaps with
`null`, and a few of its keywords: `{"type": "array", "items": ...}`. Making terms and shapes of
those would be most of the time to the first mask. So `kernel/python/plain_lowering.cpp` walks their
dicts and makes the very nodes that the general way would. Whatever else it meets, a fault too, goes
to the general way, which hands the plain subschemas below it back.

This module says what is plain, and holds all that the walk needs from Python.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from formcast import limits
from formcast.ir.nodes import Node
from formcast.schema import dialects, objects, references, scalar_keywords
from formcast.schema.references import Scope
from formcast.schema.terms import Place, Subschema

if TYPE_CHECKING:
    from formcast.schema.lower import Lowering, Options

MAX_DEPTH = 24
"""Past this many levels, work is put off, so that a long chain of `$ref` costs no stack."""

# A keyword of another type has no effect, so it may be there.
_UNTYPED = dialects.KEYWORDS - dialects.TYPED_KEYWORDS | {"nullable"}
_OF_OBJECTS = frozenset({"properties", "required", "additionalProperties"})


@dataclass(frozen=True, slots=True)
class Parts:
    """What a `_kernel.PlainLowering` is made of. The kernel reads each of these by its name."""

    options: Options
    bare: dict[str, Node]
    """The node of each type by its name, and of any value by ""."""
    nullable: dict[str, Node]
    """The same, with `null` as well."""
    not_objects: tuple[Node, ...]
    """What else a subschema allows if it has the keywords of an object, and no `type`."""

    any_key = objects.ANY_KEY
    max_depth = MAX_DEPTH
    max_nesting = limits.MAX_NESTING
    max_count = limits.MAX_NODES

    # For each kind of subschema, the keywords that make one more than plain.
    beyond_type = dialects.KEYWORDS - {"type"}
    beyond_reference = dialects.BESIDE_REF
    beyond_enum = dialects.KEYWORDS - {"type", "enum"}
    beyond_scalar = _UNTYPED
    beyond_array = _UNTYPED | dialects.ARRAY_KEYWORDS - {"items", "minItems", "maxItems"}
    beyond_object = _UNTYPED | dialects.OBJECT_KEYWORDS - _OF_OBJECTS
    beyond_untyped = dialects.KEYWORDS - _OF_OBJECTS

    follow = staticmethod(references.follow)

    @staticmethod
    def general(lowering: Lowering, value: Any, place: Place, scope: Scope, depth: int) -> Node:
        """The node of a subschema that is not plain."""
        lowering.algebra.place = place
        return lowering.node(lowering.parser.term(value, place, scope, depth))

    @staticmethod
    def scalar(lowering: Lowering, value: Any, place: Place, scope: Scope) -> Node | None:
        """The node of a string or a number with keywords of its own, unless they clash."""
        lowering.algebra.place = place
        schema = Subschema(value, place, scope, 0, lowering.parser.read)
        if "string" not in value["type"]:
            number = scalar_keywords.number(schema, integer="integer" in value["type"])
            return number and lowering.scalar(number)
        string = scalar_keywords.string(schema, lowering.algebra)
        return lowering.scalar(string) if string and string.min <= limits.MAX_NODES else None

    @staticmethod
    def count(lowering: Lowering, subschemas: int, steps: int, place: Place) -> None:
        """Sets the work done so far against the limits."""
        lowering.algebra.place = place
        lowering.algebra.spend(steps)
        lowering.parser.grow(subschemas, place)
