"""Green takes on blue's clusters, tenants, namespaces and policies, and other regions take on green's name."""

from typing import Any

from turnout.auth import grants
from turnout.cluster import paths
from turnout.cluster.resources import decode_document
from turnout.cluster.services import ClusterServices
from turnout.cluster.topic_locations import renamed
from turnout.errors import Conflict
from turnout.metadata.store import ABSENT, Operation, Put, Record, VersionConflict
from turnout.model import json_records, offload_policies
from turnout.model.migration_types import Scope
from turnout.model.policy_table import POLICIES
from turnout.moves.inherited_policies import with_inherited
from turnout.moves.migration import inventory, other_region_records, permissions
from turnout.moves.migration.permissions import IncomingPermissions
from turnout.moves.migration.rpc import Json, MigrationOrigin, Provision, RenameCluster, SyncTopic
from turnout.protocol.names import NamespaceName, TopicName, check_name

_CLUSTERS = "allowedClusters"


async def provision(cluster: ClusterServices, request: Provision) -> None:
    origin, local = request.origin, cluster.settings.cluster_name
    blue = origin.remote.name
    await other_region_records.take(cluster, request.clusters)
    for tenant, record in request.tenants.items():
        await _take_tenant(cluster, check_name("tenant", tenant), record, origin)
    if not origin.shares_configuration:
        for name, record in request.namespaces.items():
            policies = offload_policies.without_credentials(record)  # A blue of the first release sends them.
            await _take_namespace(cluster, NamespaceName.parse(name), renamed(policies, blue, local), origin)


async def take_policies(cluster: ClusterServices, request: SyncTopic, blue: str) -> None:
    """What the topic inherited on blue and would not inherit here becomes its own."""
    topic, local = TopicName.parse(request.topic), cluster.settings.cluster_name
    path = paths.namespace(topic.namespace)
    stored = decode_document(path, await cluster.stores.configuration.get(path)).value
    # Where a namespace keeps a policy for each cluster, blue's entry must not be taken for this cluster's.
    here = renamed(stored, blue, local) | {policy.key: stored.get(policy.key) for policy in POLICIES if policy.slot}
    there = renamed(request.namespace, blue, local)
    own = with_inherited(renamed(request.policies, blue, local), cluster.settings, there=there, here=here)
    await cluster.policies.forget_topic(topic)
    for key, value in own.items():
        await cluster.policies.change_topic(topic, key, value)


async def rename(cluster: ClusterServices, request: RenameCluster) -> None:
    """In one commit for each namespace, by which its replicators hand their backlog to the new name."""
    scope, old, new = Scope.parse(request.scope), request.old, check_name("cluster", request.new)
    resources, store = cluster.resources, cluster.stores.configuration
    namespaces = await inventory.namespaces_in(cluster, scope)
    try:
        await resources.create_cluster(new, request.record)
    except Conflict:
        if old == new and not scope.text:
            await resources.update_cluster(new, request.record)
    if old == new:
        return
    tenants = sorted({name.tenant for name in namespaces})
    for tenant in tenants:
        if old in (await resources.tenant(tenant)).get(_CLUSTERS, ()):
            await _merge(cluster, f"{paths.TENANTS}/{tenant}", {_CLUSTERS: [new]})
    for name in namespaces:
        while not await _rename_in(cluster, name, old, new):
            pass

    def drop(record: Record) -> bytes | None:
        allowed = decode_document(paths.TENANTS, record).value.get(_CLUSTERS, ())
        return (
            json_records.merge(record.value, {_CLUSTERS: [n for n in allowed if n != old]}) if old in allowed else None
        )

    for tenant in tenants if "/" not in scope.text else ():
        await store.update(f"{paths.TENANTS}/{tenant}", drop)


async def _rename_in(cluster: ClusterServices, name: NamespaceName, old: str, new: str) -> bool:
    stored, unchanged = await cluster.resources.fresh_namespace(name)
    shared = [Put(paths.namespace(name), json_records.encode(renamed(stored, old, new)), unchanged.expect)]
    own: list[Operation] = []
    for topic in await cluster.policies.topics_with_own(name):
        document, as_read = decode_document(path := paths.topic_policies(topic), await cluster.store.get(path))
        if (policies := renamed(document.get("policies", {}), old, new)) != document.get("policies", {}):
            own.append(Put(path, json_records.encode(document | {"policies": policies}), as_read.expect))
    try:
        await cluster.stores.commit((cluster.stores.configuration, shared), (cluster.store, own))
    except VersionConflict:
        return False
    return True


async def _take_tenant(cluster: ClusterServices, name: str, record: Json, origin: MigrationOrigin) -> None:
    path, local = f"{paths.TENANTS}/{name}", cluster.settings.cluster_name
    if origin.shares_configuration:  # It is the same record, and `record` may be out of date.
        await _merge(cluster, path, {_CLUSTERS: [local]})
        return
    # A tenant that names an unknown cluster could not be updated.
    allowed = {*record.get(_CLUSTERS, ())}.intersection(await cluster.resources.clusters()) - {origin.remote.name}
    incoming = await IncomingPermissions.read(cluster, origin, name, record)

    def change(stored: Record) -> bytes:
        present = decode_document(path, stored).value
        admins = incoming.joined_with(None if stored.version == ABSENT else present)
        joined = united(present, record | {_CLUSTERS: sorted(allowed | {local})})
        return json_records.encode(joined | {permissions.ADMINS: sorted(each.role for each in admins)})

    await cluster.stores.configuration.update(path, change)
    await incoming.record()


async def _take_namespace(cluster: ClusterServices, name: NamespaceName, record: Json, origin: MigrationOrigin) -> None:
    """Blue's policies replace green's only where they would govern no topic that green has already."""
    path, incoming = paths.namespace(name), await IncomingPermissions.read(cluster, origin, str(name), record)
    keeps_own = bool(Scope.parse(origin.scope).topic or await inventory.served_in(cluster, Scope(str(name))))

    def change(stored: Record) -> bytes:
        present = None if stored.version == ABSENT else decode_document(path, stored).value
        if present is not None and keeps_own:
            kept, granted = present, incoming.joined_with(present)
        else:
            kept, granted = record | {"bundles": (present or record).get("bundles")}, incoming.in_place_of(present)
        if granted or kept.get(grants.KEY):
            kept = kept | {grants.KEY: (kept.get(grants.KEY) or {}) | permissions.as_grants(granted)}
        return json_records.merge(b"", kept)

    await cluster.stores.configuration.update(path, change)
    await incoming.record()


async def _merge(cluster: ClusterServices, path: str, record: Json) -> None:
    def change(stored: Record) -> bytes:
        return json_records.encode(united(decode_document(path, stored).value, record))

    await cluster.stores.configuration.update(path, change)


def united(ours: Any, theirs: Any) -> Any:
    """Lists are joined. Where two plain values differ, ours stays."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours | {key: united(ours.get(key), value) for key, value in theirs.items()}
    if isinstance(ours, list) and isinstance(theirs, list):
        return ours + [each for each in theirs if each not in ours]
    return theirs if ours is None else ours
