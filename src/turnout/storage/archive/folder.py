"""An object store in a folder, which may be a mounted network file system."""

import asyncio
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Final, TypeVar

from obstore.store import LocalStore

from turnout.errors import StorageError
from turnout.runtime import disk, randomness
from turnout.storage.archive.cloud import CloudStore
from turnout.storage.archive.object_store import ObjectExists
from turnout.storage.ledger_storage import StorageAccessDenied

T = TypeVar("T")
_THREADS: Final = ThreadPoolExecutor(16, "turnout-archive")
"""Apart from the broker's other threads, which a mount that hangs must not use up."""


class FolderStore(CloudStore):
    """Reads and lists through obstore. It writes by itself, because that library does not sync what it writes."""

    def __init__(self, url: str, root: Path) -> None:
        super().__init__(url, LocalStore(root))
        self._root = root

    @classmethod
    async def open(cls, url: str, root: Path, *, may_create: bool) -> "FolderStore":
        def open_it() -> FolderStore:
            if may_create:
                disk.make_folder(root)
            if not root.is_dir():
                raise StorageAccessDenied(f"cannot open {url}: there is no such folder")
            return cls(url, root)

        return await _blocking(open_it, f"open {url}")

    async def put(self, key: str, data: bytes, *, only_if_absent: bool = False) -> None:
        path = self._root / key
        partial = path.with_name(f"{path.name}.{randomness.random_hex(8)}.partial")

        def write() -> None:
            self._root.stat()  # A folder that has gone is not made anew.
            disk.make_folder(path.parent)
            try:
                with disk.opened(partial, os.O_WRONLY | os.O_CREAT) as file:
                    disk.write_at(file, [data], 0)
                    disk.sync(file)
                try:
                    (os.link if only_if_absent else os.replace)(partial, path)
                except FileExistsError:
                    raise ObjectExists(f"{self.url}/{key} exists already") from None
            finally:
                partial.unlink(missing_ok=True)
                disk.sync_folder(path.parent)

        await _blocking(write, f"write {self.url}/{key}")

    async def delete(self, keys: Sequence[str]) -> None:
        def remove() -> None:
            for key in keys:
                (self._root / key).unlink(missing_ok=True)
            for folder in {(self._root / key).parent for key in keys}:
                with suppress(FileNotFoundError):
                    disk.sync_folder(folder)
                # Only a ledger's own folder goes. Others are shared with writers that may be about to use them.
                if folder.name.isdecimal():
                    with suppress(OSError):
                        folder.rmdir()

        if keys:
            await _blocking(remove, f"delete {self.url}/{keys[0]}")


async def _blocking(work: Callable[[], T], doing: str) -> T:
    try:
        return await asyncio.get_running_loop().run_in_executor(_THREADS, work)
    except OSError as error:
        kind = StorageAccessDenied if isinstance(error, PermissionError) else StorageError
        raise kind(f"cannot {doing}: {error.strerror}") from None
