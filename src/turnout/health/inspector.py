"""Makes this broker's report of itself, for whichever broker has been asked about the cluster."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Final, Protocol

from turnout import __version__
from turnout.broker.broker import Broker
from turnout.cluster import paths
from turnout.errors import TurnoutError
from turnout.health import storage_checks, topic_findings
from turnout.health.broker_report import (
    REPLICATION_LINKS,
    REPORT,
    BrokerReport,
    DrainBacklog,
    DrainObstacle,
    ReplicationLink,
    StorageCheck,
    TopicTotals,
)
from turnout.health.findings import MAX_OF_ONE_KIND, HealthFinding
from turnout.health.sampler import Sampler, Samplers
from turnout.metadata.store import Check, VersionConflict
from turnout.moves.migration.source.drain import TopicDrain
from turnout.moves.service import MoveServices
from turnout.replication.topic_replication import TopicReplication
from turnout.runtime import clock
from turnout.runtime.tasks import Tasks, time_sliced
from turnout.topics.topic import Topic

STORE_DEADLINE_S: Final = 2.5
"""How long the metadata store and storage have to answer."""
_REST: Final = 20
"""So going through the loaded topics takes a twentieth of the broker at most, however many callers there are."""
_LONGEST_REST_S: Final = 5.0
_PROBE_REST: Final = 100
_REPORTED_OF_ONE_KIND: Final = 200
"""Over all tenants, but each tenant gets at least one."""
_MAX_EXAMPLES: Final = 5


class WatchedConnection(Protocol):
    """What a report needs of a client's connection. `wire/frame_transport.py` has the real one."""

    address: str

    @property
    def stuck_reason(self) -> str | None: ...


class BrokerInspector:
    """Answers within `STORE_DEADLINE_S`, whatever the stores do. So a broker that is silent is itself at fault."""

    def __init__(
        self, broker: Broker, moves: MoveServices, tasks: Tasks, connections: Collection[WatchedConnection]
    ) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._migrations = moves.migrations
        self._connections = connections
        self._totals = Sampler(tasks, self._go_through_topics)
        self._links = Sampler(tasks, self._sum_replicators)
        self._metadata = Sampler(tasks, self._check_metadata)
        self._probes = Samplers[StorageCheck](tasks)
        self.recent_stalls_s: Callable[[], list[float]] = list
        """The length of each stall of the event loop in the last ten seconds."""
        moves.broker_rpc.serve(REPORT, lambda _: self._report())
        moves.broker_rpc.serve(REPLICATION_LINKS, lambda _: self._links.get(REPORT.timeout_s, rest=_REST))

    async def _report(self) -> BrokerReport:
        totals, metadata, storage = await asyncio.gather(
            self._totals.or_error(STORE_DEADLINE_S, rest=_REST, longest_rest_s=_LONGEST_REST_S),
            self._metadata.or_error(STORE_DEADLINE_S),
            self._check_storage(),
        )
        metadata_fault = str(metadata) if isinstance(metadata, TurnoutError) else None
        # The way to storage is in the metadata. But one full disk can be the cause of both faults.
        is_effect = metadata_fault and storage.fault and not storage.fault.is_full
        stuck = [(each.address.lstrip("/"), why) for each in self._connections if (why := each.stuck_reason)]
        stalls, late_s = sorted(self.recent_stalls_s()), self._migrations.source.last_late_client_s
        return BrokerReport(
            __version__,
            totals if isinstance(totals, TopicTotals) else self._totals.last or TopicTotals(),
            not_ready_reason=self._broker.not_ready_reason,
            metadata_fault=metadata_fault,
            storage=None if is_effect else storage,
            connections=len(self._connections),
            stuck_connections=stuck[:_MAX_EXAMPLES],
            stuck_count=len(stuck),
            longest_lag_s=max(stalls, default=0),
            stalled_s=sum(stalls[:-1]),
            late_client_age_s=None if late_s is None else clock.monotonic() - late_s,
        )

    async def _check_metadata(self) -> bool:
        """A commit that changes nothing, since a store may go on answering reads when it takes no writes."""
        for store in self._cluster.stores.distinct:
            with suppress(VersionConflict):
                await store.commit(Check(paths.STORE, (await store.get(paths.STORE)).version))
        return True

    async def _check_storage(self) -> StorageCheck:
        name = self._cluster.storage.last_seen_active
        sampler = self._probes.of(name, partial(storage_checks.check_writing, self._cluster, name))
        outcome = await sampler.or_error(STORE_DEADLINE_S, rest=_PROBE_REST, longest_rest_s=_LONGEST_REST_S)
        return storage_checks.as_check(name, outcome)

    async def _go_through_topics(self) -> TopicTotals:
        totals, down = TopicTotals(), defaultdict(list)
        found = [topic_findings.not_loading(*each) for each in self._broker.load_failures.current().items()]
        for (name, ledger_id), reason in self._broker.schemas.read_failures.current().items():
            found.append(topic_findings.unreadable_schema(name, ledger_id, reason))
        async for topic in time_sliced(self._broker.loaded):
            if not topic.is_closing:
                _add_figures(totals, topic)
                found += topic_findings.of_topic(topic)
                if isinstance(topic.migration, TopicDrain):
                    _add_drain(totals, topic, topic.migration)
                if isinstance(replication := topic.replication, TopicReplication):
                    for each in filter(topic_findings.is_down, replication.replicators):
                        down[topic.name.namespace, each.remote].append((topic.name, replication.clusters, each))
        found += [topic_findings.replication_down(each) async for each in time_sliced(down.values())]
        _add_findings(totals, found)
        return totals

    async def _sum_replicators(self) -> dict[str, ReplicationLink]:
        links = defaultdict[str, ReplicationLink](ReplicationLink)
        async for topic in time_sliced(list(self._broker.topics.values())):
            for remote, stats in (await topic.replication.stats()).items():
                state = (int(stats["connected"]), int(bool(stats["failure"])), stats["replicationBacklog"])
                flow = (stats["msgRateOut"], stats["msgRateIn"], stats["replicationDelayInSeconds"])
                links[remote].add(ReplicationLink(*state, *flow, stats["failure"]))
        return dict(links)


