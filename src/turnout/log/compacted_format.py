"""A compacted ledger as Pulsar stores it, and the record that lists it. No I/O.

The ledger's id is a number of the cursor `__compaction`, whose mark-delete position is how far the log has been
compacted. Each of its entries is `u32 size, message id, u32 size, entry`, under the id that the entry had in the log.
"""

import struct
from collections.abc import Mapping
from typing import Final, NamedTuple

from google.protobuf.message import DecodeError

from turnout.model import internal_cursors
from turnout.model.ledger_address import RESERVED_PREFIX, LedgerAddress, LedgerCopies
from turnout.protocol.pb.stored_pb2 import CursorRecord, CursorSnapshot
from turnout.protocol.pb.wire_pb2 import MessageId
from turnout.protocol.positions import Position
from turnout.storage.ledger_storage import Damaged

CURSOR: Final = internal_cursors.COMPACTION
LEDGER: Final = "CompactedTopicLedger"

_PREFIX: Final = f"{RESERVED_PREFIX}compacted."
"""Sets this ledger's stamp apart from that of the cursor's own ledger."""
_BUILDING: Final = f"{RESERVED_PREFIX}compactingInto"
_SIZE: Final = struct.Struct(">I")


class CompactedEntry(NamedTuple):
    position: Position
    entry: bytes

    def pack(self, partition: int) -> bytes:
        name = MessageId(
            ledger=self.position.ledger, entry=self.position.entry, partition=partition
        ).SerializeToString()
        return b"".join((_SIZE.pack(len(name)), name, _SIZE.pack(len(self.entry)), self.entry))


def unpack(stored: bytes) -> CompactedEntry:
    try:
        end = 4 + _SIZE.unpack_from(stored)[0]
        name = MessageId.FromString(stored[4:end])
        if name.IsInitialized() and _SIZE.unpack_from(stored, end)[0] == len(stored) - end - 4:
            return CompactedEntry(Position(name.ledger, name.entry), stored[end + 4 :])
    except (struct.error, DecodeError):
        pass
    raise Damaged("a compacted ledger holds an entry that is not in its format")


class CompactedLedger(NamedTuple):
    id: int
    copies: LedgerCopies
    entries: int | None
    """None for one that Pulsar wrote, whose length only storage knows."""
    size_bytes: int


def listed(record: CursorRecord, numbers: Mapping[str, int], first_cluster: str) -> CompactedLedger | None:
    if (ledger_id := numbers.get(LEDGER)) is None:
        return None
    own = {item.key.removeprefix(_PREFIX): item.value for item in record.properties if item.key.startswith(_PREFIX)}
    if own.get("ledgerId") != str(ledger_id):  # Pulsar has compacted since this was stamped, or it never was.
        return CompactedLedger(ledger_id, LedgerCopies(LedgerAddress(first_cluster, ledger_id)), None, 0)
    stamp = CursorRecord()
    for key, value in own.items():
        stamp.properties.add(key=RESERVED_PREFIX + key, value=value)
    copies = LedgerCopies.read(ledger_id, stamp.properties, first_cluster)
    return CompactedLedger(ledger_id, copies, int(own["entries"]) if own["entries"] else None, int(own["size"]))


def numbers_of(state: CursorRecord | CursorSnapshot) -> dict[str, int]:
    return {number.key: number.value for number in state.numbers}


def building(record: CursorRecord) -> LedgerAddress | None:
    """The ledger that a compaction is writing, or was when its broker died. Listed, so that it is not left behind."""
    return next((LedgerAddress.parse(item.value) for item in record.properties if item.key == _BUILDING), None)


def addresses(
    record: CursorRecord, first_cluster: str, numbers: Mapping[str, int] | None = None
) -> list[LedgerAddress]:
    """Of every copy that the record of `__compaction` lists, beside the cursor's own ledger."""
    ledger = listed(record, numbers_of(record) if numbers is None else numbers, first_cluster)
    return [*(ledger.copies.all if ledger else ()), *filter(None, [building(record)])]


def write_into(record: CursorRecord, ledger: CompactedLedger | None, unfinished: LedgerAddress | None) -> None:
    for item in [item for item in record.properties if item.key.startswith((_PREFIX, _BUILDING))]:
        record.properties.remove(item)
    if unfinished:
        record.properties.add(key=_BUILDING, value=str(unfinished))
    if ledger:
        ledger.copies.stamp(ledger.id, (stamp := CursorRecord()).properties)
        own = {item.key.removeprefix(RESERVED_PREFIX): item.value for item in stamp.properties}
        entries = "" if ledger.entries is None else ledger.entries
        for key, value in (own | {"ledgerId": ledger.id, "entries": entries, "size": ledger.size_bytes}).items():
            record.properties.add(key=_PREFIX + key, value=str(value))
