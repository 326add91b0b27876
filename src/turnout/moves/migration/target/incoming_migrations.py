"""What green records of each migration that comes to it: a fence against late calls, and against crossing migrations.

A scope has at most one migration that is moving its topics in or out of a cluster. Every commit that begins one
rewrites `paths.MIGRATIONS`, so two that overlap cannot both pass their checks.
"""

import msgspec

from turnout.cluster import paths
from turnout.cluster.topic_locations import ScopeRedirect
from turnout.errors import Conflict
from turnout.metadata.store import ABSENT, Check, MetadataStore, Operation, Put, retry_on_conflict
from turnout.model import json_records
from turnout.model.migration_types import MigrationMode, RemoteCluster, Scope
from turnout.moves.migration.rpc import MigrationOrigin
from turnout.moves.migration.state import AT_REST, MigrationPhase, all_migrations
from turnout.protocol.names import check_name
from turnout.runtime import clock
from turnout.runtime.tasks import for_each


class IncomingMigration(json_records.TurnoutRecord, frozen=True):
    """Green's record of one migration. It stays when the migration is over, so that late calls are still refused."""

    id: str
    source: RemoteCluster
    scope: str
    generation: int
    version: int
    """The highest that a call has brought."""
    is_open: bool
    """Topics may still arrive."""
    former_redirects: dict[str, ScopeRedirect] = msgspec.field(default_factory=dict, name="formerHomes")
    """Where the scope's new topics belonged before, for when it is cancelled."""
    mode: MigrationMode | None = None
    started_ms: int = 0
    ended_in: str | None = None
    """These three are only shown, and the first release leaves them out. The last is a phase of the source's."""


class IncomingMigrations:
    """Reads and writes those records. A record's `version` only rises, and one that is closed never opens again."""

    def __init__(self, store: MetadataStore) -> None:
        self._store = store

    async def get(self, migration_id: str) -> tuple[IncomingMigration | None, Check]:
        found = await self._store.get(path := f"{paths.INCOMING_MIGRATIONS}/{check_name('migration', migration_id)}")
        record = None if found.version == ABSENT else json_records.decode(found.value, IncomingMigration, path)
        return record, Check(path, found.version)

    async def all(self) -> list[IncomingMigration]:
        found = await for_each(await self._store.children(paths.INCOMING_MIGRATIONS), self.get)
        return [record for record, _ in found if record]

    async def admit(self, origin: MigrationOrigin, *, brings_topics: bool) -> list[Check]:
        """Refuses a call that a later one has overtaken. Returns what the commits that it causes must check."""
        if (version := origin.version) is None:
            return []

        async def attempt() -> list[Check]:
            record, unchanged = await self.get(origin.migration)
            if record and version < record.version:
                raise Conflict(f"this call is from an earlier phase of migration {origin.migration}")
            if record and brings_topics and not record.is_open:
                raise Conflict(f"the target has stopped waiting for migration {origin.migration}, so cancel it")
            if record and version == record.version:
                return [unchanged]
            also = await self._opening(origin) if brings_topics and not record else []
            record = record or IncomingMigration(
                origin.migration,
                origin.remote,
                origin.scope,
                origin.generation,
                0,
                brings_topics,
                mode=origin.mode,
                started_ms=clock.time_ms(),
            )
            await self._store.commit(rewrite(unchanged, record, version=version), *also)
            return await attempt()

        return await retry_on_conflict(attempt)

    async def close(self, migration_id: str) -> None:
        async def attempt() -> None:
            record, unchanged = await self.get(migration_id)
            if record and record.is_open:
                await self._store.commit(rewrite(unchanged, record, is_open=False))

        await retry_on_conflict(attempt)

    async def note_end(self, migration_id: str, phase: str) -> None:
        async def attempt() -> None:
            record, unchanged = await self.get(migration_id)
            if record and record.ended_in not in (phase, MigrationPhase.ROLLED_BACK):
                await self._store.commit(rewrite(unchanged, record, ended_in=phase))

        await retry_on_conflict(attempt)

    async def overlapping(self, scope: str, *, besides: str = "") -> list[str]:
        """Why no other migration may move the scope in or out of this cluster now."""
        outgoing = [
            f"migration {each.id} of {Scope(each.scope)} is in {each.phase}. Wait for it"
            for each in await all_migrations(self._store)
            if each.phase not in AT_REST and each.overlaps(scope) and each.id != besides
        ]
        return outgoing + [
            f"migration {each.id} is still bringing {Scope(each.scope)} from {each.source.name!r}. Wait for it. If "
            f"that cluster is gone for good, run `turnout admin migrations force {each.id} --cluster "
            f"{each.source.name}` on the cluster that it was going to"
            for each in await self.all()
            if each.is_open and Scope(each.scope).overlaps(Scope(scope)) and each.id != besides
        ]

    async def highest_generation(self) -> int:
        outgoing = [each.generation for each in await all_migrations(self._store)]
        return max(outgoing + [each.generation for each in await self.all()], default=0)

    async def no_new_migration(self) -> Put:
        """Read before `overlapping`, and committed with what that has allowed."""
        return Put(paths.MIGRATIONS, b"", (await self._store.get(paths.MIGRATIONS)).version)

    async def _opening(self, origin: MigrationOrigin) -> list[Operation]:
        guard = await self.no_new_migration()
        if reasons := await self.overlapping(origin.scope, besides=origin.undoes):
            raise Conflict(f"on the target, {reasons[0]}, or cancel this one")
        return [guard]


def rewrite(unchanged: Check, record: IncomingMigration, **changes: object) -> Put:
    return Put(unchanged.path, json_records.encode(msgspec.structs.replace(record, **changes)), unchanged.expect)
