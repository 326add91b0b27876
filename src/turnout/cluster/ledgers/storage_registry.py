"""The storage clusters that this cluster knows, and which of them takes new ledgers."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Final

import msgspec

from turnout.cluster import paths
from turnout.cluster.ledgers.data_folder_copy_rules import DataFolder, StorageWithheld
from turnout.config.settings import Settings
from turnout.errors import BadRequest, BadSettings, NotFound, StorageError
from turnout.metadata.cache import RecordCache
from turnout.metadata.store import (
    ABSENT,
    Check,
    MetadataStore,
    Operation,
    Put,
    Record,
    VersionConflict,
    Versioned,
    retry_on_conflict,
)
from turnout.model import json_records
from turnout.model.archives import ArchiveKind
from turnout.protocol.names import check_name
from turnout.runtime import clock
from turnout.storage.backends import configured_uri
from turnout.storage.ledger_storage import OpenStorage
from turnout.storage.router import Location, StorageRouter

RACKS: Final = "/bookies"

RESERVED_NAMES: Final = frozenset(
    {"switch", "evacuate", "rollback", "retry", "cancel", "skip", "cleanup", "cleanup-targets", "status", "precheck"}
)
"""These are routes, beside which a cluster of that name could not be reached."""


class StorageCluster(json_records.TurnoutRecord, frozen=True):
    """Registered bookies, a folder or an archive. The identity is the storage's own, and stays if its URI changes."""

    name: str
    metadata_service_uri: str
    identity: str
    deprecated: bool = False
    registered_at_ms: int = 0
    """0 for the first one, and where the first release has written the record."""

    @property
    def kind(self) -> ArchiveKind | None:
        """None unless it is on object storage."""
        return ArchiveKind.of(self.identity)


class ActiveStorage(json_records.TurnoutRecord, frozen=True):
    """The one record that says where new ledgers go. A switch commits by changing it."""

    active: str
    epoch: int
    """Rises by one with each switch."""
    first: str
    """Where a ledger is whose record names no cluster. Never changes."""
    abandoned: frozenset[str] = msgspec.field(default=frozenset(), name="left")
    """Clusters that a forced switch has given up. No broker waits for one, until it is made active again."""


def _decode(path: str, record: Record) -> StorageCluster | None:
    return None if record.version == ABSENT else json_records.decode(record.value, StorageCluster, path)


def _decode_folder(path: str, record: Record) -> DataFolder:
    return DataFolder() if record.version == ABSENT else json_records.decode(record.value, DataFolder, path)


def cluster_path(name: str) -> str:
    return f"{paths.STORAGE_CLUSTERS}/{check_name('storage cluster', name)}"


async def active_uri(store: MetadataStore) -> str | None:
    """Of the cluster that takes new ledgers. None before the first start."""
    if (record := await store.get(paths.ACTIVE_STORAGE)).version == ABSENT:
        return None
    path = cluster_path(json_records.decode(record.value, ActiveStorage, paths.ACTIVE_STORAGE).active)
    cluster = _decode(path, await store.get(path))
    return cluster.metadata_service_uri if cluster else None


