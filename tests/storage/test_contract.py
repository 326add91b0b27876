"""What every `LedgerStorage` must do."""

import asyncio
import secrets

import pytest

from tests.storage.ledger_steps import append, in_groups, numbered, read_all, send, start
from turnout.errors import StorageError
from turnout.storage.ledger_storage import PROBE_IDS, Fenced, LedgerDescription, LedgerExists, NoSuchLedger

LABELS = {"application": b"pulsar", "binary/é": bytes(range(256)), "empty": b""}


@pytest.fixture
def quorum(backend):
    return backend.quorum


async def test_clients_of_one_cluster_agree_on_its_identity(storage, other):
    assert storage.identity == other.identity != ""


async def test_no_id_is_issued_twice_and_later_ones_are_higher(storage, other):
    ids = await asyncio.gather(*(client.allocate_id() for client in [storage, other] * 20))
    assert len(set(ids)) == 40
    assert max(ids) < await other.allocate_id() < await storage.allocate_id()


async def test_next_id_lies_between_the_last_id_and_the_next(storage, other):
    last = await storage.allocate_id()
    peeked = await other.next_id()
    assert await other.next_id() == peeked
    assert last < peeked <= await storage.allocate_id()


async def test_advancing_reserves_ids_that_no_client_is_ever_given(storage, other):
    last = await other.allocate_id()
    reserved = await storage.advance_ids(last + 1000)
    assert last < reserved.start
    assert last + 999 in reserved
    assert await other.next_id() >= reserved.stop
    assert await other.allocate_id() >= reserved.stop


async def test_advancing_never_lowers_the_generator(storage):
    last = await storage.allocate_id()
    reserved = await storage.advance_ids(0)
    assert not reserved or reserved.start > last
    following = await storage.allocate_id()
    assert following > last
    assert following not in reserved


async def test_a_sealed_ledger_is_described_and_read_by_any_client(storage, other, quorum):
    ledger_id = await storage.allocate_id()
    writer = await storage.create(ledger_id, LABELS, quorum)
    await append(writer, [b"one", b""])
    await append(writer, [b"three"])
    assert await other.describe(ledger_id) == LedgerDescription(False, 0, 0, LABELS, quorum)
    assert await writer.seal() == await other.describe(ledger_id) == LedgerDescription(True, 3, 8, LABELS, quorum)
    assert await read_all(other, ledger_id) == [b"one", b"", b"three"]


async def test_an_empty_ledger_can_be_sealed_or_recovered(storage, other, quorum):
    _, writer = await start(storage, quorum)
    recovered, _ = await start(storage, quorum)
    assert await writer.seal() == await other.recover(recovered) == LedgerDescription(True, 0, 0, {}, quorum)


async def test_appends_are_confirmed_later_once_and_in_order(storage, quorum):
    ledger_id, writer = await start(storage, quorum)
    confirmed = []
    for n in range(200):
        writer.append(numbered(n % 3, first=n), lambda error, n=n: confirmed.append((n, error)))
    assert confirmed == []
    await writer.seal()
    assert confirmed == [(n, None) for n in range(200)]
    assert await read_all(storage, ledger_id) == [entry for n in range(200) for entry in numbered(n % 3, first=n)]


async def test_an_append_of_nothing_is_also_confirmed_later(storage, quorum):
    _, writer = await start(storage, quorum)
    outcome = send(writer, [])
    assert not outcome.done()
    assert await outcome is None


async def test_ledgers_written_at_once_stay_apart(storage, other, quorum):
    ledgers = await asyncio.gather(*(start(storage, quorum) for _ in range(20)))
    for n in range(3):
        await asyncio.gather(*(append(writer, [b"%d:%d" % (ledger_id, n)]) for ledger_id, writer in ledgers))
    await asyncio.gather(*(writer.seal() for _, writer in ledgers))
    for ledger_id, _ in ledgers:
        assert await read_all(other, ledger_id) == [b"%d:%d" % (ledger_id, n) for n in range(3)]


async def test_the_writing_client_reads_confirmed_entries_before_the_seal(storage, quorum):
    ledger_id, writer = await start(storage, quorum)
    for n in range(5):
        await append(writer, [b"%d" % n])
        assert await storage.read(ledger_id, n, n, 1000) == [b"%d" % n]
    assert [entry async for group in storage.scan(ledger_id, 5) for entry in group] == [b"0", b"1", b"2", b"3", b"4"]


