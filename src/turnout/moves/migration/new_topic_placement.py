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
from turnout.cluster.services import ClusterServices
from turnout.cluster.topic_locations import Placement, ScopeRedirect, ScopeRedirects, StoredLocation, TopicLocation
from turnout.errors import Unavailable
from turnout.metadata.store import ABSENT, Check, Operation, VersionConflict
from turnout.model.migration_types import MigrationMode, RemoteCluster, Scope, TopicMoved
from turnout.moves.migration import inventory, rpc
from turnout.moves.migration.rpc import ClusterRpc, MigrationOrigin, PinTopic, Provision
from turnout.moves.migration.state import Migration
from turnout.moves.migration.target.incoming_migrations import IncomingMigrations, rewrite
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import for_each


def redirect_to_target(scopes: ScopeRedirects, migration: Migration) -> None:
    """On the source: sends the scope's new topics to the target, unless some of its topics stay here."""
    scope = Scope(migration.scope)
    if not (scope.topic or migration.excepted):
        to_target = ScopeRedirect(migration.target, migration.id)
        returned = [text for text, to in scopes.redirects.items() if not to and scope.covers(Scope(text))]
        for text in returned:
            del scopes.redirects[text]
        scopes.redirects[scope.text] = to_target
        for text in returned:  # A namespace that came back from where its tenant went would be sent there again.
            if scopes.redirect_for(Scope(text)) != to_target:
                scopes.redirects[text] = to_target
    if migration.shares_configuration and migration.target.name != migration.source.name:
        scopes.aliases[scope.outline.text] = migration.target.name


def undo_redirect(scopes: ScopeRedirects, migration: Migration) -> None:
    """On the source. None outranks a wider scope, whose pointer may lead back here."""
    for text, redirect in scopes.redirects.items():
        if redirect and redirect.migration == migration.id and Scope(migration.scope).covers(Scope(text)):
            scopes.redirects[text] = None


def redirected_within(scopes: ScopeRedirects, scope: Scope) -> list[str]:
    return [text for text, to in scopes.redirects.items() if to and text != scope.text and scope.covers(Scope(text))]


async def accept_scope(cluster: ClusterServices, request: Provision, guards: Sequence[Check]) -> None:
    """On the target: the scope's new topics belong here. The redirects that this replaces are kept for a cancel."""
    origin, local = request.origin, cluster.settings.cluster_name
    scope = Scope.parse(origin.scope)

    def replaced(scopes: ScopeRedirects) -> dict[str, ScopeRedirect]:
        if scope.topic:
            return {}
        narrower = {
            text: redirect
            for text in redirected_within(scopes, scope)
            if (redirect := scopes.redirects[text])
            and not any(Scope(it).covers(Scope(text)) for it in request.redirected_scopes)
        }
        return narrower | ({scope.text: redirect} if (redirect := scopes.redirect_for(scope)) else {})

    def change(scopes: ScopeRedirects) -> None:
        for text in replaced(scopes):
            scopes.redirects.pop(text, None)
        if not scope.topic:
            scopes.redirects[scope.text] = None
        if origin.shares_configuration and origin.remote.name != local:
            scopes.aliases[scope.outline.text] = origin.remote.name

    if origin.shares_configuration and request.target:
        await cluster.migration_links.add(scope, origin.remote, request.target)
    also: list[Operation] = [*guards]
    record, _ = await IncomingMigrations(cluster.store).get(origin.migration)
    if record and guards and (former := replaced(await cluster.topic_locations.scopes())):
        also = [rewrite(guards[0], record, former_redirects=former)]
    await cluster.topic_locations.change_scopes(change, also)


async def restore_redirects(cluster: ClusterServices, origin: MigrationOrigin, guards: Sequence[Check]) -> None:
    """On the target, once the source has taken the scope back: what pointed at the source does so again."""

    def change(scopes: ScopeRedirects) -> None:
        scopes.redirects.update({text: it for text, it in former.items() if it.remote.id == origin.remote.id})

    record, _ = await IncomingMigrations(cluster.store).get(origin.migration)
    if record and record.is_open and (former := record.former_redirects):
        await cluster.topic_locations.change_scopes(change, guards)


