"""Keeps the registered storage clusters right when a data folder is moved or copied.

The rules are in `data_folder_copy_rules.py`.
"""

import logging
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from turnout.cluster import paths
from turnout.cluster.ledgers import data_folder_copy_rules
from turnout.cluster.ledgers.data_folder_copy_rules import (
    DatabaseLocation,
    DataFolder,
    PossibleDuplicate,
    Relocation,
    folder_of,
    is_same_folder,
)
from turnout.cluster.ledgers.storage_registry import StorageCluster, StorageRegistry, cluster_path
from turnout.config.settings import Settings
from turnout.errors import BadRequest, Conflict, TurnoutError
from turnout.metadata.store import MetadataStore, Operation, Put, VersionConflict
from turnout.model import json_records
from turnout.net.urls import local_path, local_url
from turnout.runtime.threads import run_blocking
from turnout.storage.backends import configured_uri
from turnout.storage.ledger_storage import OpenStorage

log = logging.getLogger(__name__)


class StorageOwnership:
    """Decides at each start which storage clusters this data folder may use, and takes an operator's hand-over.

    A copy's new place, its storage's new URIs and what is withheld from it are recorded in one commit. Storage that may
    be the original's is not even opened, since opening a folder replays its journals.
    """

    def __init__(self, store: MetadataStore, registry: StorageRegistry, open_storage: OpenStorage) -> None:
        self._store = store
        self._registry = registry
        self._open_storage = open_storage

    async def establish(self, settings: Settings) -> None:
        """Before a broker uses any storage."""
        uri = configured_uri(settings)
        if settings.metadata_url.startswith("sqlite:"):
            database = local_path(settings.metadata_url, "sqlite", "sqlite:///abs/path.db")
            place = await run_blocking(DatabaseLocation.of, database)
            while not await self._record(place, uri):
                pass  # Another broker on this folder came first.
        await self._follow_settings(uri)
        folder, _ = await self._registry.data_folder()
        for cluster in await self._registry.clusters() if folder.withheld else ():
            if refusal := folder.refusal(cluster.name, cluster.metadata_service_uri, cluster.identity):
                log.warning("%s", refusal)

    async def hand_over(self, name: str, uri: str | None) -> None:
        """The operator's word that the original has stopped for good, or with a `uri`, that the storage is there."""
        cluster, (folder, version) = await self._registry.get(name), await self._registry.data_folder()
        refused, present = f"cannot hand over {name!r}", cluster.metadata_service_uri
        uri = uri or present
        is_separate_copy = await is_other_folder(uri, present)
        if uri != present:
            if cluster.identity not in folder.withheld and await self._identity_at(present, cluster.identity):
                raise Conflict(f"{refused}: it is in use at {present}. To move its ledgers, switch storage")
            if (path := folder_of(uri)) and not await run_blocking(path.is_dir):
                raise BadRequest(f"{refused}: there is no folder at {path}")
        if not is_separate_copy and (cluster.identity in folder.withheld or folder.held_migrations):
            if original := await run_blocking(folder.running_original):
                raise Conflict(f"{refused}: a broker is running on the original, {original}. Stop it for good")
            folder = replace(folder, held_migrations=())
        if uri != present:
            try:
                await (await self._open_storage(uri, identity=cluster.identity)).close()
            except TurnoutError as error:
                raise BadRequest(f"{refused}: {error}") from None
        try:
            await self._take(cluster, uri, folder, version)
        except VersionConflict:
            raise Conflict(
                f"{refused}: another request came first. See `turnout admin bookie-clusters list`, and try again"
            ) from None
        log.warning("an operator has handed over storage cluster %r at %s", name, uri)

    async def _record(self, place: DatabaseLocation, configured: str) -> bool:
        folder, version = await self._registry.data_folder()
        if folder.place == place:
            return True
        clusters = await self._registry.clusters()
        storages = {each.identity: path for each in clusters if (path := folder_of(each.metadata_service_uri))}
        if folder.place:
            found = await run_blocking(data_folder_copy_rules.relocation, folder.place, place, storages)
        else:
            found = await self._infer(place, storages, folder_of(configured))
        folder = replace(folder, place=place)
        if found.is_copy:
            folder = replace(
                folder,
                original=found.original,
                earlier_originals=(folder.original, *folder.earlier_originals) if folder.withheld else (),
                withheld=tuple(sorted({*folder.withheld, *(each.identity for each in clusters)} - found.own)),
                held_migrations=tuple(await self._store.children(paths.MIGRATIONS)),
            )
        moved, has_live_brokers = {}, bool(await self._store.children(paths.BROKERS))
        for each in clusters:
            if (path := found.folders.get(each.identity)) and path != storages[each.identity]:
                is_respelled = await run_blocking(is_same_folder, path, storages[each.identity])
                if not (is_respelled and has_live_brokers):  # A running broker would reopen it under its writers.
                    moved[each] = local_url(path, "file")
        try:
            changes = [await self._readdress(cluster, uri) for cluster, uri in moved.items()]
            await self._store.put(paths.DATA_FOLDER, json_records.encode(folder), version, changes)
        except VersionConflict:
            return False
        for cluster, uri in moved.items():
            log.warning("storage cluster %r is now at %s", cluster.name, uri)
        return True

    async def _infer(self, place: DatabaseLocation, storages: dict[str, Path], configured: Path | None) -> Relocation:
        """For a data folder that has not recorded where it was. Only a second folder of some storage gives it away."""
        duplicates: dict[str, PossibleDuplicate] = {}
        for identity, storage in storages.items():
            for each in await run_blocking(data_folder_copy_rules.possible_duplicates, place, storage):
                is_link = await run_blocking(is_same_folder, each.folder, storage)
                if is_link or await self._identity_at(local_url(each.folder, "file")) == identity:
                    duplicates[identity] = each
                    break
        inside = {identity for identity, storage in storages.items() if await run_blocking(place.contains, storage)}
        inside -= duplicates.keys()
        if any(storages[identity] == configured for identity in inside):
            # A broker has run here, and has written to the registered folders. Their duplicates are out of date.
            originals = [str(each.original) for each in duplicates.values() if each.original_exists]
            return Relocation(bool(originals), "".join(originals[:1]), {}, frozenset(inside))
        if duplicates:
            folders = {identity: each.folder for identity, each in duplicates.items()}
            own = [identity for identity, path in folders.items() if await run_blocking(place.contains, path)]
            return Relocation(True, str(next(iter(duplicates.values())).original), folders, frozenset(own))
        if configured and not any([await run_blocking(is_same_folder, configured, each) for each in storages.values()]):
            former = storages.get(await self._identity_at(uri := local_url(configured, "file")) or "")
            if former and await is_other_folder(uri, local_url(former, "file")):
                return Relocation(True, "", {}, frozenset(inside))
        return Relocation(False, "", {}, frozenset())

    async def _follow_settings(self, uri: str) -> None:
        """A storage cluster that the settings name at a new place has been moved or copied there."""
        clusters, (folder, version) = await self._registry.clusters(), await self._registry.data_folder()
        if not uri or any(each.metadata_service_uri == uri for each in clusters):
            return
        if path := folder_of(uri):
            for known in filter(None, (folder_of(each.metadata_service_uri) for each in clusters)):
                if await run_blocking(is_same_folder, path, known):
                    return
            links_out = await run_blocking(folder.place.links_out, path) if folder.place else False
            if links_out and folder.withheld:
                return
        identity = await self._identity_at(uri)
        if not (moved := next((each for each in clusters if each.identity == identity), None)):
            active = await self._registry.active()
            log.info("bookkeeperMetadataServiceUri names no registered storage cluster; %r is active", active)
            return
        log.warning("storage cluster %r is now at %s", moved.name, uri)
        if path and moved.identity in folder.withheld:
            with suppress(VersionConflict):  # Another broker with these settings came first.
                await self._take(moved, uri, folder, version)
        else:
            await self._registry.change(moved.name, metadata_service_uri=uri)

    async def _take(self, cluster: StorageCluster, uri: str, folder: DataFolder, version: int) -> None:
        after = replace(folder, withheld=tuple(each for each in folder.withheld if each != cluster.identity))
        await self._store.put(
            paths.DATA_FOLDER, json_records.encode(after), version, [await self._readdress(cluster, uri)]
        )

    async def _readdress(self, cluster: StorageCluster, uri: str) -> Operation:
        found = await self._store.get(path := cluster_path(cluster.name))
        if not found.value or json_records.decode(found.value, StorageCluster, path).identity != cluster.identity:
            raise VersionConflict(path)
        return Put(path, json_records.merge(found.value, {"metadataServiceUri": uri}), found.version)

    async def _identity_at(self, uri: str, expected: str | None = None) -> str | None:
        try:
            storage = await self._open_storage(uri, identity=expected)
        except TurnoutError:
            return None
        await storage.close()
        return storage.identity


async def is_other_folder(uri: str, present: str) -> bool:
    """Bookies under another URI are the same bookies. A folder that is not the registered one is a copy of it."""
    path, registered = folder_of(uri), folder_of(present)
    return bool(
        path and registered and await run_blocking(data_folder_copy_rules.are_separate_folders, path, registered)
    )
