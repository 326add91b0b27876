"""The log of a non-persistent topic. It has an entry only while that is being dispatched, and stores nothing."""

from collections.abc import Mapping, Sequence

from turnout.cluster import paths
from turnout.cluster.ledgers.services import LedgerServices
from turnout.errors import NotAllowed
from turnout.kernels.entry_range import EntryRange
from turnout.log.appender import Appender
from turnout.log.cache import CacheBudget, CachedRange, EntryCache
from turnout.log.cursor import DurableCursor
from turnout.log.fenced_record import FencedRecord, WriteFence
from turnout.log.ledger_list import TopicLedgers
from turnout.log.offset_index import Ledger, LedgerIndex
from turnout.log.publish_rate_limiter import Stored
from turnout.log.topic_log import TopicLog
from turnout.metadata.store import ABSENT, Delete, Operation
from turnout.model.ledger_address import LedgerAddress, LedgerCopies
from turnout.protocol.names import TopicName
from turnout.protocol.pb import stored_pb2 as stored
from turnout.protocol.positions import Position
from turnout.runtime import clock


class _EmptyIndex(LedgerIndex):
    """Offsets and ids rise as in any log, but every position leads to the end."""

    @property
    def start(self) -> int:
        return self.end

    def position(self, offset: int) -> Position:
        return Position(self.ledgers[0].id, -1)

    def offset(self, ledger_id: int, entry: int) -> int | None:
        return None

    def offset_from(self, ledger_id: int, entry: int) -> int:
        return self.end


class _Unsaved(FencedRecord):
    async def save(self, value: bytes, also: Sequence[Operation] = ()) -> None:
        self._fence.check()


class _InFlight(EntryCache):
    run: CachedRange | None = None

    def find(self, offset: int) -> CachedRange | None:
        return self.run


class _Relay(Appender):
    _cache: _InFlight

    def roll_if_due(self) -> None:
        pass

    async def close(self) -> None:
        await self.flush()

    def _write(self, entries: EntryRange, stored: Stored, came_s: float | None = None) -> None:
        ledger = self._ledgers.index.ledgers[0]
        self._cache.run = run = CachedRange(ledger.end, ledger.id, ledger.entries, entries)
        ledger.entries += len(entries)
        stored(run)
        self.on_appended()
        self._cache.run = None


class NonPersistentLog(TopicLog):
    """A `TopicLog` that confirms each append at once, and has no ledger and no durable cursor."""

    def __init__(self, services: LedgerServices, topic: TopicName, budget: CacheBudget, fence: WriteFence) -> None:
        ledgers = TopicLedgers(
            topic, _Unsaved(services.store, paths.log(topic), ABSENT, fence), stored.LedgerList(), []
        )
        ledgers.index = _EmptyIndex()
        # Clients drop an id below their last cumulative ack, so each load takes a higher one: the time.
        ledgers.index.append(Ledger(int(clock.time() * 1_000_000), LedgerCopies(LedgerAddress("", -1))))
        super().__init__(services, topic, ledgers, budget, fence)
        self.cache = _InFlight(budget)
        self.appender = _Relay(services.factory, services.settings, topic, ledgers, self.cache, fence)

    async def add_cursor(self, name: str, start: int, properties: Mapping[str, str]) -> DurableCursor:
        raise NotAllowed(f"{self.topic} keeps no messages, so a subscription lasts only as long as its consumers")

    async def delete(self, also: Sequence[Operation] = ()) -> None:
        self.abandon(f"{self.topic} is being deleted")
        await self._services.store.commit(Delete(paths.log(self.topic)))
