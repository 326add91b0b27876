"""Proves that a storage cluster works from here, and leaves no trace in it."""

import asyncio
from typing import Final

from turnout.errors import StorageError
from turnout.runtime import randomness
from turnout.storage.ledger_storage import PROBE_IDS, Damaged, LedgerStorage, Quorum, append_and_wait

_TIMEOUT_S: Final = 20.0


async def probe(storage: LedgerStorage, quorum: Quorum) -> None:
    """Writes, seals, reads and deletes a ledger whose id no generator will ever issue."""
    ledger_id, entry = randomness.random().choice(PROBE_IDS), randomness.random().randbytes(64)
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            writer = await storage.create(ledger_id, {"application": b"turnout", "component": b"probe"}, quorum)
            try:
                await append_and_wait(writer, entry)
                await writer.seal()
                if await storage.read(ledger_id, 0, 0, 1) != [entry]:
                    raise Damaged("a probe ledger read back differently")
            finally:
                await storage.delete(ledger_id)
    except TimeoutError:
        raise StorageError(f"a probe write took more than {_TIMEOUT_S:.0f} s") from None
