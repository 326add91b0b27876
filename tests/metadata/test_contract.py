"""What every `MetadataStore` must do."""

import asyncio

import pytest

from tests.support.waiting import until
from turnout.errors import MetadataError
from turnout.metadata.store import (
    ABSENT,
    NOTHING,
    Check,
    Delete,
    LeaseLost,
    NotEmpty,
    OutcomeUnknown,
    Put,
    Record,
    VersionConflict,
)


async def test_a_missing_record_is_nothing_and_has_no_children(store):
    assert await store.get("/a/b") == NOTHING
    assert await store.children("/a/b") == []


async def test_a_version_starts_at_zero_and_rises_with_each_write(store):
    assert [await store.put("/a", value) for value in (b"one", b"one", b"two")] == [0, 1, 2]
    assert await store.get("/a") == Record(b"two", 2)


@pytest.mark.parametrize("value", [b"", bytes(range(256)), b"x" * 500_000], ids=["empty", "binary", "large"])
async def test_a_value_comes_back_as_it_was_written(store, other, value):
    await store.put("/a", value)
    assert await other.get("/a") == Record(value, 0)


async def test_records_outlive_their_session(backend, store):
    await store.put("/a", b"kept")
    await store.close()
    assert await (await backend.open()).get("/a") == Record(b"kept", 0)


async def test_a_write_creates_its_parents_as_empty_records(store):
    await store.put("/a/b/c", b"leaf")
    assert [await store.get(path) for path in ("/a", "/a/b")] == [Record(b"", 0)] * 2


async def test_children_are_sorted_direct_and_leave_the_parents_version_alone(store):
    names = ["b", "a%2Fb", "10", "9", "A", "é", "a+b:1", "a_"]
    for name in names:
        await store.put(f"/top/{name}/below", b"")
    await store.put("/topmost/other", b"")
    assert await store.children("/top") == sorted(names)
    assert await store.children("/") == ["top", "topmost"]
    assert (await store.get("/top")).version == 0


async def test_create_if_absent_succeeds_once(store, other):
    assert await store.put("/a", b"first", ABSENT) == 0
    with pytest.raises(VersionConflict):
        await other.put("/a", b"second", ABSENT)
    assert await other.get("/a") == Record(b"first", 0)


@pytest.mark.parametrize(
    "stale",
    [
        Put("/a", b"x", 0),
        Put("/a", b"x", 2),
        Delete("/a", 0),
        Check("/a", 0),
        Check("/a", ABSENT),
        Put("/missing", b"x", 0),
        Delete("/missing", 0),
        Check("/missing", 0),
    ],
    ids=repr,
)
async def test_one_wrong_version_fails_the_whole_commit_and_is_named(store, stale):
    await store.put("/a", b"old")
    await store.put("/a", b"new")
    await store.put("/doomed", b"")
    with pytest.raises(VersionConflict) as raised:
        await store.commit(Put("/before", b""), Delete("/doomed"), stale, Put("/after", b""))
    assert raised.value.path == stale.path
    assert await store.children("/") == ["a", "doomed"]
    assert await store.get("/a") == Record(b"new", 1)


async def test_a_commit_returns_each_records_version_afterwards(store):
    await store.commit(Put("/changed", b""), Put("/checked", b""), Put("/deleted", b""))
    versions = await store.commit(
        Put("/changed", b"x", 0),
        Check("/checked", 0),
        Delete("/deleted", 0),
        Put("/new/one", b"", ABSENT),
        Put("/new/two", b""),
        Check("/never/there", ABSENT),
        Delete("/not/there"),
    )
    assert versions == [1, 0, ABSENT, 0, 0, ABSENT, ABSENT]
    assert await store.get("/never/there") == await store.get("/deleted") == NOTHING


async def test_commits_that_come_together_succeed_or_fail_alone(store):
    outcomes = await asyncio.gather(
        *(store.put(f"/n/{n}", b"", 7 if n % 3 == 0 else ABSENT) for n in range(30)), return_exceptions=True
    )
    assert [isinstance(outcome, VersionConflict) for outcome in outcomes] == [n % 3 == 0 for n in range(30)]
    assert await store.children("/n") == sorted(str(n) for n in range(30) if n % 3)