class StorageRegistry:
    """The records of the storage clusters, and through `router` this broker's connections to them.

    Exactly one cluster is active, and no two names have the same identity. The active cluster is never read from a
    cache. Reading it also tells the router which clusters are abandoned.
    """

    def __init__(self, store: MetadataStore, open_storage: OpenStorage) -> None:
        self._open_storage = open_storage
        self._store = store
        self._clusters = RecordCache(store, _decode)
        self._folder = RecordCache(store, _decode_folder)
        self.router = StorageRouter(open_storage, self.locate, self._racks)
        self.first = ""
        self.last_seen_active = ""
        """For a check that must not wait for the metadata store. No decision may rest on it."""
        self._seen_epoch = -1
        self._seen_folder = DataFolder()
        self._timeout_s = 0.0

    async def bootstrap(self, settings: Settings) -> None:
        """On a new store, registers the storage in the settings. On any other, the registry outranks them."""
        uri, self._timeout_s = configured_uri(settings), settings.abandoned_storage_timeout_ms / 1000
        if (await self._store.get(paths.ACTIVE_STORAGE)).version == ABSENT:
            if not uri:
                raise BadSettings("bookkeeperMetadataServiceUri is not set. Name a folder: file:///abs/dir")
            first = await self._identify(settings.first_storage_name, uri)
            with suppress(VersionConflict):
                await self._store.commit(
                    Put(paths.ACTIVE_STORAGE, json_records.encode(ActiveStorage(first.name, 0, first.name)), ABSENT),
                    Put(cluster_path(first.name), json_records.encode(first), ABSENT),
                )
        self.first = (await self.epoch()).value.first

    async def epoch(self) -> Versioned[ActiveStorage]:
        """Never cached: a broker that missed a watch must still find the active cluster."""
        record = await self._store.get(paths.ACTIVE_STORAGE)
        storage = json_records.decode(record.value, ActiveStorage, paths.ACTIVE_STORAGE)
        if storage.epoch > self._seen_epoch:
            self._seen_epoch, self.last_seen_active = storage.epoch, storage.active
            self.router.abandon(storage.abandoned, self._timeout_s)
        return Versioned(storage, Check(paths.ACTIVE_STORAGE, record.version))

    async def active(self) -> str:
        """The name of the cluster that takes new ledgers."""
        return (await self.epoch()).value.active

    async def clusters(self) -> list[StorageCluster]:
        found = await asyncio.gather(*map(self._find, await self._store.children(paths.STORAGE_CLUSTERS)))
        return [cluster for cluster in found if cluster]

    async def get(self, name: str) -> StorageCluster:
        if cluster := await self._find(name):
            return cluster
        raise NotFound(
            f"no storage cluster is registered as {name!r}. `turnout admin bookie-clusters list` shows those that are"
        )

    async def locate(self, name: str) -> Location:
        """The way to a storage cluster, for this broker or for whoever acts on its behalf. Raises `StorageWithheld`."""
        folder = await self._folder.get(paths.DATA_FOLDER)
        if folder != self._seen_folder:  # A hand-over may change a URI too, and the two watches fire in any order.
            for each in await self._store.children(paths.STORAGE_CLUSTERS):
                self._clusters.forget(cluster_path(each))
            self._seen_folder = folder
        cluster = await self._clusters.get(cluster_path(name)) or await self._find(name)
        if not cluster:
            raise StorageError(
                f"no storage cluster is registered as {name!r}. `turnout admin bookie-clusters list` shows those that "
                "are"
            )
        if refusal := folder.refusal(name, cluster.metadata_service_uri, cluster.identity):
            raise StorageWithheld(refusal)
        return Location(cluster.metadata_service_uri, cluster.identity)

    async def data_folder(self) -> tuple[DataFolder, int]:
        """Never cached. With the record's version."""
        record = await self._store.get(paths.DATA_FOLDER)
        return _decode_folder(paths.DATA_FOLDER, record), record.version

    async def kind_of(self, name: str) -> ArchiveKind | None:
        """None also for a name that is not registered."""
        cluster = await self._clusters.get(cluster_path(name)) or await self._find(name)
        return cluster.kind if cluster else None

    async def find_or_check_free(self, name: str) -> StorageCluster | None:
        """Raises if no storage cluster could have the name."""
        _check_not_reserved(name)
        return await self._find(name)

    async def register(self, name: str, uri: str, deprecated: bool, identity: str | None = None) -> None:
        """With `identity`, that very storage cluster must be at the URI already."""
        if await self.find_or_check_free(name):
            raise BadRequest(f"a storage cluster is already registered as {name!r}")
        try:
            found = await self._identify(name, uri, identity)
            cluster = msgspec.structs.replace(found, deprecated=deprecated, registered_at_ms=clock.time_ms())
        except StorageError as error:
            raise BadRequest(f"cannot register {name!r}: {error}") from None

        async def attempt() -> None:
            # Every registration rewrites the parent, so that two names for one cluster cannot both get in.
            parent = await self._store.get(paths.STORAGE_CLUSTERS)
            for other in await self.clusters():
                if other.identity == cluster.identity or other.name == name:
                    raise BadRequest(f"cannot register {name!r}: it is already registered as {other.name!r}")
            added = Put(cluster_path(name), json_records.encode(cluster), ABSENT)
            await self._store.commit(Put(paths.STORAGE_CLUSTERS, b"", parent.version), added)

        await retry_on_conflict(attempt)

    async def change(self, name: str, **changes: object) -> None:
        def change(record: Record) -> bytes | None:
            cluster = _decode(name, record)
            return json_records.encode(msgspec.structs.replace(cluster, **changes)) if cluster else None

        await self._store.update(cluster_path(name), change)

    async def reinstatement(self, name: str) -> Put:
        """Part of the commit that makes a cluster active, which so fails if it has been unregistered."""
        return await self._marked(name, deprecated=False)

    async def deprecation(self, name: str) -> Put:
        return await self._marked(name, deprecated=True)

    async def arrival_on(self, names: Iterable[str]) -> list[Operation]:
        """Part of the commit that adopts ledgers on these clusters. Of that and `unregister`, the later one fails."""
        checks: list[Operation] = []
        for name in sorted(names):
            if (found := await self._store.get(path := cluster_path(name))).version == ABSENT:
                raise StorageError(f"storage cluster {name!r} has just been unregistered")
            checks.append(Check(path, found.version))
        return [*checks, Put(paths.STORAGE_ARRIVALS, b"")] if checks else []

    async def no_arrival(self) -> Check:
        """Holds until a carried or restored topic is next adopted, or an offload lists a copy."""
        return Check(paths.STORAGE_ARRIVALS, (await self._store.get(paths.STORAGE_ARRIVALS)).version)

    async def release_unregistered(self) -> None:
        for name in self.router.open_names:
            if not await self._find(name):
                await self.router.release(name)

    async def _find(self, name: str) -> StorageCluster | None:
        return _decode(name, await self._store.get(cluster_path(name)))

    async def _marked(self, name: str, *, deprecated: bool) -> Put:
        found = await self._store.get(path := cluster_path(name))
        cluster = _decode(path, found) or await self.get(name)
        return Put(path, json_records.encode(msgspec.structs.replace(cluster, deprecated=deprecated)), found.version)

    async def _racks(self) -> bytes:
        return (await self._store.get(RACKS)).value

    async def _identify(self, name: str, uri: str, identity: str | None = None) -> StorageCluster:
        _check_not_reserved(name)
        storage = await self._open_storage(uri, may_create=not identity, identity=identity)
        await storage.close()
        return StorageCluster(name, uri, storage.identity)


def _check_not_reserved(name: str) -> None:
    if check_name("storage cluster", name) in RESERVED_NAMES:
        raise BadRequest(f"{name!r} is the name of a route of the admin API. Choose another for the storage cluster")
