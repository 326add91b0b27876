"""Group commit for blocking work."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Final, TypeVar

from turnout.model.errors import MetadataError

T = TypeVar("T")
_MAX_GROUP: Final = 500
"""Bounds how long one transaction, or one round of replies, keeps everyone else waiting."""


class Lane:
    """Runs requests on one thread, taking all that have gathered each time.

    `run` returns a result, or an exception, for each request.
    """

    def __init__(self, name: str, run: Callable[[list[Any]], Sequence[Any]]) -> None:
        self.thread = ThreadPoolExecutor(1, name)
        self._run = run
        self._waiting: list[tuple[object, asyncio.Future[Any]]] = []
        self._task: asyncio.Task[None] | None = None
        self._closed = False
        self.before_replies: Callable[[], None] = lambda: None

    def submit(self, request: object) -> asyncio.Future[Any]:
        if self._closed:
            raise MetadataError("the store is closed")
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        if self._task is None:
            self._task = asyncio.create_task(self._drain())
        return future

    async def call(self, function: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.thread, function, *arguments)

    async def _drain(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting[:_MAX_GROUP], self._waiting[_MAX_GROUP:]
            try:
                results = await self.call(self._run, [request for request, _ in group])
            except Exception as error:
                results = [error] * len(group)
            self.before_replies()
            for (_, future), result in zip(group, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
        self._task = None

    async def finish(self) -> None:
        self._closed = True
        if self._task:
            await self._task
