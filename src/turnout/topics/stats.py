"""A topic's stats and internal stats, with Pulsar's field names."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Final

import msgspec

from turnout.log.ack_state import AckState
from turnout.log.compacted_format import CompactedLedger
from turnout.log.cursor import Cursor, DurableCursor
from turnout.model.ledger_address import LedgerCopies, LedgerReference
from turnout.model.migration_types import LogMigrationState, MigrationMarker
from turnout.runtime import clock
from turnout.runtime.rates import Meter
from turnout.runtime.tasks import time_sliced
from turnout.topics import backlog_quota
from turnout.topics.consumer import Consumer
from turnout.topics.dispatch.key_shared import KeySharedDispatcher
from turnout.topics.dispatch.single_active import SingleActiveDispatcher
from turnout.topics.producer import Producer
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic

Json = dict[str, Any]
_SHOWN_RANGES: Final = 1000
_HIGHEST: Final = (
    "Timestamp",
    "TimeStamp",
    "InSeconds",
    "AgeSeconds",
    "LimitSize",
    "LimitTime",
    "Epoch",
    "MsgSize",
    "LedgerId",
)
"""How the names end of numbers that do not add up over partitions."""
_TRANSACTIONS: Final = ("ongoingTxnCount", "abortedTxnCount", "committedTxnCount")
_FILTERS: Final = tuple(f"filter{how}MsgCount" for how in ("Processed", "Accepted", "Rejected", "Rescheduled"))
"""These count the use of features that Turnout lacks, so each is 0."""


async def topic_stats(topic: Topic, owner: str, *, with_publishers: bool = True, with_consumers: bool = True) -> Json:
    """Other tasks run meanwhile, so the parts of a large answer are not all of one instant."""
    publishers = [_producer_stats(each) async for each in time_sliced(topic.publishers if with_publishers else ())]
    by_subscription = {}
    async for each in time_sliced(list(topic.subscriptions.values())):
        by_subscription[each.name] = _subscription_stats(topic, each)
        if with_consumers and each.consumers:
            consumers = [_consumer_stats(each, consumer) async for consumer in time_sliced(list(each.consumers))]
            by_subscription[each.name]["consumers"] = consumers
    replication = await topic.replication.stats()
    index, subscriptions = topic.log.index, topic.subscriptions.values()
    holders = (*subscriptions, *topic.replication.positions.values())
    slowest = min((each.cursor.acks.floor for each in holders if each.cursor.durable), default=index.end)
    return {
        **_flow("In", [topic.publish_path.meter]),
        **_flow("Out", [subscription.meter for subscription in subscriptions]),
        "storageSize": index.size_bytes,
        "backlogSize": index.bytes_from(slowest),
        "publishers": publishers,
        "subscriptions": by_subscription,
        "averageMsgSize": topic.publish_path.meter.average_bytes,
        "lastPublishTimeStamp": topic.publish_path.meter.last_ms,
        "publishRateLimitedTimes": topic.log.appender.rate_limiter.times_limited,
        "backlogQuotaLimitSize": topic.policies.size_quota.size_bytes,
        "backlogQuotaLimitTime": topic.policies.age_quota.limit_s,
        "oldestBacklogMessageSubscriptionName": exclusive_producer.name
        if (exclusive_producer := backlog_quota.slowest(topic))
        else None,
        "oldestBacklogMessageAgeSeconds": -1,
        "earliestMsgPublishTimeInBacklogs": 0,
        **dict.fromkeys(_TRANSACTIONS, 0),
        **_offload(topic),
        "compaction": {
            "lastCompactionSucceedTimestamp": topic.compaction.succeeded_at_ms,
            "lastCompactionFailedTimestamp": topic.compaction.failed_at_ms,
            "lastCompactionDurationTimeInMills": topic.compaction.took_ms,
            "backlogSize": topic.compaction.backlog_bytes,
        },
        "waitingPublishers": topic.access.waiting,
        "topicEpoch": None if topic.access.epoch < 0 else topic.access.epoch,
        "replication": replication,
        "deduplicationStatus": "Enabled" if topic.publish_path.deduplication else "Disabled",
        "ownerBroker": owner,
        "writeFailure": str(topic.log.appender.failure or "") or None,
    }


def offloaded_bytes(topic: Topic) -> int:
    return sum(each.size_bytes for each in topic.log.index.ledgers if each.copies.offloaded_at_ms)


def _offload(topic: Topic) -> Json:
    """A failure leaves no trace in the log, so the caller fills in its time."""
    offloads = ((at_ms, each.id) for each in topic.log.index.ledgers if (at_ms := each.copies.offloaded_at_ms))
    last_ms, last_id = max(offloads, default=(0, 0))
    return {
        "offloadedStorageSize": offloaded_bytes(topic),
        "lastOffloadLedgerId": last_id,
        "lastOffloadSuccessTimeStamp": last_ms,
        "lastOffloadFailureTimeStamp": 0,
    }


async def add_ages(topic: Topic, stats: Json) -> None:
    """Apart, since it reads an entry for each backlog."""
    times_ms = []
    async for name, each in time_sliced(stats["subscriptions"].items()):
        if subscription := topic.subscriptions.get(name):
            each["earliestMsgPublishTimeInBacklog"] = await backlog_quota.oldest_ms(topic, subscription)
            times_ms += [each["earliestMsgPublishTimeInBacklog"]] * each["durable"]
    stats["earliestMsgPublishTimeInBacklogs"] = earliest_ms = min(filter(None, times_ms), default=0)
    if earliest_ms:
        stats["oldestBacklogMessageAgeSeconds"] = max(0, int(clock.time() - earliest_ms / 1000))


async def internal_stats(topic: Topic, schema_ledgers: Sequence[LedgerReference]) -> Json:
    cursors = {
        name: await _cursor_stats(topic, each) async for name, each in time_sliced(list(topic.log.cursors.items()))
    }
    log, current = topic.log, topic.log.index.ledgers[-1]
    return {
        "entriesAddedCounter": sum(each.entries for each in log.index.ledgers if each.id > log.opened_after),
        "numberOfEntries": log.index.end - log.index.start,
        "totalSize": log.index.size_bytes,
        "currentLedgerEntries": current.entries,
        "currentLedgerSize": current.size_bytes,
        "pendingAddEntriesCount": log.appender.pending_entries,
        "lastConfirmedEntry": str(log.index.position(log.index.end - 1)),
        "lastTrimmedEntry": str(log.index.trimmed_through or "-1:-1"),
        "state": "Terminated" if log.is_terminated else "WriteFailed" if log.appender.failure else "LedgerOpened",
        "properties": log.properties,
        "ledgers": [_ledger(each.id, each.entries, each.size_bytes, each.copies) for each in log.index.ledgers],
        "cursors": cursors,
        "schemaLedgers": [_ledger(each.ledger_id, 1, each.size_bytes, each.copies) for each in schema_ledgers],
        "compactedLedger": _compacted(log.compaction.ledger if log.compaction else None),
        **_drain(log.migration_marker),
    }


def _drain(marker: MigrationMarker | None) -> Json:
    """A drain leaves a topic's entries in two clusters. Whoever reads by position needs to find the other."""
    if marker and marker.stage is LogMigrationState.DRAINING:
        return {"migratedTo": marker.remote}
    if marker and marker.last_ledger_id >= 0:
        return {"drainedFrom": msgspec.to_builtins(marker.remote) | {"lastLedgerId": marker.last_ledger_id}}
    return {}


