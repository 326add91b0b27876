"""Gathers the facts about a whole cluster, within a few seconds, whatever is frozen."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Final

from turnout.broker.broker import Broker
from turnout.cluster.membership import BrokerInfo
from turnout.errors import TurnoutError, Unavailable
from turnout.health import storage_checks
from turnout.health.broker_report import REPLICATION_LINKS, REPORT, BrokerReport, ReplicationLink, StorageCheck
from turnout.health.census import Census, take_census
from turnout.health.inspector import STORE_DEADLINE_S
from turnout.health.records import ClusterRecords, read_records
from turnout.health.sampler import Overdue, Sampler, Samplers
from turnout.moves.migration.rpc import is_unknown_call
from turnout.moves.service import MoveServices
from turnout.runtime import clock
from turnout.runtime.tasks import Tasks

PEER_DEADLINE_S: Final = STORE_DEADLINE_S + 1
_SECOND_TRY_S: Final = 0.5
"""A broker is registered for a moment before it listens, and for a moment after it has stopped."""
_CHECK_REST: Final = 100
_LONGEST_CHECK_REST_S: Final = 15.0
_BACKGROUND_CENSUS_REST: Final = 200
_CENSUS_REST: Final = 20
_RECOUNT_S: Final = 100.0


@dataclass(frozen=True)
class AskedBroker:
    """With neither a report nor a fault, it is of a release that makes no report."""

    info: BrokerInfo
    report: BrokerReport | None = None
    fault: str | None = None


@dataclass(frozen=True, kw_only=True)
class Survey:
    now_ms: int
    asked_by: str = ""
    records: ClusterRecords | None = None
    metadata_fault: str | None = None
    """Why there are no records."""
    brokers: list[AskedBroker] = field(default_factory=list)
    other_storage: list[StorageCheck] = field(default_factory=list)
    """Of the storage clusters that are not active. Each broker's report has its check of the active one."""
    census: Census | None = None
    is_census_stale: bool = False
    """A later count was due, and has failed or is still under way. This one can then be of any age."""

    @property
    def unreported(self) -> list[str]:
        """The live brokers whose clients and replicators are unknown."""
        return [each.info.ref.id for each in self.brokers if not each.report]

    @property
    def reports(self) -> Iterator[tuple[str, BrokerReport]]:
        return ((each.info.ref.id, each.report) for each in self.brokers if each.report)

    def checks_of(self, storage: str) -> dict[str, StorageCheck]:
        """By the broker that made each."""
        checks = [(name, report.storage) for name, report in self.reports]
        checks += [(self.asked_by, each) for each in self.other_storage]
        return {broker: check for broker, check in checks if check and check.name == storage}

    def fault_of(self, storage: str) -> str | None:
        return next((each.fault.reason for each in self.checks_of(storage).values() if each.fault), None)


