"""Holds a storage switch at its steps, and makes disks hang or fail. A fault lasts while its file is in the folder."""

import asyncio
import errno
import os
import time
from pathlib import Path


async def held_at(folder, name):
    if (folder / name).exists():
        (folder / f"{name}.reached").touch()
    while (folder / name).exists():
        await asyncio.sleep(0.01)


def _install_in_switch(folder):
    from turnout.cluster.ledgers.factory import LedgerFactory
    from turnout.moves.switch.coordinator import SwitchCoordinator
    from turnout.moves.switch.participant import SwitchParticipant
    from turnout.moves.switch.state import SwitchDriver

    reported, advance, repeat = SwitchCoordinator._reported, SwitchDriver.advance, SwitchParticipant._repeat

    def held_step(steps, step):
        async def take(current):
            await held_at(folder, f"in-{current.value.phase}")
            return await step(current)

        return reported(steps, take)

    async def held_advance(driver, current, to, also=()):
        await held_at(folder, f"before-{to.phase}")
        await advance(driver, current, to, also)

    async def deaf_repeat(participant, step):
        async def take():
            await held_at(folder, f"deaf-{os.getpid()}")
            await step()

        await repeat(participant, take)

    async def held_create(*arguments, create=LedgerFactory.create, **options):
        new = await create(*arguments, **options)
        await held_at(folder, "created")
        return new

    LedgerFactory.create = held_create
    SwitchCoordinator._reported, SwitchDriver.advance, SwitchParticipant._repeat = held_step, held_advance, deaf_repeat


def _install_in_disks(folder):
    from turnout.errors import MetadataError, StorageError
    from turnout.runtime import disk
    from turnout.storage.files import layout
    from turnout.storage.files.catalog import FileCatalog
    from turnout.storage.files.journal_files import JournalFiles
    from turnout.storage.files.store import FileStorage

    def has(fault, path):
        return any((folder / f"{fault}-{part}").exists() for part in Path(path).parts[-4:])

    def touch(path):
        while has("hang", path):
            time.sleep(0.01)
        if has("fail", path):
            raise OSError(errno.EIO, os.strerror(errno.EIO))

    def blocking(owner, name, path_of):
        work = getattr(owner, name)
        setattr(owner, name, lambda first, *rest: touch(path_of(first)) or work(first, *rest))

    def in_catalog(owner, name, error):
        work = getattr(owner, name)

        async def faulty(self, *rest):
            while has("hang", self._folder):
                await asyncio.sleep(0.01)
            if has("fail", self._folder):
                raise error(f"{self._folder}: disk I/O error")
            return await work(self, *rest)

        setattr(owner, name, faulty)

    def commit_then_fault(files, placed, commit=JournalFiles.commit):
        """The worst case: the entries are on the disk, and their writer does not learn it."""
        fenced = commit(files, placed)
        touch(files._folder)
        return fenced

    JournalFiles.commit = commit_then_fault
    blocking(disk, "opened", Path)
    blocking(layout, "prepare", Path)
    blocking(FileStorage, "_create_files", lambda storage: storage._folder)
    for name in ("add", "get", "seal", "remove"):
        in_catalog(FileCatalog, name, MetadataError)
    for name in ("allocate_id", "next_id"):
        in_catalog(FileStorage, name, StorageError)


def install(folder):
    _install_in_switch(Path(folder))
    _install_in_disks(Path(folder))
