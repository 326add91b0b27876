"""How far the present run has come. The leader publishes it, so that any broker can answer `status`."""

import asyncio
from contextlib import suppress
from typing import Final

import msgspec

from turnout.cluster import paths
from turnout.metadata.store import ABSENT, MetadataStore
from turnout.model import records
from turnout.model.errors import MetadataError

_INTERVAL_S: Final = 0.25


class SwitchProgress(records.TurnoutRecord, frozen=True):
    run: int = 0
    ledgers_done: int = 0
    ledgers_total: int = 0
    bytes_done: int = 0
    bytes_total: int = 0
    waiting_for: str | None = None


async def read_progress(store: MetadataStore, run: int) -> SwitchProgress:
    found = await store.get(paths.SWITCH_PROGRESS)
    progress = (
        SwitchProgress()
        if found.version == ABSENT
        else records.decode(found.value, SwitchProgress, paths.SWITCH_PROGRESS)
    )
    return progress if progress.run == run else SwitchProgress(run)


class ProgressReporter:
    def __init__(self, store: MetadataStore) -> None:
        self._store = store
        self._changed = asyncio.Event()
        self._writing = asyncio.Lock()
        self.now = SwitchProgress()

    async def take_up(self, run: int) -> None:
        if self.now.run != run:
            self.now = await read_progress(self._store, run)

    def note(self, **changes: object) -> None:
        if (changed := msgspec.structs.replace(self.now, **changes)) != self.now:
            self.now = changed
            self._changed.set()

    async def flush(self) -> None:
        async with self._writing:
            if self._changed.is_set():
                self._changed.clear()
                with suppress(MetadataError):  # No decision rests on it.
                    await self._store.put(paths.SWITCH_PROGRESS, records.encode(self.now))

    async def publish(self) -> None:
        while True:
            await self._changed.wait()
            await self.flush()
            await asyncio.sleep(_INTERVAL_S)
