"""Which topics have migrated away or are expected, and where new topics belong.

A topic's record here covers all of its partitions, and outlives its log: it is the tombstone that redirects late
clients. It also names the one cluster that may change the topic's schemas and its number of partitions.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from typing import Any, Final

import msgspec

from turnout.cluster import paths
from turnout.cluster.migration_links import MigrationLinks
from turnout.cluster.resources import Json
from turnout.metadata.cache import RecordCache
from turnout.metadata.store import ABSENT, Check, Delete, MetadataStore, Operation, Record, Versioned
from turnout.model import json_records
from turnout.model.effective_clusters import ALLOWED, REPLICATION
from turnout.model.migration_types import MigrationMode, RemoteCluster, Scope, TopicMoved
from turnout.model.policy_table import BY_CLUSTER
from turnout.protocol.names import NamespaceName, TopicName, decode_segment
from turnout.runtime.state_machine import advance
from turnout.runtime.tasks import for_each


class TopicMigrationState(StrEnum):
    """Where one topic is, as one cluster sees it. The target goes through RESERVED and ARRIVING to LOCAL, while the
    source goes through LEAVING to MIGRATED. A cancel takes either back to the state that it came from."""

    UNRECORDED = "UNRECORDED"
    """No migration has touched it. It is here, if it exists."""
    RESERVED = "RESERVED"
    """A migration will bring it here, so no one may create it."""
    ARRIVING = "ARRIVING"
    """Its schemas are here, and may be added to. Its partitions are being adopted."""
    LOCAL = "LOCAL"
    LEAVING = "LEAVING"
    """Its schemas and its number of partitions are fixed. Its partitions are being handed off."""
    MIGRATED = "MIGRATED"
    """The other cluster has adopted every partition. The record remains, and redirects clients."""


_State = TopicMigrationState
TOPIC_MIGRATION_TRANSITIONS: Final = {
    _State.UNRECORDED: {_State.RESERVED, _State.LEAVING, _State.LOCAL, _State.MIGRATED},
    _State.RESERVED: {_State.ARRIVING, _State.LOCAL, _State.UNRECORDED, _State.MIGRATED},
    _State.ARRIVING: {_State.LOCAL, _State.UNRECORDED, _State.MIGRATED},
    _State.LOCAL: {_State.LEAVING, _State.RESERVED},
    _State.LEAVING: {_State.MIGRATED, _State.LOCAL},
    _State.MIGRATED: {_State.RESERVED},
}


class Placement(StrEnum):
    """With `is_settled`, this is how a `TopicMigrationState` is stored."""

    EXPECTED = "expected"
    HERE = "here"
    AWAY = "away"


class TopicLocation(json_records.TurnoutRecord, frozen=True):
    """One cluster's record of a topic that a migration has touched. `state_of` gives its `TopicMigrationState`."""

    placement: Placement = msgspec.field(name="stay")
    generation: int
    """Rises with each migration of the topic, so that a late message of an earlier one changes nothing."""
    migration: str
    mode: MigrationMode
    remote: RemoteCluster = msgspec.field(name="site")
    """The other end of that migration."""
    is_settled: bool = False
    former: "TopicLocation | None" = None
    """What a reservation replaced, for when it is cancelled."""
    partitions: int = 0
    """The most that it has had here. A drain may have left a log for each."""


StoredLocation = Versioned[TopicLocation | None]
"""A topic's record as it was read. Its value is None while the topic is UNRECORDED."""


def state_of(location: TopicLocation | None) -> TopicMigrationState:
    if not location:
        return _State.UNRECORDED
    if location.placement is Placement.EXPECTED:
        return _State.ARRIVING if location.is_settled else _State.RESERVED
    if location.placement is Placement.AWAY:
        return _State.MIGRATED if location.is_settled else _State.LEAVING
    return _State.LOCAL


class ScopeRedirect(msgspec.Struct, frozen=True):
    """The cluster to which clients are sent, and the migration that made it so."""

    remote: RemoteCluster = msgspec.field(name="site")
    migration: str


class ScopeRedirects(json_records.TurnoutRecord, frozen=True):
    """One record for all the scopes that have migrated from or to this cluster. A topic's own record outranks it."""

    redirects: dict[str, ScopeRedirect | None] = msgspec.field(default_factory=dict, name="homes")
    """Where a scope's new topics belong; None for here. The narrowest decides."""
    aliases: dict[str, str] = msgspec.field(default_factory=dict)
    """By scope, the cluster that counts as this one in lists that the two share."""

    def redirect_for(self, scope: Scope) -> ScopeRedirect | None:
        return next((self.redirects[text] for text in scope.enclosing if text in self.redirects), None)


def renamed(document: Mapping[str, Any], old: str, new: str) -> dict[str, Any]:
    """A namespace's or a topic's policies, with one cluster in another's place."""
    lists = {key: document[key] for key in (REPLICATION, ALLOWED) if old in (document.get(key) or ())}
    rates = {key: {new: document[key][old], **document[key]} for key in BY_CLUSTER if old in (document.get(key) or ())}
    return {**document, **rates, **{key: sorted({*names} - {old} | {new}) for key, names in lists.items()}}


