"""Holds, by which a running backup keeps the deletion queue from the ledgers that it is still to copy.

A hold does not stop a topic from being trimmed. The ledger leaves its topic's list as usual, and waits in the queue.
"""

from typing import Final

from turnout.cluster import paths
from turnout.metadata.store import Delete, MetadataStore
from turnout.model import json_records
from turnout.model.ledger_address import LedgerAddress
from turnout.model.migration_types import Scope
from turnout.protocol.names import TopicName
from turnout.runtime import clock

HOLD_MS: Final = 120_000
"""A backup renews its hold well within this time. So one that was killed keeps nothing for longer."""


class DeletionHold(json_records.TurnoutRecord, frozen=True):
    scope: str
    expires_at_ms: int
    up_to: dict[str, int] | None = None
    """By storage cluster, the highest stored id that is held. None holds every ledger of the scope."""

    def covers(self, topic: TopicName, copy: LedgerAddress) -> bool:
        is_needed = self.up_to is None or copy.stored_id <= self.up_to.get(copy.cluster, -1)
        return is_needed and topic in Scope(self.scope)


async def place(store: MetadataStore, backup: str, scope: Scope, up_to: dict[str, int] | None) -> None:
    """Also renews it. It protects every ledger that its topic still lists after this call."""
    await store.put(_path(backup), json_records.encode(DeletionHold(scope.text, clock.time_ms() + HOLD_MS, up_to)))


async def release(store: MetadataStore, backup: str) -> None:
    await store.commit(Delete(_path(backup)))


async def in_force(store: MetadataStore) -> dict[str, DeletionHold]:
    """By backup."""
    return {backup: hold for backup, hold in (await _all(store)).items() if hold.expires_at_ms > clock.time_ms()}


async def remove_expired(store: MetadataStore) -> None:
    for backup, hold in (await _all(store)).items():
        if hold.expires_at_ms + HOLD_MS < clock.time_ms():
            await release(store, backup)


async def _all(store: MetadataStore) -> dict[str, DeletionHold]:
    found = {backup: await store.get(_path(backup)) for backup in await store.children(paths.DELETION_HOLDS)}
    return {name: json_records.decode(it.value, DeletionHold, _path(name)) for name, it in found.items() if it.value}


def _path(backup: str) -> str:
    return f"{paths.DELETION_HOLDS}/{backup}"
