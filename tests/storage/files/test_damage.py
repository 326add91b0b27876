"""Torn tails are repaired. Anything else that is wrong on disk is reported, and never served."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.storage.files.power import copy_catalog
from tests.storage.ledger_steps import append, numbered, read_all, start
from tests.support.child_processes import flip
from tests.support.waiting import until
from turnout.errors import NewerFormat, StorageError
from turnout.metadata.sqlite.store import SqliteMetadataStore
from turnout.storage.files import journal
from turnout.storage.ledger_storage import Damaged

ENTRIES = numbered(4)


@pytest.fixture(autouse=True)
def _no_checkpoints(monkeypatch):
    monkeypatch.setattr(journal, "_SEGMENT_AGE_S", 3600)


def crash(backend):
    """Points the backend at a copy of its folder as `kill -9` would leave it. Returns the journal's one segment."""
    source, backend.folder = backend.folder, backend.folder.with_name("crashed")
    shutil.copytree(source, backend.folder, ignore=shutil.ignore_patterns("catalog.db*"))
    copy_catalog(source, backend.folder)
    return segment_of(backend)


def segment_of(backend):
    (segment,) = backend.folder.glob("journals/*/0*")
    return segment


def one_by_one(entries):
    return [[entry] for entry in entries]


@pytest.mark.slow
async def test_a_tail_torn_at_any_byte_is_repaired_on_start(backend, storage, quorum, tmp_path):
    ledger_id, writer = await start(storage, quorum, ENTRIES[:3])
    synced = segment_of(backend).stat().st_size
    await append(writer, ENTRIES[3:])
    segment = crash(backend)
    crashed, data = backend.folder, segment.read_bytes()
    block_end = data.index(ENTRIES[3]) + len(ENTRIES[3])
    for cut in range(synced, len(data)):
        segment.write_bytes(data[:cut])
        backend.folder = shutil.copytree(crashed, tmp_path / str(cut))
        restarted = await backend.open()
        await until(lambda: not os.listdir(backend.folder / "journals"))
        assert await read_all(restarted, ledger_id) == ENTRIES[: 4 if cut >= block_end else 3]
        await restarted.close()


async def test_damage_at_any_byte_of_a_sealed_ledger_costs_one_block_and_is_reported(backend, storage, quorum):
    ledger_id, writer = await start(storage, quorum, *one_by_one(ENTRIES[:3]))
    await writer.seal()
    path = backend.folder / "ledgers" / str(ledger_id)
    size = path.stat().st_size
    for at in range(size):
        hit = at * 3 // size
        flip(path, at)
        with pytest.raises(Damaged, match=f"entry {hit} in {path} is damaged"):
            await storage.read(ledger_id, hit, 2, 1000)
        if hit > 0:
            assert await storage.read(ledger_id, 0, 2, 1000) == ENTRIES[:hit]
        if hit < 2:
            assert await storage.read(ledger_id, hit + 1, 2, 1000) == ENTRIES[hit + 1 : 3]
        flip(path, at)