def _decode_scopes(path: str, record: Record) -> ScopeRedirects:
    return ScopeRedirects() if record.version == ABSENT else json_records.decode(record.value, ScopeRedirects, path)


class TopicLocations:
    """Reads and writes the records of topics and scopes, and gives others the checks that rest on them.

    A topic's record is never cached, and changes only by compare-and-set as `TOPIC_MIGRATION_TRANSITIONS` allows.
    Whoever creates a topic or adds a schema commits a guard from here with it, so that fails if a migration comes
    first. `moves/migration/state.py` shows these states beside those of a migration and of a log.
    """

    def __init__(self, store: MetadataStore, links: MigrationLinks) -> None:
        self._links = links
        self._store = store
        self._scopes = RecordCache(store, _decode_scopes)

    async def of(self, topic: TopicName) -> StoredLocation:
        record = await self._store.get(path := paths.topic_location(topic))
        location = None if record.version == ABSENT else json_records.decode(record.value, TopicLocation, path)
        return Versioned(location, Check(path, record.version))

    async def has_left(self, topic: TopicName) -> bool:
        location = (await self.of(topic)).value
        return bool(location and location.placement is not Placement.HERE)

    async def write(
        self, found: StoredLocation, location: TopicLocation | None, also: Sequence[Operation] = ()
    ) -> None:
        advance(TOPIC_MIGRATION_TRANSITIONS, state_of(found.value), state_of(location))
        if location:
            await self._store.put(found.path, json_records.encode(location), found.version, also)
        else:
            await self._store.commit(Delete(found.path, found.version), *also)

    async def guard_creation(self, topic: TopicName) -> list[Check]:
        """Raises `TopicMoved` if the topic may not be created here. Else returns the checks for its creation."""
        location, unchanged = await self.of(topic)
        if location and location.placement is not Placement.HERE:
            raise TopicMoved(topic, location.remote, location.migration)
        record = await self._store.get(paths.SCOPES)
        if not location and (redirect := _redirect_of(_decode_scopes(paths.SCOPES, record), topic)):
            raise TopicMoved(topic, redirect.remote, redirect.migration, is_new=True)
        return [unchanged, Check(paths.SCOPES, record.version)]

    async def guard_shared_records(self, topic: TopicName) -> Check:
        """Raises `TopicMoved` unless this cluster decides on the topic's schemas and partitions."""
        location, unchanged = await self.of(topic)
        if location and state_of(location) not in (_State.ARRIVING, _State.LOCAL):
            raise TopicMoved(topic, location.remote, location.migration)
        if not location and (redirect := _redirect_of(await self._scopes.get(paths.SCOPES), topic)):
            logs = (paths.log(each) for each in (topic, topic.base.partition(0)))
            if not [path for path in logs if (await self._store.get(path)).version != ABSENT]:
                raise TopicMoved(topic, redirect.remote, redirect.migration, is_new=True)
        return unchanged

    async def migrated_topics(self, namespace: NamespaceName) -> tuple[list[TopicName], RemoteCluster | None]:
        """The topics that have migrated away, and where the namespace's new ones belong if that is not here."""
        names = await self._store.children(f"{paths.TOPIC_LOCATIONS}/{namespace}")
        found = await for_each(topics := [TopicName(namespace, decode_segment(name)) for name in names], self.of)
        away = [topic for topic, (it, _) in zip(topics, found, strict=True) if it and it.placement is Placement.AWAY]
        redirect = (await self._scopes.get(paths.SCOPES)).redirect_for(Scope(str(namespace)))
        return away, redirect.remote if redirect else None

    async def as_seen_here(self, namespace: NamespaceName, document: Json, local: str) -> Json:
        """A namespace's or topic's policies, with this cluster in the place of those that count as it."""
        if aliases := (await self._scopes.get(paths.SCOPES)).aliases:
            for scope in Scope(str(namespace)).enclosing:
                document = renamed(document, aliases[scope], local) if scope in aliases else document
        if local not in (listed := {*(document.get(REPLICATION) or ()), *(document.get(ALLOWED) or ())}) and listed:
            for name in sorted(listed.intersection(await self._links.linked_to(local, Scope(str(namespace))))):
                document = renamed(document, name, local)
        return document

    async def scopes(self) -> ScopeRedirects:
        """Never cached."""
        return _decode_scopes(paths.SCOPES, await self._store.get(paths.SCOPES))

    async def change_scopes(self, change: Callable[[ScopeRedirects], None], also: Sequence[Operation] = ()) -> None:
        def changed(record: Record) -> bytes:
            change(scopes := _decode_scopes(paths.SCOPES, record))
            return json_records.encode(scopes)

        await self._store.update(paths.SCOPES, changed, also)


def _redirect_of(scopes: ScopeRedirects, topic: TopicName) -> ScopeRedirect | None:
    may_migrate = scopes.redirects and topic.persistent and topic in Scope("")
    return scopes.redirect_for(Scope(str(topic.base))) if may_migrate else None
