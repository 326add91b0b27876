"""What the broker keeps inside protobuf records: stamps, other properties, and acks.

Each case writes one value with the broker's own functions, and reads it back with them.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

from turnout.log import compacted_format, compaction_cursor, cursor_format, ledger_list
from turnout.log.ack_state import AckState
from turnout.log.offset_index import Ledger, LedgerIndex
from turnout.model.ledger_address import LedgerAddress, LedgerCopies
from turnout.model.migration_types import LogMigrationState, MigrationMarker, RemoteCluster
from turnout.protocol.pb import stored_pb2 as stored
from turnout.protocol.positions import Position
from turnout.schemas import definition
from turnout.schemas.definition import Schema

MOVED = LedgerCopies(LedgerAddress("nvme", 3), (LedgerAddress("default", 7), LedgerAddress("ssd", 12)))
SCHEMA = Schema("JSON", b'{"type": "record", "name": "Order", "fields": []}')


class Case(NamedTuple):
    message: type
    write: Callable
    read: Callable
    """It gives only plain values, so that the names of classes and their fields are not pinned."""


def _copies(copies):
    return [str(copy) for copy in copies.all]


def _write_ledgers(record):
    record.ledgers.add(id=5, entries=1, size=10, sealed_at_ms=1)
    for ledger_id, copies in (
        (6, LedgerCopies(LedgerAddress("ssd", 6))),
        (7, MOVED),
        (8, LedgerCopies(LedgerAddress("lost", 8))),
    ):
        copies.stamp(ledger_id, record.ledgers.add(id=ledger_id, entries=2, size=20, sealed_at_ms=1).properties)
    ledger_list.open_gap(record.ledgers[-1])


def _read_ledgers(record):
    return [[each.id, _copies(each.copies), each.is_gap] for each in ledger_list.listed_ledgers(record, "first")]


def _write_passage(record):
    site = RemoteCluster("id", "green", "http://green:8080", "pulsar://green:6650")
    ledger_list.set_migration_marker(record, MigrationMarker(LogMigrationState("draining"), 2, site, "move"))


def _write_compacted(record):
    record.ledger = -1
    record.numbers.add(key=compacted_format.LEDGER, value=7)
    compacted_format.write_into(record, compacted_format.CompactedLedger(7, MOVED, 40, 900), LedgerAddress("nvme", 4))


def _read_compacted(record):
    ledger_id, copies, *extent = compacted_format.listed(record, _numbers(record), "first")
    return [ledger_id, _copies(copies), *extent, str(compacted_format.building(record))]


def _write_schema(record):
    record.version, record.hash, record.position.ledger, record.position.entry = 4, SCHEMA.hash, 7, 0
    definition.note_type(record, SCHEMA)
    MOVED.stamp(7, record.position.properties)


def _read_schema(record):
    found = definition.find_by_hash([record], SCHEMA, lambda _: False)
    return [found, _copies(LedgerCopies.read(7, record.position.properties, "first"))]


def _index():
    index = LedgerIndex()
    for ledger_id in (5, 9):
        index.append(Ledger(ledger_id, LedgerCopies(LedgerAddress("first", ledger_id)), 1100))
    return index


def _snapshot(acked):
    acks, cursor = AckState(2), SimpleNamespace(long_properties={}, changed=lambda: None)
    for offset in acked:
        acks.add(offset)
    acks.add_part(3, 1 << 70 | 0b101)
    compaction_cursor.set_compacted_read_position(cursor, Position(2, 8))
    return cursor_format.encode(acks, cursor.long_properties, _index())


def _write_cursor_record(record):
    record.ledger = -1
    cursor_format.write_into(record, _snapshot([4, 5, 1099, 1100, 1500]))


def _read_acks(record):
    acks, numbers = cursor_format.decode(record, _index())
    acked = f"{sum(1 << offset for offset in range(2200) if offset in acks):x}"
    return [
        acked,
        list(acks.partial.items()),
        compaction_cursor.compacted_read_position(SimpleNamespace(long_properties=numbers)),
    ]


def _numbers(record):
    return {each.key: each.value for each in record.numbers}


CASES = {
    "ledger-addresses": Case(stored.LedgerList, _write_ledgers, _read_ledgers),
    "passage": Case(stored.LedgerList, _write_passage, lambda record: ledger_list.migration_marker_of(record, "path")),
    "compacted-ledger": Case(stored.CursorRecord, _write_compacted, _read_compacted),
    "schema-version": Case(stored.SchemaVersion, _write_schema, _read_schema),
    "acks-in-a-record": Case(stored.CursorRecord, _write_cursor_record, _read_acks),
    "acks-as-ranges": Case(stored.CursorSnapshot, lambda into: into.CopyFrom(_snapshot([4, 1099, 1100])), _read_acks),
    "acks-as-bits": Case(stored.CursorSnapshot, lambda into: into.CopyFrom(_snapshot(range(4, 2200, 2))), _read_acks),
}


def written(name):
    case = CASES[name]
    case.write(record := case.message())
    return record.SerializeToString()


def read(name, data):
    case = CASES[name]
    return case.read(case.message.FromString(data))


def compacted_entry():
    return compacted_format.CompactedEntry(Position(7, 300), b"entry").pack(2)


def read_compacted_entry(data):
    return compacted_format.unpack(data)
