"""Which branches of a `oneOf` could share a value, found without trying every pair."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from formcast.schema.shapes import Array, Object, Shape
from formcast.schema.terms import Term

if TYPE_CHECKING:
    from formcast.schema.algebra import Algebra

_FEW = 4
"""Up to this many branches, trying every pair is quicker than an index."""


class DiscriminatorIndex:
    """Indexes branches by their constants, or by a tag property such as {"kind": {"const": "cat"}}.

    All branches have one JSON type. Unless they are `trusted` not to be truncated, any two may
    overlap.
    """

    def __init__(self, branches: Sequence[Sequence[Shape]], algebra: Algebra, trusted: bool):
        self._algebra = algebra
        self._all = [index for index, shapes in enumerate(branches) if shapes or not trusted]
        self._indexed = trusted and len(self._all) > _FEW
        if not self._indexed:
            return
        objects = [shape for shapes in branches for shape in shapes if isinstance(shape, Object)]
        self._tag = self._best_tag(objects)
        self._untagged: set[int] = set()
        self._tagged: defaultdict[Hashable, set[int]] = defaultdict(set)
        for index, shapes in enumerate(branches):
            for shape in shapes:
                tags = self._tags(shape)
                if tags is None:
                    self._untagged.add(index)
                for tag in tags or ():
                    self._tagged[tag].add(index)

    def of(self, shape: Shape, branch: int) -> list[int]:
        """The other branches that may overlap `shape`, which is a piece of `branch`."""
        tags = self._tags(shape) if self._indexed else None
        found = self._all
        if tags is not None:
            found = sorted(self._untagged.union(*(self._tagged[tag] for tag in tags)))
        self._algebra.spend(len(found) // 32)
        return [index for index in found if index != branch]

    def _best_tag(self, objects: list[Object]) -> str | None:
        names = Counter(name for shape in objects for name in shape.required)
        variety = {
            name: len({self._constants(shape.properties.get(name)) for shape in objects})
            for name, _ in names.most_common(8)
        }
        return max(variety, key=variety.__getitem__, default=None)

    def _tags(self, shape: Shape) -> tuple[Hashable, ...] | None:
        if isinstance(shape, Object):
            if self._tag is None or self._tag not in shape.required:
                return None
            return self._constants(shape.properties.get(self._tag))
        return None if isinstance(shape, Array) else shape.values

    def _constants(self, term: Term | None) -> tuple[Hashable, ...] | None:
        form = None if term is None else self._algebra.complete_form(term)
        if form is None:
            return None
        found: list[Hashable] = []
        for shape in form:
            if isinstance(shape, Array | Object) or shape.values is None:
                return None
            found += shape.values
        return tuple(found)
