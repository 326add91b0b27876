"""Writing and recovering through bookies that fail. Relays in front of real bookies deal the faults."""

import asyncio
import random

import pytest

from tests.storage.bookkeeper.steps import ensemble_of, flip_a_bit, lose, metadata_of, operation, with_status
from tests.storage.ledger_steps import append, in_groups, numbered, read_all, send, start
from tests.support.waiting import until
from turnout.errors import StorageError
from turnout.kernels.entry_range import EntryRange
from turnout.storage.bookkeeper import pending_adds, protocol
from turnout.storage.bookkeeper.protocol import BookieStatus
from turnout.storage.ledger_storage import Fenced, Quorum

pytestmark = pytest.mark.jvm
PAIR = Quorum(2, 2, 2)
ENTRIES = numbered(40)

FAULTS = {
    "dead": lambda relay: relay.cut(),
    "silent": lambda relay: setattr(relay, "on_request", lose),
    "read-only": lambda relay: setattr(relay, "on_reply", with_status(BookieStatus.READ_ONLY)),
    "failing": lambda relay: setattr(relay, "on_reply", with_status(BookieStatus.IO_ERROR)),
    "babbling": lambda relay: setattr(relay, "on_reply", lambda reply: b"\x07" * len(reply)),
}


async def read_from_only(relayed, name, ledger_id, first, last):
    relayed.mend()
    for other in relayed.relays.keys() - {name}:
        relayed.relays[other].cut()
    return await (await relayed.open()).read(ledger_id, first, last, 2**20)


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_bookie_that_fails_is_replaced_in_its_slot_and_the_newcomer_gets_all_unconfirmed(relayed, fault):
    storage = await relayed.open(timeout_s=3)
    ledger_id, writer = await start(storage, PAIR, ENTRIES[:10])
    stays, leaves = await ensemble_of(storage, ledger_id)
    (spare,) = relayed.relays.keys() - {stays, leaves}
    FAULTS[fault](relayed.relays[leaves])

    assert await asyncio.gather(*(send(writer, [entry]) for entry in ENTRIES[10:])) == [None] * 30

    assert (await writer.seal()).entries == 40
    assert (await metadata_of(storage, ledger_id)).segments == ((0, (stays, leaves)), (10, (stays, spare)))
    assert await read_from_only(relayed, spare, ledger_id, 10, 39) == ENTRIES[10:]


@pytest.mark.parametrize("quorum", [Quorum(2, 1, 1), Quorum(2, 2, 1), PAIR], ids=str)
async def test_ranges_and_small_appends_are_confirmed_in_order_across_a_change_of_bookies(relayed, quorum):
    storage, rng, entries = await relayed.open(), random.Random(0), numbered(6000)
    ledger_id, writer = await start(storage, quorum)
    leaves, cuts, confirmed = (await ensemble_of(storage, ledger_id))[0], [0], []
    while (first := cuts[-1]) < len(entries):
        cuts.append(first + rng.choices([0, 1, 3, 700], [5, 80, 10, 1])[0])
        appended = rng.choice([list, EntryRange.of])(entries[first : cuts[-1]])
        writer.append(appended, lambda error, end=cuts[-1]: confirmed.append(error or end))
    await until(lambda: confirmed)
    relayed.relays[leaves].cut()
    assert await send(writer, [b"last", b"two"]) is None
    assert confirmed == cuts[1:]
    await writer.seal()
    relayed.mend()
    assert await read_all(await relayed.open(), ledger_id) == [*entries, b"last", b"two"]


async def test_with_no_bookie_to_spare_appends_fail_and_the_ledger_ends_at_the_last_confirmed(relayed):
    storage = await relayed.open()
    ledger_id, writer = await start(storage, Quorum(3, 3, 3), ENTRIES[:10])
    relayed.relays["b1"].cut()
    assert "no writable bookie to spare" in str(error := await send(writer, ENTRIES[10:]))
    assert "bookie b1" in str(error)
    await writer.seal()
    assert await read_all(storage, ledger_id) == ENTRIES[:10]


