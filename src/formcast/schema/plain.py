"""The common case: subschemas that need no algebra.

Most subschemas are *plain*: a local `$ref`, an enum of strings, or one type (perhaps with `null`)
and a few of its keywords, as in `{"type": "array", "items": ...}`. Building terms and shapes for
those would take most of the time to the first mask. So `kernel/python/plain_lowering.cpp` walks
their dicts and builds the same nodes directly. It passes anything else, errors included, to the
general path in `lower`, which hands any plain subschemas below it back to the kernel.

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
"""Deeper subschemas are queued, so that a long chain of `$ref` does not overflow the stack."""

# A keyword of another type has no effect, so it may be there.
_UNTYPED = dialects.KEYWORDS - dialects.TYPED_KEYWORDS | {"nullable"}
_OF_OBJECTS = frozenset({"properties", "required", "additionalProperties"})


@dataclass(frozen=True, slots=True)
class Parts:
    """The settings and callbacks of `_kernel.PlainLowering`, which looks each up by name."""

    options: Options
    bare: dict[str, Node]
    """The node of each bare type, by name. The key "" has the node of any value."""
    nullable: dict[str, Node]
    """The same, with `null` as well."""
    not_objects: tuple[Node, ...]
    """The non-object values, which a subschema with `properties` but no `type` also allows."""

    any_key = objects.ANY_KEY
    max_depth = MAX_DEPTH
    max_nesting = limits.MAX_NESTING
    max_count = limits.MAX_NODES

    # For each kind of subschema, the keywords that send it to the general path.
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
        """The node of a string or a number with constraints, or `None` if they contradict."""
        lowering.algebra.place = place
        schema = Subschema(value, place, scope, 0, lowering.parser.read)
        if "string" not in value["type"]:
            number = scalar_keywords.number(schema, integer="integer" in value["type"])
            return number and lowering.scalar(number)
        string = scalar_keywords.string(schema, lowering.algebra)
        return lowering.scalar(string) if string and string.min <= limits.MAX_NODES else None

    @staticmethod
    def count(lowering: Lowering, subschemas: int, steps: int, place: Place) -> None:
        """Charges the kernel's work so far to the limits."""
        lowering.algebra.place = place
        lowering.algebra.spend(steps)
        lowering.parser.grow(subschemas, place)
