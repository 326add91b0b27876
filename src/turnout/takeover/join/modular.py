"""Ownership under Pulsar's modular load manager: a bundle belongs to whoever holds its ephemeral node."""

import asyncio
from contextlib import suppress
from typing import Final

import msgspec

from turnout.cluster.membership import Membership
from turnout.cluster.ownership.bundles import Bundle
from turnout.metadata.cache import RecordCache
from turnout.metadata.store import (
    ABSENT,
    Check,
    Delete,
    MetadataStore,
    Operation,
    Put,
    Record,
    VersionConflict,
    Versioned,
    retry_on_conflict,
)
from turnout.model import json_records
from turnout.runtime.tasks import for_each
from turnout.takeover.join.ownership import Holder, Holding, PulsarOwnership
from turnout.takeover.pulsar_brokers import urls_of

_ROOT: Final = "/namespace"


class _Owner(msgspec.Struct, rename="camel"):
    """Pulsar's `NamespaceEphemeralData`, with one field more, which Pulsar passes over."""

    http_url: str | None = None
    http_url_tls: str | None = None
    turnout_broker: str = ""


def _decode(path: str, record: Record) -> Versioned[Holder]:
    if record.version == ABSENT:
        holder = Holder(Holding.FREE)
    elif (owner := json_records.decode(record.value, _Owner, path)).turnout_broker:
        holder = Holder(Holding.CLAIMED, owner.turnout_broker)
    else:
        holder = Holder(Holding.PULSAR, (owner.http_url or owner.http_url_tls or "").partition("://")[2])
    return Versioned(holder, Check(path, record.version))


class ModularOwnership(PulsarOwnership):
    """The counterpart of Pulsar's `OwnershipCache`.

    A claim ends with the lease of the broker that it names. It passes between Turnout's brokers in one commit, so
    Pulsar never finds the bundle free. Pulsar's nodes have version 0, and a claim has version 1. So neither product's
    conditional delete can hit a node that the other has made since.
    """

    def __init__(self, store: MetadataStore, membership: Membership) -> None:
        super().__init__()
        self._store = store
        self._membership = membership
        self._holders = RecordCache(store, _decode)
        self._holders.listeners.append(lambda path: self.on_change(Bundle.parse(path.removeprefix(f"{_ROOT}/"))))

    async def holder(self, bundle: Bundle, *, fresh: bool = False) -> Holder:
        cached = await self._holders.get(_path(bundle))
        if fresh and (found := await self._read(bundle)) != cached:
            self._holders.forget(found.path)
            return found.value
        return cached.value

    async def claim(self, bundle: Bundle) -> bool:
        holder, found = await self._holders.get(path := _path(bundle))
        if holder == Holder(Holding.CLAIMED, self._membership.ref.id):
            return True
        if holder.holding is Holding.PULSAR:
            return False
        own = {"disabled": False, "turnoutBroker": self._membership.ref.id}
        value = json_records.encode(urls_of(self._membership.me, "nativeUrl", "httpUrl") | own)
        former: list[Operation] = [Delete(path, found.expect)] if holder.is_turnout else []
        try:
            await self._store.commit(*former, Put(path, value, ABSENT, leased=True), Put(path, value, 0))
        except VersionConflict:
            self._holders.forget(path)
            return False
        return True

    async def release(self, bundle: Bundle) -> None:
        async def attempt() -> None:
            if (found := await self._read(bundle)).value.is_turnout:
                await self._store.commit(Delete(found.path, found.version))

        await retry_on_conflict(attempt)

    async def run(self) -> None:
        """The cache's watches follow the nodes."""
        await asyncio.Future()

    async def prepare(self) -> None:
        """A claim is one commit."""

    async def catch_up(self) -> None:
        """A fresh holder is read from ZooKeeper."""

    async def forget(self, bundles: list[Bundle]) -> None:
        with suppress(VersionConflict):
            await for_each(bundles, self.release)

    async def _read(self, bundle: Bundle) -> Versioned[Holder]:
        return _decode(path := _path(bundle), await self._store.get(path))


def _path(bundle: Bundle) -> str:
    return f"{_ROOT}/{bundle}"