def _add_figures(totals: TopicTotals, topic: Topic) -> None:
    messages, size_bytes = topic.publish_path.meter.rates()
    totals.topics += 1
    totals.producers += len(topic.publishers)
    totals.msg_rate_in += messages
    totals.bytes_rate_in += size_bytes
    for each in topic.subscriptions.values():
        messages, size_bytes = each.meter.rates()
        totals.consumers += len(each.consumers)
        totals.msg_rate_out += messages
        totals.bytes_rate_out += size_bytes
    if topic.name.persistent and (last := topic.log.index.ledgers[-1]).size_bytes:
        storage = last.copies.live.cluster
        totals.open_bytes[storage] = totals.open_bytes.get(storage, 0) + last.size_bytes


def _add_drain(totals: TopicTotals, topic: Topic, drain: TopicDrain) -> None:
    backlog = totals.drains.setdefault(drain.marker.migration, DrainBacklog())
    replicators = topic.replication.replicators if isinstance(topic.replication, TopicReplication) else ()
    down = {each.remote for each in replicators if topic_findings.is_down(each)}
    for wait in drain.waits():
        backlog.entries += wait.entries
        backlog.delayed_entries += wait.entries * wait.is_delayed
        is_in_vain = wait.name in down if wait.is_cluster else wait.is_stuck
        is_new = all((each.name, each.is_cluster) != (wait.name, wait.is_cluster) for each in backlog.obstacles)
        if is_in_vain and is_new and len(backlog.obstacles) < _MAX_EXAMPLES:
            backlog.obstacles.append(DrainObstacle(str(topic.name), wait.name, wait.is_cluster, wait.text))


def _add_findings(totals: TopicTotals, findings: list[HealthFinding]) -> None:
    """Each tenant gets its share, so that one tenant's trouble cannot hide another's."""
    by_kind = defaultdict[str, defaultdict[str, list[HealthFinding]]](lambda: defaultdict(list))
    for each in findings:
        by_kind[each.kind][each.tenant or ""].append(each)
    for kind, by_tenant in by_kind.items():
        share = min(MAX_OF_ONE_KIND, max(1, _REPORTED_OF_ONE_KIND // len(by_tenant)))
        for tenant, alike in by_tenant.items():
            totals.findings += alike[:share]
            if len(alike) > share:
                totals.omitted.append((kind, tenant, len(alike) - share))
