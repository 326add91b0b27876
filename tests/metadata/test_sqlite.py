import asyncio
import os
import sqlite3
from contextlib import AsyncExitStack, closing

import pytest

from tests.metadata import sqlite_children
from tests.metadata.sqlite_backend import SqliteBackend
from tests.support.child_processes import child, flip, full_disk
from tests.support.waiting import until
from turnout.errors import MetadataError, NewerFormat
from turnout.metadata.sqlite import tables as sqlite_tables
from turnout.metadata.sqlite.store import SqliteMetadataStore
from turnout.metadata.store import ABSENT, NOTHING, OutcomeUnknown, Put, Record


@pytest.fixture
def unopened_backend(tmp_path):
    return SqliteBackend(tmp_path)


def run_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


@pytest.mark.slow
async def test_processes_that_create_the_store_at_once_share_it_and_lose_no_update(backend):
    async with AsyncExitStack() as stack:
        children = [
            await stack.enter_async_context(child(sqlite_children.add_and_count, backend.path, 40)) for _ in range(3)
        ]
        assert [await process.line() for process in children] == ["ready"] * 3
        for process in children:
            process.go()
        numbers = [int(line) for process in children for line in await process.rest()]
    assert sorted(numbers) == list(range(120))
    assert await (await backend.open()).get("/sum") == Record(b"120", 119)


async def test_a_killed_process_leaves_whole_commits_and_loses_its_lease_before_the_deadline(backend, store):
    async with child(sqlite_children.write_pairs, backend.path) as writer:
        while await writer.line() != "50":
            assert await store.get("/leader") != NOTHING
        changed = asyncio.Event()
        store.watch("/leader", changed.set)
        writer.kill()
        returned = int(["50", *await writer.rest()][-1])
    await until(changed.is_set)
    await until(lambda: len(os.listdir(store._lease_folder)) == 2)
    assert await store.children("/") == ["left", "right"]
    assert await store.get("/left") == await store.get("/right")
    assert int((await store.get("/left")).value) in (returned, returned + 1)


async def test_the_next_to_open_clears_a_lease_that_died_with_no_one_watching(backend):
    async with child(sqlite_children.write_pairs, backend.path) as writer:
        assert await writer.line() == "0"
    assert await (await backend.open()).get("/leader") == NOTHING


async def test_a_paused_process_loses_its_lease_and_cannot_write_when_it_wakes(backend):
    async with child(sqlite_children.lead_then_write, backend.path, 0.3) as leader:
        assert await leader.line() == "leading"
        await leader.pause()
        store = await backend.open()

        async def deposed():
            return await store.get("/leader") == NOTHING

        await until(deposed)
        await store.close()  # On a slow machine, it would expire the renewed lease too.
        leader.go()
        leader.resume()
        assert await leader.rest() == ["refused"]
    assert await (await backend.open()).children("/") == ["back"]


async def test_a_turning_loop_keeps_moving_its_deadline(backend):
    store = await backend.open(lease_s=0.1)
    stamp = store._lease_folder / store._lease.id
    for _ in range(3):
        seen = stamp.read_bytes()
        await until(lambda seen=seen: stamp.read_bytes() != seen)
    assert not store.lease_lost.is_set()


async def test_a_watch_needs_no_heartbeat_to_hear_another_session(backend, monkeypatch):
    monkeypatch.setattr(SqliteMetadataStore, "_send_heartbeats", lambda *_: asyncio.Event().wait())
    store, other = await backend.open(3600), await backend.open(3600)
    for path in ("/a", "/b", "/c"):
        changed = asyncio.Event()
        store.watch(path, changed.set)
        await other.put(path, b"")
        await until(changed.is_set)


async def test_a_session_that_slept_through_the_kept_changes_tells_every_watcher(backend, store, monkeypatch):
    monkeypatch.setattr(sqlite_tables, "KEPT_CHANGES", 4)
    changed = asyncio.Event()
    store.watch("/a", changed.set)
    with closing(sqlite_tables.Tables(backend.path)) as tables:
        for path in ["/a", *["/b"] * 20]:
            tables.commit([(None, [Put(path, b"")])])
        assert "/a" not in [path for change in tables.changes_after(0) for path in change.paths]
    store._wakeup.set()
    await until(changed.is_set)


async def test_commits_that_come_together_share_one_synced_transaction(store):
    statements = []
    store._writer._db.set_trace_callback(statements.append)
    await asyncio.gather(*(store.put(f"/n/{n}", b"") for n in range(300)))
    assert statements.count("COMMIT") == 1
    assert store._writer._db.execute("PRAGMA synchronous").fetchone() == (2,)


