"""The list of copies that are being built, and the ledger ids that are reserved for them.

Each copy is listed before it is created, so that a crash leaves no ledger in storage that no record names.
"""

from collections.abc import Sequence
from functools import partial
from typing import Final, NamedTuple

import msgspec
from pyroaring import BitMap64

from turnout.cluster import paths
from turnout.cluster.ledgers.deletion_queue import delete_unlisted
from turnout.cluster.ledgers.deletion_rule import Unused, enqueue_deletion
from turnout.cluster.ledgers.listed_copy_changes import copy_path
from turnout.cluster.ledgers.services import LedgerServices
from turnout.errors import StorageError
from turnout.metadata.store import ABSENT, Check, Delete, MetadataStore, Put, Record
from turnout.model import json_records
from turnout.model.archives import ArchiveKind
from turnout.model.copy_job import LedgerCopy
from turnout.model.ledger_address import COPY_MARKER, LedgerAddress, LedgerReference
from turnout.protocol.names import encode_segment
from turnout.runtime.tasks import for_each, shielded
from turnout.storage.ledger_storage import LedgerDescription, LedgerExists, LedgerStorage, NoSuchLedger

_PER_COMMIT: Final = 200


class _Stored(json_records.TurnoutRecord, frozen=True):
    skipped: tuple[tuple[int, int], ...] = ()
    """Ranges, each as start and stop."""
    used: bytes = BitMap64().serialize()


class ReservedIds:
    """The ids that `--advance-ids` made a storage cluster's generator skip. A copy may take one, and so keep its id.

    Each is given out once. The record is named by the cluster's identity and outlives its registration, since an id
    must never be created twice.
    """

    def __init__(self, path: str, record: Record) -> None:
        self._path = path
        self._version = record.version
        stored = _Stored() if record.version == ABSENT else json_records.decode(record.value, _Stored, path)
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
        return Put(self._path, json_records.encode(_Stored(self._skipped, self._used.serialize())), self._version)


def _path(identity: str) -> str:
    return f"{paths.RESERVED_IDS}/{encode_segment(identity)}"


class CopyRecord(json_records.TurnoutRecord, frozen=True):
    """A copy in the making, stored under its source's address. Its marker is also in the copy's metadata."""

    target: LedgerAddress
    marker: str | None
    """None for a retired copy that is to be revived, which its ledger's own record still lists."""
    digest: bytes | None = None
    """Of its content, once it has been read back and found right."""


class PendingCopy(NamedTuple):
    """A `CopyRecord` as it was read, with the ledger that it copies and the record's version."""

    source: LedgerAddress
    copy: CopyRecord
    version: int

    def task(self, reference: LedgerReference) -> LedgerCopy:
        target_id = self.copy.target.stored_id
        return LedgerCopy(self.source.stored_id, target_id, reference.entries, reference.size_bytes, self.copy.digest)