async def test_too_few_bookies_is_said_at_once(relayed):
    with pytest.raises(StorageError, match=r"needs 4 writable bookies, .* has 3"):
        await start(await relayed.open(), Quorum(4, 2, 2))


async def test_a_bookie_that_the_ack_quorum_can_spare_is_replaced_before_its_backlog_fills_memory(relayed, monkeypatch):
    monkeypatch.setattr(pending_adds, "MAX_LAG_BYTES", 100_000)
    storage = await relayed.open(timeout_s=600)
    ledger_id, writer = await start(storage, Quorum(2, 2, 1))
    slow = (await ensemble_of(storage, ledger_id))[0]
    relayed.relays[slow].on_request = lose
    for entry in (entries := numbered(40, 10_000)):
        await append(writer, [entry])
    await writer.seal()
    assert slow not in await ensemble_of(storage, ledger_id)
    assert await read_all(storage, ledger_id) == entries


async def test_a_writer_cannot_escape_a_fence_by_changing_bookies(relayed):
    storage, rival = await relayed.open(), await relayed.open()
    ledger_id, writer = await start(storage, PAIR, ENTRIES[:10])
    assert (await rival.recover(ledger_id)).entries == 10
    ensemble = await ensemble_of(storage, ledger_id)
    for name in ensemble:  # So the writer never hears of the fence from a bookie.
        relayed.relays[name].on_reply = lose
    relayed.relays[ensemble[0]].cut()
    assert isinstance(await send(writer, [b"late"]), Fenced)
    assert await ensemble_of(storage, ledger_id) == ensemble


async def test_recovery_writes_back_an_entry_that_only_one_bookie_has(relayed):
    storage = await relayed.open()
    ledger_id, writer = await start(storage, Quorum(2, 2, 1), ENTRIES[:10])
    _, lacks = await ensemble_of(storage, ledger_id)
    relayed.relays[lacks].on_request = lambda request: None if request.endswith(b"lonely") else request
    await append(writer, [b"lonely"])
    await storage.close()
    seen = []
    relayed.relays[lacks].on_request = lambda request: seen.append(request) or request

    assert await read_all(await relayed.open(), ledger_id) == [*ENTRIES[:10], b"lonely"]

    await until(lambda: any(operation(request) == protocol.ADD and request.endswith(b"lonely") for request in seen))
    reads = [request for request in seen if operation(request) == protocol.READ]
    assert reads
    assert all(request[3] & protocol.FENCE for request in reads), "every read of a recovery fences"


@pytest.mark.parametrize("fault", ["dead", "silent", "failing"])
async def test_recovery_goes_on_without_one_bookie_and_puts_the_tail_on_another(relayed, fault):
    storage = await relayed.open()
    ledger_id, _ = await start(storage, PAIR, ENTRIES[:10], ENTRIES[10:])
    stays, leaves = await ensemble_of(storage, ledger_id)
    (spare,) = relayed.relays.keys() - {stays, leaves}
    FAULTS[fault](relayed.relays[leaves])
    assert await read_all(await relayed.open(timeout_s=3), ledger_id) == ENTRIES
    assert await read_from_only(relayed, spare, ledger_id, 10, 39) == ENTRIES[10:]


@pytest.mark.parametrize(
    "answer", [with_status(BookieStatus.IO_ERROR), with_status(BookieStatus.UNKNOWN_LEDGER_STATE), flip_a_bit, lose]
)
async def test_recovery_takes_nothing_but_a_bookies_own_word_for_the_end(relayed, answer):
    storage = await relayed.open()
    ledger_id, _ = await start(storage, Quorum(1, 1, 1), ENTRIES)
    (holder,) = await ensemble_of(storage, ledger_id)
    # The fence is answered well. The reads that follow are not.
    relayed.relays[holder].on_reply = lambda reply: reply if reply[16:24] == b"\xff" * 8 else answer(reply)
    with pytest.raises(StorageError, match="cannot tell whether"):
        await (await relayed.open(timeout_s=2)).recover(ledger_id)
    assert not (await storage.describe(ledger_id)).sealed
    relayed.mend()
    assert await read_all(storage, ledger_id) == ENTRIES


