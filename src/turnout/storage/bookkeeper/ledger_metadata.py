"""A ledger's record in ZooKeeper: a line with the format's number, then a message."""

import dataclasses
import io
import re
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Final, NamedTuple, Self

from google.protobuf import proto, text_format
from google.protobuf.message import DecodeError

from turnout.errors import StorageError
from turnout.protocol.pb import bookkeeper_pb2 as pb
from turnout.storage.bookkeeper.digests import EntryCodec
from turnout.storage.bookkeeper.quorums import write_set
from turnout.storage.ledger_storage import Damaged, LedgerDescription, Quorum

COPY_LABEL: Final = "turnout/claimed"
"""Marks a ledger that `create_copy` made, which has no writer. Closing the ledger removes it."""

_HEADING: Final = b"BookieMetadataFormatVersion\t"
_TEXT_NAMES: Final = {
    b"quorumSize": b"write_quorum",
    b"ensembleSize": b"ensemble_size",
    b"length": b"size_bytes",
    b"lastEntryId": b"last_entry",
    b"segment": b"segments",
    b"ensembleMember": b"bookies",
    b"firstEntryId": b"first_entry",
    b"digestType": b"digest",
    b"ackQuorumSize": b"ack_quorum",
    b"ctime": b"created_ms",
    b"customMetadata": b"labels",
    b"cToken": b"token",
}
"""Format 2 is text, with BookKeeper's names for the fields."""


class EnsembleSegment(NamedTuple):
    """From its first entry up to the next segment's, entries are striped over these bookies."""

    first: int
    bookies: tuple[str, ...]


