"""`EngineRunner`: one engine, shared by any number of threads.

Each call opens a `Channel`, adds its requests there, and reads their updates from it. A call that
has the model to itself runs the steps on its own thread, so a plain script starts no other. As soon
as there are two, a worker thread runs the steps for all. Ctrl-C, which can strike the main thread
between any two instructions, thus never lands in the middle of another caller's work.

Only the holder of the lock touches the engine. Everyone else leaves commands in a queue, which the
holder runs before it lets go. Nothing waits for the lock, since the garbage collector gives back
sessions and streams at any time, also within a step.
"""

from __future__ import annotations

import atexit
import logging
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue

from formcast.engine.cancellation import current_scope, receive
from formcast.engine.engine import Engine
from formcast.engine.request import Request, Update

MAX_UNREAD = 8
"""A call whose updates from this many steps are unread waits until it reads on."""

_IDLE_SECONDS = 1.0
"""How long an idle worker waits before it ends. torch starts new threads for each new worker."""

_log = logging.getLogger("formcast")


class Channel:
    """One call's connection to the engine. Closing it aborts the requests that are not finished."""

    def __init__(self, runner: EngineRunner, caller: int) -> None:
        self.caller = caller
        self.unread: SimpleQueue[list[Update]] = SimpleQueue()
        self.running: set[Request] = set()
        """The requests that the engine has yet to finish."""
        self.delegated = False
        """Whether the worker runs its steps."""
        self._runner = runner

    @property
    def ready(self) -> bool:
        return bool(self.running) and self.unread.qsize() < MAX_UNREAD

    def add(self, requests: Iterable[Request]) -> None:
        """Adds requests, which join the same step."""
        if new := list(requests):
            self._runner.submit(partial(self._add, new))

    def read(self) -> list[Update]:
        """The updates of the next step that has any. Raises what has ended a request."""
        scope = current_scope.get()
        while True:
            if scope is not None:
                scope.check()
            # An asyncio call leaves its steps to the worker: it moves from thread to thread, and
            # torch would start a pool of threads for each.
            if self.unread.empty() and self._runner.drive(self, inline=scope is None):
                continue
            self._runner.wake()
            updates = receive(self.unread)
            for update in updates:
                if update.exception is not None:
                    raise update.exception
            if updates:
                return updates

    def close(self) -> None:
        """Returns once the cache is freed, which may be after the step under way."""
        self._runner.submit(self._close, wait=bool(self.running))

    def _add(self, requests: list[Request]) -> None:
        self._runner.channels[self.caller] = self
        for request in requests:
            self.running.add(request)
            self._runner.engine.add(request, self.caller)

    def _close(self) -> None:
        self._runner.channels.pop(self.caller, None)
        while self.running:
            self._runner.engine.abort(self.running.pop())


class EngineRunner:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.channels: dict[int, Channel] = {}
        self._callers = count()
        self._commands: deque[Callable[[], object]] = deque()
        self._exiting = False
        self.reset_threads()
        _runners.add(self)

    def reset_threads(self) -> None:
        """Forgets the worker and its locks. A forked child would wait for that thread in vain."""
        # An RLock knows its owner, so a release after Ctrl-C cannot free another thread's hold.
        self._lock = threading.RLock()
        self._holder: int | None = None
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._has_worker = threading.Lock()
        self._worker: threading.Thread | None = None

    def open(self) -> Channel:
        return Channel(self, next(self._callers))

    def submit(self, command: Callable[[], object], *, wait: bool = False) -> None:
        """Runs `command` now if the engine is free, and otherwise after the step under way."""
        done = threading.Event()
        self._commands.extend((command, done.set))
        if self._holder != threading.get_ident():
            self._try_locked(None)
            if wait:
                done.wait()

    def drive(self, channel: Channel, *, inline: bool) -> bool:
        """Runs a step for `channel` on this thread, or else leaves its steps to the worker."""
        if self._holder == threading.get_ident():
            # A `stop_when` calls the model from within a step. That call runs as a nested step.
            self._run_commands()
            self._step([channel])
            return True
        channels = list(self.channels.values())
        alone = not any(other.ready for other in channels if other is not channel)
        if inline and alone and not channel.delegated and self._try_locked(lambda: [channel]):
            return True
        for other in (channel, *channels):
            other.delegated = True
        return False

    def wake(self) -> None:
        """Tells the worker, if it has any work, to look at the channels again."""
        if self._exiting or not self._ready():
            return
        if self._has_worker.acquire(blocking=False):
            self._worker = threading.Thread(target=self._work, name="formcast-engine", daemon=True)
            self._worker.start()
        elif self._wakeups.empty():
            self._wakeups.put(None)

    def shut_down(self) -> None:
        """Waits for the step under way: Python's exit would end it within native code."""
        self._exiting = True
        self._wakeups.put(None)
        if self._worker is not None and self._worker.is_alive():
            self._worker.join()

    def _ready(self) -> list[Channel]:
        return [it for it in list(self.channels.values()) if it.delegated and it.ready]

    def _work(self) -> None:
        try:
            while not self._exiting:
                if not (self._ready() and self._try_locked(self._ready)):
                    self._wakeups.get(timeout=_IDLE_SECONDS)
        except Empty:
            pass
        finally:
            self._has_worker.release()
        self.wake()

    def _try_locked(self, choose: Callable[[], list[Channel]] | None) -> bool:
        """Runs the commands, and a step for the chosen channels, unless another has the lock."""
        ran = False
        while not ran or self._commands:
            try:
                if not self._lock.acquire(blocking=False):
                    return ran
                self._holder = threading.get_ident()
                self._run_commands()
                if choose is not None and not ran:
                    self._step(choose())
                ran = True
            finally:
                if self._holder == threading.get_ident():
                    self._holder = None
                with suppress(RuntimeError):
                    self._lock.release()
                if threading.current_thread() is not self._worker:
                    self.wake()
        return True

    def _run_commands(self) -> None:
        while self._commands:
            try:
                self._commands.popleft()()
            except Exception:
                # Whoever left the command has gone on, and this thread's call is not at fault.
                _log.exception("the back end failed to free or fork a slot")

    def _step(self, channels: list[Channel]) -> None:
        try:
            updates = self.engine.step({channel.caller for channel in channels})
        except Exception as error:
            updates = [
                (it.caller, Update(r, exception=error)) for it in channels for r in it.running
            ]
            for _, update in updates:
                self._commands.append(partial(self.engine.abort, update.request))
        news: dict[Channel, list[Update]] = {}
        for caller, update in updates:
            if isinstance(caller, int) and (channel := self.channels.get(caller)) is not None:
                news.setdefault(channel, []).append(update)
                if update.finished:
                    channel.running.discard(update.request)
        for channel, its in news.items():
            channel.unread.put(its)


_runners: weakref.WeakSet[EngineRunner] = weakref.WeakSet()


@atexit.register
def _shut_down() -> None:
    for runner in list(_runners):
        runner.shut_down()


def _after_fork() -> None:
    for runner in list(_runners):
        runner.reset_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