async def summed(stats: Sequence[Json]) -> Json:
    """The stats of a partitioned topic: numbers add up, lists join, and anything else is the first partition's."""
    total: Json = {}
    by_key: dict[str, list[Any]] = {}
    async for each in time_sliced(stats):
        for key, value in each.items():
            by_key.setdefault(key, []).append(value)
    async for key, given in time_sliced(by_key.items()):
        values = [value for value in given if value is not None]
        match values[0] if values else None:
            case bool():
                total[key] = all(values) if key == "connected" else any(values)
            case int() if key.startswith(("earliest", "topicCreation")):
                total[key] = min(filter(None, values), default=0)
            case int() | float() if key.endswith(_HIGHEST):
                total[key] = max(values)
            case int() | float():
                total[key] = sum(values)
            case list():
                total[key] = [item for value in values for item in value]
            case dict():
                total[key] = await summed(values)
            case first:
                total[key] = first
    return total


def _flow(direction: str, meters: Iterable[Meter]) -> Json:
    meters = list(meters)
    rates = [meter.rates() for meter in meters]
    return {
        f"msgRate{direction}": sum((messages for messages, _ in rates), 0.0),
        f"msgThroughput{direction}": sum((size for _, size in rates), 0.0),
        f"msg{direction}Counter": sum(meter.messages for meter in meters),
        f"bytes{direction}Counter": sum(meter.bytes for meter in meters),
    }


def _connection(end: Producer | Consumer) -> Json:
    return {
        "address": end.client.address,
        "clientVersion": end.client.version,
        "connectedSince": end.connected_since,
        "metadata": dict(end.options.metadata),
    }


def _producer_stats(producer: Producer) -> Json:
    identity = {
        "producerId": producer.options.id,
        "producerName": producer.name,
        "accessMode": producer.options.access.name,
        "averageMsgSize": producer.meter.average_bytes,
    }
    return identity | _flow("In", [producer.meter]) | _connection(producer)


