"""A channel whose bookie is played by the test, so that replies can come in any order."""

import asyncio
import random
import struct
from collections import Counter

import pytest

from tests.storage.ledger_steps import numbered
from tests.support.waiting import until
from turnout.kernels.entry_range import EntryRange
from turnout.protocol.pb import bookkeeper_pb2 as pb
from turnout.storage.bookkeeper import protocol
from turnout.storage.bookkeeper.channel import BookieChannel
from turnout.storage.bookkeeper.digests import EntryCodec
from turnout.storage.bookkeeper.flow_control import MAX_REQUESTS
from turnout.storage.bookkeeper.protocol import BookieStatus


class Bookie(asyncio.Transport):
    def __init__(self, timeout_s=600):
        super().__init__()
        self.asked, self.ends = [], []
        self.channel = BookieChannel("b0", timeout_s, lambda _, failure, __: self.ends.append(failure))
        self.channel.connection_made(self)

    def is_closing(self):
        return bool(self.ends)

    def abort(self):
        self.asked.clear()

    def write(self, data):
        at = 0
        while at < len(data):
            self.asked.append(struct.unpack_from(">qq", data, at + protocol.ADD_PREFIX.size))
            at += protocol.SIZE.size + protocol.SIZE.unpack_from(data, at)[0]
        assert at == len(data)

    def send(self, data):
        self.channel.get_buffer(-1)[: len(data)] = data
        self.channel.buffer_updated(len(data))


class Adder:
    def __init__(self, channel, ledger_id, entry_ids):
        self.stored_ids, self.failures, codec = [], [], EntryCodec(ledger_id, pb.CRC32C, b"")
        frames = EntryRange.of(codec.frames(n, -1, 0, EntryRange.of(numbered(1, n % 50)), 0)[0] for n in entry_ids)
        channel.add(self, ledger_id, entry_ids[0], sum(1 << n - entry_ids[0] for n in entry_ids), frames)

    def needs(self, entry_id):
        return True

    def stored(self, first, bitmap):
        self.stored_ids += [first + at for at in range(bitmap.bit_length()) if bitmap >> at & 1]

    def failed(self, failure):
        self.failures.append(failure)


def reply(ledger_id, entry_id, status=BookieStatus.OK):
    return protocol.REPLY.pack(protocol.REPLY.size - 4, protocol.VERSION, protocol.ADD, status, ledger_id, entry_id)


@pytest.mark.parametrize("seed", range(6))
async def test_each_entry_is_reported_once_whatever_the_order_of_replies_and_refusals(seed):
    rng, bookie = random.Random(seed), Bookie()
    wanted = {1: range(5, 1500), 2: [n for n in range(7, 2000) if n % 3], 3: range(2**40, 2**40 + 9000, 30)}
    adders = {ledger_id: Adder(bookie.channel, ledger_id, entry_ids) for ledger_id, entry_ids in wanted.items()}
    stored = Counter()
    while stored.total() < sum(map(len, wanted.values())):
        await until(lambda: bookie.asked)
        assert len(bookie.asked) <= MAX_REQUESTS
        if seed % 2:
            rng.shuffle(bookie.asked)
        answered = [bookie.asked.pop(0) for _ in range(min(len(bookie.asked), rng.randint(1, 700)))]
        refused = {ids for ids in answered if rng.random() < 0.002}
        stored.update(ids for ids in answered if ids not in refused)
        data = b"".join(reply(*ids, BookieStatus.TOO_MANY_REQUESTS * (ids in refused)) for ids in answered)
        bookie.send(data[: (cut := rng.randrange(len(data)))])
        bookie.send(data[cut:])
    assert set(stored.values()) == {1}
    assert {ledger_id: sorted(adder.stored_ids) for ledger_id, adder in adders.items()} == {
        ledger_id: list(entry_ids) for ledger_id, entry_ids in wanted.items()
    }
    bookie.channel.end("is not needed any more")
    assert [adder.failures for adder in adders.values()] == [[], [], []]


async def test_adds_that_look_alike_are_answered_in_the_order_of_their_sending():
    bookie = Bookie()
    earlier, later = Adder(bookie.channel, 1, range(4)), Adder(bookie.channel, 1, range(2, 6))
    bookie.send(b"".join(reply(1, entry_id) for entry_id in (0, 1, 2, 3, 4, 2)))
    assert (earlier.stored_ids, later.stored_ids) == ([0, 1, 2, 3], [4, 2])
    bookie.channel.end("is not needed any more")
    assert (len(earlier.failures), len(later.failures)) == (0, 1)


@pytest.mark.parametrize(
    "unasked", [reply(1, 10), reply(1, 11), reply(1, 9), reply(2, 12), reply(1, 2**63 - 1), reply(1, -(2**63))]
)
async def test_a_reply_to_nothing_that_was_asked_ends_the_channel(unasked):
    bookie = Bookie()
    adder = Adder(bookie.channel, 1, [10, 12])
    bookie.send(reply(1, 10) + unasked)
    assert adder.stored_ids == [10]
    assert [str(failure) for failure in adder.failures] == ["bookie b0 sent a reply to nothing that was asked"]


async def test_one_lost_reply_is_a_timeout_though_the_rest_of_its_run_is_answered():
    bookie = Bookie(timeout_s=0.1)
    adder = Adder(bookie.channel, 1, range(10))
    bookie.send(b"".join(reply(1, entry_id) for entry_id in range(10) if entry_id != 4))
    await until(lambda: adder.failures)
    assert "did not answer within" in str(adder.failures[0])
