"""The columnar readers, held equal to protobuf's own reading."""

import struct
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnout.pipeline.audit import matching
from turnout.pipeline.audit.digest_records import RECORD, pack
from turnout.pipeline.decoding.bulk_protobuf_reader import encoded
from turnout.pipeline.decoding.entry_buffer import Entries, Unreadable
from turnout.pipeline.decoding.messages import Messages
from turnout.pipeline.remote.subscription_acks import RemoteCursor
from turnout.protocol.entries import build
from turnout.protocol.pb.wire_pb2 import BatchItem, EntryHeader, MessageId
from turnout.protocol.positions import EARLIEST, Position

QUICK = settings(max_examples=60, deadline=None, derandomize=True, database=None)
UNKNOWN_FIELDS = st.sampled_from([b"", b"\x79" + b"\x18" * 8, b"\x7d\x18\x18\x18\x18", b"\xfa\x01\x02\x18\x01"])
LOOK_ALIKES = st.integers(1, 30).map(lambda count: b"\0\0\0\2\x18\1v" * count)
"""Values that are batches themselves."""
MESSAGES = st.fixed_dictionaries(
    {"value": st.binary(max_size=300) | LOOK_ALIKES, "before": UNKNOWN_FIELDS},
    optional={
        "key": st.binary(max_size=200),
        "event_time_ms": st.integers(-(2**63), 2**63 - 1),
        "properties": st.lists(st.fixed_dictionaries({"key": st.text(), "value": st.text()}), max_size=3),
    },
)


def entries_of(entries):
    return Entries.of("t", [(1, number) for number in range(len(entries))], entries)


def entry_of(given):
    """A list is a batch."""
    usual = {"producer_name": "p", "sequence_id": 0, "publish_time_ms": 1}

    def fields(message):
        return {name: value for name, value in message.items() if name not in ("value", "before")}

    if isinstance(given, dict):
        return build(EntryHeader(**usual, **fields(given)), given["value"])
    items = [m["before"] + BatchItem(value_size=len(m["value"]), **fields(m)).SerializeToString() for m in given]
    payload = b"".join(struct.pack(">I", len(item)) + item + m["value"] for item, m in zip(items, given, strict=True))
    return build(EntryHeader(**usual, batch_size=len(given), properties=[{"key": "outer", "value": ""}]), payload)


@QUICK
@given(st.lists(MESSAGES | st.lists(MESSAGES, min_size=1, max_size=5), min_size=1, max_size=5))
def test_any_mix_of_batches_and_single_messages_opens(sent):
    opened = Messages(entries_of([entry_of(each) for each in sent]))
    flat = [message for each in sent for message in (each if isinstance(each, list) else [each])]
    assert opened.values.slices(opened.data) == [message["value"] for message in flat]
    assert opened.keys().to_pylist() == [message.get("key") for message in flat]
    assert opened.number("event_time_ms").tolist() == [message.get("event_time_ms", 0) for message in flat]
    rows, keys, values = opened.properties()
    assert list(zip(rows.tolist(), keys.slices(opened.data), values.slices(opened.data), strict=True)) == [
        (row, pair["key"].encode(), pair["value"].encode())
        for row, message in enumerate(flat)
        for pair in message.get("properties", ())
    ]


@QUICK
@given(st.lists(MESSAGES, min_size=1, max_size=4), st.integers(0), st.integers(1, 255))
def test_a_damaged_batch_fails_its_checksum_and_never_crashes_the_decoder(batch, at, flip):
    entry = bytearray(entry_of(batch))
    entry[6 + at % (len(entry) - 6)] ^= flip
    damaged = entries_of([bytes(entry)])
    with pytest.raises(Unreadable, match="does not match its checksum"):
        damaged.verify()
    try:
        opened = Messages(damaged)
        opened.properties()
    except Unreadable:
        return
    assert (opened.values.stop <= len(opened.data)).all()


@QUICK
@given(st.lists(st.integers(0, 2**63 - 1), min_size=1))
def test_numbers_are_encoded_as_protobuf_does(numbers):
    expected = [MessageId(entry=number).SerializePartialToString() for number in numbers]
    assert encoded(MessageId.ENTRY_FIELD_NUMBER, np.array(numbers)).to_pylist() == expected


@QUICK
@given(st.sets(st.tuples(st.sampled_from([3, 7, 2**62]), st.integers(-1, 6)), min_size=1))
def test_a_cursor_knows_what_it_has_acked(bounds):
    first, *rest = (Position(*each) for each in sorted(bounds))
    cursor = RemoteCursor(first, ranges := tuple(zip(rest[::2], rest[1::2], strict=False)))
    asked = [(ledger, entry) for ledger in (2, 3, 5, 7, 2**62, 2**62 + 1) for entry in range(8)]
    expected = [each <= first or any(low < each <= high for low, high in ranges) for each in asked]
    assert cursor.has_acked(*np.array(asked).T).tolist() == expected


@QUICK
@given(st.permutations(range(24)), st.integers(0, 24), st.sets(st.integers(0, 23), max_size=3))
def test_matching_across_windows_and_shards_finds_every_loss_and_any_disorder(shuffled, sorted_part, dropped):
    order = [n for n in (*sorted(shuffled[:sorted_part]), *shuffled[sorted_part:]) if n not in dropped]
    with ExitStack() as files, pytest.MonkeyPatch.context() as patch:
        patch.setattr(matching, "WINDOW", 2)
        source, target = sheets = matching.RecordFile(files), matching.RecordFile(files)
        for sheet, numbers in zip(sheets, (list(range(24)), order), strict=True):
            records = np.zeros(len(numbers), RECORD)
            records["sequence"], records["producer"] = numbers, np.array(numbers) % 3
            sheet.append(pack(records, {}))
            sheet.seal(EARLIEST)
        assert matching.match(sheets, ("producer", "sequence")) == len(order)
        assert source.partner.tolist() == [order.index(n) if n in order else -1 for n in range(24)]
        assert target.partner.tolist() == order
        misplaced = {n % 3 for found in matching.out_of_order(source, by_region=False) for n in found.tolist()}
    assert misplaced == {p for p in range(3) if (own := [n for n in order if n % 3 == p]) != sorted(own)}
