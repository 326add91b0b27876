"""Keeps a late `rename-cluster` from undoing the rename of a later migration between the same two clusters."""

import msgspec

from turnout.cluster import paths
from turnout.metadata.store import ABSENT, MetadataStore, Record
from turnout.model import json_records
from turnout.model.migration_types import Scope
from turnout.moves.migration.rpc import RenameCluster


class SeenRename(msgspec.Struct, frozen=True):
    scope: str
    clusters: tuple[str, str]
    """In alphabetical order."""
    generation: int


class SeenRenames(json_records.TurnoutRecord, frozen=True):
    """The highest generation that a rename has brought, for each scope and pair of clusters."""

    seen: tuple[SeenRename, ...] = ()


async def is_current(store: MetadataStore, request: RenameCluster) -> bool:
    """Also records it. The first release sends no generation."""

    def later(record: Record) -> list[SeenRename]:
        between = (each for each in seen_in(record) if each.clusters == new.clusters)
        return [it for it in between if it.generation > new.generation and Scope(it.scope).overlaps(Scope(new.scope))]

    def seen_in(record: Record) -> tuple[SeenRename, ...]:
        return () if record.version == ABSENT else json_records.decode(record.value, SeenRenames, paths.RENAMES).seen

    def change(record: Record) -> bytes | None:
        others = (it for it in seen_in(record) if (it.scope, it.clusters) != (new.scope, new.clusters))
        return None if later(record) else json_records.encode(SeenRenames((*others, new)))

    new = SeenRename(request.scope, (min(request.old, request.new), max(request.old, request.new)), request.generation)
    return not request.generation or not later(await store.update(paths.RENAMES, change))