@pytest.mark.parametrize("harm", ["cut short", "removed", "swapped for another ledger's"])
async def test_a_sealed_ledger_whose_file_is_not_all_there_is_reported(backend, storage, quorum, harm):
    paths = []
    for _ in range(2):
        ledger_id, writer = await start(storage, quorum, *one_by_one(ENTRIES))
        await writer.seal()
        paths.append(backend.folder / "ledgers" / str(ledger_id))
    if harm == "cut short":
        os.truncate(paths[1], paths[1].stat().st_size // 2)
    elif harm == "removed":
        paths[1].unlink()
    else:
        paths[0].rename(paths[1])
    with pytest.raises(Damaged, match=str(paths[1])):
        await read_all(storage, ledger_id)


@pytest.mark.parametrize("offset", [0, -20], ids=["in the body", "in the header"])
async def test_damage_in_the_middle_of_a_journal_costs_one_entry_and_is_reported(backend, storage, quorum, offset):
    hit, _ = await start(storage, quorum, *one_by_one(ENTRIES))
    spared, _ = await start(storage, quorum, [b"spared"])
    segment = crash(backend)
    flip(segment, segment.read_bytes().index(ENTRIES[1]) + offset)
    restarted = await backend.open()
    assert (await restarted.recover(hit)).entries == 4
    assert await restarted.read(hit, 0, 3, 1000) == ENTRIES[:1]
    with pytest.raises(Damaged, match="entry 1 "):
        await restarted.read(hit, 1, 3, 1000)
    assert await restarted.read(hit, 2, 3, 1000) == ENTRIES[2:]
    assert await read_all(restarted, spared) == [b"spared"]


@pytest.mark.parametrize("offset", [0, -20], ids=["in the body", "in the header"])
async def test_a_ledger_whose_last_block_is_damaged_does_not_just_end_early(backend, storage, quorum, offset):
    hit, _ = await start(storage, quorum, *one_by_one(ENTRIES))
    await start(storage, quorum, [b"a later batch"])
    segment = crash(backend)
    flip(segment, segment.read_bytes().index(ENTRIES[3]) + offset)
    with pytest.raises(Damaged):
        await read_all(await backend.open(), hit)


async def test_a_sound_copy_outranks_a_damaged_journal(backend, storage, quorum, monkeypatch):
    monkeypatch.setattr(journal, "_COPY_BYTES", 1)
    ledger_id, _ = await start(storage, quorum, *one_by_one(ENTRIES))
    await until(lambda: ENTRIES[0] in (backend.folder / "ledgers" / str(ledger_id)).read_bytes())
    segment = crash(backend)
    flip(segment, segment.read_bytes().index(ENTRIES[0]))
    assert await read_all(await backend.open(), ledger_id) == ENTRIES


async def test_a_batch_lost_without_trace_stops_recovery_until_an_operator_accepts_it(backend, storage, quorum):
    unsure, writer = await start(storage, quorum, ENTRIES[:1])
    begins = segment_of(backend).stat().st_size
    await append(writer, ENTRIES[1:])
    ends = segment_of(backend).stat().st_size
    later, _ = await start(storage, quorum, [b"later"])
    segment = crash(backend)
    data = segment.read_bytes()
    segment.write_bytes(data[:begins].ljust(ends, b"\0") + data[ends:])

    restarted = await backend.open()
    assert await read_all(restarted, later) == [b"later"]
    for client in (restarted, await backend.open()):
        with pytest.raises(Damaged, match=f"may have held the end of ledger {unsure}"):
            await client.recover(unsure)
    segment.parent.rename(backend.folder.with_name("set-aside"))
    assert await read_all(restarted, unsure) == ENTRIES[:1]


@pytest.mark.parametrize("harm", ["missing", "empty"])
async def test_ledgers_without_their_catalog_are_not_taken_for_a_new_store(backend, storage, quorum, harm):
    await start(storage, quorum, ENTRIES)
    await storage.close()
    (backend.folder / "catalog.db").unlink()
    if harm == "empty":
        (backend.folder / "catalog.db").touch()
    with pytest.raises(Damaged, match=f"holds ledgers, but its catalog.db is {harm}"):
        await backend.open()


async def rewrite_catalog(backend, path, change):
    catalog = await SqliteMetadataStore.open(backend.folder / "catalog.db")
    await catalog.update(path, lambda record: change(record.value))
    await catalog.close()


@pytest.mark.parametrize("part", ["folder", "catalog"])
async def test_a_newer_format_gets_one_clear_line_and_its_journals_are_left_alone(backend, storage, quorum, part):
    await start(storage, quorum, ENTRIES)
    segment = crash(backend)
    if part == "folder":
        await rewrite_catalog(backend, "/store", lambda _: b'{"format": 2, "identity": {"of": "a new kind"}}')
    else:
        with closing(sqlite3.connect(backend.folder / "catalog.db")) as db:
            db.execute("PRAGMA user_version = 2")
    with pytest.raises(NewerFormat) as raised:
        await backend.open()
    what = backend.folder if part == "folder" else backend.folder / "catalog.db"
    assert (
        str(raised.value)
        == f"{what} was written by a newer Turnout (format 2; this one reads up to 1). Upgrade Turnout."
    )
    assert segment.exists()


async def test_a_catalog_record_cannot_name_a_journal_outside_the_folder(backend, storage, quorum, tmp_path):
    ledger_id, _ = await start(storage, quorum, ENTRIES)
    name = segment_of(backend).parent.name.encode()
    (tmp_path / "precious").mkdir()
    await rewrite_catalog(backend, f"/ledgers/{ledger_id}", lambda value: value.replace(name, b"../../precious"))
    with pytest.raises(StorageError, match="is damaged"):
        await storage.recover(ledger_id)
    assert (tmp_path / "precious").exists()