async def test_a_record_with_children_cannot_be_deleted(store):
    await store.put("/a/b", b"")
    with pytest.raises(NotEmpty):
        await store.commit(Delete("/a"))
    await store.commit(Delete("/a/b"), Delete("/a"))
    assert await store.get("/a") == NOTHING


async def test_a_record_created_again_starts_at_zero(store):
    await store.put("/a", b"")
    await store.put("/a", b"")
    await store.commit(Delete("/a", 1))
    assert await store.put("/a", b"again", ABSENT) == 0


async def test_delete_tree_takes_the_tree_and_nothing_else(store):
    for path in ("/a/b/c", "/a/b/d", "/a/e", "/ab/c"):
        await store.put(path, b"")
    await store.delete_tree("/a")
    await store.delete_tree("/a")
    assert await store.children("/") == ["ab"]
    assert await store.children("/ab") == ["c"]


async def test_a_read_sees_what_another_session_has_just_committed(store, other):
    for n in range(20):
        await store.put(f"/a/{n}", b"%d" % n)
        assert (await other.get(f"/a/{n}")).value == b"%d" % n
        assert len(await other.children("/a")) == n + 1


async def test_of_many_rivals_one_wins_a_cas(store, other):
    await store.put("/a", b"")
    outcomes = await asyncio.gather(
        *((store, other)[n % 2].put("/a", b"%d" % n, 0) for n in range(20)), return_exceptions=True
    )
    assert sum(isinstance(outcome, VersionConflict) for outcome in outcomes) == 19
    assert await store.get("/a") == Record(b"%d" % outcomes.index(1), 1)


async def test_rival_updates_lose_nothing(store, other):
    def add_one(record):
        return b"%d" % (int(record.value or 0) + 1)

    await asyncio.gather(*(session.update("/sum", add_one) for session in [store, other] * 10))
    assert await store.update("/sum", lambda _: None) == Record(b"20", 19)


