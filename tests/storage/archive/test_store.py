import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.storage.archive.ledgers import LABELS, create, entries_of, in_groups, read_all, write
from tests.support.seeded import seeded
from turnout.errors import StorageError
from turnout.model.archives import ArchiveKind
from turnout.protocol.entries import crc32c
from turnout.runtime import clock
from turnout.storage.archive.object_store import MemoryObjectStore
from turnout.storage.archive.store import ArchiveStorage, open_archive, probe_objects
from turnout.storage.ledger_storage import Damaged, LedgerExists, NoSuchLedger, Quorum

ENTRIES = entries_of(400, 10_000)
FOLDER = "archive/ledgers/7"


def segments(objects):
    return [key for key in sorted(objects.objects) if key.startswith(FOLDER) and "-" in key]


@settings(seeded, max_examples=60)
@given(
    sizes=st.lists(st.sampled_from([0, 1, 100, 5000, 140_000, 300_000]), max_size=20),
    group=st.integers(1, 20),
    segment_bytes=st.sampled_from([2**12, 2**17, 2**23]),
    reads=st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19), st.sampled_from([1, 2**18, 2**22])), max_size=8),
)
def test_any_range_reads_back_however_the_ledger_was_grouped_and_cut(sizes, group, segment_bytes, reads):
    async def check():
        storage = await ArchiveStorage.open(MemoryObjectStore("memory://", {}), ArchiveKind.ARCHIVE, may_create=True)
        storage.segment_bytes = segment_bytes
        sealed = await write(storage, 7, entries, group)
        assert (sealed.sealed, sealed.entries, sealed.size_bytes) == (True, len(sizes), sum(sizes))
        assert sealed.metadata == LABELS
        assert await read_all(storage, 7, len(entries)) == entries
        for first, more, max_bytes in reads:
            if first < len(entries):
                found = list(await storage.read(7, first, first + more, max_bytes))
                assert 1 <= len(found) <= more + 1
                assert found == entries[first : first + len(found)]
        await storage.close()

    entries = [(b"%d " % number * size)[:size] for number, size in enumerate(sizes)]
    asyncio.run(check())


async def test_an_upload_that_was_cut_short_is_no_ledger_and_the_next_one_removes_it(archive, objects):
    async def dying():
        yield ENTRIES[:300]
        raise StorageError("the executor died")

    await create(archive, 7)
    with pytest.raises(StorageError, match="executor died"):
        await archive.write_copy(7, dying())
    left = segments(objects)
    assert len(left) == 2
    assert not (await archive.describe(7)).sealed
    with pytest.raises(NoSuchLedger, match=f"{FOLDER}/index is missing"):
        await archive.recover(7)
    await archive.write_copy(7, in_groups(ENTRIES))
    assert not set(left) & set(segments(objects))
    assert await read_all(archive, 7, 400) == ENTRIES


async def test_two_uploads_at_once_leave_one_whole_ledger(archive, objects):
    objects.before = lambda *_: asyncio.sleep(0)
    await create(archive, 7)
    await asyncio.gather(archive.write_copy(7, in_groups(ENTRIES, 7)), archive.write_copy(7, in_groups(ENTRIES, 90)))
    assert len(segments(objects)) == 4
    assert await read_all(archive, 7, 400) == ENTRIES
    with pytest.raises(LedgerExists):
        await create(archive, 7)


async def test_a_segment_that_arrives_after_the_seal_is_abandoned_unless_the_ledger_is_damaged(archive, objects):
    async def abandoned():
        return await archive.abandoned_segments(7, (await archive.stored_sizes())[7])

    await create(archive, 7)
    await archive.write_copy(7, in_groups(ENTRIES))
    own = segments(objects)
    assert await abandoned() == {}
    objects.objects[late := f"{FOLDER}/0123456789abcdef-0"] = b"late"
    assert await abandoned() == {late: 4}
    del objects.objects[own[0]]
    assert await abandoned() == {}


async def test_an_upload_that_outlives_the_deletion_of_its_ledger_leaves_nothing(archive, objects):
    async def overtaken():
        yield ENTRIES[:200]
        await archive.delete(7)
        yield ENTRIES[200:]

    await create(archive, 7)
    with pytest.raises(NoSuchLedger, match="deleted while it was being written"):
        await archive.write_copy(7, overtaken())
    assert list(objects.objects) == ["archive/identity"]


HARM = {
    "a flipped bit": lambda data: data[:100] + bytes([data[100] ^ 1]) + data[101:],
    "cut short": lambda data: data[:90],
    "emptied": lambda data: b"",
    "missing": lambda data: None,
}


@pytest.mark.parametrize("harm", HARM)
@pytest.mark.parametrize("which", ["index", "segment"])
async def test_a_damaged_object_is_named_and_none_of_it_is_served_until_it_is_put_back(archive, objects, which, harm):
    await write(archive, 7, ENTRIES)
    key = f"{FOLDER}/index" if which == "index" else segments(objects)[2]
    sound = objects.objects.pop(key)
    if (spoiled := HARM[harm](sound)) is not None:
        objects.objects[key] = spoiled
    served, reader = [], await ArchiveStorage.open(objects, ArchiveKind.ARCHIVE)

    async def read():
        async for some in reader.scan(7, 400, 2**19):
            served.extend(some)

    with pytest.raises((Damaged, NoSuchLedger), match=f"memory://vault/{key}"):
        await read()
    assert served == ENTRIES[: len(served)]
    assert len(served) < 220
    objects.objects[key] = sound
    assert await read_all(reader, 7, 400) == ENTRIES


