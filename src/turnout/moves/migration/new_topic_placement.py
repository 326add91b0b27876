"""Where a scope's new topics belong, and how a topic that was made there stays reachable when that changes again.

The target takes a scope before the source points at it, and drops its own pointers, so pointers never form a loop.
A cluster that sends a client on by such a pointer records the topic at both ends. From then on the topic's own records
decide, whatever becomes of the scope.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

from turnout.broker.broker import Broker
from turnout.cluster import paths
from turnout.cluster.migration_registry import Placement, ScopeRedirect, ScopeRedirects, TopicLocation
from turnout.cluster.services import ClusterServices
from turnout.errors import Unavailable
from turnout.metadata.store import ABSENT, Check, Operation, VersionConflict, Versioned
from turnout.model.migration import MigrationMode, RemoteCluster, Scope, TopicMoved
from turnout.moves.migration import inventory, rpc
from turnout.moves.migration.rpc import ClusterRpc, MigrationOrigin, PinTopic, Provision
from turnout.moves.migration.state import Migration
from turnout.moves.migration.target.incoming_migrations import IncomingMigrations, rewrite
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import for_each


def hand_over(scopes: ScopeRedirects, migration: Migration) -> None:
    """On the source. One that keeps some of the scope's topics stays a home for new ones."""
    scope = Scope(migration.scope)
    if not (scope.topic or migration.excepted):
        for text in [text for text, home in scopes.homes.items() if not home and scope.covers(Scope(text))]:
            del scopes.homes[text]
        scopes.homes[scope.text] = ScopeRedirect(migration.target, migration.id)
    if migration.shares_configuration and migration.target.name != migration.source.name:
        scopes.aliases[scope.outline.text] = migration.target.name


def take_back(scopes: ScopeRedirects, migration: Migration) -> None:
    """On the source. None outranks a wider scope, whose pointer may lead back here."""
    if (home := scopes.homes.get(migration.scope)) and home.migration == migration.id:
        scopes.homes[migration.scope] = None


def elsewhere(scopes: ScopeRedirects, scope: Scope) -> list[str]:
    return [text for text, home in scopes.homes.items() if home and text != scope.text and scope.covers(Scope(text))]


async def take_in(cluster: ClusterServices, request: Provision, guards: Sequence[Check]) -> None:
    """On the target."""
    origin, local = request.origin, cluster.settings.cluster_name
    scope = Scope.parse(origin.scope)

    def replaced(scopes: ScopeRedirects) -> dict[str, ScopeRedirect]:
        narrower = {
            text: home
            for text in elsewhere(scopes, scope)
            if (home := scopes.homes[text]) and not any(Scope(it).covers(Scope(text)) for it in request.homes_elsewhere)
        }
        return {} if scope.topic else narrower | ({scope.text: home} if (home := scopes.home_of(scope)) else {})

    def change(scopes: ScopeRedirects) -> None:
        for text in replaced(scopes):
            scopes.homes.pop(text, None)
        if not scope.topic:
            scopes.homes[scope.text] = None
        if origin.shares_configuration and origin.remote.name != local:
            scopes.aliases[scope.outline.text] = origin.remote.name

    if origin.shares_configuration and request.target:
        await cluster.migration_links.add(scope, origin.remote, request.target)
    also: list[Operation] = [*guards]
    record, _ = await IncomingMigrations(cluster.store).get(origin.migration)
    if record and guards and (former := replaced(await cluster.migration_registry.scopes())):
        also = [rewrite(guards[0], record, former_homes=former)]
    await cluster.migration_registry.change_scopes(change, also)


async def give_back(cluster: ClusterServices, origin: MigrationOrigin, guards: Sequence[Check]) -> None:
    """On the target, once the source has taken the scope back: what pointed at the source does so again."""

    def change(scopes: ScopeRedirects) -> None:
        scopes.homes.update({text: home for text, home in former.items() if home.remote.id == origin.remote.id})

    record, _ = await IncomingMigrations(cluster.store).get(origin.migration)
    if record and record.is_open and (former := record.former_homes):
        await cluster.migration_registry.change_scopes(change, guards)


