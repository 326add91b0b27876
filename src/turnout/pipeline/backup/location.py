"""The objects at a backup location, besides the ledgers that `storage/archive/layout.py` describes.

    backups/contents/<id>     each topic's records, compressed with zstd
    backups/manifests/<id>    written last, with the SHA-256 of the contents
    backups/locks/<name>      see `lock.py`

Backups at one location share its ledgers, and nothing else.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Final, NamedTuple, Self

import cramjam

from turnout.errors import NotFound, StorageError
from turnout.model.archives import ArchiveKind, checked_url
from turnout.model.backups import BACKUP_ID, BackupContents, BackupManifest
from turnout.model.copy_job import StorageLocation
from turnout.runtime.tasks import for_each
from turnout.storage.archive import layout
from turnout.storage.archive.layout import NewerObject
from turnout.storage.archive.object_store import NoSuchObject, ObjectExists, OpenObjects
from turnout.storage.archive.store import ArchiveStorage, probe_objects
from turnout.storage.ledger_storage import Damaged

_KIND: Final = ArchiveKind.BACKUPS
_MANIFESTS: Final = f"{_KIND}/manifests"
_CONTENTS: Final = f"{_KIND}/contents"


class BackupListing(NamedTuple):
    manifests: list[BackupManifest]
    """Oldest first."""
    unreadable: dict[str, str]
    """The backups whose manifests are damaged, or from a newer release, each with the reason."""


class BackupLocation:
    """One URL's backups. A manifest is written only after all that it refers to, and deleted before any of that."""

    def __init__(self, ledgers: ArchiveStorage) -> None:
        self.ledgers = ledgers
        self.objects = ledgers.objects
        self.url = ledgers.objects.url
        self.for_spark = StorageLocation(self.url, ledgers.identity)

    @classmethod
    async def open(cls, open_objects: OpenObjects, url: str, *, writes: bool = False, may_create: bool = False) -> Self:
        """Fails at once if the bucket or the credentials are wrong for what is to be done there."""
        objects = await open_objects(checked_url(url), may_create=may_create)
        if may_create:
            await probe_objects(objects, _KIND)
        return cls(await ArchiveStorage.open(objects, _KIND, may_create=may_create, is_read_only=not writes))

    async def listing(self) -> BackupListing:
        manifests, unreadable = [], {}

        async def read(backup: str) -> None:
            try:
                manifests.append(await self.manifest(backup))
            except NotFound:  # It has just been pruned.
                pass
            except (Damaged, NewerObject) as error:
                unreadable[backup] = str(error)

        await for_each(await self._ids_in(_MANIFESTS), read)
        return BackupListing(
            sorted(manifests, key=lambda it: (it.started_at_ms, it.id)), dict(sorted(unreadable.items()))
        )

    async def manifest(self, backup: str) -> BackupManifest:
        key = f"{_MANIFESTS}/{backup}"
        try:
            manifest = layout.decode(await self.objects.get(key), BackupManifest, f"{self.url}/{key}")
        except NoSuchObject:
            raise NotFound(
                f"there is no backup {backup} at {self.url}. `turnout pipeline backups list` shows the backups there"
            ) from None
        if manifest.id != backup:
            raise Damaged(f"{self.url}/{key} is damaged: it is the manifest of backup {manifest.id[:60]}")
        return manifest

    async def contents(self, manifest: BackupManifest) -> BackupContents:
        key = f"{_CONTENTS}/{manifest.id}"
        try:
            stored = await self.objects.get(key)
        except NoSuchObject as error:
            raise Damaged(str(error)) from None
        if hashlib.sha256(stored).hexdigest() != manifest.contents_sha256:
            raise Damaged(f"{self.url}/{key} is damaged: it does not match the checksum in its manifest")
        return layout.decode(memoryview(cramjam.zstd.decompress(stored)), BackupContents, f"{self.url}/{key}")

    async def write_contents(self, backup: str, contents: BackupContents) -> str:
        """Returns the checksum for the manifest."""
        data = bytes(cramjam.zstd.compress(layout.encode(contents)))
        await self._create(f"{_CONTENTS}/{backup}", data)
        return hashlib.sha256(data).hexdigest()

    async def write_manifest(self, manifest: BackupManifest) -> None:
        await self._create(f"{_MANIFESTS}/{manifest.id}", layout.encode(manifest))

    async def delete_manifests(self, backups: Sequence[str]) -> None:
        await self.objects.delete([f"{_MANIFESTS}/{backup}" for backup in backups])

    async def delete_leftovers(self, kept: Sequence[str]) -> None:
        """All contents but those of these backups, and what a write that was cut short has left beside them."""
        wanted = {f"{folder}/{backup}" for folder in (_MANIFESTS, _CONTENTS) for backup in kept}
        for folder in (_MANIFESTS, _CONTENTS):
            ours = [key for key in await self.objects.sizes(folder) if BACKUP_ID.match(key.removeprefix(f"{folder}/"))]
            await self.objects.delete(sorted(set(ours) - wanted))

    async def _ids_in(self, folder: str) -> list[str]:
        names = (key.removeprefix(f"{folder}/") for key in await self.objects.sizes(folder))
        return sorted(filter(BACKUP_ID.fullmatch, names))

    async def _create(self, key: str, data: bytes) -> None:
        with suppress(ObjectExists):  # The first try of this very request may have created it.
            await self.objects.put(key, data, only_if_absent=True)
        if await self.objects.get(key) != data:
            raise StorageError(f"{self.url}/{key} reads back differently from what was written")
