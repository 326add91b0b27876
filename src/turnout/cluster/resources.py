"""Clusters, tenants and namespaces, in Pulsar's JSON. Keys that Turnout does not know are kept."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from turnout import errors
from turnout.cluster import paths
from turnout.cluster.metadata_stores import MetadataStores
from turnout.cluster.ownership.bundles import Boundaries
from turnout.config.settings import Settings
from turnout.errors import Conflict, Forbidden, NotFound, PreconditionFailed
from turnout.metadata.cache import RecordCache
from turnout.metadata.store import (
    ABSENT,
    Check,
    Delete,
    MetadataStore,
    NotEmpty,
    Put,
    Record,
    VersionConflict,
    Versioned,
)
from turnout.model import json_records
from turnout.model.effective_clusters import ALLOWED, REPLICATION
from turnout.protocol.names import NamespaceName, TopicName, check_name, decode_segment

Json = dict[str, Any]


def decode_document(path: str, record: Record) -> Versioned[Json]:
    return Versioned(json_records.decode(record.value or b"{}", dict, path), Check(path, record.version))


class Resources:
    """The configuration store's records of clusters, tenants and namespaces: Pulsar's `PulsarResources`.

    A change merges into the stored JSON by compare-and-set, so Pulsar can still read the record. `namespace` reads a
    cache, and `fresh_namespace` the store. A tenant or namespace is deleted only when it is empty.
    """

    def __init__(self, stores: MetadataStores, settings: Settings) -> None:
        self._stores = stores
        self._store = stores.configuration
        self._settings = settings
        self.namespace_cache = RecordCache(self._store, decode_document)

    async def bootstrap(self, urls: dict[str, str | None], *, update_urls: bool) -> None:
        """Creates this cluster's record, and with it `public/default`, unless the record is there."""
        cluster = self._settings.cluster_name
        if (await self._store.get(_cluster_path(cluster))).version == ABSENT:
            with suppress(Conflict):
                await self._create(_tenant_path("public"), {"adminRoles": [], "allowedClusters": [cluster]}, "")
            with suppress(Conflict):
                default = self._new_namespace({}, Boundaries.even(self._settings.default_bundles))
                await self._create(paths.namespace(NamespaceName("public", "default")), default, "")
            await self._join(_tenant_path("public"), "allowedClusters")
            await self._join(paths.namespace(NamespaceName("public", "default")), ALLOWED, REPLICATION)
            with suppress(Conflict):  # Last, so that a start that died half-way is finished by the next.
                await self.create_cluster(cluster, urls)
        elif update_urls and not urls.items() <= (dict.fromkeys(urls) | await self.cluster(cluster)).items():
            await change_document(self._store, _cluster_path(cluster), urls, errors.no_cluster(cluster))

    async def clusters(self) -> list[str]:
        return await self._store.children(paths.CLUSTERS)

    async def cluster(self, name: str) -> Json:
        return (await self._read(_cluster_path(name), errors.no_cluster(name))).value

    async def create_cluster(self, name: str, data: Json) -> None:
        exists = f"Cluster already exists: {name!r}. Change it with `clusters update`"
        await self._create(_cluster_path(name), data, exists)

    async def update_cluster(self, name: str, changes: Json) -> None:
        await change_document(self._store, _cluster_path(name), changes, errors.no_cluster(name))

    async def delete_cluster(self, name: str) -> None:
        await self.cluster(name)
        if name == self._settings.cluster_name:
            raise PreconditionFailed(
                f"Cluster not empty: cannot delete cluster {name!r}, since this broker belongs to it"
            )
        for tenant in await self.tenants():
            await self._check_unused(name, tenant, lambda cause: PreconditionFailed(f"Cluster not empty: {cause}"))
        await self._store.delete_tree(_cluster_path(name))

    async def tenants(self) -> list[str]:
        return await self._store.children(paths.TENANTS)

    async def tenant(self, name: str) -> Json:
        return (await self._read(_tenant_path(name), errors.no_tenant(name))).value

    async def create_tenant(self, name: str, admin_roles: list[str], allowed_clusters: list[str]) -> None:
        path, data = _tenant_path(name), await self._tenant_json(admin_roles, allowed_clusters)
        await self._create(path, data, f"Tenant already exists: {name!r}. Change it with `tenants update`")

    async def update_tenant(self, name: str, admin_roles: list[str], allowed_clusters: list[str]) -> None:
        before = await self.tenant(name)
        changes = await self._tenant_json(admin_roles, allowed_clusters)
        for removed in sorted(set(before.get("allowedClusters", ())) - set(allowed_clusters)):
            await self._check_unused(removed, name, Conflict)
        await change_document(self._store, _tenant_path(name), changes, errors.no_tenant(name))

    async def delete_tenant(self, name: str) -> None:
        await self.tenant(name)
        try:
            await self._store.commit(Delete(_tenant_path(name)))
        except NotEmpty:
            raise Conflict(
                f"The tenant still has active namespaces: cannot delete tenant {name!r} before its namespaces"
            ) from None
        await self._stores.local.delete_tree(f"{paths.EXCHANGED_PERMISSIONS}/{name}")

    async def namespaces(self, tenant: str) -> list[NamespaceName]:
        await self.tenant(tenant)
        return [NamespaceName(tenant, name) for name in await self._store.children(_tenant_path(tenant))]

    async def namespace(self, name: NamespaceName) -> Versioned[Json]:
        document = await self.namespace_cache.get(paths.namespace(name))
        if document.version == ABSENT:  # Another broker may have made it a moment ago.
            self.namespace_cache.forget(paths.namespace(name))
            return await self.fresh_namespace(name)
        return document

    async def fresh_namespace(self, name: NamespaceName) -> Versioned[Json]:
        return await self._read(paths.namespace(name), errors.no_namespace(name))

    async def create_namespace(self, name: NamespaceName, policies: Json, boundaries: Boundaries) -> None:
        tenant = await self._read(_tenant_path(name.tenant), errors.no_tenant(name.tenant))
        cluster = self._settings.cluster_name
        if REPLICATION not in policies and cluster not in tenant.value.get("allowedClusters", ()):
            raise not_allowed_for_tenant(cluster, name.tenant)
        value = json_records.encode(self._new_namespace(policies, boundaries))
        try:
            await self._store.put(paths.namespace(name), value, ABSENT, also=[tenant.unchanged])
        except VersionConflict as conflict:
            if conflict.path == paths.namespace(name):
                raise Conflict(f"Namespace already exists: {name}") from None
            await self.create_namespace(name, policies, boundaries)

    async def change_namespace(self, name: NamespaceName, changes: Json) -> None:
        await change_document(self._store, paths.namespace(name), changes, errors.no_namespace(name))

    async def change_entries(self, name: NamespaceName, key: str, changes: Json) -> None:
        await change_map(self._store, paths.namespace(name), key, changes, errors.no_namespace(name))

    async def delete_namespace(self, name: NamespaceName, *, keep_shared: bool = False) -> None:
        """With `keep_shared`, the records in the configuration store stay, for another cluster that needs them."""
        await self.namespace(name)
        local = [Delete(paths.logs_of(name)), Delete(f"{paths.LOGS}/{name}"), Delete(f"{paths.LOCAL_POLICIES}/{name}")]
        partitioned = [Delete(paths.partitioned_in(name, persistent)) for persistent in (True, False)]
        shared = [*partitioned, Delete(f"{paths.PARTITIONED}/{name}"), Delete(paths.namespace(name))]
        try:
            await self._stores.commit((self._stores.local, local), (self._store, [] if keep_shared else shared))
        except NotEmpty:
            raise Conflict(f"Cannot delete non empty namespace: {name} still has topics. Delete them first") from None
        await self.forget_namespace(name)

    async def forget_namespace(self, name: NamespaceName) -> None:
        """Deletes Turnout's own records of a namespace that is gone."""
        of_takeover = (paths.TRANSACTIONS, paths.IMPORTED_POLICIES, paths.POLICY_IMPORTS)
        for root in (
            paths.TOPIC_POLICIES,
            paths.NON_PERSISTENT,
            paths.RESTORING_TOPICS,
            paths.EXCHANGED_PERMISSIONS,
            *of_takeover,
            paths.OWNERS,
        ):
            await self._stores.local.delete_tree(f"{root}/{name}")

    def _new_namespace(self, policies: Json, boundaries: Boundaries) -> Json:
        return {REPLICATION: [self._settings.cluster_name]} | policies | {"bundles": boundaries.to_json()}

    async def _join(self, path: str, *keys: str) -> None:
        """As in Pulsar, a new cluster on a shared store adds itself to the lists that another has made."""

        def change(record: Record) -> bytes | None:
            stored, cluster = decode_document(path, record).value, self._settings.cluster_name
            lacking = [key for key in keys if stored.get(key) and cluster not in stored[key]]
            return (
                json_records.merge(record.value, {k: sorted([*stored[k], cluster]) for k in lacking})
                if lacking
                else None
            )

        await self._store.update(path, change)

    async def _tenant_json(self, admin_roles: list[str], allowed_clusters: list[str]) -> Json:
        if not allowed_clusters:
            raise PreconditionFailed(
                "Clusters cannot be empty or blank: a tenant needs at least one cluster in allowedClusters"
            )
        if unknown := set(allowed_clusters) - set(await self.clusters()):
            raise PreconditionFailed(
                f"Clusters do not exist: {', '.join(map(repr, sorted(unknown)))}. Add them with `clusters create`"
            )
        return {"adminRoles": sorted(set(admin_roles)), "allowedClusters": sorted(set(allowed_clusters))}

    async def _check_unused(self, cluster: str, tenant: str, refusal: Callable[[str], Exception]) -> None:
        for name in await self.namespaces(tenant):
            stored = (await self.fresh_namespace(name)).value
            if any(cluster in (stored.get(key) or ()) for key in (REPLICATION, ALLOWED)):
                raise refusal(f"cluster {cluster!r} is still used by namespace {name}")
            for topic in await self._stores.local.children(folder := f"{paths.TOPIC_POLICIES}/{name}"):
                own = decode_document(folder, await self._stores.local.get(f"{folder}/{topic}")).value
                if cluster in own.get("policies", {}).get(REPLICATION, ()):
                    raise refusal(f"cluster {cluster!r} is still used by {TopicName(name, decode_segment(topic))}")

    async def _read(self, path: str, missing: NotFound) -> Versioned[Json]:
        document = decode_document(path, await self._store.get(path))
        if document.version == ABSENT:
            raise missing
        return document

    async def _create(self, path: str, data: Json, if_present: str) -> None:
        try:
            await self._store.commit(Put(path, json_records.merge(b"", data), ABSENT))
        except VersionConflict:
            raise Conflict(if_present) from None


