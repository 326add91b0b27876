"""What `turnout pipeline backup` asks of the cluster that it backs up."""

import hashlib
from contextlib import suppress
from typing import Final

import msgspec

from turnout.broker.broker import Broker
from turnout.broker.rpc import BrokerRpc, RpcMethod
from turnout.cluster import paths
from turnout.cluster.ledgers import deletion_holds
from turnout.cluster.resources import decode_document
from turnout.cluster.topic_locations import Placement, TopicMigrationState, state_of
from turnout.errors import NotFound, StorageError, TurnoutError, Unavailable
from turnout.log.backup import export_log
from turnout.metadata.store import Delete
from turnout.model import json_records
from turnout.model.backup_calls import (
    FinishedBackup,
    HoldLedgers,
    ScopeInventory,
    SealedSource,
    SealedSources,
    TopicSnapshot,
)
from turnout.model.backups import BackupOrigin, Json, LogBackup, NamespaceBackup, SchemaBackup, TopicBackup
from turnout.model.ledger_address import LedgerAddress
from turnout.model.migration_types import Scope
from turnout.model.offload_policies import without_credentials
from turnout.moves.backup import restore_record
from turnout.moves.backup.restore_namespaces import data_guarding_defaults
from turnout.moves.migration import inventory
from turnout.moves.switch.precheck import next_id_on
from turnout.protocol.names import NamespaceName, TopicName
from turnout.runtime import clock
from turnout.runtime.retry import Retry
from turnout.runtime.tasks import for_each
from turnout.schemas.registry import RegisteredSchema
from turnout.topics.topic import Topic

NOT_WHILE_JOINED: Final = "Pulsar's brokers would go on changing and deleting their topics' ledgers"
_OWNER_WAIT_S: Final = 5.0


def backup_of_schema(version: RegisteredSchema) -> SchemaBackup:
    schema = version.schema
    return SchemaBackup(
        version.number, schema.type, schema.data, dict(schema.properties), version.created_at_ms, version.is_tombstone
    )


class ExportedLog(msgspec.Struct, frozen=True):
    backup: LogBackup
    sources: dict[int, LedgerAddress]


EXPORT_LOG: Final = RpcMethod("export-log", str, ExportedLog)


class LastBackups(json_records.TurnoutRecord, frozen=True):
    """Of one scope to one location. The cluster keeps this only to show it."""

    latest: FinishedBackup
    complete: FinishedBackup | None
    """The latest that lacks no topic."""


