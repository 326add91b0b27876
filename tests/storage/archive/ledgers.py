"""Writing and reading whole ledgers."""

import random

from turnout.storage.ledger_storage import Quorum

LABELS = {"component": b"managed-ledger", "binary": bytes(range(256))}


def entries_of(count, size_bytes):
    chance = random.Random(count)
    return [chance.randbytes(size_bytes) for _ in range(count)]


async def in_groups(entries, size=50):
    for start in range(0, len(entries), size):
        yield entries[start : start + size]


async def create(storage, ledger_id):
    await storage.create_copy(ledger_id, LABELS, Quorum(3, 2, 2))


async def write(storage, ledger_id, entries, group=50):
    await create(storage, ledger_id)
    return await storage.write_copy(ledger_id, in_groups(entries, group))


async def read_all(storage, ledger_id, count, max_bytes=2**19):
    return [entry async for some in storage.scan(ledger_id, count, max_bytes) for entry in some]