async def test_a_read_starts_at_first_and_never_passes_last(storage, quorum):
    entries = numbered(300, size=5000)
    ledger_id, writer = await start(storage, quorum, entries[:1], entries[1:100], entries[100:130], entries[130:])
    await writer.seal()
    for first, last in [(0, 0), (0, 299), (1, 2), (99, 100), (100, 100), (129, 250), (299, 299)]:
        for max_bytes in (1, 20_000, 2**22):
            found = await storage.read(ledger_id, first, last, max_bytes)
            assert 0 < len(found) <= last - first + 1
            assert found == entries[first : first + len(found)]


async def test_a_small_read_does_not_return_a_whole_large_ledger(storage, quorum):
    ledger_id, writer = await start(storage, quorum)
    await asyncio.gather(*(append(writer, [entry]) for entry in numbered(200, size=20_000)))
    await writer.seal()
    assert len(await storage.read(ledger_id, 0, 199, 50_000)) < 50


async def test_an_entry_of_the_largest_message_size_fits(storage, other, quorum):
    entry = secrets.token_bytes(5 * 2**20)
    ledger_id, writer = await start(storage, quorum, [entry, b"after"])
    await writer.seal()
    assert await read_all(other, ledger_id) == [entry, b"after"]


async def test_reading_past_the_end_is_an_error(storage, quorum):
    ledger_id, writer = await start(storage, quorum, [b"only"])
    await writer.seal()
    with pytest.raises(StorageError):
        await storage.read(ledger_id, 1, 1, 1000)


async def test_a_sealed_ledger_takes_no_more(storage, quorum):
    ledger_id, writer = await start(storage, quorum, [b"one"])
    sealed = await writer.seal()
    assert isinstance(await send(writer, [b"late"]), StorageError)
    assert await storage.recover(ledger_id) == await writer.seal() == sealed
    assert await read_all(storage, ledger_id) == [b"one"]


@pytest.mark.parametrize("by", ["another client", "the same client"])
async def test_recovery_keeps_what_was_confirmed_and_fences_the_writer(storage, other, quorum, by):
    ledger_id, writer = await start(storage, quorum, numbered(3), numbered(2, first=3))
    recovered = await (other if by == "another client" else storage).recover(ledger_id)
    assert (recovered.sealed, recovered.entries, recovered.size_bytes) == (True, 5, 100)
    assert isinstance(await send(writer, [b"late"]), Fenced)
    assert isinstance(await send(writer, [b"later"]), StorageError)
    assert isinstance(await send(writer, []), StorageError)
    assert await writer.seal() == recovered
    assert await read_all(other, ledger_id) == await read_all(storage, ledger_id) == numbered(5)


async def test_fencing_one_ledger_leaves_the_writers_others_alone(storage, other, quorum):
    fenced, _ = await start(storage, quorum, [b"one"])
    kept, writer = await start(storage, quorum, [b"one"])
    await other.recover(fenced)
    await append(writer, [b"two"])
    assert await read_all(other, kept) == [b"one", b"two"]


async def test_rival_recoveries_of_a_busy_ledger_agree_and_lose_no_confirmed_entry(backend, storage, other, quorum):
    async def write_until_fenced(writer):
        count = 0
        while not await send(writer, numbered(1, first=count + 1)):
            count += 1
        return count + 1

    third = await backend.open()
    for _ in range(10):
        ledger_id, writer = await start(storage, quorum, numbered(1))
        confirmed, one, two = await asyncio.gather(
            write_until_fenced(writer), other.recover(ledger_id), third.recover(ledger_id)
        )
        assert one == two
        assert confirmed <= one.entries <= confirmed + 1
        assert await read_all(other, ledger_id) == numbered(one.entries)


async def test_an_abandoned_ledger_is_recovered_whole(storage, quorum):
    ledger_id, writer = await start(storage, quorum, numbered(4))
    writer.abandon()
    assert not (await storage.describe(ledger_id)).sealed
    assert await read_all(storage, ledger_id) == numbered(4)


async def test_appends_in_flight_are_answered_after_an_abandon(storage, quorum):
    ledger_id, writer = await start(storage, quorum, numbered(1))
    outcome = send(writer, numbered(1, first=1))
    writer.abandon()
    allowed = [numbered(1), numbered(2)] if await outcome else [numbered(2)]
    assert await read_all(storage, ledger_id) in allowed


