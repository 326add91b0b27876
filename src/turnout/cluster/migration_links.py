"""Which clusters on one configuration store have migrated a scope between them.

A namespace's lists name just one of them. The others still redirect its clients, and may hold some of its topics, so
each counts the listed one as itself. None of them may delete a shared record that another still needs.
"""

import msgspec

from turnout.cluster import paths
from turnout.metadata.cache import RecordCache
from turnout.metadata.store import ABSENT, MetadataStore, Record
from turnout.model import json_records
from turnout.model.migration_types import RemoteCluster, Scope


class MigrationLink(msgspec.Struct, frozen=True):
    scope: str
    ends: tuple[RemoteCluster, RemoteCluster]


class StoredLinks(json_records.TurnoutRecord, frozen=True):
    links: tuple[MigrationLink, ...] = ()


def _decode(path: str, record: Record) -> tuple[MigrationLink, ...]:
    return () if record.version == ABSENT else json_records.decode(record.value, StoredLinks, path).links


class MigrationLinks:
    """The links, which are one record in the configuration store. None is removed when its migration ends."""

    def __init__(self, configuration: MetadataStore) -> None:
        self._store = configuration
        self._cache = RecordCache(configuration, _decode)

    async def add(self, scope: Scope, one: RemoteCluster, other: RemoteCluster) -> None:
        def change(record: Record) -> bytes | None:
            links = _decode(paths.MIGRATION_LINKS, record)
            others = (it for it in links if it.scope != new.scope or {end.id for end in it.ends} != {one.id, other.id})
            return None if new in links else json_records.encode(StoredLinks((*others, new)))

        new = MigrationLink(scope.outline.text, (one, other))
        await self._store.update(paths.MIGRATION_LINKS, change)

    async def linked_to(self, local: str, scope: Scope) -> dict[str, RemoteCluster]:
        """By name, the other clusters that a chain of migrations of the scope's namespace connects with this one."""
        links = [link for link in await self._cache.get(paths.MIGRATION_LINKS) if Scope(link.scope).covers(scope)]
        found: dict[str, RemoteCluster] = {}
        while touching := [link for link in links if any(end.name == local or end.name in found for end in link.ends)]:
            found |= {end.name: end for link in touching for end in link.ends if end.name != local}
            links = [link for link in links if link not in touching]
        return found
