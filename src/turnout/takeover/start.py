"""What a broker does before it serves a store that Apache Pulsar has used.

Every step can be repeated, and the record that says it is done comes last. It names the run of Pulsar that it
followed, so after going back to Pulsar the steps are taken again.
"""

import asyncio
import logging
from typing import Final

from turnout.cluster.backend_interface import Backends
from turnout.cluster.ledgers.deletion_rule import Discarded, enqueue_deletion
from turnout.config.settings import Settings
from turnout.errors import BadSettings, MetadataError
from turnout.metadata.store import ABSENT, Delete, MetadataStore, Put, VersionConflict
from turnout.model import json_records
from turnout.protocol.names import TopicName
from turnout.runtime import randomness
from turnout.runtime.tasks import for_each, wait_for_event
from turnout.takeover import ledger_locations, request_size_check
from turnout.takeover.inventory import list_names, read_topic
from turnout.takeover.policy_import import import_policies
from turnout.takeover.precheck import inspect_stores, is_health_check, live_pulsar, wrong_cluster_name
from turnout.takeover.stores import PULSAR_BROKERS, ExistingStores

log = logging.getLogger(__name__)

_DONE: Final = "/turnout/takeover/done"
_LOCK: Final = "/turnout/takeover/turn"
_SAMPLE: Final = 64
_MAX_WARNINGS: Final = 100


class _Done(json_records.TurnoutRecord, frozen=True):
    pulsar_runs: int


async def take_over(settings: Settings, backends: Backends) -> None:
    """Refuses settings that would do harm before it has written anything."""
    async with ExistingStores.open(settings, backends, to_change=True) as stores:
        if obstacle := await live_pulsar(stores) or await request_size_check.limit_above_servers(stores):
            raise BadSettings(f"cannot start: {obstacle}")
        if not await _is_due(stores):
            return
        topics = (await list_names(stores)).topics
        sample = randomness.random().sample(topics, min(_SAMPLE, len(topics)))
        obstacle = await wrong_cluster_name(stores) or await ledger_locations.wrong_storage(stores, sample)
        if obstacle := obstacle or await _oversized_record(stores, topics):
            raise BadSettings(f"cannot take over from Apache Pulsar: {obstacle}")
        await _acquire_lock(stores.store)
        if await _is_due(stores):
            await _adopt(stores, topics)


async def watch_for_pulsar(store: MetadataStore) -> None:
    """Logs an error while a Pulsar broker runs on this store, since nothing stops one from starting.

    Fencing keeps one writer to a topic, but the two brokers keep taking it from each other.
    """
    with store.watching(PULSAR_BROKERS) as changed:
        while True:
            try:
                if brokers := await store.children(PULSAR_BROKERS):
                    log.error("Apache Pulsar has started on this cluster's store, as %s. Stop it", ", ".join(brokers))
            except MetadataError:
                pass  # The outage is logged where it is met.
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
    imported = await import_policies(stores, topics)
    report = await inspect_stores(stores, look_at_ledgers=False)
    for finding in report.findings[:_MAX_WARNINGS]:
        log.warning("%s", finding)
    if len(report.findings) > _MAX_WARNINGS:
        log.warning("`turnout broker --check` lists %d more", len(report.findings) - _MAX_WARNINGS)
    await stores.store.put(_DONE, json_records.encode(_Done(runs)))
    log.info("took over %d topics, and the policies of %d", report.counts["topics"], imported)


async def _drop_if_health_check(stores: ExistingStores, name: TopicName) -> None:
    """A killed Pulsar broker leaves one. No broker could load it, so it would hold its storage for ever."""
    if await is_health_check(stores, name):
        topic = await read_topic(stores, name)
        deletions = [Delete(record.path, record.version) for record in topic.records]
        copies = (copy for each in topic.listed_ledgers for copy in each.listed.copies.all)
        evidence = Discarded("it held a Pulsar broker's health checks, which a takeover drops")
        await stores.store.commit(*deletions, *enqueue_deletion(None, copies, evidence))
