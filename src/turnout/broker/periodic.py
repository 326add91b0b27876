"""Periodic work: rollover, retention, TTL, quotas, compaction, unused topics, and loading replicated topics."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Final

from turnout.broker.broker import Broker
from turnout.cluster import green_record
from turnout.cluster.ownership.bundles import Bundle
from turnout.errors import Conflict, NotFound, TurnoutError, Unavailable
from turnout.model.policy_table import resolve
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime import clock
from turnout.runtime.tasks import for_each, wait_for_event
from turnout.topics import backlog_quota, subscription_expiry
from turnout.topics.topic import Topic

log = logging.getLogger(__name__)

_LONGEST_MAINTENANCE_INTERVAL_S: Final = 10.0
_TOPICS_PER_TURN: Final = 100
_LAST_ACTIVE_S: Final = 300.0
_TIMEOUT_S: Final = 10.0
"""For one topic. Another's check does not wait longer for storage that is away."""
_SHORTEST_REST_S: Final = 1.0
_LONGEST_REST_S: Final = 30.0
_REST_PER_SECOND_OF_WORK: Final = 200

_TopicCheck = Callable[[Topic], Awaitable[None]]


async def run_maintenance(broker: Broker) -> None:
    settings = broker.cluster.settings
    while True:
        await asyncio.sleep(min(settings.retention_check_s, _LONGEST_MAINTENANCE_INTERVAL_S))
        for count, topic in enumerate(broker.loaded, 1):
            if not topic.is_closing:
                topic.run_maintenance()
            if count % _TOPICS_PER_TURN == 0:
                await asyncio.sleep(0)


async def expire_messages(broker: Broker) -> None:
    async def check(apply_ttl: _TopicCheck) -> None:
        for topic in list(broker.topics.values()):
            try:
                await apply_ttl(topic)
            except TurnoutError as error:
                log.warning("cannot apply the TTL of %s: %s", topic.name, error)

    interval_s = broker.cluster.settings.expiry_check_minutes * 60
    await asyncio.gather(*(_every(interval_s, partial(check, each)) for each in _split_by_storage(Topic.apply_ttl)))


async def enforce_policies(broker: Broker) -> None:
    settings = broker.cluster.settings
    await asyncio.gather(
        *(
            _every(settings.quota_check_s, partial(_visit, broker, "backlog quota", each))
            for each in _split_by_storage(backlog_quota.enforce)
        ),
        _every(settings.compaction_check_s, partial(_visit, broker, "compaction threshold", _compact_if_due)),
        _keep_deleting_inactive(broker),
        _every(
            settings.subscription_expiry_check_minutes * 60,
            partial(_visit, broker, "subscription expiry", partial(_expire_subscriptions, broker)),
        ),
        _every(_LAST_ACTIVE_S, partial(_visit, broker, "times of last use", subscription_expiry.save_last_active)),
    )


async def check_quotas(broker: Broker) -> None:
    await _visit(broker, "backlog quota", backlog_quota.enforce)


def _split_by_storage(check: _TopicCheck) -> list[_TopicCheck]:
    """One check for the topics that have ledgers in an archive, and one for the rest, which must not wait for it."""

    async def check_if(is_archived: bool, topic: Topic) -> None:
        if await topic.log.has_archived_ledgers() == is_archived:
            await check(topic)

    return [partial(check_if, False), partial(check_if, True)]


async def _every(interval_s: float, check: Callable[[], Awaitable[None]]) -> None:
    while interval_s > 0:
        await asyncio.sleep(interval_s)
        await check()


async def _visit(broker: Broker, policy: str, apply: _TopicCheck) -> None:
    for count, topic in enumerate(broker.loaded, 1):
        try:
            if not topic.is_closing:
                async with asyncio.timeout(_TIMEOUT_S):
                    await apply(topic)
        except Unavailable:
            pass  # It is moving, and its next owner will look.
        except (TurnoutError, TimeoutError) as error:
            log.warning("cannot apply the %s of %s: %s", policy, topic.name, str(error) or "storage does not answer")
        if count % _TOPICS_PER_TURN == 0:
            await asyncio.sleep(0)


async def _compact_if_due(topic: Topic) -> None:
    topic.compaction.start_if_due(topic.policies.compaction_bytes)


async def _expire_subscriptions(broker: Broker, topic: Topic) -> None:
    if subscription_expiry.is_due(topic):  # Only then is the store asked.
        await subscription_expiry.delete_expired(topic, is_expected=await _is_expected(broker, topic))


async def _is_expected(broker: Broker, topic: Topic) -> bool:
    return (await green_record.read(broker.cluster.store)).expects(topic.name)


async def _keep_deleting_inactive(broker: Broker) -> None:
    while True:
        await broker.cluster.live_settings.sleep(lambda settings: settings.inactive_check_s)
        await _delete_inactive(broker)


