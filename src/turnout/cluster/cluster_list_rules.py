"""The lists of allowed, replication and peer clusters, and the rules that hold between them (PIP-321)."""

from collections.abc import Collection
from contextlib import suppress
from typing import Final

from turnout import errors
from turnout.cluster import paths
from turnout.cluster.metadata_stores import MetadataStores
from turnout.cluster.policy_store import PolicyStore
from turnout.cluster.resources import Json, Resources, decode_document, not_allowed_for_tenant
from turnout.errors import BadRequest, Conflict, Forbidden, NotFound, PreconditionFailed, TurnoutError
from turnout.metadata.store import ABSENT, Record
from turnout.model import json_records
from turnout.model.effective_clusters import ALLOWED, REPLICATION, NotServed, listed
from turnout.protocol.names import NamespaceName, TopicName, check_name

PEERS: Final = "peerClusterNames"


class ReplicationConfig:
    """Checks and writes a namespace's and a topic's lists of clusters, and finds the peer that serves a namespace.

    A list is taken only if its clusters exist, the tenant may use them, and no two are peers. Where allowed clusters
    are set, they must include the replication clusters.
    """

    def __init__(self, stores: MetadataStores, resources: Resources, policies: PolicyStore, local: str) -> None:
        self._stores = stores
        self._resources = resources
        self._policies = policies
        self._local = local

    async def for_new_namespace(
        self, name: NamespaceName, replication: Collection[str], allowed: Collection[str]
    ) -> Json:
        """With only allowed clusters, it starts at this cluster alone, or at none if this one is not among them."""
        document: Json = {}
        if allowed:
            await self._check(name, allowed, NotFound)
            document = {ALLOWED: sorted(set(allowed)), REPLICATION: sorted({self._local} & set(allowed))}
        if replication:
            tenant = await self._resources.tenant(name.tenant)
            if barred := set(replication) - {*(tenant.get("allowedClusters") or ()), "global"}:
                raise not_allowed_for_tenant(check_name("cluster", min(barred)), name.tenant)
            await self._check(name, replication, Forbidden)
            _check_subset(name, replication, allowed)
            document[REPLICATION] = sorted(set(replication))
        return document

    async def set_allowed(self, name: NamespaceName, clusters: Collection[str]) -> None:
        await self._resources.fresh_namespace(name)
        if not clusters:
            raise BadRequest(f"the allowed clusters of {name} must include its replication clusters, but are empty")
        await self._check(name, clusters, NotFound)
        for topic in await self._policies.topics_with_own(name):
            _check_subset(topic, (await self._policies.fresh_of_topic(topic)).get(REPLICATION, ()), clusters)
        await self._change(name, ALLOWED, clusters)

    async def check_replication(self, name: NamespaceName, clusters: Collection[str]) -> None:
        await self._resources.fresh_namespace(name)
        await self._check(name, clusters, Forbidden)

    async def set_replication(self, name: NamespaceName, clusters: Collection[str]) -> None:
        await self.check_replication(name, clusters)
        await self._change(name, REPLICATION, clusters)

    async def set_topic_replication(self, topic: TopicName, clusters: Collection[str]) -> None:
        await self._check(topic.namespace, clusters, Forbidden)
        _check_subset(topic, clusters, (await self._resources.fresh_namespace(topic.namespace)).value.get(ALLOWED))
        await self._policies.change_topic(topic, REPLICATION, sorted(set(clusters)))

    async def check_peers(self, cluster: str, peers: Collection[str]) -> None:
        if cluster in peers:
            raise PreconditionFailed(f"{cluster} itself can't be part of peer-list: a cluster cannot be its own peer")
        if unknown := set(peers) - set(await self._resources.clusters()):
            raise PreconditionFailed(
                f"Peer cluster {min(unknown)} does not exist. Add {listed(unknown)} with `clusters create`"
            )

    async def serving_peer(self, name: NamespaceName) -> Json | None:
        """None if this cluster serves the namespace; else the record of a peer that does, or `NotServed`."""
        try:
            clusters = await self._policies.namespace_clusters(name)
        except NotFound:
            raise errors.no_namespace_to_serve(name) from None
        if clusters.is_served:
            return None
        for peer in (await self._resources.cluster(self._local)).get(PEERS) or ():
            if peer in clusters.serving:
                with suppress(NotFound):
                    return await self._resources.cluster(peer)
        raise NotServed(name, clusters)

    async def _check(self, name: NamespaceName, clusters: Collection[str], if_unknown: type[TurnoutError]) -> None:
        if not clusters:
            raise PreconditionFailed("ClusterIds should not be null or empty: give at least one cluster")
        if "global" in {check_name("cluster", cluster) for cluster in clusters}:
            raise PreconditionFailed("'global' is not a cluster")
        if unknown := set(clusters) - set(await self._resources.clusters()):
            raise if_unknown(
                f"Invalid cluster id: these clusters do not exist: {listed(unknown)}. Add them with `clusters create`"
            )
        if barred := set(clusters) - set((await self._resources.tenant(name.tenant)).get("allowedClusters", ())):
            raise not_allowed_for_tenant(min(barred), name.tenant)
        for cluster in sorted(clusters):
            if peers := set((await self._resources.cluster(cluster)).get(PEERS) or ()) & set(clusters):
                raise Conflict(
                    f"cluster {cluster!r} has {listed(peers)} as a peer, and peers share no namespace. Name only one "
                    "of them"
                )

    async def _change(self, name: NamespaceName, key: str, clusters: Collection[str]) -> None:
        def change(record: Record) -> bytes:
            if record.version == ABSENT:
                raise errors.no_namespace(name)
            document = decode_document(paths.namespace(name), record).value | {key: clusters}
            _check_subset(name, document.get(REPLICATION) or (), document.get(ALLOWED))
            return json_records.merge(record.value, {key: sorted(set(clusters))})

        await self._stores.configuration.update(paths.namespace(name), change)


def _check_subset(subject: object, replication: Collection[str], allowed: Collection[str] | None) -> None:
    if allowed and (beyond := set(replication) - set(allowed)):
        raise BadRequest(
            f"Allowed clusters do not contain the replication cluster [{min(beyond)}]: "
            f"the allowed clusters must include all replication clusters, but {subject} would replicate to "
            f"{listed(beyond)} with only {listed(set(allowed))} allowed"
        )