async def test_with_an_ack_quorum_of_one_recovery_needs_every_bookie(relayed):
    storage = await relayed.open()
    ledger_id, _ = await start(storage, Quorum(2, 2, 1), ENTRIES)
    # The spare is cut too. An add may still be on its way to the bookie that goes, and the writer then replaces it.
    for name in relayed.relays.keys() - {(await ensemble_of(storage, ledger_id))[1]}:
        relayed.relays[name].cut()
    with pytest.raises(StorageError, match="cannot fence"):
        await (await relayed.open()).recover(ledger_id)


async def test_recovery_of_an_empty_last_segment_keeps_the_earlier_ones(relayed):
    storage = await relayed.open()
    ledger_id, writer = await start(storage, Quorum(1, 1, 1), ENTRIES)
    (first,) = await ensemble_of(storage, ledger_id)
    lost = []
    for relay in relayed.relays.values():
        relay.on_request = lost.append
    relayed.relays[first].cut()
    send(writer, [b"never stored"])
    await until(lambda: lost)
    await storage.close()
    relayed.mend()
    recovered = await (rival := await relayed.open()).recover(ledger_id)
    assert (recovered.entries, recovered.size_bytes) == (40, 800)
    assert len((await metadata_of(rival, ledger_id)).segments) == 2
    assert await read_all(rival, ledger_id) == ENTRIES


async def test_a_copy_is_whole_on_every_bookie_of_its_write_quorum_though_one_fails(relayed):
    storage = await relayed.open()
    await storage.create_copy(ledger_id := await storage.allocate_id(), {}, Quorum(2, 2, 1))
    relayed.relays[leaves := (await ensemble_of(storage, ledger_id))[0]].cut()
    await storage.write_copy(ledger_id, in_groups(ENTRIES, 7))
    for name in relayed.relays.keys() - {leaves}:
        assert await read_from_only(relayed, name, ledger_id, 0, 39) == ENTRIES


@pytest.mark.parametrize("seed", range(12))
async def test_whatever_breaks_rival_recoveries_keep_every_confirmed_entry(relayed, seed):
    chance = random.Random(seed)
    quorum = chance.choice([PAIR, Quorum(2, 2, 1), Quorum(3, 2, 2), Quorum(3, 3, 2)])
    storage, *rivals = [await relayed.open() for _ in range(3)]
    ledger_id, writer = await start(storage, quorum)
    entries, confirmed = numbered(3000), []

    async def jitter(frame):
        await asyncio.sleep(chance.choice([0, 0, 0, 0.002]))
        return frame

    async def write():
        for first in range(0, len(entries), 3):
            writer.append(entries[first : first + 3], lambda error: error or confirmed.append(3))
            await asyncio.sleep(0.001)

    async def recover(rival):
        for _ in range(3):
            try:
                return await rival.recover(ledger_id)
            except StorageError:
                relayed.mend()
        return await (await relayed.open()).recover(ledger_id)

    for relay in relayed.relays.values():
        relay.on_request = relay.on_reply = jitter
    writing = asyncio.create_task(write())
    await until(lambda: len(confirmed) > 5)
    relayed.relays[chance.choice(sorted(relayed.relays))].cut()
    await asyncio.sleep(chance.random() * 0.03)
    ends = await asyncio.gather(*map(recover, rivals))
    writing.cancel()
    ends.append(await writer.seal())
    relayed.mend()
    assert ends[0] == ends[1] == ends[2]
    assert ends[0].entries >= sum(confirmed)
    assert await read_all(await relayed.open(), ledger_id) == entries[: ends[0].entries]