async def _delete_inactive(broker: Broker) -> None:
    def check(topic: Topic) -> None:
        if not _is_disposable(topic):
            raise Conflict(f"{topic.name} is in use again")

    async def delete(topic: Topic) -> None:
        if _is_disposable(topic) and not await _is_expected(broker, topic):
            with suppress(Conflict):
                await broker.delete(topic.name, force=True, check=check)
                log.info("deleted %s, which was inactive", topic.name)

    await _visit(broker, "inactive topic policy", delete)
    try:
        for tenant in await broker.cluster.resources.tenants():
            for namespace in await broker.cluster.resources.namespaces(tenant):
                await _load_candidates(broker, namespace)
    except TurnoutError as error:
        log.warning("cannot look for inactive topics: %s", error)


async def _load_candidates(broker: Broker, namespace: NamespaceName) -> None:
    """A topic that no client asks for is never loaded, and only a loaded one can be judged."""
    cluster = broker.cluster
    inherited = resolve(cluster.settings, (await cluster.resources.namespace(namespace)).value).inactivity.deletes
    own = set(await cluster.policies.topics_with_own(namespace))
    for name in await cluster.catalog.topics(namespace) if inherited or own else ():
        if name not in broker.topics and (inherited or name.base in own):
            with suppress(TurnoutError):
                if (await cluster.policies.resolve(name)).inactivity.deletes:
                    await broker.acquire(name)


def _is_disposable(topic: Topic) -> bool:
    """Also notes the time, if the topic is in use."""
    policies, subscriptions = topic.policies, topic.subscriptions.values()
    if policies.inactivity.mode == "delete_when_subscriptions_caught_up":
        is_wanted = any(each.backlog for each in subscriptions)
    else:
        is_wanted = bool(subscriptions)
    is_written = topic.producers or topic.access.exclusive_producer
    if is_wanted or is_written or topic.has_clients or topic.replication.positions:
        topic.used_at = clock.monotonic()
        return False
    idle_s, compaction = clock.monotonic() - topic.used_at, topic.log.compaction
    if topic.name.is_system or topic.migration or idle_s < policies.inactivity.after_s:
        return False
    if (marker := topic.log.migration_marker) and marker.has_earlier_parts:
        return False  # What a drain has left on another cluster would go with it, and cannot be judged from here.
    if not topic.name.persistent:  # Nothing is lost with it, if the next client brings it back.
        return policies.inactivity.deletes or policies.auto_creation.allowed
    has_entries, minutes = topic.log.index.end > topic.log.index.start, policies.retention.minutes
    is_retained = has_entries and (minutes < 0 or idle_s < minutes * 60)
    return policies.inactivity.deletes and not is_retained and not (compaction and (compaction.ledger or has_entries))


async def keep_replicated_topics_loaded(broker: Broker) -> None:
    asked, failures = broker.remotes.topics_changed, set[str]()
    while True:
        started_s, before, failures = clock.monotonic(), failures, set()
        try:
            await _sweep(broker, failures)
        except TurnoutError as error:
            _note(failures, "the replicated topics", error)
        for failure in failures - before:
            log.warning("%s", failure)
        took_s = clock.monotonic() - started_s
        await asyncio.sleep(min(took_s, _SHORTEST_REST_S))
        await wait_for_event(asked, min(_LONGEST_REST_S, max(_SHORTEST_REST_S, _REST_PER_SECOND_OF_WORK * took_s)))


async def _sweep(broker: Broker, failures: set[str]) -> None:
    async def load(topic: TopicName) -> None:
        try:
            await broker.acquire(topic)
        except TurnoutError as error:
            _note(failures, topic, error)

    resources = broker.cluster.resources
    if broker.not_ready_reason or len(await resources.clusters()) < 2:
        return
    for tenant in await resources.tenants():
        with suppress(NotFound):
            for namespace in await resources.namespaces(tenant):
                with suppress(Unavailable):  # One that no broker serves just now must not hold up the others.
                    await for_each(await _to_load(broker, namespace), load)


async def _to_load(broker: Broker, namespace: NamespaceName) -> list[TopicName]:
    policies = broker.cluster.policies
    if not (clusters := await policies.namespace_clusters(namespace, fresh=False)).is_served:
        return []
    if not clusters.remotes:
        own = {
            topic
            for topic in await policies.topics_with_own(namespace)
            if (await policies.topic_clusters(topic)).remotes
        }
        if not own:
            return []
    boundaries, is_mine, found = await broker.ownership.boundaries(namespace), dict[Bundle, bool](), []
    for topic in await broker.cluster.catalog.topics(namespace):
        if topic not in broker.topics and (clusters.remotes or topic.base in own):
            if (bundle := boundaries.bundle_of(topic)) not in is_mine:
                is_mine[bundle] = (await broker.lookup(topic)).ref == broker.membership.me.ref
            if is_mine[bundle]:
                found.append(topic)
    return found


def _note(failures: set[str], subject: object, error: TurnoutError) -> None:
    if not isinstance(error, Unavailable | NotFound):  # Those mean that it is moving, or gone.
        failures.add(f"cannot load {subject} yet: {error}")