CHANGES = {
    "create": ("/w/new", Put("/w/new", b"")),
    "create as a parent": ("/w/new", Put("/w/new/deep/down", b"")),
    "write": ("/w/old", Put("/w/old", b"x")),
    "delete": ("/w/old", Delete("/w/old")),
    "new child": ("/w", Put("/w/new", b"")),
    "lost child": ("/w", Delete("/w/old")),
    "new child of the root": ("/", Put("/new", b"")),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_a_watch_hears_its_own_sessions_commit_before_that_returns(store, change):
    path, operation = CHANGES[change]
    await store.put("/w/old", b"")
    calls = []
    store.watch(path, lambda: calls.append(path))
    await store.commit(operation)
    assert calls


@pytest.mark.parametrize("change", CHANGES)
async def test_a_watch_hears_another_session(store, other, change):
    path, operation = CHANGES[change]
    await store.put("/w/old", b"")
    calls = []
    store.watch(path, lambda: calls.append(path))
    await store.children(path)
    calls.clear()
    await other.commit(operation)
    await until(lambda: calls)


async def test_a_watcher_that_reads_after_each_call_ends_with_the_last_value(store, other):
    changed = asyncio.Event()
    store.watch("/a", changed.set)

    async def follow(wanted):
        while (await store.get("/a")).value != wanted:
            await changed.wait()
            changed.clear()

    async def write(values):
        for value in values:
            await other.put("/a", value)
            await other.commit(Delete("/a"))
        await other.put("/a", values[-1] + b"!")

    async with asyncio.timeout(30):
        for last in (b"x", b"y", b"z"):
            await asyncio.gather(follow(last + b"!"), write([b"1", b"2", last]))


async def test_a_cancelled_watch_is_silent_and_leaves_the_others(store):
    calls = []
    cancel = store.watch("/a", lambda: calls.append("cancelled"))
    store.watch("/a", lambda: calls.append("kept"))
    cancel()
    await store.put("/a", b"")
    assert set(calls) == {"kept"}


async def test_closing_a_session_ends_its_leased_records_only(store, other):
    await store.commit(Put("/live/a", b"", leased=True), Put("/live/plain", b""))
    await other.commit(Put("/live/b", b"", leased=True))
    await store.close()
    assert await other.children("/live") == ["b", "plain"]


async def test_only_creation_decides_whether_a_record_is_leased(store, other):
    await store.put("/plain", b"")
    await store.commit(Put("/plain", b"", leased=True), Put("/leased", b"", leased=True))
    await other.put("/leased", b"changed")
    await store.close()
    assert await other.children("/") == ["plain"]


async def test_an_expired_lease_loses_its_records_and_watchers_hear(backend, store, other):
    await store.commit(Put("/leader", b"me", ABSENT, leased=True))
    calls = []
    other.watch("/leader", lambda: calls.append("/leader"))
    assert (await other.get("/leader")).value == b"me"
    calls.clear()
    await backend.expire(store)
    await until(lambda: calls and store.lease_lost.is_set())
    assert await other.get("/leader") == NOTHING
    assert not other.lease_lost.is_set()


async def test_no_write_succeeds_from_expiry_until_renewal(backend, store, other):
    await store.commit(Put("/old", b"", leased=True))
    await backend.expire(store)
    with pytest.raises(MetadataError):
        await store.commit(Put("/late", b""))
    await until(store.lease_lost.is_set)
    with pytest.raises(LeaseLost):
        await store.commit(Put("/late", b""))

    await store.renew_lease()
    assert not store.lease_lost.is_set()
    await store.commit(Put("/new", b"", leased=True))
    assert await other.children("/") == ["new"]
    await store.close()
    assert await other.children("/") == []


async def test_watches_survive_a_renewal_and_hear_what_they_missed(backend, store, other):
    calls = []
    for path in ("/missed", "/later"):
        store.watch(path, lambda path=path: calls.append(path))
        await store.get(path)
    await backend.expire(store)
    await until(store.lease_lost.is_set)
    calls.clear()
    await other.put("/missed", b"")
    await store.renew_lease()
    await until(lambda: "/missed" in calls)

    await store.get("/later")
    calls.clear()
    await other.put("/later", b"")
    await until(lambda: "/later" in calls)


def lose_next_reply(store, instead):
    """The next commit ends in `OutcomeUnknown`, after `instead(commit)` has decided what really happens."""

    async def lost(*operations):
        del store.commit
        await instead(lambda: store.commit(*operations))
        raise OutcomeUnknown("the reply was lost")

    store.commit = lost


@pytest.mark.parametrize("happened", [True, False])
async def test_a_cas_whose_reply_is_lost_is_applied_once(store, happened):
    await store.put("/a", b"old")
    lose_next_reply(store, lambda commit: commit() if happened else asyncio.sleep(0))
    assert await store.put("/a", b"new", 0, also=[Put("/b", b"")]) == 1
    assert (await store.get("/a"), await store.get("/b")) == (Record(b"new", 1), Record(b"", 0))


async def test_a_lost_cas_that_a_rival_beat_is_a_conflict(store, other):
    await store.put("/a", b"old")
    lose_next_reply(store, lambda _: other.put("/a", b"rival", 0))
    with pytest.raises(VersionConflict):
        await store.put("/a", b"new", 0)


async def test_a_lost_cas_that_has_since_been_overwritten_stays_unknown(store, other):
    async def overwritten(commit):
        await commit()
        await other.put("/a", b"later")

    await store.put("/a", b"old")
    lose_next_reply(store, overwritten)
    with pytest.raises(OutcomeUnknown):
        await store.put("/a", b"new", 0)


async def test_a_lost_write_with_no_expected_version_stays_unknown(store):
    lose_next_reply(store, lambda commit: commit())
    with pytest.raises(OutcomeUnknown):
        await store.put("/a", b"new")
    assert await store.get("/a") == Record(b"new", 0)


async def test_a_closed_session_refuses_work(store):
    await store.close()
    with pytest.raises(MetadataError):
        await store.get("/a")
    with pytest.raises(MetadataError):
        await store.put("/a", b"")
