"""Group commit, checkpoints, and a disk that fails or fills."""

import asyncio
import errno
import os
import shutil
import threading
from contextlib import suppress

import pytest

from tests.storage.ledger_steps import append, in_groups, numbered, read_all, send, start
from tests.support.child_processes import full_disk
from tests.support.waiting import until
from turnout.errors import StorageError
from turnout.runtime import disk
from turnout.storage.files import journal, ledger_file, ledger_format, store
from turnout.storage.ledger_storage import Fenced


@pytest.fixture
def syncs(monkeypatch):
    """Grows by one with each sync of a file or folder, SQLite's aside."""
    calls = []
    for module, name in ((disk, "sync"), (os, "fsync")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda file, real=real: (calls.append(file), real(file)))
    return calls


def fail_once(monkeypatch, name, number, in_journal):
    """Makes the next call of `disk.<name>` on a journal segment, or on a ledger's file, fail."""
    real = getattr(disk, name)

    def failing(*arguments):
        if (threading.current_thread().name == "journal") != in_journal:
            return real(*arguments)
        monkeypatch.setattr(disk, name, real)
        if name == "write_at":
            file, parts, offset = arguments
            data = b"".join(parts)
            real(file, [data[: len(data) // 3]], offset)
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(disk, name, failing)


def stored_bytes(folder):
    total = 0
    for top in ("ledgers", "journals"):
        for parent, _, names in os.walk(folder / top):
            for name in names:
                with suppress(FileNotFoundError):
                    total += os.stat(f"{parent}/{name}").st_size
    return total


async def test_a_thousand_busy_ledgers_cost_one_sync_a_batch(storage, quorum, syncs, monkeypatch):
    monkeypatch.setattr(journal, "_SEGMENT_AGE_S", 3600)
    monkeypatch.setattr(journal, "_IDLE_S", 0)
    ledgers = await asyncio.gather(*(start(storage, quorum) for _ in range(1000)))
    assert len(syncs) < 100
    syncs.clear()
    for n in range(5):
        assert not any(await asyncio.gather(*[send(writer, numbered(1, 100, n)) for _, writer in ledgers]))
        storage._journal.tick()  # Even a pause between batches must not sync a thousand files.
    assert len(syncs) == 5
    assert await storage.read(ledgers[-1][0], 0, 4, 1000) == numbered(5, 100)


async def test_no_receipt_comes_before_the_sync_has_returned(storage, quorum, monkeypatch):
    _, writer = await start(storage, quorum)
    syncing, may_return, real = threading.Event(), threading.Event(), disk.sync
    monkeypatch.setattr(disk, "sync", lambda file: (syncing.set(), may_return.wait(30), real(file)))
    outcomes = [send(writer, [b"one"]), send(writer, [])]
    await until(syncing.is_set)
    await storage.next_id()
    assert not any(outcome.done() for outcome in outcomes)
    may_return.set()
    assert await asyncio.gather(*outcomes) == [None, None]


async def test_a_failing_confirmation_holds_up_no_other(storage, quorum, caplog):
    _, writer = await start(storage, quorum)
    writer.append([b"one"], lambda _: 1 / 0)
    assert await send(writer, [b"two"]) is None
    assert "ZeroDivisionError" in caplog.text


async def test_an_open_ledger_is_read_across_checkpoints(backend, storage, quorum, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 200_000)
    monkeypatch.setattr(journal, "_COPY_BYTES", 70_000)
    entries = numbered(120, 9000)
    ledger_id, writer = await start(storage, quorum)
    for n in range(0, 120, 3):
        await append(writer, entries[n : n + 3])
        assert [entry async for group in storage.scan(ledger_id, n + 3, 100_000) for entry in group] == entries[: n + 3]
    await until(lambda: len(list(backend.folder.glob("journals/*/0*"))) == 1)


async def test_appends_wait_while_a_checkpoint_is_too_far_behind(storage, quorum, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 1000)
    monkeypatch.setattr(journal, "_STALL_BYTES", 1000)
    may_copy, real = threading.Event(), ledger_file.write
    monkeypatch.setattr(ledger_file, "write", lambda *arguments: (may_copy.wait(30), real(*arguments)))
    entries = numbered(3, 1000)
    ledger_id, writer = await start(storage, quorum, entries[:1], entries[1:2])
    held = send(writer, entries[2:])
    for _ in range(10):
        await storage.allocate_id()
    assert not held.done()
    may_copy.set()
    assert await held is None
    assert await read_all(storage, ledger_id) == entries


@pytest.mark.parametrize("deleter", ["the writing client", "another client"])
async def test_space_comes_back_when_ledgers_are_deleted(backend, quorum, monkeypatch, deleter):
    monkeypatch.setattr(store, "_TICK_S", 0.01)
    monkeypatch.setattr(journal, "_SEGMENT_AGE_S", 0.2)
    storage = await backend.open()
    ledgers = [await start(storage, quorum, numbered(10, 100_000)) for _ in range(4)]
    for _, writer in ledgers[:2]:
        await writer.seal()
    kept, _ = await start(storage, quorum, [b"kept"])
    assert stored_bytes(backend.folder) > 4_000_000
    client = storage if deleter == "the writing client" else await backend.open()
    for ledger_id, _ in ledgers:
        await client.delete(ledger_id)
    await until(lambda: stored_bytes(backend.folder) < 1000)
    assert await read_all(client, kept) == [b"kept"]


async def test_a_pause_gives_a_large_journal_back_without_waiting_for_its_age(backend, storage, quorum, monkeypatch):
    monkeypatch.setattr(journal, "_SEGMENT_AGE_S", 3600)
    monkeypatch.setattr(journal, "_IDLE_S", 0)
    await start(storage, quorum, numbered(10, 100_000))
    storage._journal.tick()
    await until(lambda: not list(backend.folder.glob("journals/*/000000000001")))
    assert stored_bytes(backend.folder) < 1_001_000


@pytest.mark.parametrize(("name", "number"), [("sync", errno.EIO), ("write_at", errno.ENOSPC)])
async def test_a_failed_batch_gives_no_receipt_and_abandons_the_journal(
    backend, storage, quorum, monkeypatch, name, number
):
    ledger_id, writer = await start(storage, quorum, numbered(2))
    bystander_id, bystander = await start(storage, quorum, [b"before"])
    (failed,) = os.listdir(backend.folder / "journals")
    fail_once(monkeypatch, name, number, in_journal=True)
    error = await send(writer, numbered(1, first=2))
    assert str(error) == f"cannot write to {backend.folder}: {os.strerror(number)}"
    assert await send(writer, [b"later"]) is await send(bystander, [b"later"]) is error

    fresh, _ = await start(storage, quorum, [b"fresh"])
    assert await read_all(storage, fresh) == [b"fresh"]
    assert (await bystander.seal()).entries == 1
    assert await read_all(storage, bystander_id) == [b"before"]
    assert await read_all(storage, ledger_id) in (numbered(2), numbered(3))
    assert failed not in os.listdir(backend.folder / "journals")


@pytest.mark.parametrize("during", ["a checkpoint", "a seal", "a close"])
async def test_after_a_failed_sync_a_ledgers_file_is_rebuilt_from_the_journal(
    backend, storage, quorum, monkeypatch, during
):
    ledger_id, writer = await start(storage, quorum, numbered(3))
    fail_once(monkeypatch, "sync", errno.EIO, in_journal=False)
    if during == "a checkpoint":
        monkeypatch.setattr(journal, "_SEGMENT_AGE_S", 0)
        storage._journal.tick()
        await until(lambda: storage._journal.error)
    elif during == "a seal":
        with pytest.raises(StorageError, match="Input/output error"):
            await writer.seal()
    await storage.close()
    (backend.folder / "ledgers" / str(ledger_id)).write_bytes(b"")  # The system has dropped the pages that failed.
    assert await read_all(await backend.open(), ledger_id) == numbered(3)


async def test_a_full_disk_gives_no_receipt_serves_reads_and_recovers_with_space(storage, quorum):
    entries = numbered(10, 1000)
    ledger_id, writer = await start(storage, quorum, entries)
    await storage.create_copy(1000, {}, quorum)
    with full_disk():
        assert isinstance(await send(writer, [b"refused"]), StorageError)
        for attempt in (
            writer.seal,
            storage.allocate_id,
            lambda: storage.create(2000, {}, quorum),
            lambda: storage.recover(ledger_id),
            lambda: storage.write_copy(1000, in_groups(entries, 3)),
        ):
            with pytest.raises(StorageError, match="cannot"):
                await attempt()
        assert await storage.read(ledger_id, 0, 9, 2**20) == entries

    fresh, _ = await start(storage, quorum, [b"fresh"])
    await storage.write_copy(1000, in_groups(entries, 3))
    assert await read_all(storage, fresh) == [b"fresh"]
    assert await read_all(storage, ledger_id) == await read_all(storage, 1000) == entries


async def test_a_journal_deleted_under_its_writer_gives_no_receipt(backend, storage, quorum):
    _, writer = await start(storage, quorum, [b"one"])
    shutil.rmtree(backend.folder / "journals")
    assert isinstance(await send(writer, [b"two"]), StorageError)


async def test_a_recoverer_that_meets_a_rivals_half_written_block_sees_no_damage(
    backend, storage, other, quorum, monkeypatch
):
    ledger_id, writer = await start(storage, quorum, numbered(1))
    loop, real = asyncio.get_running_loop(), ledger_file.measure

    def measure_behind_a_rival(path, token):
        monkeypatch.setattr(ledger_file, "measure", real)
        assert isinstance(asyncio.run_coroutine_threadsafe(late_append(), loop).result(), Fenced)
        with path.open("ab") as file:
            file.write(ledger_format.encode(token, 1, numbered(1, first=1))[:40])
        return real(path, token)

    async def late_append():
        return await send(writer, numbered(1, first=1))

    monkeypatch.setattr(ledger_file, "measure", measure_behind_a_rival)
    assert await read_all(other, ledger_id) == numbered(2)
