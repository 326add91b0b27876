"""What `status` shows: what each storage cluster holds, what cannot be read, and how far the present run has come.

The leader and each broker publish their part, so that any broker can answer.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

import msgspec

from turnout.broker.broker import Broker
from turnout.broker.ledger_references import all_references
from turnout.cluster import paths
from turnout.errors import MetadataError
from turnout.metadata.store import ABSENT, MetadataStore
from turnout.model import json_records
from turnout.moves.step_failure import StepFailure
from turnout.runtime import clock
from turnout.runtime.tasks import for_each, time_sliced

MAX_LISTED: Final = 500
MAX_REASON_CHARS: Final = 400
_INTERVAL_S: Final = 0.25
"""Between two writes of the progress."""
_FRESH_SCANS: Final = 100
"""A count is kept for this many times as long as it took, so that scrapes cost at most a hundredth of a broker."""


@dataclass
class ClusterUsage:
    ledgers: int = 0
    bytes: int = 0
    retired_ledgers: int = 0
    retired_bytes: int = 0
    gaps: int = 0


class StorageUsage:
    """Counts the ledgers and bytes on each storage cluster, from the topics' records. It asks nothing of storage."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._counting = asyncio.Lock()
        self._usage = defaultdict[str, ClusterUsage](ClusterUsage)
        self._stale_at = 0.0

    async def recent(self) -> defaultdict[str, ClusterUsage]:
        async with self._counting:
            return self._usage if clock.monotonic() < self._stale_at else await self.now()

    async def now(self) -> defaultdict[str, ClusterUsage]:
        started, usage = clock.monotonic(), defaultdict[str, ClusterUsage](ClusterUsage)
        async for each in time_sliced(await all_references(self._broker)):
            live = usage[each.copies.live.cluster]
            live.ledgers += 1
            live.bytes += each.size_bytes
            live.gaps += each.is_gap
            for copy in each.copies.retired:
                usage[copy.cluster].retired_ledgers += 1
                usage[copy.cluster].retired_bytes += each.size_bytes
        self._usage, self._stale_at = usage, started + _FRESH_SCANS * (clock.monotonic() - started)
        return usage


class UnreadableLedger(msgspec.Struct, frozen=True, rename="camel"):
    topic: str
    ledger_id: int
    bookie_cluster: str
    end_unknown: bool
    reason: str


class UnreachableCluster(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    ledgers: int
    bytes: int
    reason: str


class Outage(json_records.TurnoutRecord, frozen=True):
    """What cannot be read just now. The leader publishes one, and each broker another for its loaded topics."""

    clusters: tuple[UnreachableCluster, ...] = ()
    """Those that were abandoned, hold live ledgers, and do not answer."""
    ledgers: tuple[UnreadableLedger, ...] = ()
    """Gaps, and ledgers that someone is waiting for."""

    @classmethod
    def of(cls, ledgers: Iterable[UnreadableLedger], clusters: Iterable[UnreachableCluster] = ()) -> "Outage":
        distinct = {(each.topic, each.ledger_id): each for each in ledgers}
        return cls(tuple(clusters), tuple(distinct[key] for key in sorted(distinct)[:MAX_LISTED]))


async def read_outage(store: MetadataStore) -> Outage:
    async def read(path: str) -> Outage:
        found = await store.get(path)
        return json_records.decode(found.value, Outage, path) if found.value else Outage()

    of_brokers = [f"{paths.UNREADABLE}/{name}" for name in await store.children(paths.UNREADABLE)]
    parts = await for_each([*of_brokers, paths.OUTAGE], read)
    return Outage.of((each for part in parts for each in part.ledgers), parts[-1].clusters)


class SwitchProgress(json_records.TurnoutRecord, frozen=True):
    run: int = 0
    ledgers_done: int = 0
    ledgers_total: int = 0
    bytes_done: int = 0
    bytes_total: int = 0
    waiting_for: str | None = None
    phase: str | None = None
    """Of the last step that began."""
    failure: StepFailure | None = None
    changed_at_ms: int = 0


async def read_progress(store: MetadataStore, run: int, path: str = paths.SWITCH_PROGRESS) -> SwitchProgress:
    found = await store.get(path)
    progress = SwitchProgress() if found.version == ABSENT else json_records.decode(found.value, SwitchProgress, path)
    return progress if progress.run == run else SwitchProgress(run)


class ProgressReporter:
    """Holds the leader's progress, and writes it a few times a second at most. No decision rests on it."""

    def __init__(self, store: MetadataStore, path: str) -> None:
        self._store = store
        self._path = path
        self._changed = asyncio.Event()
        self._writing = asyncio.Lock()
        self.now = SwitchProgress()

    async def resume(self, run: int) -> None:
        if self.now.run != run:
            self.now = await read_progress(self._store, run, self._path)

    def note(self, **changes: object) -> None:
        if (changed := msgspec.structs.replace(self.now, **changes)) != self.now:
            self.now = msgspec.structs.replace(changed, changed_at_ms=clock.time_ms())
            self._changed.set()

    def note_failure(self, reason: str) -> None:
        self.note(waiting_for=reason, failure=StepFailure.after(self.now.failure, reason, clock.time_ms()))

    async def flush(self) -> None:
        async with self._writing:
            if self._changed.is_set():
                self._changed.clear()
                with suppress(MetadataError):  # No decision rests on it.
                    await self._store.put(self._path, json_records.encode(self.now))

    async def publish(self) -> None:
        while True:
            await self._changed.wait()
            await self.flush()
            await asyncio.sleep(_INTERVAL_S)
