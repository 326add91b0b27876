"""The frames that a kernel builds for a range say the same as those that are built one by one."""

import math
import random
from types import SimpleNamespace

import pytest
from pyroaring import BitMap64

from tests.support.peer import entry
from turnout.kernels.entry_range import EntryRange
from turnout.log.cache import CachedRange
from turnout.protocol import entries
from turnout.protocol.frames import FRAME_PADDING_BYTES, FrameParser
from turnout.protocol.pb import wire_pb2 as wire
from turnout.replication.outbound.frames import FrameBuilder
from turnout.replication.outbound.remote_producer import RemoteProducer

VERSIONS = {b"same": b"same", b"ours": b"theirs", b"none": b""}
RARE = [
    {"replicated_from": "north", "origin_log": "far"},
    {"replicate_to": ["west"]},
    {"replicate_to": ["south"]},
    {"marker_type": 10},
    {"origin_log": "copied", "origin_ledger": 99, "origin_entry": 99},
    {"batch_size": 7},
]


def is_wanted(header):
    return not (header.replicated_from or header.marker_type) and "west" in (header.replicate_to or ["west"])


def remote_producer():
    connection = SimpleNamespace(session=SimpleNamespace(ids=iter([3])), write=lambda _: None)
    return RemoteProducer(connection, wire.Connected(server_version="Turnout", max_message_size=1), lambda: None)


def packed(stored, confirmed, room=(math.inf, math.inf)):
    run = CachedRange(500, 8, 20, EntryRange.of(stored).with_headers())
    batch = FrameBuilder(remote_producer(), "east", "log", VERSIONS, is_wanted).pack(run, 500, confirmed, room)
    frames = FrameParser(2**20).feed(b"".join(batch.frames))
    sent = [(command, entries.check(data), entries.payload_of(data)) for command, data in frames]
    assert [command.send.sequence_id for command, _, _ in sent] == [offset for run in batch.offsets for offset in run]
    return sent, batch.next_offset, batch.messages, batch.unknown_version, bool(batch.oversize_bytes)


@pytest.mark.parametrize("seed", range(30))
def test_a_range_is_sent_as_its_entries_would_be(seed):
    rng, stored = random.Random(seed), []
    for _ in range(8):
        version = rng.choice([None, *VERSIONS] * 10 + [b"unknown"])
        for number in range(rng.randrange(15)):
            text = "x" * (FRAME_PADDING_BYTES if rng.random() < 0.005 else number)
            stored.append(entry(text, schema_version=version, **rng.choice(RARE + [{}] * 30)))
    room = (rng.choice([25, math.inf]), math.inf)
    # An ack above the cursor's floor makes the builder look at each entry.
    assert packed(stored, BitMap64(), room) == packed(stored, BitMap64([0]), room)


def test_a_receipt_confirms_everything_up_to_its_offset():
    producer = remote_producer()
    producer.send([range(10, 20), range(25, 30)], b"frames")
    for through, left in [(9, [range(10, 20), range(25, 30)]), (26, [range(27, 30)]), (29, [])]:
        producer.confirmed(wire.SendReceipt(sequence_id=through))
        assert list(producer.unconfirmed) == left