async def test_reads_go_on_while_another_process_is_writing(backend, store):
    await store.put("/a", b"before")
    with closing(sqlite3.connect(backend.path, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        write = asyncio.create_task(store.put("/a", b"after"))
        for _ in range(5):
            assert (await store.get("/a")).value == b"before"
        db.execute("ROLLBACK")
    assert await write == 1


async def test_a_failing_watcher_holds_up_nothing(store, caplog):
    calls = []
    store.watch("/a", lambda: 1 / 0)
    store.watch("/a", lambda: calls.append("/a"))
    assert await store.put("/a", b"") == 0
    assert calls
    assert "a watcher of /a failed" in caplog.text


async def test_cancelling_a_watch_twice_leaves_a_later_one(store):
    calls = []
    cancel = store.watch("/a", calls.clear)
    cancel()
    store.watch("/a", lambda: calls.append("/a"))
    cancel()
    await store.put("/a", b"")
    assert calls


@pytest.mark.parametrize(
    "bad", [Put("", b""), Put("/", b""), Put("a/b", b""), Put("/x//y/z", b""), Put("/\ud800", b""), Put("/x/y", "text")]
)
async def test_a_malformed_write_fails_alone_and_leaves_nothing(store, bad):
    refused, written = await asyncio.gather(store.commit(bad), store.put("/good", b""), return_exceptions=True)
    assert isinstance(refused, ValueError | TypeError)
    assert written == 0
    assert await store.children("/") == ["good"]


async def test_a_leased_record_cannot_have_children(store):
    await store.commit(Put("/leader", b"", leased=True))
    with pytest.raises(MetadataError, match="is leased"):
        await store.put("/leader/a/b", b"")
    assert await store.children("/leader") == []


async def test_a_session_without_a_lease_cannot_lease_a_record(backend):
    store = await backend.open(lease_s=None)
    with pytest.raises(MetadataError, match="without a lease"):
        await store.commit(Put("/leader", b"", leased=True))


async def test_no_name_reaches_outside_the_folder(backend, tmp_path):
    backend.path = tmp_path / "data" / "metadata.db"
    (tmp_path / "precious").touch()
    store = await backend.open()
    await store.put("/../../escape", b"")
    await store.close()
    run_sql(backend.path, "INSERT INTO leases VALUES ('../../precious')")
    await backend.open()
    assert sorted(os.listdir(tmp_path)) == ["data", "precious"]


async def test_a_full_disk_refuses_writes_for_certain_and_they_resume_with_space(store, other):
    await store.commit(Put("/a", b"before", leased=True))
    with full_disk():
        for _ in range(2):
            with pytest.raises(MetadataError, match="cannot write") as raised:
                await store.put("/a", b"refused", 0)
            assert not isinstance(raised.value, OutcomeUnknown)
        assert await other.get("/a") == Record(b"before", 0)
    assert await store.put("/a", b"after", 0) == 1


class FailingSyncs:
    """A connection whose next commits end as they do when the sync fails."""

    def __init__(self, db, times, kept):
        self._db, self._times, self._kept = db, times, kept

    def __getattr__(self, name):
        return getattr(self._db, name)

    def execute(self, statement, *arguments):
        if statement != "COMMIT" or not self._times:
            return self._db.execute(statement, *arguments)
        self._times -= 1
        self._db.execute("COMMIT" if self._kept else "ROLLBACK")
        error = sqlite3.OperationalError("disk I/O error")
        error.sqlite_errorcode = sqlite3.SQLITE_IOERR_FSYNC
        raise error


@pytest.mark.parametrize("kept", [True, False])
async def test_a_failed_sync_is_an_unknown_outcome_that_a_cas_resolves(store, kept):
    store._writer._db = FailingSyncs(store._writer._db, 2, kept)
    with pytest.raises(OutcomeUnknown):
        await store.commit(Put("/blind", b""))
    assert await store.put("/a", b"once", ABSENT) == 0
    assert await store.get("/a") == Record(b"once", 0)


async def test_a_cas_gives_up_on_a_disk_that_never_syncs(store):
    store._writer._db = FailingSyncs(store._writer._db, 1000, kept=False)
    with pytest.raises(OutcomeUnknown, match="keeps failing"):
        await store.put("/a", b"", ABSENT)


async def test_a_changed_byte_in_a_record_is_reported_and_never_served(backend, store):
    await store.commit(Put("/hit", b"a precious value"), Put("/spared", b"fine"))
    await store.close()
    flip(backend.path, backend.path.read_bytes().index(b"precious"))
    reopened = await backend.open()
    with pytest.raises(MetadataError, match=r"the record /hit in .*metadata\.db is damaged"):
        await reopened.get("/hit")
    assert (await reopened.get("/spared")).value == b"fine"


async def test_a_file_that_is_no_database_is_refused_and_left_alone(backend):
    backend.path.write_bytes(b"someone's notes\n" * 100)
    with pytest.raises(MetadataError, match=r"cannot open .*metadata\.db: file is not a database"):
        await backend.open()
    assert backend.path.read_bytes() == b"someone's notes\n" * 100


async def test_a_newer_format_gets_one_clear_line_and_is_left_alone(backend, store):
    await store.close()
    run_sql(backend.path, "PRAGMA user_version = 2")
    before = backend.path.read_bytes()
    with pytest.raises(NewerFormat) as raised:
        await backend.open()
    assert str(raised.value) == (
        f"{backend.path} was written by a newer Turnout (format 2; this one reads up to 1). Upgrade Turnout."
    )
    assert backend.path.read_bytes() == before
