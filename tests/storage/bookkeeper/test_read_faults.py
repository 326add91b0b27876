"""Reading from bookies that lie, stall or are old."""

import re

import pytest

from tests.storage.bookkeeper.steps import ensemble_of, flip_a_bit, lose, operation, with_status
from tests.storage.ledger_steps import numbered, read_all, start
from tests.support.frame_relay import HangUp
from turnout.errors import StorageError
from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.protocol import BookieStatus
from turnout.storage.ledger_storage import Damaged, Quorum

pytestmark = pytest.mark.jvm
ENTRIES = numbered(40)
QUORUMS = pytest.mark.parametrize("quorum", [Quorum(2, 2, 2), Quorum(3, 2, 2)], ids=["batches", "single reads"])


async def sealed(relayed, quorum):
    ledger_id, writer = await start(storage := await relayed.open(), quorum, ENTRIES)
    await writer.seal()
    return ledger_id, await ensemble_of(storage, ledger_id)


@QUORUMS
@pytest.mark.parametrize(
    "answer", [flip_a_bit, with_status(BookieStatus.NO_ENTRY), with_status(BookieStatus.IO_ERROR), lose]
)
async def test_one_bad_copy_is_passed_over_whichever_bookie_has_it(relayed, quorum, answer):
    ledger_id, ensemble = await sealed(relayed, quorum)
    for name in ensemble[:2]:
        relayed.mend()
        relayed.relays[name].on_reply = answer
        assert await read_all(await relayed.open(timeout_s=600), ledger_id) == ENTRIES


@QUORUMS
async def test_an_entry_with_no_sound_copy_is_damaged_and_never_returned(relayed, quorum):
    ledger_id, _ = await sealed(relayed, quorum)
    only_17 = re.compile(re.escape(ENTRIES[17]) + b"(?!x)")  # Entry 7 begins so too, if its digest ends in "1".
    for relay in relayed.relays.values():
        relay.on_reply = lambda reply: only_17.sub(ENTRIES[17][:-1] + b"y", reply)
    storage = await relayed.open()
    assert await storage.read(ledger_id, 0, 39, 2**20) == ENTRIES[:17]
    with pytest.raises(Damaged, match=r"entry 17 .* does not match its digest"):
        await storage.read(ledger_id, 17, 39, 2**20)
    assert await storage.read(ledger_id, 18, 39, 2**20) == ENTRIES[18:]


async def test_a_sound_entry_in_the_wrong_place_is_refused(relayed):
    ledger_id, (holder,) = await sealed(relayed, Quorum(1, 1, 1))
    replies = []
    relayed.relays[holder].on_reply = lambda reply: replies.append(reply) or reply[:24] + replies[0][24:]
    storage = await relayed.open()
    assert await storage.read(ledger_id, 3, 3, 1) == [ENTRIES[3]]
    with pytest.raises(Damaged, match="sent entry 3 of ledger"):
        await storage.read(ledger_id, 4, 4, 1)


async def test_bookies_out_of_reach_are_no_proof_of_damage(relayed):
    ledger_id, (gone, empty) = await sealed(relayed, Quorum(2, 2, 2))
    relayed.relays[gone].cut()
    relayed.relays[empty].on_reply = with_status(BookieStatus.NO_LEDGER)
    with pytest.raises(StorageError, match=f"bookie {gone}") as failure:
        await read_all(await relayed.open(), ledger_id)
    assert not isinstance(failure.value, Damaged)


async def test_one_request_reads_a_whole_batch(relayed):
    ledger_id, _ = await sealed(relayed, Quorum(2, 2, 2))
    asked = []
    for relay in relayed.relays.values():
        relay.on_request = lambda request: asked.append(operation(request)) or request
    assert await read_all(await relayed.open(), ledger_id) == ENTRIES
    assert set(asked) == {protocol.BATCH_READ}
    assert len(asked) <= 2  # A slow answer makes the client ask the other bookie too.


async def test_bookies_too_old_for_batches_are_read_singly_and_not_asked_again(relayed):
    ledger_id, _ = await sealed(relayed, Quorum(2, 2, 2))
    refused = []

    def as_before_4_17(request):
        if operation(request) == protocol.BATCH_READ:
            refused.append(request)
            raise HangUp
        return request

    for relay in relayed.relays.values():
        relay.on_request = as_before_4_17
    storage = await relayed.open()
    for _ in range(3):
        assert await read_all(storage, ledger_id) == ENTRIES
    assert len(refused) == 2