class Surveyor:
    """While the metadata store is away, it asks the brokers that were live when it last heard."""

    def __init__(self, broker: Broker, moves: MoveServices, tasks: Tasks) -> None:
        self._broker = broker
        self._rpc = moves.broker_rpc
        self._records = Sampler(tasks, partial(read_records, broker, moves))
        self._census = Sampler(tasks, self._count)
        self._reports = Samplers[BrokerReport](tasks)
        self._links = Samplers[dict[str, ReplicationLink]](tasks)
        self._checks = Samplers[StorageCheck](tasks)

    async def records(self) -> ClusterRecords | TurnoutError:
        return await self._records.or_error(STORE_DEADLINE_S)

    async def survey(self, records: ClusterRecords | TurnoutError, *, with_census: bool = False) -> Survey:
        """Without `with_census`, topics are counted only if there is other storage than the active, and rarely."""
        me = self._broker.membership.ref.id
        if isinstance(records, TurnoutError):
            brokers = await self.ask_brokers(None)
            return Survey(now_ms=clock.time_ms(), asked_by=me, metadata_fault=str(records), brokers=brokers)
        others = [each.name for each in records.storages if each.name != records.active.active]
        brokers, (census, is_stale), checks = await asyncio.gather(
            self.ask_brokers(records),
            self._recent_census(_CENSUS_REST if with_census else _BACKGROUND_CENSUS_REST if others else None),
            asyncio.gather(*map(self._check, others)),
        )
        return Survey(
            now_ms=clock.time_ms(),
            asked_by=me,
            records=records,
            brokers=brokers,
            other_storage=checks,
            census=census,
            is_census_stale=is_stale,
        )

    async def recount(self) -> None:
        """For a caller who would rather wait than get an earlier count. One that was under way is not enough."""
        asked_at_ms = clock.time_ms()
        while (await self._census.get(_RECOUNT_S)).counted_at_ms < asked_at_ms:
            pass

    async def ask_brokers(
        self, records: ClusterRecords | None, deadline_s: float = PEER_DEADLINE_S
    ) -> list[AskedBroker]:
        """With no records, it goes by the last that it has read."""
        me, records = self._broker.membership.me, records or self._records.last
        known = {each.ref.id: each for each in (records.live if records else ())} | {me.ref.id: me}
        asked = await asyncio.gather(*(self._ask(known[name], deadline_s) for name in sorted(known)))
        return list(filter(None, asked))

    async def replication_links(self, records: ClusterRecords) -> dict[str, ReplicationLink]:
        """By cluster, summed over the brokers that answer."""
        samplers = [self._links.of(it.ref, partial(self._rpc.to, it, REPLICATION_LINKS, None)) for it in records.live]
        found = await asyncio.gather(*(each.or_error(PEER_DEADLINE_S) for each in samplers))
        links = defaultdict[str, ReplicationLink](ReplicationLink)
        for name, link in (each for some in found if isinstance(some, dict) for each in some.items()):
            links[name].add(link)
        return dict(links)

    async def _ask(self, peer: BrokerInfo, deadline_s: float) -> AskedBroker | None:
        """None if it has left the cluster meanwhile."""
        answer = await self._reports.of(peer.ref, partial(self._fetch_report, peer)).or_error(deadline_s)
        if isinstance(answer, BrokerReport):
            return AskedBroker(peer, answer)
        if is_unknown_call(answer):
            return AskedBroker(peer)
        has_left = isinstance(answer, _HasLeft) or (peer.leaving and not isinstance(answer, Overdue))
        return None if has_left else AskedBroker(peer, fault=str(answer))

    async def _fetch_report(self, peer: BrokerInfo) -> BrokerReport:
        try:
            return await self._rpc.to(peer, REPORT, None)
        except Unavailable:
            await asyncio.sleep(_SECOND_TRY_S)
        if isinstance(now := await self.records(), ClusterRecords) and peer.ref.id not in (*now.starts, *_ids(now)):
            raise _HasLeft
        return await self._rpc.to(peer, REPORT, None)

    async def _check(self, name: str) -> StorageCheck:
        async def read_sample() -> StorageCheck:
            census = await self._census.or_last(STORE_DEADLINE_S / 5, rest=_BACKGROUND_CENSUS_REST)
            return await storage_checks.check_reading(
                self._broker.cluster, name, census.holdings[name].sample if census else None
            )

        sampler = self._checks.of(name, read_sample)
        outcome = await sampler.or_error(PEER_DEADLINE_S, rest=_CHECK_REST, longest_rest_s=_LONGEST_CHECK_REST_S)
        return storage_checks.as_check(name, outcome)

    async def _recent_census(self, rest: float | None) -> tuple[Census | None, bool]:
        """Also whether it is stale."""
        if rest is None:
            return None, False
        last, records = self._census.last, self._records.last
        is_outdated = last and records and last.placement != records.placement
        found = await self._census.or_error(STORE_DEADLINE_S, rest=min(rest, _CENSUS_REST / 4) if is_outdated else rest)
        return self._census.last, isinstance(found, TurnoutError)

    async def _count(self) -> Census:
        return await take_census(self._broker, await self._records.get(_RECOUNT_S))


class _HasLeft(TurnoutError):
    """The broker has stopped cleanly since it was listed."""


def _ids(records: ClusterRecords) -> list[str]:
    return [each.ref.id for each in records.live]