class NewTopicPlacement:
    """Records, at both ends, a topic that is made on another cluster because its scope has gone there.

    The other cluster's record is written before the tombstone here, so a tombstone never names a cluster that would
    take the topic for a new one and send it back.
    """

    def __init__(self, broker: Broker, cluster_rpc: ClusterRpc) -> None:
        self._broker = broker
        self._cluster = broker.cluster
        self._registry = broker.cluster.topic_locations
        self._cluster_rpc = cluster_rpc
        cluster_rpc.serve(rpc.PIN_TOPIC, self._pin_topic)
        cluster_rpc.serve(rpc.COPY_TOMBSTONES, self._copy_tombstones)

    async def remember(self, moved: TopicMoved, hops: int = 0) -> None:
        """Before a client is sent there. Raises `Unavailable` if the scope has come back meanwhile."""
        unchanged = Check(paths.SCOPES, (await self._cluster.store.get(paths.SCOPES)).version)
        with suppress(VersionConflict):
            try:
                await self._registry.guard_creation(moved.topic)
            except TopicMoved as now:
                if now.remote.id == moved.remote.id:
                    if now.is_new:
                        await self.leave_tombstone(moved.topic.base, now.migration, now.remote, [unchanged], hops)
                    return
        raise Unavailable(f"a migration has just changed which cluster serves {moved.topic}. Try again")

    async def leave_tombstone(
        self, topic: TopicName, migration: str, remote: RemoteCluster, guards: Sequence[Check], hops: int = 0
    ) -> None:
        """Unless something of the topic is known here."""
        found = await self._registry.of(topic)
        if found.value or await inventory.logs_of(self._cluster, topic):
            return
        source = await inventory.own_description(self._broker)
        await self._cluster_rpc.tell(remote.admin_url, rpc.PIN_TOPIC, PinTopic(str(topic), migration, source, hops))
        await self._write_tombstone(topic, found, ScopeRedirect(remote, migration), guards)

    async def _copy_tombstones(self, request: rpc.CopyTombstones) -> list[str]:
        """Without them, a client or a replicator that now comes here would create each of those topics anew."""

        async def is_ours_too(name: str) -> bool:
            topic, redirect = TopicName.parse(name), request.redirects[name]
            found = await self._registry.of(topic)
            if not (found.value or await inventory.logs_of(self._cluster, topic)):
                await self._write_tombstone(topic, found, redirect, admitted)
                return False
            return inventory.is_local(found)

        admitted = await IncomingMigrations(self._cluster.store).admit(request.origin, brings_topics=False)
        return list(compress(request.redirects, await for_each(request.redirects, is_ours_too)))

    async def _write_tombstone(
        self, topic: TopicName, found: StoredLocation, redirect: ScopeRedirect, guards: Sequence[Check]
    ) -> None:
        unused = [Check(paths.log(each), ABSENT) for each in (topic, topic.partition(0))]
        tombstone = _settled(Placement.AWAY, redirect.migration, redirect.remote)
        await self._registry.write(found, tombstone, [*guards, *unused])

    async def _pin_topic(self, request: PinTopic) -> None:
        """With this record, the name stays here even if the topic is deleted, and goes along if its scope moves."""
        topic = TopicName.parse(request.topic).base
        while not (found := await self._registry.of(topic)).value:
            guards = []
            try:
                if not await inventory.logs_of(self._cluster, topic):
                    guards = await self._registry.guard_creation(topic)
            except TopicMoved as moved:
                if request.hops >= rpc.MAX_HOPS:
                    raise Unavailable(f"{topic} is between two clusters, as it is being migrated. Try again") from None
                return await self.remember(moved, request.hops + 1)
            here = _settled(Placement.HERE, request.migration, request.source)
            with suppress(VersionConflict):
                await self._registry.write(found, here, [each for each in guards if each != found.unchanged])
        return None


def _settled(placement: Placement, migration: str, remote: RemoteCluster) -> TopicLocation:
    """The record of a topic that never moved between the two clusters, and so has generation 0."""
    return TopicLocation(placement, 0, migration, MigrationMode.CARRY, remote, is_settled=True)