async def test_a_ledger_left_open_by_a_closed_client_is_recovered_whole(backend, storage, quorum):
    ledger_id, writer = await start(storage, quorum, numbered(4))
    await storage.close()
    assert isinstance(await send(writer, [b"late"]), StorageError)
    assert await read_all(await backend.open(), ledger_id) == numbered(4)


async def test_a_chosen_id_is_created_once_and_leaves_the_generator_alone(storage, other, quorum):
    ledger_id, before = PROBE_IDS.start + secrets.randbelow(2**62), await storage.next_id()
    writer = await storage.create(ledger_id, LABELS, quorum)
    await append(writer, [b"mine"])
    for take in (other.create, other.create_copy, storage.create):
        with pytest.raises(LedgerExists):
            await take(ledger_id, {}, quorum)
    await append(writer, [b"still mine"])
    assert (await writer.seal()).metadata == LABELS
    assert await read_all(other, ledger_id) == [b"mine", b"still mine"]
    assert await storage.next_id() == before


async def test_of_rival_copies_one_wins(storage, other, quorum):
    ledger_id = await storage.allocate_id()
    outcomes = await asyncio.gather(
        *((storage, other)[n % 2].create_copy(ledger_id, {"by": b"%d" % n}, quorum) for n in range(6)),
        return_exceptions=True,
    )
    assert sum(isinstance(outcome, LedgerExists) for outcome in outcomes) == 5
    assert (await storage.describe(ledger_id)).metadata == {"by": b"%d" % outcomes.index(None)}


@pytest.mark.parametrize("count", [0, 1, 150])
async def test_one_client_writes_a_copy_that_another_created(storage, other, quorum, count):
    ledger_id, entries = await storage.allocate_id(), numbered(count, size=3000)
    await storage.create_copy(ledger_id, LABELS, quorum)
    assert not (await other.describe(ledger_id)).sealed
    written = await other.write_copy(ledger_id, in_groups(entries, 7))
    assert written == LedgerDescription(True, count, count * 3000, LABELS, quorum)
    assert await read_all(storage, ledger_id) == entries


async def test_a_fill_that_broke_off_can_be_repeated_even_twice_at_once(storage, other, quorum):
    async def breaking():
        yield entries[:100]
        raise StorageError("the source went away")

    ledger_id, entries = await storage.allocate_id(), numbered(150, size=3000)
    await storage.create_copy(ledger_id, {}, quorum)
    with pytest.raises(StorageError, match="the source went away"):
        await storage.write_copy(ledger_id, breaking())
    assert not (await storage.describe(ledger_id)).sealed
    one, two = await asyncio.gather(
        storage.write_copy(ledger_id, in_groups(entries, 7)), other.write_copy(ledger_id, in_groups(entries, 60))
    )
    assert one == two
    assert await read_all(storage, ledger_id) == entries


async def test_a_fill_leaves_a_sealed_ledger_as_it_is(storage, quorum):
    ledger_id, writer = await start(storage, quorum, [b"original"])
    assert await writer.seal() == await storage.write_copy(ledger_id, in_groups(numbered(5), 5))
    assert await read_all(storage, ledger_id) == [b"original"]


@pytest.mark.parametrize("state", ["never created", "deleted open", "deleted sealed"])
async def test_a_ledger_that_is_not_there_says_so(storage, other, quorum, state):
    if state == "never created":
        ledger_id = await storage.allocate_id()
    else:
        ledger_id, writer = await start(storage, quorum, [b"one"])
        if state == "deleted sealed":
            await writer.seal()
            await storage.read(ledger_id, 0, 0, 1000)
        await storage.delete(ledger_id)
    for client in (storage, other):
        for call in (
            client.describe,
            client.recover,
            lambda ledger_id, client=client: client.read(ledger_id, 0, 0, 1000),
            lambda ledger_id, client=client: client.write_copy(ledger_id, in_groups([b"one"], 1)),
        ):
            with pytest.raises(NoSuchLedger):
                await call(ledger_id)
        await client.delete(ledger_id)


async def test_sealing_a_deleted_ledger_does_not_bring_it_back(storage, other, quorum):
    ledger_id, writer = await start(storage, quorum, [b"one"])
    await other.delete(ledger_id)
    with pytest.raises(NoSuchLedger):
        await writer.seal()
    with pytest.raises(NoSuchLedger):
        await other.describe(ledger_id)