async def test_the_objects_of_another_ledger_are_not_taken_for_this_one_s(archive, objects):
    await write(archive, 7, ENTRIES)
    await write(archive, 8, ENTRIES[::-1])
    other = next(key for key in sorted(objects.objects) if key.startswith("archive/ledgers/8/") and key.endswith("-0"))
    objects.objects[segments(objects)[0]] = objects.objects[other]
    with pytest.raises(Damaged, match="does not match its checksum"):
        await archive.read(7, 0, 0, 1)
    objects.objects[f"{FOLDER}/index"] = objects.objects["archive/ledgers/8/index"]
    with pytest.raises(Damaged, match="it is the index of ledger 8"):
        await archive.read(7, 0, 0, 1)


async def test_a_ledger_of_a_newer_format_is_refused_and_not_called_damaged(archive, objects):
    await write(archive, 7, ENTRIES[:1])
    index = json.loads(objects.objects[f"{FOLDER}/index"].partition(b"\n")[2]) | {"format": 2}
    objects.objects[f"{FOLDER}/index"] = b"%08x\n%b" % (crc32c(data := json.dumps(index).encode()), data)
    with pytest.raises(StorageError, match="written by a newer Turnout") as refusal:
        await archive.recover(7)
    assert not isinstance(refusal.value, Damaged)


async def test_a_store_that_has_lost_everything_is_absent_and_has_neither_damage_nor_deletions(archive, objects):
    await write(archive, 7, ENTRIES)
    objects.objects.clear()
    for call in (archive.read(7, 0, 0, 1), archive.recover(7), archive.describe(7), archive.delete(7)):
        with pytest.raises(StorageError, match="is absent") as failure:
            await call
        assert not isinstance(failure.value, Damaged | NoSuchLedger)


async def test_a_backlog_is_fetched_ahead_and_about_once_and_a_single_entry_is_not(archive, objects):
    async def counting(key, span=None):
        fetched.append(len(data := await get(key, span)))
        return data

    archive.segment_bytes, entries = 2**23, entries_of(4000, 10_000)
    await write(archive, 7, entries)
    fetched, get, objects.get = [], objects.get, counting
    assert (await archive.read(7, 2000, 3999, 1))[0] == entries[2000]
    await asyncio.sleep(0)
    assert len(fetched) == 1
    assert fetched.pop() < 2**19
    assert await read_all(archive, 7, 4000) == entries
    assert len(fetched) <= 12
    assert sum(fetched) < 1.05 * 4000 * 10_000


async def test_more_readers_than_there_is_room_for_do_not_evict_each_other_s_pages(archive, objects):
    async def counting(key, span=None):
        await asyncio.sleep(0)
        fetched.append(len(data := await get(key, span)))
        return data

    for ledger_id in range(40):
        await write(archive, ledger_id, ENTRIES)
    fetched, get, objects.get = [], objects.get, counting
    assert all(each == ENTRIES for each in await asyncio.gather(*(read_all(archive, n, 400, 2**18) for n in range(40))))
    assert sum(fetched) < 1.05 * 40 * 400 * 10_000


async def test_the_ledgers_of_backups_are_only_read_unless_a_backup_opens_them(objects):
    async def open_objects(url, **_):
        return objects

    written = await ArchiveStorage.open(objects, ArchiveKind.BACKUPS, may_create=True)
    await write(written, 7, ENTRIES)
    before, storage = dict(objects.objects), await open_archive(open_objects, objects.url, written.identity)
    assert await read_all(storage, 7, 400) == ENTRIES
    for change in (storage.delete(7), create(storage, 8), storage.write_copy(7, in_groups(ENTRIES))):
        with pytest.raises(StorageError, match="never changed"):
            await change
    assert objects.objects == before
    with pytest.raises(StorageError, match="not the registered backups-other"):
        await open_archive(open_objects, objects.url, "backups-other")


async def test_an_archive_takes_no_open_ledger(archive):
    with pytest.raises(StorageError, match="holds only sealed ledgers"):
        await archive.create(7, {}, Quorum(1, 1, 1))


async def test_a_probe_removes_the_objects_of_probes_that_were_cut_short_long_ago(objects):
    old, recent = (f"archive/probes/{clock.time_ms() - age_ms:015}-00" for age_ms in (2 * 3_600_000, 60_000))
    objects.objects |= {old: b"", recent: b""}
    await probe_objects(objects, ArchiveKind.ARCHIVE)
    assert list(objects.objects) == [recent]


async def test_a_store_without_conditional_writes_fails_the_probe(objects):
    put = objects.put
    await probe_objects(objects, ArchiveKind.ARCHIVE)
    objects.put = lambda key, data, **_: put(key, data)
    with pytest.raises(StorageError, match="needs conditional writes"):
        await probe_objects(objects, ArchiveKind.ARCHIVE)
    assert objects.objects == {}
