"""Runs a large request's share of Python on a thread that keeps giving way to the engine.

Some work cannot go to another process: reading a body of megabytes, unpickling a huge grammar,
rendering thousands of messages. A thread that is busy with it holds the interpreter's lock for 5 ms
whenever it gets it, and the engine lets go of that lock at each of a pass's hundreds of operators.
So the engine all but stops until the work is done. Here the thread sleeps after every few
milliseconds instead, and the engine runs freely in between.
"""

import sys
import time
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from formcast.api.asynchronous import in_thread

LARGE_BYTES = 64 << 10
"""Work on less than this is over in some ten milliseconds."""

WORK_SECONDS = 0.002
REST_SECONDS = 0.004

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


async def off_loop(size: int, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """`function(*arguments)`, off the event loop. `size` is how many bytes it has to deal with."""
    if size < LARGE_BYTES:
        return await in_thread(function, *arguments)
    return await in_thread(_paced, lambda: function(*arguments))


def _paced(work: Callable[[], T]) -> T:
    due = time.monotonic() + WORK_SECONDS

    def rest_if_due(*_: object) -> None:
        nonlocal due
        if time.monotonic() > due:
            time.sleep(REST_SECONDS)
            due = time.monotonic() + WORK_SECONDS

    # A profiler is the one hook that Python calls, on this thread alone, from any code.
    before = sys.getprofile()
    sys.setprofile(rest_if_due)
    try:
        return work()
    finally:
        sys.setprofile(before)
