"""The leader's part of offloading: it finds the ledgers that are due, and takes them through the three phases."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from msgspec.structs import replace

from turnout.broker.broker import Broker
from turnout.broker.ledger_references import all_references
from turnout.broker.rpc import BrokerRpc
from turnout.cluster import paths
from turnout.cluster.ledgers.listed_copy_changes import AddressChange, ReadFailure
from turnout.cluster.ledgers.storage_registry import StorageCluster
from turnout.errors import Conflict, NotFound, TurnoutError
from turnout.metadata.store import Check, Delete, Put, VersionConflict, Versioned
from turnout.model import json_records
from turnout.model.archives import ArchiveKind
from turnout.model.copy_job import LedgerCopy
from turnout.model.ledger_address import LedgerKind, LedgerReference
from turnout.moves.offload import records, selection
from turnout.moves.offload.records import OffloadFailures, OffloadRequest, OffloadState
from turnout.moves.switch.build_copies import Build
from turnout.moves.switch.copy_plan import CopyPlan
from turnout.moves.switch.participant import ROLL_LEDGER
from turnout.moves.switch.pending_copies import CopyList
from turnout.moves.switch.promote_copies import Promote
from turnout.moves.switch.state import FailedLedger, SwitchRecord
from turnout.moves.switch.status import MAX_LISTED
from turnout.moves.switch.step_context import StepContext
from turnout.plurals import counted
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import for_each, time_sliced
from turnout.storage.archive.store import open_archive, probe_objects

log = logging.getLogger(__name__)

_ROUND_LEDGERS: Final = 5000
_ROUND_BYTES: Final = 64 * 2**30
"""A round takes no more, so that a request, or the deletion of old copies, does not wait for a long backlog."""
_LONGEST_RETRY_S: Final = 900.0
_REQUEST_KEPT_MS: Final = 24 * 3_600_000

_Name = tuple[str, int]
"""A ledger's topic, and its id in message ids."""


def _name(ledger: LedgerReference) -> _Name:
    return ledger.topic, ledger.ledger_id


class _Failure(NamedTuple):
    ledger: FailedLedger
    retry: Retry
    next_try_s: float
    is_source_damaged: bool


@dataclass
class _Due:
    """What one scan of the topics' records has found."""

    to_copy: dict[_Name, tuple[LedgerReference, str]] = field(default_factory=dict)
    """Each with its archive."""
    homeless: dict[_Name, tuple[LedgerReference, str]] = field(default_factory=dict)
    """Each with the reason why it has no archive."""
    to_clean: dict[_Name, LedgerReference] = field(default_factory=dict)
    requests: dict[str, Versioned[OffloadRequest]] = field(default_factory=dict)
    requested: set[_Name] = field(default_factory=set)
    topics: set[str] = field(default_factory=set)


class OffloadRound(NamedTuple):
    has_worked: bool = False
    has_more: bool = False
    """It stopped at a round's limit, so the next should follow at once."""
    awaited_sources: frozenset[str] = frozenset()
    """The storage clusters that still have ledgers which are due for an archive, apart from damaged ones."""
    scan_s: float = 0.0


