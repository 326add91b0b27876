"""Group commit for blocking work."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Final, TypeVar

from turnout.errors import MetadataError

T = TypeVar("T")
MAX_GROUP: Final = 500
"""Bounds how long one transaction, or one group of replies, keeps everyone else waiting."""

_Group = list[tuple[object, asyncio.Future[Any]]]


class BatchingThread:
    """Runs requests on one thread in groups, so that those which wait together share one transaction or one sync.

    `run` takes a group and returns a result, or an exception, for each request. One group runs at a time, in the order
    of submission, with at most `MAX_GROUP` requests. A request whose caller is cancelled still runs.
    """

    def __init__(self, name: str, run: Callable[[list[Any]], Sequence[Any]]) -> None:
        self.thread = ThreadPoolExecutor(1, name)
        self._run = run
        self._waiting: _Group = []
        self._idle = asyncio.Event()
        self._idle.set()
        self._closed = False
        self.before_replies: Callable[[], None] = lambda: None

    def submit(self, request: object) -> asyncio.Future[Any]:
        if self._closed:
            raise MetadataError("the store is closed")
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        self._waiting.append((request, future))
        if self._idle.is_set():
            self._idle.clear()
            loop.call_soon(self._start, loop)  # Lets every task that is ready join the group.
        return future

    async def call(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.thread, function, *arguments)

    async def finish(self) -> None:
        """Refuses new requests, and waits for the others."""
        self._closed = True
        await self._idle.wait()

    # Callbacks instead of a task: on a busy loop, each extra turn can cost more than the sync.
    def _start(self, loop: asyncio.AbstractEventLoop) -> None:
        group, self._waiting = self._waiting[:MAX_GROUP], self._waiting[MAX_GROUP:]
        self.thread.submit(self._work, loop, group)

    def _work(self, loop: asyncio.AbstractEventLoop, group: _Group) -> None:
        try:
            results = self._run([request for request, _ in group])
        except Exception as error:
            results = [error] * len(group)
        loop.call_soon_threadsafe(self._reply, loop, group, results)

    def _reply(self, loop: asyncio.AbstractEventLoop, group: _Group, results: Sequence[Any]) -> None:
        self.before_replies()
        for (_, future), result in zip(group, results, strict=True):
            if future.cancelled():
                continue
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
        if self._waiting:
            self._start(loop)
        else:
            self._idle.set()
