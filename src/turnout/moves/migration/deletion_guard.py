"""What a deletion may touch where topics have migrated. A cluster deletes only its own records.

Clusters on one configuration store share the records of namespaces and of partitioned topics, and the grants in them.
"""

from turnout.broker.broker import Broker
from turnout.cluster.topic_locations import Placement, TopicMigrationState, state_of
from turnout.errors import Conflict, TurnoutError
from turnout.model.effective_clusters import ReplicationClusters
from turnout.model.migration_types import RemoteCluster, Scope
from turnout.moves.migration import inventory, rpc
from turnout.moves.migration.rpc import ClusterRpc
from turnout.moves.migration.state import MOVING, all_migrations
from turnout.moves.migration.target.incoming_migrations import IncomingMigrations
from turnout.protocol.names import NamespaceName, TopicName


class DeletionGuard:
    """Refuses to delete what a migration is moving, and says whether shared records must outlive a deletion here."""

    def __init__(self, broker: Broker, cluster_rpc: ClusterRpc) -> None:
        self._cluster = broker.cluster
        self._cluster_rpc = cluster_rpc
        self._remotes = broker.remotes

    async def check_at_rest(self, namespace: NamespaceName) -> None:
        store, scope = self._cluster.store, Scope(str(namespace))
        moving = [each.id for each in await all_migrations(store) if each.phase in MOVING and each.overlaps(scope.text)]
        incoming = await IncomingMigrations(store).all()
        moving += [each.id for each in incoming if each.is_open and scope.overlaps(Scope(each.scope))]
        if moving:
            raise Conflict(
                f"cannot delete namespace {namespace}: migration {moving[0]} is moving it. Wait for it to end, or run "
                f"`turnout admin migrations cancel {moving[0]}`"
            )

    async def check_topic_at_rest(self, topic: TopicName) -> None:
        location = (await self._cluster.topic_locations.of(topic)).value
        if location and state_of(location) not in (TopicMigrationState.LOCAL, TopicMigrationState.MIGRATED):
            raise Conflict(f"cannot delete {topic}: migration {location.migration} is moving it. Wait for it to end")

    async def are_needed_elsewhere(self, name: NamespaceName | TopicName) -> bool:
        """Whether another cluster on the same configuration store serves the topic, or any of the namespace."""
        cluster, local = self._cluster, self._cluster.settings.cluster_name
        if isinstance(name, TopicName) and not name.persistent:
            return False
        namespace = name.namespace if isinstance(name, TopicName) else name
        scope = Scope(str(name.base if isinstance(name, TopicName) else name))
        linked = await self._linked(scope.outline)
        locations = [it for it, _ in (await inventory.topics_in(cluster, scope)).values() if it]
        pointed_at = {it.remote.name for it in locations if it.placement is Placement.AWAY}
        if scope.topic and locations:
            if pointed_at & linked.keys():
                return True
        elif (away := (await cluster.topic_locations.scopes()).redirect_for(scope)) and away.remote.name in linked:
            return True
        listed = ReplicationClusters.of(local, (await cluster.resources.fresh_namespace(namespace)).value).serving
        is_served = local in listed or bool(listed & linked.keys())
        # Regions that replicate a namespace delete its shared records for all of them, as in Pulsar.
        others: dict[str, RemoteCluster | None] = {**linked}
        for serving in () if is_served or cluster.store is cluster.stores.configuration else sorted(listed):
            # Until its migration ends, the lists still name the cluster that the topics have left.
            others = {serving: None} | others | await cluster.migration_links.linked_to(serving, scope.outline)
        for other in sorted(others):
            is_named = other in pointed_at | listed or other not in linked
            if await self._serves(other, others[other], scope, if_silent=is_named):
                return True
        return False

    async def _linked(self, scope: Scope) -> dict[str, RemoteCluster]:
        linked = await self._cluster.migration_links.linked_to(self._cluster.settings.cluster_name, scope)
        for each in await all_migrations(self._cluster.store):  # The first release recorded no links.
            if each.shares_configuration and each.overlaps(scope.text):
                linked.setdefault(each.target.name, each.target)
        return linked

    async def _serves(self, name: str, remote: RemoteCluster | None, scope: Scope, *, if_silent: bool) -> bool:
        """A cluster that does not answer counts as retired, unless something still names it."""
        try:
            _, url, credentials = (None, remote.admin_url, None) if remote else await self._remotes.addresses(name)
            request = rpc.DescribeTarget(scope.text, [])
            found = await self._cluster_rpc.ask(url, rpc.DESCRIBE_TARGET, request, credentials=credentials)
        except TurnoutError:
            return if_silent
        return bool(found.topics) and found.configuration_id == await inventory.configuration_id(self._cluster)