class Offloader:
    """Does one round at a time, and finds out from the topics' records what is left to do.

    It keeps only its failures in memory, to space out their retries. A ledger that fails holds up no other. An old copy
    is queued for deletion only after Spark has read the whole of the archive's copy, once the deletion lag has passed.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._context = StepContext(broker, broker_rpc, paths.OFFLOAD_PROGRESS)
        self.reporter = self._context.reporter
        self._failures: dict[_Name, _Failure] = {}

    async def run_round(self, current: Versioned[SwitchRecord]) -> OffloadRound:
        """Only while the switch's record is at rest, and stays as it is."""
        clusters, started_s = await self._cluster.storage.clusters(), clock.monotonic()
        if not any(each.kind is ArchiveKind.ARCHIVE for each in clusters):
            self.reporter.note(waiting_for=None)
            nothing = _Due(requests=await records.read_requests(self._cluster.store))
            await self._end_requests(nothing, set())
            await self._publish_failures(nothing)
            return OffloadRound()
        await self.reporter.resume(records.PROGRESS_RUN)
        due = await self._scan(current.value, clusters)
        scan_s, ready = clock.monotonic() - started_s, self._ready(due.to_copy, due.requested)
        taken = _first_within_limits([due.to_copy[name][0] for name in ready])
        by_route = defaultdict[tuple[str, str], list[LedgerReference]](list)
        for ledger in taken:
            by_route[ledger.copies.live.cluster, due.to_copy[_name(ledger)][1]].append(ledger)
        for (source, archive), ledgers in sorted(by_route.items()):
            await self._copy(current.unchanged, source, archive, ledgers)
        await self._discard_leftovers(current.unchanged)
        if taken:
            due = await self._scan(current.value, await self._cluster.storage.clusters())
        await self._end_requests(due, set(map(_name, taken)))
        cleanable = self._ready(due.to_clean, set())
        cleaned = _first_within_limits([due.to_clean[name] for name in cleanable])
        for archive in sorted({each.copies.live.cluster for each in cleaned}):
            await self._clean_up(
                current.unchanged, archive, [it for it in cleaned if it.copies.live.cluster == archive]
            )
        await self._publish_failures(due)
        self.reporter.note(waiting_for=None)
        has_more = len(taken) < len(ready) or len(cleaned) < len(cleanable)
        damaged = {name for name, failure in self._failures.items() if failure.is_source_damaged}
        sources = frozenset(it.copies.live.cluster for name, (it, _) in due.to_copy.items() if name not in damaged)
        return OffloadRound(bool(taken or cleaned), has_more, sources, scan_s)

    async def _scan(self, switch: SwitchRecord, clusters: list[StorageCluster]) -> _Due:
        due = _Due(requests=await records.read_requests(self._cluster.store))
        by_topic = defaultdict[str, list[LedgerReference]](list)
        async for each in time_sliced(await all_references(self._broker)):
            if each.kind is LedgerKind.DATA:
                by_topic[each.topic].append(each)
        async for topic, ledgers in time_sliced(by_topic.items()):
            with suppress(NotFound):  # Its namespace has been deleted.
                await self._add_due(due, topic, ledgers, switch, clusters)
        return due

    async def _add_due(
        self,
        due: _Due,
        topic: str,
        ledgers: list[LedgerReference],
        switch: SwitchRecord,
        clusters: list[StorageCluster],
    ) -> None:
        policies, now_ms = await self._cluster.policies.resolve(TopicName.parse(topic)), clock.time_ms()
        archives = {each.name: each for each in clusters if each.kind is ArchiveKind.ARCHIVE}
        request = due.requests[topic].value if topic in due.requests else None
        before_id = request.before_ledger_id if request and request.state is OffloadState.RUNNING else -1
        past = {each.ledger_id for each in selection.past_thresholds(ledgers, policies, now_ms)}
        due.topics.add(topic)
        for ledger in ledgers:
            if selection.has_waited_out_lag(ledger, policies, now_ms, switch.lags_ended_ms):
                due.to_clean[_name(ledger)] = ledger
            if ledger.copies.live.cluster in archives or not ledger.sealed:
                continue
            # Its copy in the archive failed a read, and the old one has taken its place.
            fell_back = any(
                it.cluster in archives and not archives[it.cluster].deprecated for it in ledger.copies.failed
            )
            if ledger.ledger_id < before_id:
                due.requested.add(_name(ledger))
            elif not (ledger.ledger_id in past or fell_back):
                continue
            try:
                due.to_copy[_name(ledger)] = ledger, selection.archive_for(policies, clusters).name
            except Conflict as error:
                if _name(ledger) in due.requested or any(not each.deprecated for each in archives.values()):
                    due.homeless[_name(ledger)] = ledger, str(error)

    def _ready(self, names: Iterable[_Name], requested: set[_Name]) -> list[_Name]:
        """Those that were asked for come first, and do not wait for their retry."""
        now_s = clock.monotonic()
        waiting = {name for name, failure in self._failures.items() if failure.next_try_s > now_s} - requested
        return sorted((name for name in names if name not in waiting), key=lambda name: name not in requested)

    async def _copy(self, guard: Check, source: str, archive: str, ledgers: list[LedgerReference]) -> None:
        self.reporter.note(waiting_for=f"archive {archive!r} to answer")
        try:
            at = await self._cluster.storage.locate(archive)
            storage = await open_archive(self._cluster.backends.open_objects, at.uri, at.identity)
            await probe_objects(storage.objects, ArchiveKind.ARCHIVE)
            names = set(map(_name, await self._of_loadable_topics(ledgers)))

            def takes(each: LedgerReference) -> bool:
                return each.kind is LedgerKind.DATA and each.copies.live.cluster == source and _name(each) in names

            plan = CopyPlan(source, archive, takes, guard, is_offload=True)
            build = Build(self._context, plan)
            failed = {(each.topic, each.ledger_id): each.reason for each in await build.run()}
            for ledger, reason in await Promote(self._context, plan).run():
                why = reason or failed.get(_name(ledger)) or "it has no verified copy"
                self._fail([ledger], why, is_source_damaged=ledger.copies.live in build.damaged)
        except VersionConflict:
            raise
        except TurnoutError as error:
            self._fail(ledgers, str(error))

    async def _clean_up(self, guard: Check, archive: str, ledgers: list[LedgerReference]) -> None:
        """A copy that has gone bad in the archive gives way to the old one, and is then made again."""
        self.reporter.note(waiting_for=f"{counted(len(ledgers), 'copy')} to be checked before the old ones are deleted")
        try:
            by_id = {each.copies.live.stored_id: each for each in await self._of_loadable_topics(ledgers)}
            at = await self._cluster.storage.locate(archive)
            await open_archive(self._cluster.backends.open_objects, at.uri, at.identity)  # Before Spark is started.
            tasks = [LedgerCopy(-1, stored_id, each.entries, each.size_bytes) for stored_id, each in by_id.items()]
            plan = CopyPlan("", archive, lambda _: False, guard)
            async with aclosing(
                self._context.spark.run(await self._context.copy_job(plan, tasks, only_check=True))
            ) as job:
                async for outcomes in job:
                    await self._context.change_addresses(
                        (by_id[each.target_id] for each in outcomes if not each.error),
                        lambda some: AddressChange(
                            guard.expect, enqueue_retired_of=frozenset(it.copies.live for it in some)
                        ),
                    )
                    for each in outcomes:
                        if each.error:
                            self._fail([by_id[each.target_id]], f"its old copy is kept, because {each.error}")
                        if each.is_corrupt:
                            await self._fall_back(guard, by_id[each.target_id], each.error or "")
        except VersionConflict:
            raise
        except TurnoutError as error:
            self._fail(ledgers, f"its old copy is kept, because the archive's cannot be checked: {error}")

    async def _fall_back(self, guard: Check, ledger: LedgerReference, reason: str) -> None:
        copies = ledger.copies
        older = [copy for copy in copies.retired if copy not in copies.failed]
        readable = [copy for copy in older if not await self._context.probe(copy, ledger.entries)]
        failure = ReadFailure(copies.live, readable[-1] if readable else None, reason)
        await self._context.change_addresses([ledger], lambda _: AddressChange(guard.expect, failures=(failure,)))

    async def _of_loadable_topics(self, ledgers: list[LedgerReference]) -> list[LedgerReference]:
        """Only its owner can change a topic's list. One that cannot be loaded would stop the job for all the others."""

        async def why_not(topic: str) -> str | None:
            try:
                await self._context.ask_owner(TopicName.parse(topic), ROLL_LEDGER, topic)
            except TurnoutError as error:
                return str(error)
            return None

        topics = sorted({each.topic for each in ledgers})
        reasons = dict(zip(topics, await for_each(topics, why_not), strict=True))
        for ledger in ledgers:
            if reason := reasons[ledger.topic]:
                self._fail([ledger], reason)
        return [each for each in ledgers if not reasons[each.topic]]

    async def _discard_leftovers(self, guard: Check) -> None:
        """Of a round that failed or was cut short, by this leader or the one before."""
        copy_list = CopyList(self._cluster.ledger_services, guard)
        await for_each((await copy_list.read()).values(), copy_list.discard)

    def _fail(self, ledgers: list[LedgerReference], reason: str, *, is_source_damaged: bool = False) -> None:
        log.warning(
            "cannot offload some ledgers yet (%d in all), among them one of %s: %s",
            len(ledgers),
            ledgers[0].topic,
            reason,
        )
        for ledger in ledgers:
            before = self._failures.get(_name(ledger))
            retry = before.retry if before else Retry(self._cluster.settings.offload_check_s, _LONGEST_RETRY_S)
            next_try_s = clock.monotonic() + retry.next_delay_s()
            self._failures[_name(ledger)] = _Failure(
                FailedLedger.of(ledger, reason), retry, next_try_s, is_source_damaged
            )

    async def _end_requests(self, due: _Due, tried: set[_Name]) -> None:
        left = defaultdict[str, list[_Name]](list)
        for name in sorted(due.requested):
            left[name[0]].append(name)
        for topic, (request, unchanged) in due.requests.items():
            reasons = [due.homeless[name][1] for name in left[topic] if name in due.homeless]
            reasons += [
                f"ledger {name[1]}: {self._failures[name].ledger.reason}"
                for name in left[topic]
                if name in tried and name in self._failures
            ]
            if topic not in due.topics:
                reasons.append("the topic has been deleted or has migrated, or the archive has been unregistered")
            with suppress(VersionConflict):  # It has been asked for anew.
                if request.state is not OffloadState.RUNNING:
                    if request.ended_at_ms + _REQUEST_KEPT_MS < clock.time_ms():
                        await self._cluster.store.commit(Delete(unchanged.path, unchanged.expect))
                elif reasons or not left[topic]:
                    state = OffloadState.ERROR if reasons else OffloadState.SUCCESS
                    ended = replace(request, state=state, error="".join(reasons[:1]), ended_at_ms=clock.time_ms())
                    await self._cluster.store.commit(Put(unchanged.path, json_records.encode(ended), unchanged.expect))

    async def _publish_failures(self, due: _Due) -> None:
        self._failures = {
            name: it for name, it in self._failures.items() if name in due.to_copy or name in due.to_clean
        }
        failed = [each.ledger for each in self._failures.values()]
        failed += (FailedLedger.of(ledger, reason) for ledger, reason in due.homeless.values())
        failures = OffloadFailures(tuple(failed[:MAX_LISTED]), len(failed))
        if failures != await records.read_failures(self._cluster.store):
            await self._cluster.store.put(paths.OFFLOAD_FAILURES, json_records.encode(failures))


def _first_within_limits(ledgers: list[LedgerReference]) -> list[LedgerReference]:
    size_bytes = 0
    for count, ledger in enumerate(ledgers[:_ROUND_LEDGERS], 1):
        if (size_bytes := size_bytes + ledger.size_bytes) >= _ROUND_BYTES:
            return ledgers[:count]
    return ledgers[:_ROUND_LEDGERS]
