import struct
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.protocol import bit_sets
from turnout.protocol.frames import DeliveryEncoder, FrameParser, encode, encode_receipts
from turnout.protocol.pb import wire_pb2 as wire

UNSIGNED = st.integers(0, 2**64 - 1)
SIGNED = st.integers(-(2**63), 2**63 - 1)
IDS = st.integers(-1, 2**62)


def parse(data):
    parser = FrameParser(2**20)
    frames = parser.feed(data)
    assert (parser.error, parser.buffered_bytes) == (None, 0)
    return frames


@seeded
@given(st.lists(st.tuples(SIGNED, st.binary(max_size=300)), max_size=8), st.data())
def test_frames_come_out_the_same_wherever_the_stream_is_cut(sends, data):
    stream = b"".join(encode(entry, send=wire.Send(producer_id=1, sequence_id=number)) for number, entry in sends)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    parser = FrameParser(1000)
    frames = [frame for start, stop in pairwise([0, *cuts, len(stream)]) for frame in parser.feed(stream[start:stop])]
    assert [(command.send.sequence_id, entry) for command, entry in frames] == sends
    assert (parser.error, parser.buffered_bytes) == (None, 0)


@seeded
@given(st.lists(st.binary(max_size=40) | st.integers(0, 120).map(struct.Struct(">I").pack), max_size=12))
def test_no_bytes_make_the_parser_raise_or_hold_more_than_a_frame(parts):
    parser = FrameParser(100)
    for part in parts:
        parser.feed(part)
        if parser.error:
            break
        assert parser.buffered_bytes < 104


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (struct.pack(">II", 101, 4), "over the limit"),
        (struct.pack(">II", 10, 7), "does not fit"),
        (struct.pack(">II", 6, 2) + b"\xff\xff", "not valid protobuf"),
    ],
)
def test_the_frames_before_a_bad_one_still_count(bad, cause):
    parser = FrameParser(100)
    assert len(parser.feed(encode(ping=wire.Empty()) + bad)) == 1
    assert cause in str(parser.error)


@seeded
@given(UNSIGNED, IDS, IDS, st.lists(st.tuples(SIGNED, SIGNED), max_size=5))
def test_handwritten_receipts_read_as_protobuf_s(producer, ledger, first, sequence_ids):
    assert [command for command, _ in parse(encode_receipts(producer, ledger, first, sequence_ids))] == [
        wire.Command(
            type=wire.Command.SEND_RECEIPT_FIELD_NUMBER,
            send_receipt=wire.SendReceipt(
                producer_id=producer,
                sequence_id=low,
                highest_sequence_id=high,
                id=wire.MessageId(ledger=ledger, entry=entry),
            ),
        )
        for entry, (low, high) in enumerate(sequence_ids, first)
    ]


@seeded
@given(
    UNSIGNED,
    st.integers(-1, 2**31 - 1),
    st.none() | UNSIGNED,
    IDS,
    IDS,
    st.binary(max_size=20),
    st.integers(0, 2**32 - 1),
    st.lists(SIGNED, max_size=40),
)
def test_handwritten_deliveries_read_as_protobuf_s(consumer, partition, epoch, ledger, entry_id, entry, again, words):
    prefix = DeliveryEncoder(consumer, partition, epoch).prefix(ledger, entry_id, len(entry), again, words)
    delivery = wire.Delivery(
        consumer_id=consumer,
        id=wire.MessageId(ledger=ledger, entry=entry_id, partition=None if partition < 0 else partition),
        redelivery_count=again or None,
        unacked_bits=words,
        consumer_epoch=epoch,
    )
    assert parse(prefix + entry) == [(wire.Command(type=wire.Command.DELIVERY_FIELD_NUMBER, delivery=delivery), entry)]


@seeded
@given(
    st.integers(-1, 200),
    st.none() | UNSIGNED,
    st.lists(st.tuples(st.integers(0, 2), st.integers(120, 135) | IDS, st.integers(0, 2**20), st.integers(0, 1))),
)
def test_a_delivery_does_not_depend_on_those_before_it(partition, epoch, deliveries):
    used = DeliveryEncoder(7, partition, epoch)
    for delivery in deliveries:
        assert used.prefix(*delivery) == DeliveryEncoder(7, partition, epoch).prefix(*delivery)


@seeded
@given(st.sets(st.integers(0, 300)))
def test_bit_sets_are_laid_out_as_java_s(members):
    words = bit_sets.to_words(number := sum(1 << member for member in members))
    assert {at for at in range(64 * len(words)) if words[at // 64] >> at % 64 & 1} == members
    assert bit_sets.from_words(words) == number