class BackupService:
    """Any broker takes these requests, and each is safe to repeat.

    The command places its hold before it asks for a snapshot. So no ledger that a snapshot lists is deleted before the
    command has copied it.
    """

    def __init__(self, broker: Broker, broker_rpc: BrokerRpc) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._store = broker.cluster.store
        self._broker_rpc = broker_rpc
        broker_rpc.serve(EXPORT_LOG, lambda name: broker.with_topic(TopicName.parse(name), False, self._export))

    async def hold(self, backup: str, request: HoldLedgers) -> None:
        self._cluster.joining.refuse("take a backup", NOT_WHILE_JOINED)
        await deletion_holds.remove_expired(self._store)
        await deletion_holds.place(self._store, backup, Scope.parse(request.scope), request.up_to)

    async def inventory(self, scope: Scope) -> ScopeInventory:
        cluster, time_ms = self._cluster, clock.time_ms()
        cluster.joining.refuse("take a backup", NOT_WHILE_JOINED)
        topics, namespaces = set(await inventory.topics_in(cluster, scope)), {}
        in_use = {topic.namespace for topic in topics}
        for name, record in (await inventory.namespaces_in(cluster, scope)).items():
            # In a shared configuration store, it may be another cluster's.
            if name in in_use or (await cluster.policies.namespace_clusters(name)).is_served:
                topics.update(each for each in await cluster.catalog.partitioned_topics(name) if each in scope)
                others = {} if scope.topic else await self._non_persistent_in(name)
                namespaces[str(name)] = NamespaceBackup(await self._portable(name, record), others)
        names = [each for each in await cluster.resources.tenants() if each != "pulsar" and scope.overlaps(Scope(each))]
        if not (topics if scope.topic else namespaces if "/" in scope.text else names):
            raise NotFound(f"cannot back up {scope}: it does not exist on cluster {cluster.settings.cluster_name!r}")
        issued = await next_id_on(cluster.storage.router, await cluster.storage.active())
        restores = await restore_record.read_all(self._store)
        origin = BackupOrigin(
            cluster.settings.cluster_name,
            inventory.own_id(cluster),
            await inventory.configuration_id(cluster),
            time_ms,
            max(issued, await cluster.ledgers.visible_ids.peek()),
            data_guarding_defaults(cluster.settings),
            sorted({each for restore in restores for each in restore.value.successor_of}),
        )
        tenants = dict(zip(names, await for_each(names, cluster.resources.tenant), strict=True))
        listed = sorted(str(each) for each in topics if str(each.namespace) in namespaces)
        return ScopeInventory(origin, tenants, namespaces, listed)

    async def snapshot(self, topics: list[TopicName]) -> list[TopicSnapshot]:
        async def attempt(topic: TopicName) -> TopicSnapshot:
            retry = Retry(0.05, 1, _OWNER_WAIT_S)
            while True:
                try:
                    return await self._snapshot(topic)
                except TurnoutError as error:
                    if not isinstance(error, Unavailable) or retry.has_timed_out():
                        return TopicSnapshot(error=str(error))
                await retry.wait()

        self._cluster.joining.refuse("take a backup", NOT_WHILE_JOINED)
        return await for_each(topics, attempt, at_once=8)

    async def seal(self, copies: list[LedgerAddress]) -> SealedSources:
        """A topic's list ends a ledger before storage does, and an owner that died may not have got to that."""
        storages = {}

        async def seal_one(copy: LedgerAddress) -> SealedSource:
            try:
                storages[copy.cluster] = await self._cluster.storage.locate(copy.cluster)
                storage = await self._cluster.storage.router.get(copy.cluster)
                return SealedSource(dict((await storage.recover(copy.stored_id)).metadata))
            except StorageError as error:
                return SealedSource(error=str(error))

        sealed = await for_each(copies, seal_one)
        return SealedSources(sealed, {name: (at.uri, at.identity) for name, at in storages.items()})

    async def record(self, backup: FinishedBackup) -> None:
        path = _path(backup.scope, backup.location)

        def change(before: LastBackups | None) -> LastBackups:
            known = [backup, *(filter(None, (before.latest, before.complete)) if before else ())]
            known.sort(key=lambda each: -each.started_at_ms)
            return LastBackups(known[0], next((each for each in known if not each.missing_topics), None))

        await self._store.update(path, lambda found: json_records.encode(change(_decode(path, found.value))))

    async def last_backups(self) -> list[LastBackups]:
        names = [f"{paths.BACKUPS}/{name}" for name in await self._store.children(paths.BACKUPS)]
        found = filter(None, [_decode(path, (await self._store.get(path)).value) for path in names])
        return sorted(found, key=lambda each: (each.latest.scope, each.latest.location))

    async def forget(self, scope: Scope, location: str) -> None:
        """For backups that are no longer taken, whose age would rise for ever. It deletes none of them."""
        if not (await self._store.get(path := _path(scope.text, location))).value:
            raise NotFound(
                f"this cluster knows of no backup of {scope} to that location. See `turnout admin backups status`"
            )
        await self._store.commit(Delete(path))

    async def _snapshot(self, topic: TopicName) -> TopicSnapshot:
        """The schemas are read after the logs, so they include the version of every message."""
        cluster = self._cluster
        names = await inventory.leftovers_of(cluster, topic)
        exported = list(filter(None, await for_each(names, self._ask_owner, at_once=8)))
        history, policies = await self._broker.schemas.history(topic), await cluster.policies.fresh_of_topic(topic)
        path = paths.partitioned(topic)
        partitioned = decode_document(path, await cluster.stores.configuration.get(path)).value
        location = (await cluster.topic_locations.of(topic)).value
        if location and location.placement is not Placement.HERE and not exported:
            return TopicSnapshot(moved_to=location.remote.name)
        is_partly_here = len(exported) < len(names) or state_of(location) is TopicMigrationState.ARRIVING
        if is_partly_here or partitioned.get("deleted") or names != await inventory.leftovers_of(cluster, topic):
            raise Unavailable("it is being migrated, deleted or given more partitions just now")
        if not (exported or history or partitioned):
            return TopicSnapshot()
        schemas = list(map(backup_of_schema, history))
        logs, own = [each.backup for each in exported], await self._portable(topic.namespace, policies)
        sources = {stored_id: copy for each in exported for stored_id, copy in each.sources.items()}
        return TopicSnapshot(TopicBackup(str(topic), partitioned or None, own, schemas, logs), sources=sources)

    async def _ask_owner(self, name: TopicName) -> ExportedLog | None:
        """None if the log has been deleted, or carried to another cluster."""
        with suppress(NotFound):
            return await self._broker_rpc.to_owner(name, EXPORT_LOG, str(name))
        return None

    async def _export(self, topic: Topic) -> ExportedLog:
        # These are then recent, so that a restored topic need not read much of the backup to load.
        if topic.publish_path.deduplication:
            topic.publish_path.deduplication.snapshot()
        topic.replication.snapshot()
        return ExportedLog(*await export_log(topic.log, self._cluster.ledger_services))

    async def _portable(self, namespace: NamespaceName, policies: Json) -> Json:
        """Apache Pulsar may have stored an object store's credentials among them."""
        local = self._cluster.settings.cluster_name
        return await self._cluster.topic_locations.as_seen_here(namespace, without_credentials(policies), local)

    async def _non_persistent_in(self, namespace: NamespaceName) -> dict[str, Json]:
        topics = await self._cluster.catalog.partitioned_topics(namespace, persistent=False)
        found = await for_each(map(paths.partitioned, topics), self._cluster.stores.configuration.get)
        records = (decode_document(str(topic), record).value for topic, record in zip(topics, found, strict=True))
        return {str(topic): record for topic, record in zip(topics, records, strict=True) if record}


def _path(scope: str, location: str) -> str:
    return f"{paths.BACKUPS}/{hashlib.sha256(json_records.encode([scope, location])).hexdigest()[:32]}"


def _decode(path: str, value: bytes) -> LastBackups | None:
    return json_records.decode(value, LastBackups, path) if value else None
