"""Ids on a storage cluster that a copy may keep: its generator skipped them, and no copy has had them yet.

The record is named by the cluster's identity and outlives its registration, since an id must never be created twice.
"""

from pyroaring import BitMap64

from turnout.cluster import paths
from turnout.metadata.store import ABSENT, MetadataStore, Put, Record
from turnout.model import records
from turnout.protocol.names import encode_segment


class _Stored(records.TurnoutRecord, frozen=True):
    skipped: tuple[tuple[int, int], ...] = ()
    """Ranges, each as start and stop."""
    used: bytes = BitMap64().serialize()


class ReservedIds:
    def __init__(self, path: str, record: Record) -> None:
        self._path = path
        self._version = record.version
        stored = _Stored() if record.version == ABSENT else records.decode(record.value, _Stored, path)
        self._skipped = stored.skipped
        self._used = BitMap64.deserialize(stored.used)

    @classmethod
    async def read(cls, store: MetadataStore, identity: str) -> "ReservedIds":
        return cls(path := _path(identity), await store.get(path))

    @classmethod
    async def add(cls, store: MetadataStore, identity: str, skipped: range) -> None:
        def change(record: Record) -> bytes:
            reserved = cls(_path(identity), record)
            reserved._skipped += ((skipped.start, skipped.stop),)
            return reserved.write().value

        if skipped.stop > skipped.start:
            await store.update(_path(identity), change)

    def take(self, ledger_id: int) -> bool:
        """The id is the caller's once `write` is committed."""
        if ledger_id in self._used or not any(start <= ledger_id < stop for start, stop in self._skipped):
            return False
        self._used.add(ledger_id)
        return True

    def write(self) -> Put:
        self._used.run_optimize()
        return Put(self._path, records.encode(_Stored(self._skipped, self._used.serialize())), self._version)


def _path(identity: str) -> str:
    return f"{paths.RESERVED_IDS}/{encode_segment(identity)}"