async def change_document(store: MetadataStore, path: str, changes: Json, missing: NotFound) -> None:
    def change(record: Record) -> bytes:
        if record.version == ABSENT:
            raise missing
        return json_records.merge(record.value, changes)

    await store.update(path, change)


async def change_map(store: MetadataStore, path: str, key: str, changes: Mapping[str, Any], missing: NotFound) -> None:
    """Changes some entries of the map under one key of a document. None removes one."""

    def change(record: Record) -> bytes:
        if record.version == ABSENT:
            raise missing
        entries = {**(decode_document(path, record).value.get(key) or {}), **changes}
        return json_records.merge(
            record.value, {key: {name: value for name, value in entries.items() if value is not None}}
        )

    await store.update(path, change)


def not_allowed_for_tenant(cluster: str, tenant: str) -> Forbidden:
    return Forbidden(
        f"Cluster [{cluster}] is not in the list of allowed clusters list for tenant [{tenant}]: "
        f"tenant {tenant!r} may not use {cluster!r}. Allow it with `tenants update`"
    )


def _cluster_path(name: str) -> str:
    return f"{paths.CLUSTERS}/{check_name('cluster', name)}"


def _tenant_path(name: str) -> str:
    return f"{paths.TENANTS}/{check_name('tenant', name)}"