def _subscription_stats(topic: Topic, subscription: Subscription) -> Json:
    dispatcher, consumers, cursor = subscription.dispatcher, subscription.consumers, subscription.cursor
    active = dispatcher.active if isinstance(dispatcher, SingleActiveDispatcher) else None
    delayed, keyed = subscription.delayed, consumers[0].options if isinstance(dispatcher, KeySharedDispatcher) else None
    return {
        **_flow("Out", [subscription.meter]),
        "msgRateRedeliver": subscription.redelivery_rate,
        "messageAckRate": subscription.acks.rates()[0],
        "msgDropRate": subscription.drops.rates()[0],
        "msgBacklog": subscription.backlog,
        "msgBacklogNoDelayed": max(0, subscription.backlog - delayed),
        "msgDelayed": delayed,
        "earliestMsgPublishTimeInBacklog": 0,
        **dict.fromkeys(_FILTERS, 0),
        "backlogSize": topic.log.index.bytes_from(cursor.acks.floor),
        "unackedMessages": subscription.unacked_messages,
        "blockedSubscriptionOnUnackedMsgs": subscription.is_blocked,
        "totalMsgExpired": subscription.expiries.messages,
        "msgRateExpired": subscription.expiries.rates()[0],
        "lastExpireTimestamp": subscription.expiries.last_ms,
        "lastConsumedTimestamp": subscription.meter.last_ms,
        "lastAckedTimestamp": subscription.acks.last_ms,
        "keySharedMode": keyed and ("AUTO_SPLIT" if keyed.sticky_ranges is None else "STICKY"),
        "allowOutOfOrderDelivery": bool(keyed and keyed.allow_out_of_order),
        "type": "None" if subscription.type is None else subscription.type.name,
        "activeConsumerName": active.options.name if active else None,
        "consumers": [],
        "isDurable": cursor.durable,
        "durable": cursor.durable,
        "isReplicated": topic.replication.is_replicated(subscription),
        "replicated": topic.replication.is_replicated(subscription),
        "subscriptionProperties": dict(cursor.properties),
        "readFailure": dispatcher.read_failure if dispatcher else None,
    }


def _consumer_stats(subscription: Subscription, consumer: Consumer) -> Json:
    stats = {
        "consumerName": consumer.options.name,
        "availablePermits": max(-(2**31), min(consumer.permits, 2**31 - 1)),
        "lastConsumedTimestamp": consumer.meter.last_ms,
        "unackedMessages": consumer.unacked_messages,
        "blockedConsumerOnUnackedMsgs": consumer.is_blocked,
        "msgRateRedeliver": consumer.redeliveries.rates()[0],
    }
    if isinstance(subscription.dispatcher, KeySharedDispatcher):
        with suppress(KeyError):  # It has left since these stats were begun.
            stats["keyHashRangeArrays"] = subscription.dispatcher.ranges.ranges_of(consumer)
    return stats | _flow("Out", [consumer.meter]) | _connection(consumer)


def _ledger(ledger_id: int, entries: int, size_bytes: int, copies: LedgerCopies) -> Json:
    return {
        "ledgerId": ledger_id,
        "entries": entries,
        "size": size_bytes,
        "offloaded": bool(copies.offloaded_at_ms),
        "underReplicated": False,
        "bookieCluster": copies.live.cluster,
        "storedLedgerId": copies.live.stored_id,
    }


def _compacted(ledger: CompactedLedger | None) -> Json:
    if not ledger:
        return {"ledgerId": -1, "entries": -1, "size": -1, "offloaded": False, "underReplicated": False}
    return _ledger(ledger.id, -1 if ledger.entries is None else ledger.entries, ledger.size_bytes, ledger.copies)


def _range_count(acks: AckState) -> int:
    """A range begins at each acked offset whose predecessor is not acked."""
    return acks.above.difference_cardinality(acks.above.shift(1)) if acks.above else 0


async def _cursor_stats(topic: Topic, cursor: Cursor) -> Json:
    if cursor.acks.above:
        await asyncio.sleep(0)  # Listing its ranges takes a few milliseconds.
    position, acks = topic.log.index.position, cursor.acks
    subscription = topic.subscriptions.get(cursor.name)
    dispatcher = subscription.dispatcher if subscription else None
    ranges = [(position(start), position(stop - 1)) for start, stop in islice(acks.ranges(), _SHOWN_RANGES)]
    copies = cursor.copies if isinstance(cursor, DurableCursor) else None
    return {
        "markDeletePosition": str(position(acks.floor - 1)),
        "readPosition": str(position(max(acks.floor, dispatcher.next_offset if dispatcher else 0))),
        "individuallyDeletedMessages": f"[{','.join(f'({a.ledger}:{a.entry - 1}..{b}]' for a, b in ranges)}]",
        "totalNonContiguousDeletedMessagesRange": _range_count(acks),
        "numberOfEntriesSinceFirstNotAckedMessage": max(0, (dispatcher.next_offset if dispatcher else 0) - acks.floor),
        "cursorLedger": copies.live.stored_id if copies else -1,
        "bookieCluster": copies.live.cluster if copies else None,
        "active": dispatcher is not None,
        "state": "Open" if copies else "NoLedger",
        "properties": {key: number for key, number in cursor.long_properties.items() if "\n" not in key},
    }
