"""Compaction's choice, beside a dictionary."""

import struct

from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.log.compacted_format import CompactedEntry, unpack
from turnout.protocol import batches, compression, entries
from turnout.protocol.pb.wire_pb2 import BatchItem, EntryHeader
from turnout.protocol.positions import Position
from turnout.topics.compaction import LatestValues

MESSAGES = st.tuples(st.sampled_from([None, b"", b"a", b"b", b"c"]), st.sampled_from([b"", b"1", b"22"]))
ENTRIES = st.tuples(MESSAGES | st.lists(MESSAGES, min_size=1, max_size=4), st.integers(0, 4))


def build(content, codec):
    header = EntryHeader(producer_name="p", sequence_id=0, publish_time_ms=0, compression=codec)
    if isinstance(content, list):
        items = [(BatchItem(key=key, value_size=len(value)).SerializeToString(), value) for key, value in content]
        payload, header.batch_size = b"".join(struct.pack(">I", len(i)) + i + value for i, value in items), len(items)
    else:
        header.MergeFrom(EntryHeader(key=content[0]))
        payload = content[1]
    header.uncompressed_size = len(payload)
    return entries.build(header, compression.compress(codec, payload))


def ids_in(history):
    for position, entry in history:
        if (header := entries.check(entry)).HasField("batch_size"):
            members = enumerate(batches.members(header, entry))
            yield from ((position.entry, index) for index, member in members if not member.item.compacted_out)
        else:
            yield position.entry, 0


@seeded
@given(st.lists(st.lists(ENTRIES, max_size=6), max_size=4), st.booleans())
def test_compacting_again_and_again_keeps_exactly_each_key_s_last_value(rounds, keep_keyless):
    history, expected, number = [], {}, 0
    for fresh in rounds:
        for content, codec in fresh:
            history.append(CompactedEntry(Position(1, number), build(content, codec)))
            for index, (key, value) in enumerate(content if isinstance(content, list) else [content]):
                is_kept = keep_keyless if key is None else bool(value)
                expected[(number, index) if key is None else key] = (number, index) if is_kept else None
            number += 1
        (values := LatestValues(keep_keyless)).note(history)
        history = [unpack(kept.pack(-1)) for kept in values.keep(history)]
        assert list(ids_in(history)) == sorted(filter(None, expected.values()))


def test_a_batch_that_cannot_be_read_is_kept_as_it_is():
    header = EntryHeader(producer_name="p", sequence_id=0, publish_time_ms=0, batch_size=2, encryption_keys=[b""])
    history = [
        CompactedEntry(Position(1, 0), entries.build(header, b"secret")),
        CompactedEntry(Position(1, 1), build([(b"a", b"1")], 0)[:-1]),
    ]
    (values := LatestValues(keep_keyless=False)).note(history)
    assert list(values.keep(history)) == history
