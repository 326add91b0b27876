import base64
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.seeded import seeded
from turnout.protocol import entries
from turnout.protocol.frames import MalformedFrame
from turnout.protocol.pb.wire_pb2 import EntryHeader

HEADERS = st.builds(
    EntryHeader,
    producer_name=st.text(max_size=10),
    sequence_id=st.integers(0, 2**63 - 1),
    publish_time_ms=st.integers(0, 2**45),
    key=st.none() | st.binary(max_size=10),
    batch_size=st.none() | st.integers(1, 1000),
)


def header(**fields):
    return EntryHeader(producer_name="p", sequence_id=0, publish_time_ms=0, **fields)


def test_the_checksum_is_castagnoli_s():
    assert entries.crc32c(b"123456789") == 0xE3069283


@seeded
@given(HEADERS, st.binary(max_size=50))
def test_a_header_reads_back_with_or_without_a_checksum(written, payload):
    entry = entries.build(written, payload)
    assert entries.check(entry) == entries.header_of(entry) == written
    assert entries.check(entry[6:]) == entries.header_of(entry[6:]) == written


@seeded
@given(HEADERS, st.binary(max_size=50), st.data())
def test_any_flipped_bit_is_noticed(written, payload, data):
    entry = bytearray(entries.build(written, payload))
    entry[data.draw(st.integers(0, len(entry) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    with pytest.raises((entries.ChecksumMismatch, MalformedFrame)):
        entries.check(bytes(entry))


@seeded
@given(HEADERS, st.binary(max_size=8), st.integers(0, 30))
def test_whatever_passes_the_check_can_be_read_once_stored(written, noise, at):
    unchecked = entries.build(written, b"payload")[6:]
    entry = unchecked[:at] + noise + unchecked[at + len(noise) :]
    with suppress(entries.ChecksumMismatch, MalformedFrame):
        assert entries.check(entry) == entries.header_of(entry)


def test_a_batch_of_no_messages_is_refused():
    with pytest.raises(MalformedFrame):
        entries.check(entries.build(header(batch_size=0), b""))


def test_the_ordering_key_outranks_the_key_and_a_binary_key_is_decoded():
    assert entries.ordering_key(header(key=b"k", ordering_key=b"o")) == b"o"
    assert entries.ordering_key(header(key=base64.b64encode(b"\xff"), key_is_base64=True)) == b"\xff"
    assert entries.ordering_key(header(key=b"not base64!", key_is_base64=True)) == b"not base64!"
