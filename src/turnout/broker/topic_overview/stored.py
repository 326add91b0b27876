"""The figures of topics that no broker has loaded, from their records in the metadata store."""

import asyncio
import heapq
from collections.abc import Sequence
from typing import Final, NamedTuple

from turnout.broker.topic_overview.figures import (
    LedgerFigures,
    Presence,
    SubscriptionFigures,
    TopicFigures,
    entries_by_storage,
    ledger_figures,
)
from turnout.cluster import paths
from turnout.cluster.services import ClusterServices
from turnout.errors import TurnoutError
from turnout.log import cursor_format
from turnout.log.cursor import cursor_copies, cursor_records
from turnout.log.ledger_list import migration_state_of, read_ledgers
from turnout.log.message_backlog import NO_BACKLOG, Precision, message_backlog
from turnout.log.offset_index import LedgerIndex
from turnout.model import protobuf_records
from turnout.model.internal_cursors import is_brokers_own
from turnout.model.migration_types import LogMigrationState
from turnout.protocol.names import TopicName
from turnout.protocol.pb.stored_pb2 import CursorRecord, LedgerList
from turnout.runtime import clock
from turnout.runtime.tasks import Tasks, for_each, time_sliced

_TOPICS_PER_SECOND: Final = 50
"""How many topics are read again in a second, for as long as someone keeps asking."""
_TOPICS_PER_ROUND: Final = 500
_FEW: Final = 100
"""So few topics are read anew for each question."""
_AT_ONCE: Final = 16
_USABLE_PERIODS: Final = 3
"""Figures that have missed this many turns to be read again are no longer shown."""


class UnloadedTopic(NamedTuple):
    figures: TopicFigures
    may_be_loaded: bool
    """Its last ledger is open, or it is being drained, which leaves no sign of a load in its records."""
    read_at_s: float


class UnloadedTopics:
    """Reads the records of unloaded topics, and keeps their figures so that many topics are not read for each question.

    Such figures change only when the topic is loaded, and whoever sees it loaded calls `forget`. A load that no one saw
    shows when the topic is read again, which happens in the background, and the later the more topics there are.
    """

    def __init__(self, cluster: ClusterServices) -> None:
        self._cluster = cluster
        self._known: dict[str, UnloadedTopic] = {}
        self._reading: dict[str, asyncio.Task[None]] = {}
        self._refreshing: asyncio.Task[None] | None = None
        self._tasks = Tasks()

    async def get(self, names: dict[str, TopicName], wait_s: float) -> dict[str, UnloadedTopic]:
        """Both are by the topic's full name. A topic that could not be read in time is left out, and read later."""
        is_few, now_s = len(names) <= _FEW, clock.monotonic()
        period_s = 0 if is_few else len(names) / _TOPICS_PER_SECOND
        usable_from_s = now_s - _USABLE_PERIODS * period_s
        missing, due, awaited = list[str](), list[tuple[float, str]](), dict[asyncio.Task[None], None]()
        async for text in time_sliced(names):
            known, reading = self._known.get(text), self._reading.get(text)
            if known and not is_few and known.read_at_s >= usable_from_s:
                if known.read_at_s < now_s - period_s / 2:
                    due.append((known.read_at_s, text))
            elif reading and not is_few:
                awaited[reading] = None
            else:
                missing.append(text)
        if due and (not self._refreshing or self._refreshing.done()):
            oldest = [names[text] for _, text in heapq.nsmallest(_TOPICS_PER_ROUND, due)]
            self._refreshing = self._tasks.spawn(self._read_slowly(oldest))
        if missing:
            awaited[self._start_reading(missing, names)] = None
        if awaited:
            await asyncio.wait(awaited, timeout=wait_s)
        found = ((text, self._known.get(text)) for text in names)
        return {text: each async for text, each in time_sliced(found) if each and each.read_at_s >= usable_from_s}

    def forget(self, text: str) -> None:
        self._known.pop(text, None)

    def forget_older_than(self, age_s: float) -> None:
        oldest_s = clock.monotonic() - age_s
        self._known = {text: each for text, each in self._known.items() if each.read_at_s >= oldest_s}

    async def close(self) -> None:
        await self._tasks.stop()

    def _start_reading(self, texts: Sequence[str], names: dict[str, TopicName]) -> asyncio.Task[None]:
        async def read(text: str) -> None:
            try:
                await self._learn(names[text])
            finally:
                self._reading.pop(text, None)

        async def read_all() -> None:
            await for_each(texts, read, _AT_ONCE)

        self._reading |= dict.fromkeys(texts, task := self._tasks.spawn(read_all()))
        return task

    async def _read_slowly(self, names: Sequence[TopicName]) -> None:
        """A console that is left open must not take much of the broker, or of its session with ZooKeeper."""
        for name in names:
            await asyncio.gather(self._learn(name), asyncio.sleep(1 / _TOPICS_PER_SECOND))

    async def _learn(self, name: TopicName) -> None:
        try:
            found = await _read(self._cluster, name)
        except TurnoutError as error:
            figures = TopicFigures(str(name), Presence.UNKNOWN, problem=f"Its records cannot be read: {error}")
            found = UnloadedTopic(figures, False, clock.monotonic())
        self._known[str(name)] = found


