"""A model of a disk that keeps only what was synced."""

import os
import random
import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

from turnout.runtime import disk

SECTOR_BYTES = 512


def copy_catalog(folder, target):
    """Whatever SQLite has committed, it has synced."""
    with closing(sqlite3.connect(folder / "catalog.db")) as db, closing(sqlite3.connect(target / "catalog.db")) as copy:
        copy.execute("PRAGMA synchronous = OFF")
        db.backup(copy)


class Power:
    """Follows the syncs in a store's folder, and writes out what a power cut would leave of it.

    A name is kept only once its folder is synced, and lost as soon as it is removed.
    """

    def __init__(self, folder, monkeypatch, before_sync):
        self._folder = folder
        self.lock = threading.RLock()
        self._synced = {}
        self._before_sync = before_sync
        self._random = random.Random(1)
        monkeypatch.setattr(disk, "sync", self._sync_file)
        monkeypatch.setattr(disk, "sync_folder", self._sync_folder)

    def _sync_file(self, file):
        with self.lock:
            self._before_sync()
            inode = os.fstat(file).st_ino
            for path, found, data in self._files():
                if found == inode:
                    self._synced[path] = data

    def _sync_folder(self, folder):
        with self.lock:
            self._before_sync()
            self._synced[folder] = set(os.listdir(folder))

    def _files(self):
        for top in ("ledgers", "journals"):
            for folder, _, names in os.walk(self._folder / top):
                for path in (Path(folder, name) for name in names):
                    with suppress(FileNotFoundError):
                        yield path, path.stat().st_ino, path.read_bytes()

    def cut(self, target, keep_some):
        """With `keep_some`, an unsynced tail keeps a random length, and each of its sectors is kept or zeroed."""
        with self.lock:
            for name in ("ledgers", "journals"):
                (target / name).mkdir(parents=True)
            copy_catalog(self._folder, target)
            for path, _, data in self._files():
                names = [path] if path.parent.name == "ledgers" else [path, path.parent]
                if all(name.name in self._synced.get(name.parent, ()) for name in names):
                    kept = self._synced.get(path, b"")
                    end = self._random.randint(len(kept), len(data)) if keep_some else 0
                    while len(kept) < end:
                        sector = data[len(kept) : min(end, (len(kept) // SECTOR_BYTES + 1) * SECTOR_BYTES)]
                        kept += self._random.choice([sector, bytes(len(sector))])
                    copy = target / path.relative_to(self._folder)
                    copy.parent.mkdir(exist_ok=True)
                    copy.write_bytes(kept)
