"""The tenants, namespaces and policies of a restore.

A restore never changes what governs a topic that the cluster has already. Where a namespace must therefore stay as it
is, each restored topic gets the backup's policies as its own. Nothing replicates unless the operator has asked for
that.
"""

from typing import Final

from turnout.auth import grants
from turnout.cluster import paths
from turnout.cluster.resources import decode_document
from turnout.cluster.services import ClusterServices
from turnout.cluster.topic_catalog import all_topics
from turnout.cluster.topic_locations import renamed
from turnout.config.settings import Settings
from turnout.metadata.store import ABSENT, Record
from turnout.model import json_records
from turnout.model.backup_calls import BeginRestore, RestoreSource
from turnout.model.backups import Json, NamespaceBackup, TopicBackup
from turnout.model.effective_clusters import ALLOWED, REPLICATION, ReplicationClusters, listed
from turnout.moves.inherited_policies import GUARDING_DATA, with_inherited
from turnout.moves.migration import inventory
from turnout.moves.migration.provisioning import united
from turnout.moves.migration.target.receiver import defaults_of
from turnout.protocol.names import NamespaceName, TopicName, check_name

_CLUSTERS: Final = "allowedClusters"
_OF_THE_PAST: Final = ("deleted", "migrated")


def data_guarding_defaults(settings: Settings) -> Json:
    return {key: value for key, value in defaults_of(settings).items() if key in GUARDING_DATA}


class RestoredNamespaces:
    """Of one restore. Each of its steps is safe to repeat."""

    def __init__(self, cluster: ClusterServices, source: RestoreSource) -> None:
        self._cluster = cluster
        self._store = cluster.stores.configuration
        self._source = source
        self._local = cluster.settings.cluster_name

    async def problems(self, request: BeginRestore) -> list[str]:
        problems, wanted = [], set(request.own_clusters) - {self._source.origin.name}
        for name, backup in request.namespaces.items():
            wanted |= ReplicationClusters.of(self._local, self._as_restored(backup.record)).remotes
            if (present := await self._present(NamespaceName.parse(name))) is not None:
                clusters = ReplicationClusters.of(self._local, present)
                if not clusters.is_served:
                    problems.append(f"namespace {name} exists, and only {listed(clusters.serving)} may serve it")
                elif clusters.remotes and not self._source.replicates:
                    problems.append(
                        f"namespace {name} exists, and would replicate the restored topics to "
                        f"{listed(clusters.remotes)}. Add --replicate if you want that"
                    )
        if self._source.replicates and (unknown := wanted - set(await self._cluster.resources.clusters())):
            problems.append(f"the topics replicate to {listed(unknown)}. Add those with `clusters create` first")
        return problems

    async def notes(self, request: BeginRestore) -> list[str]:
        notes, peers = [], set(request.own_clusters)
        for name, backup in request.namespaces.items():
            peers |= ReplicationClusters.of(self._source.origin.name, backup.record).remotes
            present = await self._present(namespace := NamespaceName.parse(name))
            is_kept = present is not None and await self._stays(name)
            if is_kept and _governing(present or {}) != _governing(self._as_restored(backup.record)):
                notes.append(
                    f"Namespace {namespace} keeps the policies and grants that it has here. "
                    "Where the backup's policies differ, each restored topic gets them as its own."
                )
        if (peers := peers - {self._source.origin.name, self._local}) and not self._source.replicates:
            notes.append(
                f"The topics replicated to {listed(peers)} when the backup was taken, and will not replicate from "
                "here. To resume replication from the backup's positions, restore them with --replicate."
            )
        return notes

    async def create(self, request: BeginRestore) -> None:
        for name, record in request.tenants.items():
            await self._create_tenant(check_name("tenant", name), record)
        for name, backup in request.namespaces.items():
            await self._create_namespace(NamespaceName.parse(name), backup)

    async def topic_policies(self, topic: TopicBackup, namespace: Json) -> Json:
        """Its own, and those that it inherited in the backup and would not inherit here."""
        settings, there = self._cluster.settings, self._as_restored(namespace)
        here = (await self._cluster.resources.fresh_namespace(TopicName.parse(topic.name).namespace)).value
        own = renamed(topic.policies, self._source.origin.name, self._local)
        if not self._source.replicates:
            own.pop(REPLICATION, None)
            there.pop(REPLICATION, None)
        return with_inherited(
            own,
            settings,
            there=there,
            here=here,
            defaults_there=self._source.origin.defaults,
            defaults_here=data_guarding_defaults(settings),
        )

    def _as_restored(self, namespace: Json) -> Json:
        record = renamed(namespace, self._source.origin.name, self._local)
        if not self._source.replicates:
            record |= {key: [self._local] for key in (REPLICATION, ALLOWED) if record.get(key)}
        defaults = data_guarding_defaults(self._cluster.settings)
        for key, value in self._source.origin.defaults.items():
            if record.get(key) is None and value != defaults.get(key):
                record[key] = value
        return {key: value for key, value in record.items() if key not in _OF_THE_PAST}

    async def _present(self, name: NamespaceName) -> Json | None:
        found = await self._store.get(path := paths.namespace(name))
        return None if found.version == ABSENT else decode_document(path, found).value

    async def _stays(self, within: str) -> bool:
        """Whether a tenant or namespace that exists is in use, by topics here or by clusters that share its record."""
        cluster = self._cluster
        if await inventory.configuration_id(cluster) == self._source.origin.configuration_id:
            return True
        present = await self._present(NamespaceName.parse(within)) if "/" in within else None
        is_shared = bool(present and ReplicationClusters.of(self._local, present).remotes)
        return is_shared or bool(await all_topics(cluster.store, paths.LOGS, "/persistent", within))

    async def _create_tenant(self, name: str, record: Json) -> None:
        known, stays = set(await self._cluster.resources.clusters()), await self._stays(name)
        peers = known.intersection(record.get(_CLUSTERS) or ()) - {self._source.origin.name}
        allowed = {_CLUSTERS: sorted({self._local, *(peers if self._source.replicates else ())})}

        def change(stored: Record) -> bytes | None:
            present = decode_document(name, stored).value
            after = united(present, allowed if stays and stored.version != ABSENT else record | allowed)
            return None if after == present else json_records.encode(after)

        await self._store.update(f"{paths.TENANTS}/{name}", change)

    async def _create_namespace(self, name: NamespaceName, backup: NamespaceBackup) -> None:
        record, stays = self._as_restored(backup.record), await self._stays(str(name))

        def change(stored: Record) -> bytes | None:
            if stored.version == ABSENT:
                return json_records.merge(b"", record)
            present = decode_document(str(name), stored).value
            own = {
                "bundles": present.get("bundles"),
                grants.KEY: united(present.get(grants.KEY), record.get(grants.KEY)),
            }
            return None if stays else json_records.merge(b"", record | own)

        await self._store.update(paths.namespace(name), change)
        for topic, partitioned in backup.non_persistent.items():
            if not await self._cluster.catalog.exists(parsed := TopicName.parse_any(topic)):
                await self._create_if_absent(paths.partitioned(parsed), partitioned)

    async def _create_if_absent(self, path: str, record: Json) -> None:
        await self._store.update(path, lambda found: json_records.encode(record) if found.version == ABSENT else None)


def _governing(namespace: Json) -> Json:
    return {key: value for key, value in namespace.items() if value is not None and key != "bundles"}
