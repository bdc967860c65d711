"""The bound on the work of compiling one schema."""

from time import thread_time

from formcast import limits
from formcast.errors import LimitError
from formcast.schema.terms import Place, pointer

KERNEL_CALL = 20
"""The steps that one question to the kernel counts for. A step takes about a microsecond."""

_CHECK_EVERY = 256


class Work:
    """Counts steps, so that a schema has the same outcome on every machine.

    What a step costs can itself grow with a hostile schema, so the processor's clock backs the
    count up. Small schemas are done before it is first read.
    """

    def __init__(self) -> None:
        self.place: Place = "#"
        """Where the work is now, for errors and notes."""
        self._steps = 0
        self._next_check = _CHECK_EVERY
        self._deadline: float | None = None

    @property
    def half_spent(self) -> bool:
        return self._steps > limits.SCHEMA_WORK // 2

    def spend(self, steps: int) -> None:
        self._steps += steps or 1
        if self._steps < self._next_check:
            return
        self._next_check = self._steps + _CHECK_EVERY
        now = thread_time()
        self._deadline = self._deadline or now + limits.SCHEMA_SECONDS
        if self._steps > limits.SCHEMA_WORK or now > self._deadline:
            raise LimitError(
                f"{_brief(self.place)}: the schema is too much work to compile. Give the branches "
                "of each oneOf, anyOf and if a required property with a const, or split the schema."
            )


def too_deep(place: Place) -> LimitError:
    return LimitError(
        f"{_brief(place)}: the schema is nested too deeply; the limit is {limits.MAX_NESTING} "
        "levels. Flatten it, or use a recursive $ref."
    )


def _brief(place: Place) -> str:
    where = pointer(place)
    return where if len(where) <= 160 else f"{where[:160]}..."
