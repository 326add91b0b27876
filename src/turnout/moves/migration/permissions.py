"""Which tenant admins and grants a migration takes along.

Each cluster records those that it has sent or received. One that is recorded and no longer in force was revoked there,
and no migration brings it back.
"""

import logging
from collections.abc import Callable, Set
from typing import Final, NamedTuple, Self

import msgspec

from turnout.auth import grants
from turnout.cluster import paths
from turnout.cluster.services import ClusterServices
from turnout.cluster.topic_catalog import all_topics
from turnout.cluster.topic_locations import Placement
from turnout.metadata.store import MetadataStore, Record
from turnout.model import json_records
from turnout.model.migration_types import Scope
from turnout.moves.migration import inventory
from turnout.moves.migration.rpc import Json, MigrationOrigin, Provision
from turnout.runtime.tasks import for_each

log = logging.getLogger(__name__)

ADMINS: Final = "adminRoles"
_NAMESPACE, _TOPIC, _SUBSCRIPTION = "namespace_auth", "destination_auth", "subscription_auth_roles"
_MAX_LOGGED: Final = 20


class Permission(NamedTuple):
    kind: str
    """The key under which it is stored."""
    role: str
    on: str = ""
    """A topic or a subscription."""
    action: str = ""


class _Exchanged(json_records.TurnoutRecord, frozen=True):
    permissions: list[Permission]
    is_complete: bool
    """False if an earlier migration was made by a release that kept no such record."""


def held_in(document: Json, scope: Scope) -> set[Permission]:
    """Those of a tenant or a namespace. In the scope of one topic, other topics' do not count."""
    given = grants.NamespaceAuthRules.parse(grants.as_stored(document)).grants or grants.Grants()
    found = {Permission(ADMINS, role) for role in document.get(ADMINS) or ()}
    found |= {Permission(_NAMESPACE, role, "", it) for role, actions in given.namespace_auth.items() for it in actions}
    found |= {Permission(_SUBSCRIPTION, it, on) for on, roles in given.subscription_auth_roles.items() for it in roles}
    for topic, roles in given.destination_auth.items():
        if not scope.topic or _base(topic) == scope.text:
            found |= {Permission(_TOPIC, role, topic, it) for role, actions in roles.items() for it in actions}
    return found


def as_grants(permissions: Set[Permission]) -> Json:
    made = grants.Grants()
    for kind, role, on, action in sorted(permissions):
        if kind == _SUBSCRIPTION:
            made.subscription_auth_roles.setdefault(on, []).append(role)
        else:
            level = made.namespace_auth if kind == _NAMESPACE else made.destination_auth.setdefault(on, {})
            level.setdefault(role, []).append(action)
    return msgspec.structs.asdict(made)


def merge(
    present: Set[Permission],
    offered: Set[Permission],
    exchanged: Set[Permission],
    follows_source: Callable[[Permission], bool],
) -> set[Permission]:
    """`follows_source` picks the present ones that end here if the source lacks them."""
    revoked_here = exchanged - present
    merged = {each for each in present if not follows_source(each)} | {*offered - revoked_here}
    # A subscription that is left with no role would admit every role.
    restricted = {it.on for it in merged if it.kind == _SUBSCRIPTION}
    opened = {it.on for it in offered if it.kind == _SUBSCRIPTION} - restricted
    return merged | {each for each in present if each.kind == _SUBSCRIPTION and each.on in opened}


async def note_sent(cluster: ClusterServices, request: Provision) -> None:
    if not request.origin.shares_configuration:
        for name, document in (request.tenants | request.namespaces).items():
            incoming = await IncomingPermissions.read(cluster, request.origin, name, document)
            await incoming.record(is_complete=incoming.is_complete)


class IncomingPermissions:
    """The permissions that one tenant or namespace brings, and what this cluster knows of them."""

    def __init__(self, store: MetadataStore, name: str, offered: set[Permission], before: _Exchanged) -> None:
        self._store = store
        self._name = name
        self._offered = offered
        self._exchanged = set(before.permissions)
        self.is_complete = before.is_complete
        self._returning: set[str] = set()
        """The topics that went from here to the source, and now come back."""
        self._serves_others = True
        self._left_out: set[Permission] = set()

    @classmethod
    async def read(cls, cluster: ClusterServices, origin: MigrationOrigin, name: str, document: Json) -> Self:
        scope, here = Scope.parse(origin.scope), Scope(name)
        topics = [topic for topic in await all_topics(cluster.store, paths.TOPIC_LOCATIONS) if topic in here]
        locations = {
            topic: it.former if it.migration == origin.migration else it
            for topic, (it, _) in zip(topics, await for_each(topics, cluster.topic_locations.of), strict=True)
            if it
        }
        found = await cluster.store.get(path := f"{paths.EXCHANGED_PERMISSIONS}/{name}")
        before = _decode(path, found) or _Exchanged([], is_complete=not any(locations.values()))
        incoming = cls(cluster.store, name, held_in(document, scope), before)
        incoming._returning = {
            str(topic)
            for topic, it in locations.items()
            if it and topic in scope and (it.placement, it.remote.id) == (Placement.AWAY, origin.remote.id)
        }
        incoming._serves_others = not incoming._returning or bool(await inventory.served_in(cluster, here))
        return incoming

    def joined_with(self, present: Json | None) -> set[Permission]:
        """For a tenant or namespace that keeps its own. What was revoked at the source ends here too, if it would
        govern only the topics that come back."""

        def follows_source(each: Permission) -> bool:
            is_returning = _base(each.on) in self._returning if each.kind == _TOPIC else not self._serves_others
            return is_returning and each in self._exchanged

        # With no record to tell a new permission from a revoked one, none is added.
        exchanged = self._exchanged if self.is_complete else self._exchanged | self._offered
        return self._merge(present, exchanged, follows_source)

    def in_place_of(self, present: Json | None) -> set[Permission]:
        return self._merge(present, self._exchanged, lambda _: True)

    async def record(self, *, is_complete: bool = True) -> None:
        """After the permissions are stored: one that was recorded first would count as revoked after a crash."""

        def change(stored: Record) -> bytes | None:
            before = _decode(path, stored)
            after = _Exchanged(sorted({*self._offered, *(before.permissions if before else ())}), is_complete)
            return None if after == before else json_records.encode(after)

        await self._store.update(path := f"{paths.EXCHANGED_PERMISSIONS}/{self._name}", change)
        if roles := sorted({each.role[:100] for each in self._left_out}):
            log.warning(
                "a migration leaves out permissions of %s that were revoked here, for these roles: %s",
                *(self._name, ", ".join(roles[:_MAX_LOGGED])),
            )

    def _merge(
        self, present: Json | None, exchanged: Set[Permission], follows_source: Callable[[Permission], bool]
    ) -> set[Permission]:
        if present is None:
            return self._offered
        merged = merge(held_in(present, Scope("")), self._offered, exchanged, follows_source)
        self._left_out = self._offered - merged
        return merged


def _decode(path: str, record: Record) -> _Exchanged | None:
    """A tenant's is empty while it is only the parent of a namespace's."""
    return json_records.decode(record.value, _Exchanged, path) if record.value else None


def _base(topic: str) -> str:
    name, _, index = topic.rpartition("-partition-")
    return name if name and index.isdecimal() else topic
