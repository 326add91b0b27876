"""Steps that storage tests share. They use only the interface."""

import asyncio


def numbered(count, size=20, first=0):
    return [(b"%d." % n).ljust(size, b"x") for n in range(first, first + count)]


def send(writer, entries):
    """Returns a future of the append's error, or of None."""
    outcome = asyncio.get_running_loop().create_future()
    writer.append(entries, outcome.set_result)
    return outcome


async def append(writer, entries):
    if error := await send(writer, entries):
        raise error


async def start(storage, quorum, *appends):
    """Returns a new ledger's id and writer, once the appends are confirmed."""
    ledger_id = await storage.allocate_id()
    writer = await storage.create(ledger_id, {}, quorum)
    for entries in appends:
        await append(writer, entries)
    return ledger_id, writer


async def read_all(storage, ledger_id):
    """Recovers the ledger first."""
    count = (await storage.recover(ledger_id)).entries
    return [entry async for group in storage.scan(ledger_id, count) for entry in group]


async def in_groups(entries, size):
    for first in range(0, len(entries), size):
        yield entries[first : first + size]
