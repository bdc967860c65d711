"""Compiles constraints in other processes, and keeps the results.

A stranger's schema may take two seconds of pure Python to compile, and a gigabyte. On a thread, it
would take the interpreter's lock from the engine for as long. So workers compile, at a low
priority, and the server only unpickles what they send back.
"""

import asyncio
import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import suppress
from typing import TypeAlias

from cachetools import LRUCache

from formcast.errors import LimitError
from formcast.server import limits
from formcast.server.constraints import (
    Compiled,
    Constraint,
    TypeSource,
    TypeSourceError,
    compile_constraint,
)
from formcast.server.errors import ApiError, api_error
from formcast.server.pacing import off_loop

WORKERS = 2
"""More than one, so that a slow schema does not hold up the next new one."""

CACHE_ENTRIES = 256
CACHE_BYTES = 16 << 20

CompiledWithSize: TypeAlias = tuple[Compiled, int]
"""The size is that of the grammar and its constraint, pickled."""


class Compiler:
    """Use it from one event loop."""

    def __init__(self) -> None:
        self._pool = _new_pool()
        self._idle = asyncio.Semaphore(WORKERS)
        self._running: dict[Constraint, asyncio.Task[CompiledWithSize | Exception]] = {}
        # Counting each entry as at least this large bounds their number too.
        least = CACHE_BYTES // CACHE_ENTRIES
        self._cache: LRUCache[Constraint, CompiledWithSize] = LRUCache(
            CACHE_BYTES, getsizeof=lambda entry: min(max(entry[1], least), CACHE_BYTES)
        )

    async def start(self) -> None:
        """Has the workers load their code, so that no request waits for that."""
        sample = Constraint(TypeSource("json", '{"type": "string"}', ""))
        await asyncio.gather(*(self._in_worker(sample) for _ in range(WORKERS)))

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    async def compile(self, constraint: Constraint) -> CompiledWithSize:
        """Requests with the same constraint share one compilation, and one `Grammar`."""
        if constraint == Constraint():
            return Compiled(), 0
        if not self._knows(constraint):
            # The queue is here and not in the pool, so that a client who leaves also leaves it.
            await self._idle.acquire()
            if self._knows(constraint):
                self._idle.release()
            else:
                self._running[constraint] = asyncio.create_task(self._run(constraint))
        if constraint in self._cache:
            return self._cache[constraint]
        result = await asyncio.shield(self._running[constraint])
        if isinstance(result, Exception):
            raise result
        return result

    def _knows(self, constraint: Constraint) -> bool:
        return constraint in self._cache or constraint in self._running

    async def _run(self, constraint: Constraint) -> CompiledWithSize | Exception:
        """Returns an error and does not raise it, since all who waited for it may have left."""
        try:
            data = await self._in_worker(constraint)
            compiled: Compiled = await off_loop(len(data), pickle.loads, data)
            self._cache[constraint] = result = compiled, len(data) + len(pickle.dumps(constraint))
            return result
        except TypeSourceError as error:
            return ApiError(*error.args)
        except Exception as error:
            return api_error(error)
        finally:
            del self._running[constraint]
            self._idle.release()

    async def _in_worker(self, constraint: Constraint) -> bytes:
        pool = self._pool
        with suppress(BrokenProcessPool):
            return await asyncio.wrap_future(pool.submit(_pickled, constraint))
        # A worker was killed, perhaps while idle or over another request. That ends its pool.
        if pool is self._pool:
            self._pool = _new_pool()
        return await asyncio.wrap_future(self._pool.submit(_pickled, constraint))


def _new_pool() -> ProcessPoolExecutor:
    # A fork would inherit the model's threads in whatever state they are.
    return ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"), _become_worker)


def _become_worker() -> None:
    # Ctrl-C reaches the whole process group, and the server still has requests to finish.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(10)
    threading.Thread(target=_exit_with_server, daemon=True).start()


def _exit_with_server() -> None:
    """A server that is killed cannot tell its workers, which would wait for ever."""
    if (server := multiprocessing.parent_process()) is not None:
        server.join()
        os._exit(0)


def _pickled(constraint: Constraint) -> bytes:
    data = pickle.dumps(compile_constraint(constraint))
    if len(data) > limits.MAX_GRAMMAR_BYTES:
        raise LimitError(
            f"the type and tools compile to {len(data):,} bytes, and this server takes at most "
            f"{limits.MAX_GRAMMAR_BYTES:,}\nSend a smaller type, or fewer tools"
        )
    return data
