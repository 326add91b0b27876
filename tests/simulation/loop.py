"""An event loop on virtual time, on which many processes run, and can be paused and killed.

Libraries such as async-solipsism and looptime give virtual time, but they cannot stop one process's callbacks and leave
the others running. Nor do they order timers that fall due together, which an exact replay needs.
"""

import asyncio
import contextvars
import gc
import heapq
import itertools
import random
import sys
import warnings
from collections import deque
from contextlib import suppress

from turnout.runtime import simulation_seam

PROCESS = contextvars.ContextVar("process", default=None)
_EPOCH_S = 1_800_000_000
_MOST_CALLBACKS = 3_000_000
"""A run that needs more is spinning."""


class Spinning(Exception):
    pass


class _Handle:
    __slots__ = ("arguments", "callback", "context", "time")

    def __init__(self, callback, arguments, context, time=0.0):
        self.callback, self.arguments, self.context, self.time = callback, arguments, context, time

    def cancel(self):
        self.callback = self.arguments = None

    def cancelled(self):
        return self.callback is None

    def when(self):
        return self.time


class VirtualLoop(asyncio.AbstractEventLoop):
    """Time stands still while a callback is ready, and then jumps to the next timer."""

    def __init__(self, on_error):
        self.now = 0.0
        self.calendar_shift_s = 0.0
        """Moves the wall clock alone, so that a day can pass at no cost."""
        self.is_stopped = False
        self._on_error = on_error
        self._ready = deque()
        self._timers = []
        self._order = itertools.count()
        self._tasks = []
        """Keeps a dead process's tasks from being collected, which would run their `finally` blocks."""

    def time(self):
        return self.now

    def wall_time(self):
        return _EPOCH_S + self.now + self.calendar_shift_s

    def call_soon(self, callback, *arguments, context=None):
        handle = _Handle(callback, arguments, contextvars.copy_context() if context is None else context)
        self._ready.append(handle)
        return handle

    def call_at(self, when, callback, *arguments, context=None):
        handle = _Handle(callback, arguments, contextvars.copy_context() if context is None else context, when)
        heapq.heappush(self._timers, (when, next(self._order), handle))
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.now + delay, callback, *arguments, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, name=None, context=None):
        self._tasks.append(task := asyncio.Task(coro, loop=self, name=name, context=context))
        return task

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def call_exception_handler(self, context):
        if not self.is_stopped:
            self._on_error(context.get("exception") or RuntimeError(context["message"]))

    def run(self, main):
        """Runs until `main` ends or `is_stopped` is set. The loop cannot be used again."""
        gc.disable()  # A collection would empty weak containers at a moment that the seed does not decide.
        asyncio._set_running_loop(self)
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, self._end_generator)
        try:
            task = self.create_task(main)
            self._turn_until(task)
            return task.result() if task.done() else None
        finally:
            self.is_stopped = True
            with warnings.catch_warnings(action="ignore"):  # Of coroutines that a `finally` block never gets to await.
                self._end_tasks()
            asyncio._set_running_loop(None)
            sys.set_asyncgen_hooks(*hooks)
            gc.enable()

    def _turn_until(self, main):
        ready, timers = self._ready, self._timers
        for _ in range(_MOST_CALLBACKS):
            if self.is_stopped or main.done():
                return
            if ready:
                handle = ready.popleft()
            else:
                when, _, handle = heapq.heappop(timers)
                self.now = max(self.now, when)
            if handle.callback is None:
                continue
            process = handle.context.get(PROCESS)
            if process and not process.is_running:
                process.deferred.append(handle)
                continue
            try:
                handle.context.run(handle.callback, *handle.arguments)
            except Exception as error:
                self._on_error(error)
        raise Spinning(f"{_MOST_CALLBACKS} callbacks have run, and it is {self.now:.3f} s")

    def _end_generator(self, generator):
        """For one that nothing refers to. After the run it is left as it is, since its `finally` block may await."""
        if not self.is_stopped:
            with suppress(StopIteration):
                generator.aclose().send(None)

    def _end_tasks(self):
        for task in self._tasks:
            task._log_destroy_pending = False
            while task.get_coro().cr_frame:  # A `finally` block that awaits must be closed again.
                with suppress(BaseException):
                    task.get_coro().close()


class Process:
    """One life of a broker. Whatever it starts inherits its context, by which the loop knows whose callback it is."""

    def __init__(self, loop, name, seed):
        async def run_blocking(work, *arguments):
            await asyncio.sleep(0.0002)
            return work(*arguments)

        self.name = name
        self.is_running = self.is_alive = True
        self.deferred = []
        self.on_death = {}
        """What its peers notice, each under the key by which it can be withdrawn."""
        self._loop = loop
        self.context = contextvars.Context()
        self.context.run(PROCESS.set, self)
        own = simulation_seam.Environment(loop.time, loop.wall_time, lambda: 0.0, random.Random(seed), run_blocking)
        self.context.run(simulation_seam.CURRENT.set, own)

    def spawn(self, work):
        return self._loop.create_task(work, context=self.context.copy())

    def call_at(self, when, callback, *arguments):
        self._loop.call_at(when, callback, *arguments, context=self.context.copy())

    def pause(self):
        self.is_running = False

    def resume(self):
        if self.is_alive:
            self.is_running = True
            self._loop._ready.extend(self.deferred)
            self.deferred.clear()

    def kill(self):
        self.is_running = self.is_alive = False
        for notice in list(self.on_death.values()):
            notice()
        self.on_death.clear()
