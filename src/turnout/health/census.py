"""Counts what each storage cluster holds, and the topics that this cluster serves. It reads every topic's records."""

from collections import defaultdict
from dataclasses import dataclass, field

from turnout.broker.broker import Broker
from turnout.broker.ledger_references import all_references
from turnout.cluster import paths
from turnout.cluster.topic_catalog import all_topics
from turnout.cluster.topic_locations import Placement
from turnout.health.records import ClusterRecords
from turnout.log.references import stored_backlog
from turnout.model.ledger_address import LedgerKind, LedgerReference
from turnout.model.migration_types import Scope
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.tasks import for_each, time_sliced


@dataclass
class Holdings:
    """What the records list on one storage cluster. A ledger that is being written has no size there yet."""

    ledgers: int = 0
    bytes: int = 0
    open_ledgers: int = 0
    duplicated_ledgers: int = 0
    """Those of the ledgers of which other storage still has an old copy."""
    retired_ledgers: int = 0
    retired_bytes: int = 0
    lent_ledgers: int = 0
    lent_bytes: int = 0
    """Of topics that were carried to another cluster, which has yet to release them."""
    sample: int | None = None
    """The stored id of a sealed ledger, with which to try the cluster."""


@dataclass
class Census:
    placement: tuple[object, ...] = ()
    """That of the cluster's records when the count began."""
    counted_at_ms: int = 0
    holdings: defaultdict[str, Holdings] = field(default_factory=lambda: defaultdict(Holdings))
    served_topics: int = 0
    """A partitioned topic counts once."""
    left_bytes: int = 0
    """The history of topics that have gone to another cluster without it."""
    left_backlog: int = 0
    """The entries of that history which subscriptions still owe an ack for."""


async def take_census(broker: Broker, records: ClusterRecords) -> Census:
    census, cluster = Census(records.placement, clock.time_ms()), broker.cluster
    recorded = await all_topics(cluster.store, paths.TOPIC_LOCATIONS)
    locations = zip(recorded, await for_each(recorded, cluster.topic_locations.of), strict=True)
    away = {topic for topic, (it, _) in locations if it and it.placement is not Placement.HERE}
    served, drained = set[TopicName](), set[TopicName]()
    async for each in time_sliced(await all_references(broker, frozen=True)):
        _add(census, each)
        if each.kind is LedgerKind.DATA and not each.is_frozen and (name := TopicName.parse(each.topic)).base in away:
            drained.add(name)
            census.left_bytes += each.size_bytes
    async for name in time_sliced(await all_topics(cluster.store, paths.LOGS, "/persistent")):
        if name.base not in away and name in Scope(""):
            served.add(name.base)
    if any(each.forced_subscriptions or each.forced_clusters for each in records.migrations):
        # Any other drain has waited for every ack. One whose target was given up can be cancelled with no wait.
        backlogs = await for_each(sorted(drained), lambda name: stored_backlog(cluster.ledger_services, name))
        census.left_backlog = sum(backlogs)
    census.served_topics = len(served)
    return census


def _add(census: Census, reference: LedgerReference) -> None:
    held = census.holdings[reference.copies.live.cluster]
    if reference.is_frozen:
        held.lent_ledgers += 1
        held.lent_bytes += reference.size_bytes
    else:
        held.ledgers += 1
        held.bytes += reference.size_bytes
        held.open_ledgers += not reference.sealed
        held.duplicated_ledgers += bool(reference.copies.retired)
    if reference.sealed and reference.entries and not reference.is_gap:
        held.sample = reference.copies.live.stored_id
    for copy in reference.copies.retired:
        census.holdings[copy.cluster].retired_ledgers += 1
        census.holdings[copy.cluster].retired_bytes += reference.size_bytes