class NewTopicPlacement:
    """Topics that were made on another cluster, because their scope had gone there."""

    def __init__(self, broker: Broker, peers: ClusterRpc) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._migration_registry = broker.cluster.migration_registry
        self._peers = peers
        peers.serve(rpc.PIN, self._pin)
        peers.serve(rpc.TOMBSTONES, self._copy_tombstones)

    async def remember(self, moved: TopicMoved, hops: int = 0) -> None:
        """Before a client is sent there. Raises `Unavailable` if the scope has come back meanwhile."""
        scopes_unchanged = Check(paths.SCOPES, (await self._cluster.store.get(paths.SCOPES)).version)
        with suppress(VersionConflict):
            try:
                await self._migration_registry.guard_creation(moved.topic)
            except TopicMoved as now:
                if now.remote.id == moved.remote.id:
                    if now.is_new:
                        await self.leave_tombstone(
                            moved.topic.base, now.migration, now.remote, [scopes_unchanged], hops
                        )
                    return
        raise Unavailable(f"the scope of {moved.topic} has just changed clusters")

    async def leave_tombstone(
        self, topic: TopicName, migration: str, remote: RemoteCluster, guards: Sequence[Check], hops: int = 0
    ) -> None:
        """Unless something of the topic is known here."""
        found = await self._migration_registry.of(topic)
        if found.value or await inventory.logs_of(self._cluster, topic):
            return
        source = await inventory.own_description(self._broker)
        await self._peers.tell(remote.admin_url, rpc.PIN, PinTopic(str(topic), migration, source, hops))
        await self._write_tombstone(topic, found, ScopeRedirect(remote, migration), guards)

    async def _copy_tombstones(self, request: rpc.Tombstones) -> list[str]:
        """Without them, a client or a replicator that now comes here would create each of those topics anew."""

        async def is_ours_too(name: str) -> bool:
            topic, home = TopicName.parse(name), request.homes[name]
            found = await self._migration_registry.of(topic)
            if not (found.value or await inventory.logs_of(self._cluster, topic)):
                await self._write_tombstone(topic, found, home, admitted)
                return False
            return inventory.is_local(found)

        admitted = await IncomingMigrations(self._cluster.store).admit(request.origin, brings_topics=False)
        return list(compress(request.homes, await for_each(request.homes, is_ours_too)))

    async def _write_tombstone(
        self, topic: TopicName, found: Versioned[TopicLocation | None], home: ScopeRedirect, guards: Sequence[Check]
    ) -> None:
        unused = [Check(paths.log(each), ABSENT) for each in (topic, topic.partition(0))]
        tombstone = TopicLocation(Placement.AWAY, 0, home.migration, MigrationMode.CARRY, home.remote, is_settled=True)
        await self._migration_registry.write(found, tombstone, [*guards, *unused])

    async def _pin(self, request: PinTopic) -> None:
        """With this record, the name stays here even if the topic is deleted, and goes along if its scope moves."""
        topic = TopicName.parse(request.topic).base
        while not (found := await self._migration_registry.of(topic)).value:
            guards = []
            try:
                if not await inventory.logs_of(self._cluster, topic):
                    guards = await self._migration_registry.guard_creation(topic)
            except TopicMoved as moved:
                if request.hops >= rpc.MAX_HOPS:
                    raise Unavailable(f"{topic} is between two clusters") from None
                return await self.remember(moved, request.hops + 1)
            here = TopicLocation(
                Placement.HERE, 0, request.migration, MigrationMode.CARRY, request.source, is_settled=True
            )
            with suppress(VersionConflict):
                await self._migration_registry.write(found, here, [each for each in guards if each != found.unchanged])
        return None
