"""BookKeeper's generators of ledger ids, shared with its Java clients.

An id is `generation * 2**32 + n`, where n is the number that ZooKeeper gives a sequential node in the generation's
folder. Generation 0 is `idgen`. Later ones are under `idgen-long`, and the highest is in use. So opening a generation
raises the next id at once.

Opening one also rewrites `idgen`, and each allocation checks that node's version in the same transaction. So no Turnout
broker takes an id from a generation that has ended. A running Java client does, until it is restarted.
"""

import asyncio
from contextlib import suppress
from typing import Final, NamedTuple

from turnout.errors import MetadataError, StorageError
from turnout.metadata.store import ABSENT, OutcomeUnknown, Put, VersionConflict, retry_on_conflict
from turnout.metadata.zookeeper.async_session import ZooKeeperRefusal
from turnout.metadata.zookeeper.store import ZooKeeperMetadataStore
from turnout.metadata.zookeeper.transactions import Op, OpType
from turnout.runtime.tasks import Tasks
from turnout.storage.bookkeeper.ledger_manager import LONG_IDS, SHORT_ID_LIMIT, SHORT_IDS
from turnout.storage.ledger_storage import PROBE_IDS

_GENERATION_IDS: Final = 2**32
_GENERATION_PREFIX: Final = "HOB-"
_ATTEMPTS: Final = 20


class _Generation(NamedTuple):
    """The generation in use, as it was read. Its number is an id's high 32 bits."""

    number: int
    exists: bool
    guard: int
    """The version of `idgen`."""

    @property
    def folder(self) -> str:
        return _folder(self.number)


def _folder(generation: int) -> str:
    return f"{LONG_IDS}/{_GENERATION_PREFIX}{generation:010}" if generation else SHORT_IDS


class IdGenerator:
    """Hands out ledger ids: BookKeeper's `ZkLedgerIdGenerator` and `LongZkLedgerIdGenerator`.

    It keeps no state outside ZooKeeper. An id may be skipped, but none is issued twice, and `advance` cannot be undone.
    """

    def __init__(self, store: ZooKeeperMetadataStore, root: str, tasks: Tasks) -> None:
        self._store = store
        self._root = root
        self._tasks = tasks

    async def allocate(self) -> int:
        for _ in range(_ATTEMPTS):
            generation = await self._current()
            # A lost reply spends an id that no one uses, which does no harm.
            with suppress(OutcomeUnknown, VersionConflict):
                if not generation.exists or generation.guard == ABSENT:
                    await self._open(generation, generation.number)
                elif (number := await self._take_number(generation)) is None:
                    continue
                elif 0 <= number < SHORT_ID_LIMIT:
                    return generation.number * _GENERATION_IDS + number
                else:
                    await self._open(generation, generation.number + 1)
        raise StorageError(f"cannot get a ledger id from {self._store.session.name}: every attempt was cut short")

    async def peek(self) -> int:
        return await self._next_in(await self._current())

    async def advance(self, at_least: int) -> range:
        number = -(-at_least // _GENERATION_IDS)
        if number * _GENERATION_IDS >= PROBE_IDS.start:
            raise StorageError(f"cannot advance ledger ids to {at_least}: those from 2**62 on are kept for probes")

        async def attempt() -> range:
            generation = await self._current()
            if (next_id := await self._next_in(generation)) >= at_least:
                return range(next_id, next_id)
            await self._open(generation, number)
            # Only now has the old counter stopped. Java removes old generations, and then their counts are unknown.
            if await self._store.session.stat(self._root + generation.folder) or not generation.exists:
                return range(await self._next_in(generation), number * _GENERATION_IDS)
            return range((generation.number + 1) * _GENERATION_IDS, number * _GENERATION_IDS)

        return await retry_on_conflict(attempt)

    async def _current(self) -> _Generation:
        # The guard is read first, so that a generation opened between the reads fails the check.
        guard = (await self._store.get(SHORT_IDS)).version
        long_ids, names = await asyncio.gather(self._store.get(LONG_IDS), self._store.children(LONG_IDS))
        digits = (name.removeprefix(_GENERATION_PREFIX) for name in names)
        if numbers := [int(text) for text in digits if text.isdecimal()]:
            return _Generation(max(numbers), True, guard)
        return _Generation(0, guard != ABSENT, guard) if long_ids.version == ABSENT else _Generation(1, False, guard)

    async def _open(self, current: _Generation, number: int) -> None:
        is_new = number > current.number or not current.exists
        folder = [Put(_folder(number), b"", ABSENT)] if number and is_new else []
        await self._store.commit(Put(SHORT_IDS, b"", current.guard), *folder)

    async def _take_number(self, generation: _Generation) -> int | None:
        """Returns None if the generation has ended."""
        prefix = f"{self._root}{generation.folder}/ID-"
        check = Op(OpType.CHECK, self._root + SHORT_IDS, version=generation.guard)
        results = await self._store.session.transact([check, Op(OpType.CREATE_NUMBERED, prefix)])
        if isinstance(results, ZooKeeperRefusal):
            return None
        self._tasks.spawn(self._discard(results[1]))
        return int(results[1].removeprefix(prefix))

    async def _discard(self, path: str) -> None:
        with suppress(MetadataError):  # It goes with the session anyway.
            await self._store.session.transact([Op(OpType.DELETE, path)])

    async def _next_in(self, generation: _Generation) -> int:
        stat = await self._store.session.stat(self._root + generation.folder)
        # ZooKeeper numbers a node by the count of creations before it, but reports creations plus deletions.
        issued = (stat.cversion + stat.numChildren) % 2**32 // 2 if stat else 0
        return generation.number * _GENERATION_IDS + issued
