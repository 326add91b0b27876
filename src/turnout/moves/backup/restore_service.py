"""What `turnout pipeline restore` asks of the cluster that it restores into."""

from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Final

from msgspec.structs import replace

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc
from turnout.cluster import paths, restoring_topics
from turnout.cluster.ledgers.storage_registry import StorageCluster
from turnout.cluster.resources import decode_document
from turnout.cluster.restoring_topics import RestoringTopic
from turnout.errors import BadRequest, Conflict, NotFound, StorageError, Unavailable
from turnout.log import references
from turnout.log.backup import import_log, restored_from
from turnout.metadata.store import ABSENT, Check, Delete, Operation, Put, VersionConflict
from turnout.model import json_records
from turnout.model.archives import ArchiveKind, checked_url
from turnout.model.backup_calls import (
    BeginRestore,
    EndRestore,
    RestorePlan,
    RestoreSource,
    RestoreState,
    RestoreStatus,
    RestoreTopic,
    TopicOutline,
)
from turnout.model.backups import BackupOrigin, TopicBackup, check_backup_id
from turnout.model.migration_types import TopicMoved
from turnout.moves.backup import restore_record
from turnout.moves.backup.backup_service import NOT_WHILE_JOINED, backup_of_schema
from turnout.moves.backup.restore_namespaces import RestoredNamespaces
from turnout.moves.backup.restore_record import ADOPTION_MS, RestoreRecord
from turnout.moves.migration import inventory
from turnout.moves.offload.service import unusable_from_some_broker
from turnout.moves.switch.precheck import next_id_on
from turnout.moves.switch.service import SwitchService
from turnout.moves.switch.state import AT_REST
from turnout.moves.switch.status import ClusterUsage, read_progress
from turnout.plurals import counted
from turnout.protocol.names import TopicName
from turnout.runtime import clock
from turnout.runtime.tasks import Tasks, for_each
from turnout.schemas.definition import Schema
from turnout.schemas.registry import RegisteredSchema

_IDS_PER_MS: Final = 1000
"""No cluster creates ledgers at anything near this rate."""
_ID_HEADROOM: Final = 10**9
"""For a clock that is some minutes off."""
_MAX_NAMED: Final = 10


def first_id_after_restore(origin: BackupOrigin, now_ms: int) -> int:
    """Above every ledger id that the lost cluster can have issued, since clients that saw those drop lower ones.

    It goes by the clock, so that it is also above the ids of any earlier restore, of this backup or of another.
    """
    return max(now_ms * _IDS_PER_MS, origin.ids_above + _ID_HEADROOM + max(0, now_ms - origin.time_ms) * _IDS_PER_MS)


def _exists_as_partitioned(topic: TopicName) -> str:
    return f"{topic} exists here, as a partitioned topic. Delete it with `topics delete-partitioned-topic`"


