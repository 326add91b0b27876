"""What the other processes do in the file store's tests."""

import asyncio
import os
import signal
from pathlib import Path

from tests.storage.ledger_steps import append, numbered, send, start
from turnout.runtime import disk
from turnout.storage.files import journal
from turnout.storage.files.store import FileStorage
from turnout.storage.ledger_storage import Quorum

QUORUM = Quorum(1, 1, 1)
ENTRY_BYTES = 1000


async def write_ledgers(folder, ledgers, entries):
    """Prints `ledger count` with each confirmation. Small segments keep checkpoints running throughout."""
    journal.SEGMENT_BYTES, journal._COPY_BYTES = 20_000, 3000
    print("ready")
    input()
    storage = await FileStorage.open(Path(folder), may_create=True)

    async def write():
        ledger_id, writer = await start(storage, QUORUM)
        for n in range(int(entries)):
            await append(writer, numbered(1, ENTRY_BYTES, n))
            print(f"{ledger_id} {n + 1}\n", end="")

    await asyncio.gather(*(write() for _ in range(int(ledgers))))
    await storage.close()


async def freeze_in_a_batch(folder, when):
    """Has three entries confirmed, then stops itself at one step of the fourth's batch."""
    storage = await FileStorage.open(Path(folder), may_create=True)
    ledger_id, writer = await start(storage, QUORUM, numbered(3))
    side, name = when.split()
    step = getattr(disk, name)

    def freezing(*arguments):
        setattr(disk, name, step)
        if side == "after":
            step(*arguments)
        print(ledger_id)
        os.kill(os.getpid(), signal.SIGSTOP)
        input()
        if side == "before":
            step(*arguments)

    setattr(disk, name, freezing)
    for n in (3, 4):
        print(type(await send(writer, numbered(1, first=n))).__name__)
    print((await writer.seal()).entries)
    await storage.close()
