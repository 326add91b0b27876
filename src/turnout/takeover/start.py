"""What a broker does before it serves a store that Apache Pulsar has used. A joined cluster does it at `finish`.

Every step can be repeated, and the record that says it is done comes last. It names the run of Pulsar that it
followed, so after going back to Pulsar the steps are taken again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

from turnout.cluster import paths
from turnout.cluster.backend_interface import Backends
from turnout.cluster.ledgers.deletion_rule import Discarded, enqueue_deletion
from turnout.cluster.metadata_stores import check_store_record
from turnout.cluster.services import ClusterServices
from turnout.cluster.topic_catalog import all_topics
from turnout.config.settings import Settings
from turnout.errors import BadSettings, Conflict, MetadataError, TurnoutError
from turnout.metadata.store import ABSENT, Delete, MetadataStore, Put, VersionConflict
from turnout.model import json_records
from turnout.plurals import counted
from turnout.protocol.names import TopicName
from turnout.runtime import randomness
from turnout.runtime.tasks import for_each, wait_for_event
from turnout.takeover import join_record, ledger_locations, request_size_check, transactions
from turnout.takeover.inventory import list_names, read_topic
from turnout.takeover.join import precheck as join_precheck
from turnout.takeover.join_record import JoinRecord
from turnout.takeover.policy_import import import_all
from turnout.takeover.precheck import inspect_stores, is_health_check, live_pulsar, wrong_cluster_name
from turnout.takeover.pulsar_brokers import REGISTRY, read_registry
from turnout.takeover.stores import ExistingStores

log = logging.getLogger(__name__)

_DONE: Final = f"{paths.TAKEOVER}/done"
_LOCK: Final = f"{paths.TAKEOVER}/turn"
_SAMPLE: Final = 64
_MAX_WARNINGS: Final = 100


class _Done(json_records.TurnoutRecord, frozen=True):
    pulsar_runs: int


async def take_over(settings: Settings, backends: Backends, own_host: str) -> JoinRecord | None:
    """Refuses settings that would do harm before it has written anything. Returns a record if the broker is to join."""
    async with ExistingStores.open(settings, backends, to_change=not settings.join) as stores:
        if obstacle := await request_size_check.limit_above_servers(stores):
            raise BadSettings(f"cannot start: {obstacle}")
        if settings.join:
            if (record := await check_joining(stores, own_host)) and not (await join_record.read(stores.store)).value:
                with suppress(VersionConflict):
                    await stores.store.commit(Put(join_record.PATH, json_records.encode(record), ABSENT))
            return record
        if obstacle := await live_pulsar(stores):
            raise BadSettings(f"cannot start: {obstacle}. To start beside it instead, set takeover.join=true")
        if (await join_record.read(stores.store)).value and (await read_registry(stores.store)).turnout:
            raise BadSettings(
                "cannot start: the other brokers are still joined with Apache Pulsar. Run `turnout admin takeover "
                "finish` first, or set takeover.join=true"
            )
        if not await _is_due(stores):
            return None
        topics = (await list_names(stores)).topics
        sample = randomness.random().sample(topics, min(_SAMPLE, len(topics)))
        obstacle = await wrong_cluster_name(stores) or await ledger_locations.wrong_storage(stores, sample)
        if obstacle := obstacle or await _oversized_record(stores, topics):
            raise BadSettings(f"cannot take over from Apache Pulsar: {obstacle}")
        await _acquire_lock(stores.store)
        if await _is_due(stores):
            await _adopt(stores, topics)
    return None


async def check_joining(stores: ExistingStores, own_host: str) -> JoinRecord | None:
    """For a broker with `takeover.join`. None if the takeover is over, and the setting was merely left in place."""
    record, brokers = (await join_record.read(stores.store)).value, await stores.live_pulsar_brokers()
    try:
        if record:
            if (found := await stores.store.get(paths.STORE)).version != ABSENT:
                check_store_record(found.value, stores.settings)
            await join_precheck.check_further(stores, brokers, record, own_host)
            return record
        if not brokers:
            if await has_taken_over(stores.store) and not await _is_due(stores):
                return None
            raise BadSettings(
                "no Pulsar broker is live on this metadata store. Check metadataStoreUrl, or start Pulsar. "
                "To take over from a Pulsar that has stopped, leave takeover.join out"
            )
        others = await stores.store.children(paths.BROKERS)
        if others and not (await join_record.read(stores.store)).value:
            raise BadSettings(f"Turnout already serves this cluster by itself, as {others[0]}. Stop one of the two")
        return await join_precheck.check_first(stores, brokers, own_host)
    except TurnoutError as error:
        raise BadSettings(f"cannot join Apache Pulsar: {error}") from None


async def pulsar_not_gone(stores: ExistingStores) -> str | None:
    if obstacle := await live_pulsar(stores):
        return obstacle
    return "an Apache Pulsar broker is still starting or shutting down" if await stores.has_pulsar_processes() else None


async def finish_joining(stores: ExistingStores, is_served: Callable[[TopicName], Awaitable[bool]]) -> None:
    """Does what an offline takeover would for all that has not been handed over, and then ends the joining."""
    runs, topics = await stores.pulsar_runs(), (await list_names(stores)).topics
    await for_each(topics, lambda topic: _drop_if_health_check(stores, topic))
    await import_all(stores, topics)
    served = {topic for topic in topics if await is_served(topic)}
    for namespace in {topic.namespace for topic in topics if topic.is_system_table}:
        await transactions.mark(stores, namespace, lambda topic: topic not in served)
    if await stores.pulsar_runs() != runs:
        raise Conflict("cannot finish the takeover: an Apache Pulsar broker has just started")
    await _record_done(stores, runs)


async def has_taken_over(store: MetadataStore) -> bool:
    return (await store.get(_DONE)).version != ABSENT


async def watch_for_pulsar(cluster: ClusterServices) -> None:
    """Logs an error while a Pulsar broker runs on a store that is not joined, since nothing stops one from starting.

    Fencing keeps one writer to a topic, but the two brokers keep taking it from each other.
    """
    with cluster.store.watching(REGISTRY) as changed:
        while True:
            with suppress(MetadataError):  # The outage is logged where it is met.
                if not cluster.joining.pulsar and (brokers := (await read_registry(cluster.store)).pulsar):
                    log.error(
                        "Apache Pulsar has started on this cluster's metadata store, as %s. Stop it", ", ".join(brokers)
                    )
            await wait_for_event(changed, 60)


async def _is_due(stores: ExistingStores) -> bool:
    found = await stores.store.get(_DONE)
    known = 0 if found.version == ABSENT else json_records.decode(found.value, _Done, _DONE).pulsar_runs
    return await stores.pulsar_runs() != known


async def _oversized_record(stores: ExistingStores, topics: list[TopicName]) -> str | None:
    async def check(name: TopicName) -> str | None:
        topic = await ledger_locations.read_if_sound(stores, name)
        return request_size_check.oversized_record(stores, topic) if topic else None

    return next(filter(None, await for_each(topics, check)), None)


async def _acquire_lock(store: MetadataStore) -> None:
    """Of brokers that start together, one does the work. It holds the lock until its session ends."""
    while True:
        try:
            await store.commit(Put(_LOCK, b"", ABSENT, leased=True))
            return
        except VersionConflict:
            await asyncio.sleep(0.2)


async def _adopt(stores: ExistingStores, topics: list[TopicName]) -> None:
    runs = await stores.pulsar_runs()
    log.info("taking over from Apache Pulsar")
    if stores.active != stores.first:
        await for_each(topics, lambda topic: ledger_locations.stamp_those_on_active(stores, topic))
    await for_each(topics, lambda topic: _drop_if_health_check(stores, topic))
    await import_all(stores, topics)
    marked = await all_topics(stores.store, paths.TRANSACTIONS)
    for namespace in {topic.namespace for topic in (*marked, *(each for each in topics if each.is_system_table))}:
        await transactions.mark(stores, namespace, lambda _: True)
    report = await inspect_stores(stores, look_at_ledgers=False)
    for finding in report.findings[:_MAX_WARNINGS]:
        log.warning("%s", finding)
    if len(report.findings) > _MAX_WARNINGS:
        log.warning("`turnout broker --check` lists %d more", len(report.findings) - _MAX_WARNINGS)
    await _record_done(stores, runs)
    log.info("took over %s", counted(report.counts["topics"], "topic"))


async def _record_done(stores: ExistingStores, runs: int) -> None:
    await stores.store.commit(Put(_DONE, json_records.encode(_Done(runs))), Delete(join_record.PATH))


async def _drop_if_health_check(stores: ExistingStores, name: TopicName) -> None:
    """A killed Pulsar broker leaves one. No broker could load it, so it would hold its storage for ever."""
    if await is_health_check(stores, name):
        topic = await read_topic(stores, name)
        deletions = [Delete(record.path, record.version) for record in topic.records]
        copies = (copy for each in topic.listed_ledgers for copy in each.listed.copies.all)
        evidence = Discarded("it held a Pulsar broker's health checks, which a takeover drops")
        await stores.store.commit(*deletions, *enqueue_deletion(None, copies, evidence))