@dataclass(frozen=True)
class LedgerMetadata:
    """A ledger's quorums, ensembles, state and end: BookKeeper's `LedgerMetadata`. A change returns a new value.

    The first segment starts at entry 0, each later one starts higher, and each has a whole ensemble. The state goes
    from OPEN to CLOSED, perhaps through IN_RECOVERY, and never back. `labels` is BookKeeper's custom metadata.
    """

    id: int
    quorum: Quorum
    segments: tuple[EnsembleSegment, ...]
    labels: Mapping[str, bytes]
    state: pb.State
    last_entry: int
    size_bytes: int
    """This and `last_entry` mean something only once the ledger is closed."""
    fixed: pb.Ledger = dataclasses.field(repr=False, compare=False)
    """For the fields that never change, and those unknown here."""

    @classmethod
    def new(
        cls,
        ledger_id: int,
        quorum: Quorum,
        bookies: tuple[str, ...],
        labels: Mapping[str, bytes],
        now_ms: int,
        token: int,
    ) -> Self:
        # Pulsar opens a compacted ledger with CRC32, and every other with CRC32C.
        digest = pb.CRC32 if labels.get("component") == b"compacted-ledger" else pb.CRC32C
        fixed = pb.Ledger(digest=digest, password=b"", created_ms=now_ms, token=token)
        return cls(ledger_id, quorum, (EnsembleSegment(0, bookies),), dict(labels), pb.OPEN, -1, 0, fixed)

    @classmethod
    def decode(cls, ledger_id: int, data: bytes) -> Self:
        stored = _parse(ledger_id, data)
        quorum = Quorum(stored.ensemble_size, stored.write_quorum, stored.ack_quorum or stored.write_quorum)
        segments = tuple(EnsembleSegment(segment.first_entry, tuple(segment.bookies)) for segment in stored.segments)
        firsts = [segment.first for segment in segments]
        if not (
            stored.IsInitialized()
            and quorum.ensemble >= quorum.write >= quorum.ack >= 1
            and firsts[:1] == [0]
            and firsts == sorted(set(firsts))
            and all(len(segment.bookies) == quorum.ensemble for segment in segments)
        ):
            raise Damaged(f"the record of ledger {ledger_id} is incomplete or contradicts itself")
        if not stored.HasField("digest"):
            raise StorageError(f"the record of ledger {ledger_id} names no digest that Turnout knows")
        labels = {label.key: label.value for label in stored.labels}
        return cls(ledger_id, quorum, segments, labels, stored.state, stored.last_entry, stored.size_bytes, stored)

    def encode(self) -> bytes:
        stored = pb.Ledger()
        stored.CopyFrom(self.fixed)
        stored.ensemble_size, stored.write_quorum = self.quorum.ensemble, self.quorum.write
        stored.ack_quorum, stored.state = self.quorum.ack, self.state
        stored.last_entry, stored.size_bytes = self.last_entry, self.size_bytes
        del stored.segments[:], stored.labels[:]
        stored.segments.extend(pb.Segment(first_entry=first, bookies=bookies) for first, bookies in self.segments)
        stored.labels.extend(pb.Label(key=key, value=value) for key, value in self.labels.items())
        body = io.BytesIO()
        proto.serialize_length_prefixed(stored, body)
        return _HEADING + b"3\n" + body.getvalue()

    @cached_property
    def codec(self) -> EntryCodec:
        return EntryCodec(self.id, self.fixed.digest, self.fixed.password)

    @property
    def closed(self) -> bool:
        return self.state == pb.CLOSED

    def describe(self) -> LedgerDescription:
        labels = {key: value for key, value in self.labels.items() if key != COPY_LABEL}
        entries, size_bytes = (self.last_entry + 1, self.size_bytes) if self.closed else (0, 0)
        return LedgerDescription(self.closed, entries, size_bytes, labels, self.quorum)

    def holders(self, entry_id: int) -> list[str]:
        bookies = self.segments[self._segments_up_to(entry_id) - 1].bookies
        return [bookies[slot] for slot in write_set(entry_id, self.quorum)]

    def last_in_segment(self, entry_id: int, at_most: int) -> int:
        later = self.segments[self._segments_up_to(entry_id) :]
        return min(at_most, later[0].first - 1) if later else at_most

    def continued_on(self, *segments: EnsembleSegment) -> Self:
        """The segments replace whatever the ledger had from the first of them on."""
        kept = (segment for segment in self.segments if segment.first < segments[0].first)
        return dataclasses.replace(self, segments=(*kept, *segments))

    def in_recovery(self) -> Self:
        return dataclasses.replace(self, state=pb.IN_RECOVERY) if self.state == pb.OPEN else self

    def ended(self, last_entry: int, size_bytes: int, *segments: EnsembleSegment) -> Self:
        """The first to close a ledger decides where it ends."""
        if self.closed:
            return self
        ledger = self.continued_on(*segments) if segments else self
        labels = self.describe().metadata
        return dataclasses.replace(ledger, state=pb.CLOSED, last_entry=last_entry, size_bytes=size_bytes, labels=labels)

    def _segments_up_to(self, entry_id: int) -> int:
        return bisect_right(self.segments, entry_id, key=lambda segment: segment.first)


def _parse(ledger_id: int, data: bytes) -> pb.Ledger:
    heading, _, body = data.partition(b"\n")
    if not heading.startswith(_HEADING):
        raise Damaged(f"the record of ledger {ledger_id} is not BookKeeper's")
    version = heading.removeprefix(_HEADING)[:10].decode(errors="replace")
    if version not in ("2", "3"):
        raise StorageError(f"the record of ledger {ledger_id} has format {version}. Turnout reads formats 2 and 3")
    try:
        if version == "3":
            return proto.parse_length_prefixed(pb.Ledger, io.BytesIO(body)) or pb.Ledger()
        renamed = re.sub(rb"(?m)^ *(\w+)", lambda name: _TEXT_NAMES.get(name[1], name[1]), body)
        return text_format.Parse(renamed, pb.Ledger())
    except (DecodeError, text_format.ParseError, ValueError, OverflowError):
        raise Damaged(f"the record of ledger {ledger_id} cannot be parsed") from None
