"""The power goes before each sync and after each promise. Whatever was promised must be there."""

import asyncio
import os

import pytest

from tests.storage.files.power import Power
from tests.storage.ledger_steps import append, in_groups, numbered, read_all, start
from tests.support.waiting import until
from turnout.storage.files import journal
from turnout.storage.files.store import FileStorage


@pytest.mark.slow
@pytest.mark.parametrize("keep_some", [False, True], ids=["unsynced bytes are lost", "unsynced bytes are torn"])
async def test_no_power_cut_loses_a_confirmed_entry(backend, storage, other, quorum, tmp_path, monkeypatch, keep_some):
    promised, cuts = {}, []

    def cut():
        cuts.append((tmp_path / f"cut-{len(cuts)}", dict(promised)))
        power.cut(cuts[-1][0], keep_some)

    def promise(ledger_id, count):
        with power.lock:
            promised[ledger_id] = count
            cut()

    async def write(count):
        ledger_id, writer = await start(storage, quorum)
        promise(ledger_id, 0)
        for n in range(count):
            await append(writer, numbered(1, 700, n))
            promise(ledger_id, n + 1)
        return ledger_id, writer

    monkeypatch.setattr(journal, "SEGMENT_BYTES", 4000)
    monkeypatch.setattr(journal, "_COPY_BYTES", 1500)
    power = Power(backend.folder, monkeypatch, before_sync=cut)
    (sealed, writer), (recovered, _), _ = await asyncio.gather(write(5), write(5), write(5))
    await append(writer, numbered(1, 700, 5))
    promise(sealed, (await writer.seal()).entries)
    promise(recovered, (await other.recover(recovered)).entries)
    await other.create_copy(1000, {}, quorum)
    promise(1000, (await other.write_copy(1000, in_groups(numbered(3, 700), 2))).entries)
    await write(1)
    await storage.close()
    cut()
    monkeypatch.undo()

    assert sorted(promised.values()) == [1, 3, 5, 5, 6]
    for folder, counts in cuts:
        survivor = await FileStorage.open(folder, may_create=False)
        try:
            for ledger_id, count in counts.items():
                assert await read_all(survivor, ledger_id) in (numbered(count, 700), numbered(count + 1, 700)), folder
        finally:
            await survivor.close()


async def test_a_power_cut_after_a_dead_journal_is_swept_loses_nothing(backend, storage, quorum, tmp_path, monkeypatch):
    power = Power(backend.folder, monkeypatch, before_sync=lambda: None)
    ledger_id, _ = await start(storage, quorum, numbered(3))
    storage._journal._abandon(OSError(0, "as if killed"))
    await storage.close()
    assert os.listdir(backend.folder / "journals")
    await backend.open()
    await until(lambda: not os.listdir(backend.folder / "journals"))
    power.cut(tmp_path / "cut", keep_some=False)
    monkeypatch.undo()
    backend.folder = tmp_path / "cut"
    assert await read_all(await backend.open(), ledger_id) == numbered(3)
