"""Several real processes in one folder."""

import os
from contextlib import AsyncExitStack

import pytest

from tests.storage.files.children import ENTRY_BYTES, freeze_in_a_batch, write_ledgers
from tests.storage.ledger_steps import numbered, read_all
from tests.support.child_processes import child
from tests.support.waiting import until


def last_counts(lines):
    return {int(ledger_id): int(count) for ledger_id, count in map(str.split, lines)}


@pytest.mark.slow
async def test_processes_that_create_the_store_at_once_write_side_by_side(backend):
    async with AsyncExitStack() as stack:
        writers = [await stack.enter_async_context(child(write_ledgers, backend.folder, 4, 30)) for _ in range(3)]
        assert [await writer.line() for writer in writers] == ["ready"] * 3
        for writer in writers:
            writer.go()
        confirmed = last_counts([line for writer in writers for line in await writer.rest()])
    assert list(confirmed.values()) == [30] * 12
    assert os.listdir(backend.folder / "journals") == []
    storage = await backend.open()
    for ledger_id in confirmed:
        assert await read_all(storage, ledger_id) == numbered(30, ENTRY_BYTES)


@pytest.mark.parametrize("receipts", [10, 400])
async def test_every_receipt_survives_kill_9_and_the_journal_is_swept(backend, receipts):
    async with child(write_ledgers, backend.folder, 5, 10**9) as writer:
        assert await writer.line() == "ready"
        writer.go()
        lines = [await writer.line() for _ in range(receipts)]
        writer.kill()
        confirmed = last_counts(lines + await writer.rest())
    storage = await backend.open()
    for ledger_id, count in confirmed.items():
        assert await read_all(storage, ledger_id) in (numbered(count, ENTRY_BYTES), numbered(count + 1, ENTRY_BYTES))
    await until(lambda: not os.listdir(backend.folder / "journals"))


@pytest.mark.parametrize(("when", "kept"), [("before write_at", 3), ("before sync", 4), ("after sync", 4)])
async def test_a_paused_writer_that_wakes_after_recovery_gets_nothing_confirmed(backend, storage, when, kept):
    async with child(freeze_in_a_batch, backend.folder, when) as writer:
        ledger_id = int(await writer.line())
        await writer.paused()
        assert await read_all(storage, ledger_id) == numbered(kept)
        writer.resume()
        writer.go()
        assert await writer.rest() == ["Fenced", "Fenced", str(kept)]
    assert await read_all(await backend.open(), ledger_id) == numbered(kept)