class CopyList:
    """The records of the copies that have been neither promoted nor discarded. A ledger has at most one.

    Every write is guarded by the switch's record, so a leader that was overtaken changes nothing. A ledger on the
    target that lacks the copy's marker is someone else's, and is never deleted.
    """

    def __init__(self, services: LedgerServices, guard: Check) -> None:
        self._services = services
        self._store = services.store
        self._router = services.storage.router
        self._guard = guard

    async def read(self) -> dict[LedgerAddress, PendingCopy]:
        async def read_one(source: LedgerAddress) -> PendingCopy | None:
            found = await self._store.get(path := copy_path(source))
            if found.version == ABSENT:
                return None
            return PendingCopy(source, json_records.decode(found.value, CopyRecord, path), found.version)

        found = await for_each(map(LedgerAddress.parse, await self._store.children(paths.COPIES)), read_one)
        return {listed.source: listed for listed in found if listed}

    async def add_retired(self, references: Sequence[LedgerReference], target: str) -> list[PendingCopy]:
        """Lists, to be revived, the copy that each of these has on the target."""

        async def add(reference: LedgerReference) -> PendingCopy:
            copy = CopyRecord([each for each in reference.copies.retired if each.cluster == target][-1], None)
            path = copy_path(source := reference.copies.live)
            return PendingCopy(
                source, copy, await self._store.put(path, json_records.encode(copy), ABSENT, [self._guard])
            )

        return await for_each(references, add)

    async def add(self, references: Sequence[LedgerReference], target: str) -> list[PendingCopy]:
        """Chooses each copy's id."""
        storage, added = await self._router.get(target), []

        async def choose(reserved: ReservedIds, reference: LedgerReference) -> PendingCopy:
            source = reference.copies.live
            stored_id = reference.ledger_id if reserved.take(reference.ledger_id) else await storage.allocate_id()
            marker = f"{identities[source.cluster]}:{source.stored_id}"
            return PendingCopy(source, CopyRecord(LedgerAddress(target, stored_id), marker), 0)

        identities = {cluster.name: cluster.identity for cluster in await self._services.storage.clusters()}
        for start in range(0, len(references), _PER_COMMIT):
            ids = await ReservedIds.read(self._store, storage.identity)
            group = await for_each(references[start : start + _PER_COMMIT], partial(choose, ids))
            puts = (Put(copy_path(each.source), json_records.encode(each.copy), ABSENT) for each in group)
            # An archive is not the active cluster, so nothing else keeps it from being unregistered meanwhile.
            is_archive = ArchiveKind.of(storage.identity)
            also = await self._services.storage.arrival_on([target]) if is_archive else [ids.write()]
            await self._store.commit(self._guard, *also, *puts)
            added += group
        return added

    async def create(self, listed: PendingCopy, like: LedgerDescription, reference: LedgerReference) -> None:
        """Creates the empty copy, unless it is there."""
        target, marked = listed.copy.target, {**like.metadata, COPY_MARKER: (listed.copy.marker or "").encode()}
        quorum = await self._services.factory.quorum_of_copy(reference)
        storage = await self._router.get(target.cluster)

        async def create() -> None:
            try:
                await storage.create_copy(target.stored_id, marked, quorum)
            except LedgerExists:
                if await self._is_foreign(listed.copy):
                    raise LedgerExists(f"{target} exists already, and is not a copy that this cluster made") from None

        async def create_in_archive() -> None:
            try:
                await create()
            finally:
                await self._delete_if_discarded(listed, storage)

        await (shielded(create_in_archive()) if ArchiveKind.of(storage.identity) else create())

    async def mark_verified(self, listed: PendingCopy, digest: bytes) -> None:
        verified = json_records.encode(msgspec.structs.replace(listed.copy, digest=digest))
        await self._store.put(copy_path(listed.source), verified, listed.version, [self._guard])

    async def discard(self, listed: PendingCopy, *, is_foreign: bool = False) -> None:
        """Gives up a copy that was not promoted."""
        try:
            is_ours = listed.copy.marker is not None and not is_foreign
            # An archive's ids are random, so no one else has chosen this one, and the archive need not answer.
            if is_ours and not await self._services.storage.kind_of(listed.copy.target.cluster):
                is_ours = not await self._is_foreign(listed.copy)
        except StorageError:
            is_ours = bool(listed.copy.digest)  # If in doubt, waste space rather than delete what may not be ours.
        unused = Unused("a copy that was never promoted")
        deletion = enqueue_deletion(None, [listed.copy.target], unused) if is_ours else []
        await self._store.commit(self._guard, Delete(copy_path(listed.source), listed.version), *deletion)

    async def _delete_if_discarded(self, listed: PendingCopy, archive: LedgerStorage) -> None:
        """A leader that was overtaken may create a copy after the next one has deleted it, and no record then names it.

        A copy that has left the list unsealed was not promoted, and never will be.
        """
        found, target = await self._store.get(path := copy_path(listed.source)), listed.copy.target
        if found.version == ABSENT or json_records.decode(found.value, CopyRecord, path).target != target:
            try:
                await archive.recover(target.stored_id)
            except NoSuchLedger:
                await delete_unlisted(archive, target)

    async def _is_foreign(self, copy: CopyRecord) -> bool:
        try:
            found = await (await self._router.get(copy.target.cluster)).describe(copy.target.stored_id)
        except NoSuchLedger:
            return False
        return found.metadata.get(COPY_MARKER, b"").decode(errors="replace") != copy.marker
