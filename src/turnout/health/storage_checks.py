"""Tries a storage cluster from this broker, and leaves no trace in it."""

import errno
import os
from contextlib import suppress
from typing import Final

from turnout.cluster.services import ClusterServices
from turnout.errors import TurnoutError
from turnout.health.broker_report import StorageCheck, StorageFault
from turnout.storage.ledger_storage import Damaged, NoSuchLedger, TooFewBookies
from turnout.storage.probe import probe

_FULL: Final = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")
"""The words of the system and of SQLite. An error has lost its number by the time it leaves the store."""


async def check_writing(cluster: ClusterServices, name: str) -> StorageCheck:
    """For the active cluster, with the client and the quorums that topics use."""
    storage = await cluster.storage.router.get(name)
    await probe(storage, cluster.ledgers.quorum)
    return StorageCheck(name, None, *(await storage.disk_space() or (None, None)))


async def check_reading(cluster: ClusterServices, name: str, stored_id: int | None) -> StorageCheck:
    """For any other. It takes a new client, since one that is open may not notice that its folder has gone."""
    at = await cluster.storage.locate(name)
    storage = await cluster.backends.open_storage(at.uri, identity=at.identity)
    try:
        with suppress(Damaged, NoSuchLedger):  # It answers. That ledger shows when someone needs it.
            if stored_id is not None and (await storage.describe(stored_id)).entries:
                await storage.read(stored_id, 0, 0, 1)
    finally:
        await storage.close()
    return StorageCheck(name)


def as_check(name: str, outcome: StorageCheck | TurnoutError) -> StorageCheck:
    if isinstance(outcome, StorageCheck):
        return outcome
    reason = str(outcome)
    is_full = any(words in reason for words in _FULL)
    return StorageCheck(name, StorageFault(reason, is_full, isinstance(outcome, TooFewBookies)))
