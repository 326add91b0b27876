"""Tools for tasks on the event loop.

- `Tasks` owns background tasks, and `shielded` lets work outlive a caller that is cancelled.
- `time_sliced` and `for_each` go through many items without holding up the loop.
- `wait_at_most` and `wait_for_event` wait with a time limit.
- `KeyedLocks` has a lock for each name.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, Final, Generic, TypeVar

from turnout.errors import TurnoutError
from turnout.runtime import clock

log = logging.getLogger(__name__)

K = TypeVar("K")
R = TypeVar("R")
T = TypeVar("T")
_SLICE_S: Final = 0.001
"""Short, because dozens of such loops may run side by side, and their slices add up."""


class Tasks:
    """The background tasks of one owner, which can wait for them or cancel them all.

    It holds each task until that ends, since the event loop keeps only weak references. The failure of a spawned task
    is logged. `stop` also cancels what `run_uninterrupted` has started.
    """

    def __init__(self) -> None:
        self._running: dict[asyncio.Task[Any], None] = {}
        """In the order of their start, which is also that in which they are cancelled."""

    def __len__(self) -> int:
        return len(self._running)

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = _named_task(work)
        self._running[task] = None
        task.add_done_callback(self._finished)
        return task

    async def run_uninterrupted(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs work to its end even if the caller is cancelled, which would leave a write's outcome unknown."""
        task = _named_task(work)
        self._running[task] = None
        task.add_done_callback(self._running.pop)
        return await shielded(task)

    async def join(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def stop(self) -> None:
        self.cancel()
        await self.join()

    def _finished(self, task: asyncio.Task[Any]) -> None:
        del self._running[task]
        _log_failure(task)


def _named_task(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    return asyncio.create_task(work, name=getattr(work, "__qualname__", None))


def _log_failure(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        expected = isinstance(error, TurnoutError)
        log.error("%s failed: %s", task.get_name(), error, exc_info=None if expected else error)


async def shielded(work: asyncio.Task[T] | Coroutine[Any, Any, T]) -> T:
    """The work goes on if the caller is cancelled. Its failure, which no one would then see, is logged."""
    task = work if isinstance(work, asyncio.Task) else _named_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        task.add_done_callback(_log_failure)
        raise


async def time_sliced(items: Iterable[T]) -> AsyncIterator[T]:
    """Yields the items, and lets other tasks run whenever a slice of time has passed. No task may change them."""
    ends_s = clock.monotonic() + _SLICE_S
    for item in items:
        yield item
        if clock.monotonic() > ends_s:
            await asyncio.sleep(0)
            ends_s = clock.monotonic() + _SLICE_S


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[R]], at_once: int = 32) -> list[R]:
    """Works on every item, a few at a time, and only then raises the first error."""
    numbered = list(enumerate(items))
    queue = iter(numbered)
    results: dict[int, R] = {}
    errors: list[Exception] = []

    async def worker() -> None:
        async for index, item in time_sliced(queue):
            try:
                results[index] = await work(item)
            except Exception as error:
                errors.append(error)

    await asyncio.gather(*(worker() for _ in range(min(at_once, len(numbered)))))
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(results))]


async def wait_at_most(timeout_s: float, work: Awaitable[object]) -> None:
    """Python 3.11's `asyncio.wait_for` swallows a cancellation that comes just as the work ends. This does not."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await work


async def wait_for_event(event: asyncio.Event, timeout_s: float) -> None:
    """Returns when the event is set or the time is up, with the event cleared."""
    await wait_at_most(timeout_s, event.wait())
    event.clear()


class KeyedLocks(Generic[K]):
    """A lock for each name. A name is in it only while a task holds its lock or waits for it."""

    def __init__(self) -> None:
        self._locks: dict[K, tuple[asyncio.Lock, list[None]]] = {}

    def __contains__(self, name: K) -> bool:
        return name in self._locks

    @property
    def names(self) -> list[K]:
        return list(self._locks)

    @asynccontextmanager
    async def hold(self, name: K) -> AsyncIterator[None]:
        lock, users = self._locks.setdefault(name, (asyncio.Lock(), []))
        users.append(None)
        try:
            async with lock:
                yield
        finally:
            users.pop()
            if not users:
                del self._locks[name]
