"""Tells a data folder from a copy of it, and which storage clusters belong to each.

The data folder is the one that holds the SQLite metadata store. A copy lists the same ledgers as its original, which
may still run. So storage inside the folder follows the copy, and all other storage is withheld from it until an
operator hands it over. Everything here that looks at files blocks.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from turnout.errors import BadRequest, BadSettings, StorageError
from turnout.metadata.sqlite import leases as sqlite_leases
from turnout.model import json_records
from turnout.net.urls import local_path


class DatabaseLocation(msgspec.Struct, frozen=True):
    """Where the metadata store's file is."""

    folder: str
    """As the settings spell it."""
    database: str
    """With every symbolic link resolved."""
    device: int
    inode: int

    @classmethod
    def of(cls, database: Path) -> Self:
        try:
            found = database.stat()
        except OSError as error:
            raise BadSettings(f"cannot look at {database}: {error.strerror}") from None
        return cls(os.path.abspath(database.parent), os.path.realpath(database), found.st_dev, found.st_ino)

    @property
    def real_folder(self) -> Path:
        return Path(self.database).parent

    def is_same_file(self, other: "DatabaseLocation") -> bool:
        """A device's number may change at a reboot. But a snapshot has its original's inodes, on another device."""
        return self.inode == other.inode and (self.database == other.database or self.device == other.device)

    def contains(self, storage: Path) -> bool:
        """False if a symbolic link leads from it, or from one of its parts, to outside the data folder."""
        try:
            parts = [storage, *storage.iterdir()]
        except OSError:
            return False
        return all(_real(part).is_relative_to(self.real_folder) for part in parts)

    def links_out(self, storage: Path) -> bool:
        is_named_inside = storage.is_relative_to(self.folder) or storage.is_relative_to(self.real_folder)
        return is_named_inside and not self.contains(storage)


class DataFolder(json_records.TurnoutRecord, frozen=True):
    """The stored record of where this data folder is, and of what it may not use because it is a copy."""

    place: DatabaseLocation | None = None
    """Where a broker last started. None where the metadata store is not a file, or no broker has recorded it yet."""
    original: str = ""
    """The metadata store of which this one is a copy, if that is known."""
    earlier_originals: tuple[str, ...] = ()
    """If that was a copy too, those from which it had not yet taken all storage over."""
    withheld: tuple[str, ...] = ()
    """The identities of the storage clusters that are still the original's."""
    held_migrations: tuple[str, ...] = ()
    """The migrations that the original had recorded, and may be driving."""

    def refusal(self, name: str, uri: str, identity: str) -> str | None:
        if identity not in self.withheld:
            return None
        return (
            f"storage cluster {name!r} at {uri} is withheld: {self.origin}, which may still use that storage. Once "
            f"the original has stopped for good, run `turnout admin bookie-clusters hand-over --name {name}`. Or copy "
            "that storage too, and name the copy with --uri"
        )

    def running_original(self) -> str | None:
        """Sees only the brokers of this machine, and only at the path that each original had."""
        return next(filter(self._is_running, (self.original, *self.earlier_originals)), None)

    def _is_running(self, original: str) -> bool:
        if not (original and self.place) or _real(Path(original)) == Path(self.place.database):
            return False
        try:
            leases = Path(f"{original}-leases")
            return any(name.isalnum() and not sqlite_leases.has_expired(leases, name) for name in os.listdir(leases))
        except OSError:
            return False

    @property
    def origin(self) -> str:
        is_elsewhere = self.original and self.place and self.original != self.place.database
        return f"this data folder is a copy of {Path(self.original).parent if is_elsewhere else 'another'}"


class StorageWithheld(StorageError):
    """Nothing was asked of the storage cluster."""


class Relocation(NamedTuple):
    """What has become of a data folder since a broker last started on it. Storage clusters go by their identities."""

    is_copy: bool
    original: str
    folders: dict[str, Path]
    """Where storage clusters are now."""
    own: frozenset[str]
    """The storage clusters that were copied with the data folder."""


class PossibleDuplicate(NamedTuple):
    """A folder inside the data folder that may be a copy of a storage cluster."""

    folder: Path
    original: Path
    """Where the original's metadata store would then be."""
    original_exists: bool


def folder_of(uri: str) -> Path | None:
    try:
        return Path(os.path.abspath(local_path(uri, "file", "file:///abs/dir")))
    except BadRequest:
        return None


def is_same_folder(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False


def are_separate_folders(one: Path, other: Path) -> bool:
    return os.path.isdir(one) and os.path.isdir(other) and not is_same_folder(one, other)


def relocation(before: DatabaseLocation, now: DatabaseLocation, storages: Mapping[str, Path]) -> Relocation:
    folders = {}
    for identity, storage in storages.items():
        named, real = Path(before.folder), before.real_folder
        for path, root in ((storage, named), (storage, real), (_real(storage), real)):
            if path.is_relative_to(root) and os.path.isdir(found := now.real_folder / path.relative_to(root)):
                folders[identity] = found
                break
    is_in_same_folder = before.real_folder == now.real_folder
    is_beside_original = is_in_same_folder and before.database != now.database and os.path.exists(before.database)
    own = frozenset(identity for identity, found in folders.items() if now.contains(found) and not is_beside_original)
    return Relocation(not before.is_same_file(now), before.database, folders, own)


def possible_duplicates(now: DatabaseLocation, storage: Path) -> list[PossibleDuplicate]:
    """For a data folder that has not recorded where it was: any folder above the storage may have been that place."""
    found = []
    for root in reversed(storage.parents):
        folder, original = now.real_folder / storage.relative_to(root), root / Path(now.database).name
        exists = os.path.exists(original) and _real(original) != Path(now.database)
        # Beside no metadata store, storage that is still there is in use, and the folder in here is a backup of it.
        if (exists or not os.path.exists(storage)) and os.path.isdir(folder):
            found.append(PossibleDuplicate(folder, original, exists))
    return found


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
