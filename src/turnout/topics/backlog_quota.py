"""Backlog quotas: a limit on the size or the age of what the slowest subscription or replicator has not acked."""

import logging
from functools import partial
from typing import Final

from prometheus_client import Counter

from turnout.errors import PreconditionFailed, StorageError
from turnout.model.policy_table import AGE_QUOTA, SIZE_QUOTA, BacklogQuota
from turnout.protocol.entries import header_of
from turnout.protocol.pb import wire_pb2 as wire
from turnout.runtime import clock
from turnout.topics.subscription import Subscription
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

_EVICT: Final = "consumer_backlog_eviction"
_EVICT_TO: Final = 0.9
"""Of the limit, so that the next message does not start another eviction."""
_EVICTIONS: Final = Counter(
    "pulsar_broker_storage_backlog_quota_exceeded_evictions", "Times that a quota dropped a backlog.", ["quota_type"]
)


class QuotaHold(PreconditionFailed):
    """Clients keep their pending messages, and try again."""

    code = wire.QUOTA_HOLD


class QuotaException(PreconditionFailed):
    """Clients fail their pending messages, and the application sees the error."""

    code = wire.QUOTA_EXCEPTION


async def check_producing(topic: Topic) -> None:
    if refusal := await _refusal(topic):
        raise refusal


async def enforce(topic: Topic) -> None:
    """Evicts, or sends the producers away. They come back at once, and are refused until there is room."""
    size, age = topic.policies.size_quota, topic.policies.age_quota
    if size.action == _EVICT and _is_too_large(topic, size):
        _evict_to_size(topic, int(size.size_bytes * _EVICT_TO))
    if age.action == _EVICT and await _is_too_old(topic, age):
        for each in _holders(topic):
            await each.expire(int((clock.time() - age.limit_s) * 1000))
        _note_eviction(topic, AGE_QUOTA)
    if topic.producers and (refusal := await _refusal(topic)) and not topic.is_closing:
        log.warning("closing the producers of %s: %s", topic.name, refusal)
        for producer in list(topic.producers.values()):
            producer.stop()
            producer.when_drained(partial(topic.disconnect, producer))


async def oldest_ms(topic: Topic, holder: Subscription) -> int:
    """When the oldest entry of a backlog was published; 0 if there is none."""
    return header_of(await topic.log.entry(holder.cursor.acks.floor)).publish_time_ms if holder.backlog else 0


def slowest(topic: Topic) -> Subscription | None:
    return min(_holders(topic), key=lambda each: each.cursor.acks.floor, default=None)


def blocking(topic: Topic) -> tuple[BacklogQuota, Subscription] | None:
    """The quota that keeps producers out, and whose backlog exceeds it. It reads nothing from storage."""
    size, age = topic.policies.size_quota, topic.policies.age_quota
    if (size.size_bytes < 0 and age.limit_s <= 0) or not (holder := slowest(topic)):
        return None
    if size.action != _EVICT and _is_too_large(topic, size):
        return size, holder
    offset, published_ms = topic.oldest_backlog
    is_known = age.action != _EVICT and age.limit_s > 0 and offset == holder.cursor.acks.floor
    return (age, holder) if is_known and _is_older(published_ms, age) else None


def _holders(topic: Topic) -> list[Subscription]:
    every = (*topic.subscriptions.values(), *topic.replication.positions.values())
    return [each for each in every if each.cursor.durable and each.backlog]


async def _refusal(topic: Topic) -> PreconditionFailed | None:
    size, age = topic.policies.size_quota, topic.policies.age_quota
    if size.action != _EVICT and _is_too_large(topic, size):
        quota, limit = size, f"{size.size_bytes} bytes"
    elif age.action != _EVICT and await _is_too_old(topic, age):
        quota, limit = age, f"{age.limit_s} s"
    else:
        return None
    name = holder.name if (holder := slowest(topic)) else ""
    kind = QuotaHold if quota.action == "producer_request_hold" else QuotaException
    return kind(
        "Cannot create producer on topic with backlog quota exceeded: "
        f"the backlog quota of {limit} is exceeded by {name!r}. Consume or clear that backlog, or raise the quota"
    )


def _is_too_large(topic: Topic, quota: BacklogQuota) -> bool:
    if quota.size_bytes < 0 or not (holder := slowest(topic)):
        return False
    return topic.log.index.bytes_from(holder.cursor.acks.floor) >= quota.size_bytes


async def _is_too_old(topic: Topic, quota: BacklogQuota) -> bool:
    if quota.limit_s <= 0 or not (holder := slowest(topic)):
        return False
    try:
        topic.oldest_backlog = (offset := holder.cursor.acks.floor, await topic.log.published_by_ms(offset))
    except StorageError:  # Producers must be able to go on while an old ledger's storage is away.
        return False
    return _is_older(topic.oldest_backlog[1], quota)


def _is_older(published_ms: int, quota: BacklogQuota) -> bool:
    return 0 < published_ms < (clock.time() - quota.limit_s) * 1000


def _evict_to_size(topic: Topic, size_bytes: int) -> None:
    index = topic.log.index
    low, high = index.start, index.end
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if index.bytes_from(middle) > size_bytes else (low, middle)
    for each in _holders(topic):
        if each.cursor.acks.floor < low:
            each.ack_below(low)
    _note_eviction(topic, SIZE_QUOTA)


def _note_eviction(topic: Topic, kind: str) -> None:
    log.warning("dropped the oldest unacked messages of %s, as its backlog quota (%s) says", topic.name, kind)
    _EVICTIONS.labels("size" if kind == SIZE_QUOTA else "time").inc()
