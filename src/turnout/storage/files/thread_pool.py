"""A store's own threads. A disk that hangs takes these with it, and none that another store needs."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from turnout.errors import StorageError

P = ParamSpec("P")
T = TypeVar("T")


class StoreThreadPool:
    """Runs a store's blocking calls. Once it is closed, a further call raises `StorageError`."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(thread_name_prefix="ledger-io")
        self._closed = False

    async def run(self, work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        if self._closed:
            raise StorageError("the storage is closed")
        return await asyncio.get_running_loop().run_in_executor(self._pool, partial(work, *arguments, **options))

    async def close(self) -> None:
        self._closed = True
        await asyncio.to_thread(self._pool.shutdown)
