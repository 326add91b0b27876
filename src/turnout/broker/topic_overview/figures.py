"""What is shown of topics and subscriptions, and how the figures of partitions add up. No I/O.

Brokers send these types to each other, and the admin API answers with them. So a field is never renamed or removed.
"""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Final

import msgspec

from turnout.log.message_backlog import NO_BACKLOG, MessageBacklog, Precision
from turnout.log.offset_index import Ledger
from turnout.runtime.tasks import time_sliced


class Presence(StrEnum):
    """Where a topic's figures come from."""

    LOADED = "loaded"
    PARTLY_LOADED = "partlyLoaded"
    """Some of its partitions are loaded."""
    UNLOADED = "unloaded"
    """No broker has it, so it has no clients, and its figures come from the metadata store."""
    UNKNOWN = "unknown"
    """Its records have not been read, or a broker that does not answer may have it loaded."""
    MIGRATED = "migrated"


_PREVAILING: Final = (Presence.UNKNOWN, Presence.LOADED, Presence.UNLOADED)
"""A partitioned topic goes by the first of these that any of its partitions has."""


class _Figures(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    pass


class SubscriptionFigures(_Figures, frozen=True):
    name: str
    backlog: MessageBacklog
    backlog_size: int
    last_active_at: int
    """When a consumer was last connected. 0 if none ever was, or if that is not known."""
    type: str | None = None
    durable: bool = True
    consumers: int = 0
    msg_rate_out: float = 0.0
    unacked_messages: int = 0
    problem: str | None = None


class TopicFigures(_Figures, frozen=True):
    """Of a topic, of one partition, or of a partitioned topic as a whole."""

    topic: str
    state: Presence
    subscriptions: list[SubscriptionFigures] = []
    storage_size: int = 0
    entries_by_storage: dict[str, int] = {}
    """By the storage cluster that holds them, that of the oldest ledger first."""
    brokers: list[str] = []
    partitions: int = 0
    producers: int = 0
    msg_rate_in: float = 0.0
    msg_throughput_in: float = 0.0
    problem: str | None = None
    end_unknown: bool = False
    """Its size leaves out an open ledger, whose broker has died or gives no figures."""

    @property
    def msg_rate_out(self) -> float:
        return sum((each.msg_rate_out for each in self.subscriptions), 0.0)

    @property
    def consumers(self) -> int:
        return sum(each.consumers for each in self.subscriptions)

    @property
    def furthest_behind(self) -> SubscriptionFigures | None:
        return max(self.subscriptions, key=lambda each: each.backlog.messages, default=None)

    @property
    def backlog(self) -> MessageBacklog:
        """That of one subscription. A sum over them would count each message several times."""
        return behind.backlog if (behind := self.furthest_behind) else NO_BACKLOG


class ClientFigures(_Figures, frozen=True):
    """Of a producer or a consumer. A client of a partitioned topic has one for each partition."""

    name: str
    partition: int
    address: str
    client_version: str
    connected_since: str
    msg_rate: float
    subscription: str | None = None
    unacked_messages: int = 0
    available_permits: int = 0
    blocked: bool = False


class LedgerFigures(_Figures, frozen=True):
    ledger_id: int
    storage: str
    entries: int | None
    """None if only its storage knows where it ends."""
    messages: int | None
    size: int
    sealed_at: int
    """0 while it is open."""
    offloaded: bool


def ledger_figures(ledger: Ledger, *, is_end_known: bool) -> LedgerFigures:
    entries = ledger.entries if is_end_known and not ledger.is_gap else None
    messages = ledger.messages if ledger.messages or entries == 0 else None
    storage, offloaded = ledger.copies.live.cluster, bool(ledger.copies.offloaded_at_ms)
    return LedgerFigures(ledger.id, storage, entries, messages, ledger.size_bytes, ledger.sealed_at_ms, offloaded)


def entries_by_storage(ledgers: Iterable[Ledger]) -> dict[str, int]:
    found: dict[str, int] = {}
    for ledger in ledgers:
        storage = ledger.copies.live.cluster
        found[storage] = found.get(storage, 0) + ledger.entries
    return found


async def whole_topic(name: str, partitions: Sequence[TopicFigures]) -> TopicFigures:
    subscriptions: dict[str, SubscriptionFigures] = {}
    entries: dict[str, int] = {}
    async for partition in time_sliced(partitions):
        for each in partition.subscriptions:
            subscriptions[each.name] = _added(before, each) if (before := subscriptions.get(each.name)) else each
        for storage, count in partition.entries_by_storage.items():
            entries[storage] = entries.get(storage, 0) + count
    states = {each.state for each in partitions}
    state = next((each for each in _PREVAILING if each in states), Presence.MIGRATED)
    return TopicFigures(
        name,
        Presence.PARTLY_LOADED if state is Presence.LOADED and len(states) > 1 else state,
        [_at_least(each) if state is Presence.UNKNOWN else each for each in subscriptions.values()],
        sum(each.storage_size for each in partitions),
        entries,
        sorted({broker for each in partitions for broker in each.brokers}),
        len(partitions),
        sum(each.producers for each in partitions),
        sum((each.msg_rate_in for each in partitions), 0.0),
        sum((each.msg_throughput_in for each in partitions), 0.0),
        next((each.problem for each in partitions if each.problem), None),
        any(each.end_unknown for each in partitions),
    )


def _at_least(subscription: SubscriptionFigures) -> SubscriptionFigures:
    return msgspec.structs.replace(subscription, backlog=subscription.backlog.at_best(Precision.AT_LEAST))


def _added(one: SubscriptionFigures, other: SubscriptionFigures) -> SubscriptionFigures:
    return SubscriptionFigures(
        one.name,
        one.backlog + other.backlog,
        one.backlog_size + other.backlog_size,
        max(one.last_active_at, other.last_active_at),
        one.type or other.type,
        one.durable or other.durable,
        one.consumers + other.consumers,
        one.msg_rate_out + other.msg_rate_out,
        one.unacked_messages + other.unacked_messages,
        one.problem or other.problem,
    )