class RestoreService:
    """Any broker takes these requests, and each is safe to repeat.

    A topic is marked from the commit that claims its name until its last partition is written, and is not loaded in
    between. No record of a topic that exists is ever written over.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc, switch: SwitchService) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._store = broker.cluster.store
        self._registry = broker.cluster.storage
        self._broker_rpc = broker_rpc
        self._switch = switch
        self._tasks = Tasks()

    async def begin(self, request: BeginRestore) -> RestorePlan:
        """Changes nothing unless the whole of it can be restored."""
        source, namespaces = self._checked(request.source), RestoredNamespaces(self._cluster, request.source)
        before = await restore_record.read(self._store, source.identity)
        resumes = bool(before and (source.backup in before.unfinished or not before.finished_at_ms))
        topics = list(map(TopicName.parse, request.topics))
        obstacles = await for_each(topics, lambda topic: self._obstacle(topic, source.backup, resumes))
        existing = {str(topic): why for topic, why in zip(topics, obstacles, strict=True) if why}
        problems = await namespaces.problems(request) + await self._storage_problems(source)
        if existing and not request.skips_existing:
            named = ", ".join(f"{topic} {why}" for topic, why in list(existing.items())[:_MAX_NAMED])
            more = (
                f", and likewise {counted(len(existing) - _MAX_NAMED, 'more topic')}"
                if len(existing) > _MAX_NAMED
                else ""
            )
            problems.append(
                f"{named}{more}. A restore never replaces a topic. Delete what is in the way, narrow --scope, or add "
                "--skip-existing"
            )
        if problems:
            raise Conflict(f"cannot restore backup {source.backup}: {'; '.join(problems[:_MAX_NAMED])}")
        to_restore = [name for name in request.topics if name not in existing]
        plan = RestorePlan(to_restore, list(existing), await namespaces.notes(request))
        if resumes and (earlier := sum(await for_each(map(TopicName.parse, to_restore), self._is_served))):
            plan.notes.append(
                f"An earlier run had restored {earlier:,} of these topics, and this run leaves those unchanged."
            )
        if former := await self._elsewhere(source):
            plan.notes.append(f"The cluster cannot read {former.metadata_service_uri}, and uses this URL in its place.")
        if request.is_dry_run:
            outlined = [name for name in to_restore if name in request.outlines]
            reasons = await for_each(outlined, lambda name: self._refusal(name, request.outlines[name]))
            plan.refused.update({name: why for name, why in zip(outlined, reasons, strict=True) if why})
        else:
            await self._note_adoption(source)
            if former:
                await self._registry.change(former.name, metadata_service_uri=source.location)
            await self._raise_ids(source.origin)
            await namespaces.create(request)
        return plan

    async def restore_topic(self, request: RestoreTopic) -> None:
        await self._tasks.run_uninterrupted(self._restore_topic(request))

    async def end(self, request: EndRestore) -> None:
        source = self._checked(request.source)

        def ended(record: RestoreRecord | None) -> RestoreRecord | None:
            if record and request.is_complete:
                record = replace(record, unfinished=tuple(it for it in record.unfinished if it != source.backup))
            if record and request.is_complete and request.is_whole:
                earlier = {*record.successor_of, *source.origin.successor_of, source.origin.id}
                record = replace(record, successor_of=tuple(sorted(earlier)))
            return record and replace(record, adopting_until_ms=0, evacuation_run=None)

        await restore_record.change(self._store, source.identity, ended)

    async def status(self) -> list[RestoreStatus]:
        """What is left is counted only while a restore is not done, and the count may be a little out of date."""
        records = [each.value for each in await restore_record.read_all(self._store)]
        names = {each.identity: each.name for each in await self._registry.clusters()}
        is_counted = not all(each.finished_at_ms for each in records)
        usage = await self._switch.usage.recent() if is_counted else defaultdict[str, ClusterUsage](ClusterUsage)
        switch = (await self._switch.driver.read()).value
        progress = await read_progress(self._store, switch.run)

        def describe(it: RestoreRecord) -> RestoreStatus:
            name, waiting_for = names.get(it.identity, ""), it.waiting_for
            has_been_tried = not it.finished_at_ms and it.has_been_tried(switch, name)
            failed = switch.failed if has_been_tried else ()
            failures = [f"ledger {each.ledger_id} of {each.topic}: {each.reason}" for each in failed]
            if it.adopting_until_ms > clock.time_ms():
                state = RestoreState.ADOPTING
            elif it.unfinished:
                state = RestoreState.INTERRUPTED
            elif it.finished_at_ms:
                state = RestoreState.DONE
            elif failures:
                state = RestoreState.FAILED
            else:
                state = RestoreState.COPYING
            if switch.phase not in AT_REST and not it.finished_at_ms:
                waiting_for = progress.waiting_for if switch.source == name else f"a storage {switch.activity} to end"
            elif has_been_tried and switch.cancelled:
                waiting_for = (
                    waiting_for
                    or "the next attempt, since the copying was cancelled. Run the restore again to continue at once"
                )
            left, times = (usage[name].ledgers, usage[name].bytes), (it.started_at_ms, it.finished_at_ms)
            return RestoreStatus(
                it.location, it.identity, list(it.backups), state, *left, waiting_for, failures, *times
            )

        return list(map(describe, records))

    async def give_up(self, location: str) -> None:
        """Stops waiting for an interrupted command to be run again. What it has restored is still copied in."""

        def given_up(record: RestoreRecord | None) -> RestoreRecord | None:
            is_interrupted = record and record.unfinished and record.adopting_until_ms <= clock.time_ms()
            return replace(record, unfinished=()) if record and is_interrupted else None

        records = [each.value for each in await restore_record.read_all(self._store)]
        if not (interrupted := [each for each in records if each.location == location and given_up(each)]):
            raise NotFound("no restore from that location is INTERRUPTED. See `turnout admin backups status`")
        for each in interrupted:
            await restore_record.change(self._store, each.identity, given_up)

    def _checked(self, source: RestoreSource) -> RestoreSource:
        self._cluster.joining.refuse("restore a backup", NOT_WHILE_JOINED)
        check_backup_id(source.backup)
        if (
            checked_url(source.location) != source.location
            or ArchiveKind.of(source.identity) is not ArchiveKind.BACKUPS
        ):
            raise BadRequest("the request does not name a backup location")
        return source

    async def _obstacle(self, topic: TopicName, backup: str, resumes: bool) -> str | None:
        try:
            await self._cluster.topic_locations.guard_creation(topic)
        except TopicMoved as moved:
            return f"belongs to cluster {moved.remote.name!r}"
        if mark := (await restoring_topics.read(self._store, topic)).value:
            return None if mark.backup == backup else f"is partly restored from backup {mark.backup}"
        if not (logs := await inventory.logs_of(self._cluster, topic)):
            return None
        is_restored = restored_from((await references.read_log(self._store, logs[0])).value) == backup
        return None if is_restored and resumes else "exists here"

    async def _refusal(self, name: str, outline: TopicOutline) -> str | None:
        """What `_restore_topic` would say of a topic that has no obstacle."""
        topic = TopicName.parse(name)
        if (await restoring_topics.read(self._store, topic)).value or await inventory.logs_of(self._cluster, topic):
            return None  # An earlier run has claimed it.
        try:
            await self._check_no_other_schema(topic, outline.schema_digests)
        except Conflict as error:
            return str(error)
        is_in_the_way = outline.is_non_partitioned and await self._cluster.catalog.partitions(topic)
        return _exists_as_partitioned(topic) if is_in_the_way else None

    async def _is_served(self, topic: TopicName) -> bool:
        is_marked = (await restoring_topics.read(self._store, topic)).value
        return not is_marked and bool(await inventory.logs_of(self._cluster, topic))

    async def _storage_problems(self, source: RestoreSource) -> list[str]:
        """A copy of the location may lack the latest ledgers, so it takes over only from one that cannot be read."""
        unusable = partial(unusable_from_some_broker, self._broker, self._broker_rpc, identity=source.identity)
        if (former := await self._elsewhere(source)) and not await unusable(former.metadata_service_uri):
            return [f"this cluster still reads these backups at {former.metadata_service_uri}. Use that URL"]
        return await unusable(source.location)

    async def _elsewhere(self, source: RestoreSource) -> StorageCluster | None:
        """The location as it is registered, if it has been moved or copied since."""
        same = (each for each in await self._registry.clusters() if each.identity == source.identity)
        return next((each for each in same if each.metadata_service_uri != source.location), None)

    async def _note_adoption(self, source: RestoreSource) -> None:
        """The record comes before the registration, so the leader unregisters whatever a failed command leaves."""

        def adopting(record: RestoreRecord | None) -> RestoreRecord | None:
            now_ms = clock.time_ms()
            is_noted = record and source.backup in record.unfinished and record.location == source.location
            if record and is_noted and record.adopting_until_ms > now_ms + ADOPTION_MS // 2:
                return None
            if not record or (record.finished_at_ms and not record.unfinished):
                earlier = record.successor_of if record else ()
                record = RestoreRecord(source.location, source.identity, now_ms, successor_of=earlier)
            return replace(
                record,
                location=source.location,
                backups=tuple(dict.fromkeys((*record.backups, source.backup))),
                unfinished=tuple(dict.fromkeys((*record.unfinished, source.backup))),
                adopting_until_ms=now_ms + ADOPTION_MS,
                evacuation_run=None,
                waiting_for=None,
                finished_at_ms=None,
            )

        await restore_record.change(self._store, source.identity, adopting)

    async def _raise_ids(self, origin: BackupOrigin) -> None:
        """The cluster of which the backup was taken is above all of its own ids already."""
        visible_ids = self._cluster.ledgers.visible_ids
        if origin.id == inventory.own_id(self._cluster):
            issued = await next_id_on(self._registry.router, await self._registry.active())
            if max(issued, await visible_ids.peek()) >= origin.ids_above:
                return
        await visible_ids.advance(first_id_after_restore(origin, clock.time_ms()))

    async def _storage_name(self, source: RestoreSource) -> str:
        """Registers the location if it is new here."""

        async def registered() -> str | None:
            return next((it.name for it in await self._registry.clusters() if it.identity == source.identity), None)

        if name := await registered():
            return name
        try:
            name = f"backup-{source.identity[-8:]}"
            await self._registry.register(name, source.location, deprecated=True, identity=source.identity)
        except BadRequest as error:
            if not (name := await registered()):  # Else the call for another topic was quicker.
                raise StorageError(str(error)) from None
        return name

    async def _restore_topic(self, request: RestoreTopic) -> None:
        source, backup = self._checked(request.source), request.topic
        topic, services = TopicName.parse(backup.name), self._cluster.ledger_services
        if any(TopicName.parse(each.name).base != topic for each in backup.logs):
            raise BadRequest(f"the backup of {topic} holds a log of another topic")
        await self._note_adoption(source)
        history = [
            RegisteredSchema(it.number, Schema(it.type, it.data, it.properties), it.created_at_ms, it.is_tombstone)
            for it in backup.schemas
        ]
        has_only_schemas = not (backup.logs or backup.partitioned)
        if has_only_schemas:
            guard = Check(paths.log(topic), ABSENT)
            await self._check_no_other_schema(topic, [each.digest for each in backup.schemas])
        elif marked := await self._mark(topic, backup, source.backup):
            guard = marked
        else:
            return
        await self._broker.schemas.become(topic, history, guard)
        policies = await RestoredNamespaces(self._cluster, source).topic_policies(backup, request.namespace)
        await self._store.commit(guard, *await self._cluster.policies.import_of(topic, lambda _: policies))
        storage = await self._storage_name(source)
        guards = [guard, *await self._registry.arrival_on([storage])]
        await for_each(backup.logs, lambda log: import_log(services, log, source.backup, storage, guards), at_once=8)
        if request.is_last and not has_only_schemas:
            await self._store.commit(Delete(guard.path, guard.expect))

    async def _check_no_other_schema(self, topic: TopicName, digests: list[str]) -> None:
        present = [backup_of_schema(each).digest for each in await self._broker.schemas.history(topic)]
        if present != digests[: len(present)]:
            raise Conflict(f"another schema has been uploaded for {topic}. Delete it with `schemas delete --force`")

    async def _mark(self, topic: TopicName, backup: TopicBackup, backup_id: str) -> Check | None:
        """Claims the name, and returns the check that the mark is still there. None if the topic has been restored."""
        cluster, stores = self._cluster, self._cluster.stores
        has_logs = bool(await inventory.logs_of(cluster, topic))  # First, so that the next call judges those logs.
        if obstacle := await self._obstacle(topic, backup_id, resumes=True):
            raise Conflict(f"{topic} {obstacle}")
        mark, unchanged = await restoring_topics.read(self._store, topic)
        if mark:
            return unchanged
        if has_logs:
            return None
        await self._check_no_other_schema(topic, [each.digest for each in backup.schemas])
        present = decode_document(path := paths.partitioned(topic), await stores.configuration.get(path))
        shared: list[Operation] = [(await cluster.resources.fresh_namespace(topic.namespace)).unchanged]
        local: list[Operation] = [*await cluster.topic_locations.guard_creation(topic)]
        if not backup.partitioned:
            if present.value:
                raise Conflict(_exists_as_partitioned(topic))
            shared.append(present.unchanged)
            local.append(Put(paths.log(topic), b"", ABSENT))  # So no client creates it, and it can be deleted.
        else:
            # Another cluster that shares the record may have added partitions since.
            is_enough = present.value.get("partitions", 0) >= backup.partitioned["partitions"]
            shared.append(
                present.unchanged if is_enough else Put(path, json_records.encode(backup.partitioned), present.version)
            )
            local += [Check(paths.log(each), ABSENT) for each in (topic, topic.partition(0))]
        local.append(Put(unchanged.path, json_records.encode(RestoringTopic(backup_id)), ABSENT))
        with suppress(VersionConflict):
            await stores.commit((stores.configuration, shared), (stores.local, local))
            return Check(unchanged.path, 0)
        raise Unavailable(f"{topic} or its namespace was changed just now. Run the restore again")