async def stored_ledgers(cluster: ClusterServices, name: TopicName, limit: int) -> tuple[list[LedgerFigures], int]:
    """The newest ledgers, and the number of all."""
    ledgers = (await _index_of(cluster, await _ledger_list(cluster, name))).ledgers
    return [ledger_figures(each, is_end_known=bool(each.sealed_at_ms)) for each in ledgers[-limit:]], len(ledgers)


async def _ledger_list(cluster: ClusterServices, name: TopicName) -> LedgerList:
    return protobuf_records.parse(LedgerList, (await cluster.store.get(path := paths.log(name))).value, path)


async def _index_of(cluster: ClusterServices, content: LedgerList) -> LedgerIndex:
    index = LedgerIndex()
    async for ledger in time_sliced(await read_ledgers(content, cluster.storage.first)):
        index.append(ledger)
    return index


async def _read(cluster: ClusterServices, name: TopicName) -> UnloadedTopic:
    text, now_s = str(name), clock.monotonic()
    if not name.persistent:
        return UnloadedTopic(TopicFigures(text, Presence.UNLOADED), False, now_s)
    content = await _ledger_list(cluster, name)
    if (migration := migration_state_of(content, paths.log(name))) is LogMigrationState.FROZEN:
        return UnloadedTopic(TopicFigures(text, Presence.MIGRATED), False, now_s)
    index, subscriptions = await _index_of(cluster, content), []
    is_open = bool(index.ledgers) and not index.ledgers[-1].sealed_at_ms
    async for cursor, found in time_sliced((await cursor_records(cluster.store, name)).items()):
        if found.value and not is_brokers_own(cursor):
            record = protobuf_records.parse(CursorRecord, found.value, paths.cursor(name, cursor))
            subscriptions.append(_subscription_figures(cursor, record, index, is_open))
    entries = entries_by_storage(index.ledgers)
    figures = TopicFigures(text, Presence.UNLOADED, subscriptions, index.size_bytes, entries, end_unknown=is_open)
    return UnloadedTopic(figures, is_open or migration is LogMigrationState.DRAINING, now_s)


def _subscription_figures(name: str, record: CursorRecord, index: LedgerIndex, is_open: bool) -> SubscriptionFigures:
    if not index.ledgers:
        return SubscriptionFigures(name, NO_BACKLOG, 0, record.last_active_ms)
    acks = cursor_format.decode(record, index)[0]
    backlog = message_backlog(index, acks)
    if cursor_copies(record, "") and backlog.entries:  # The record is a checkpoint, and its ledger may have more acks.
        backlog = backlog.as_estimate()
    elif is_open:
        backlog = backlog.at_best(Precision.AT_LEAST)
    return SubscriptionFigures(name, backlog, index.bytes_from(acks.floor), record.last_active_ms)
