"""Object stores in memory, with a network before them that delays, fails and loses replies."""

import asyncio
import re
from dataclasses import dataclass, field

from tests.simulation import stored
from tests.simulation.loop import PROCESS
from turnout.errors import StorageError
from turnout.storage.archive.object_store import MemoryObjectStore, ObjectExists
from turnout.storage.ledger_storage import Damaged, NoSuchLedger

ARCHIVE, BACKUPS = "archive", "backups"
SEGMENT_BYTES = 256
"""So that most ledgers have several segments."""
_LEDGER_KEY = re.compile(r"(\w+)/ledgers/(\d+)/(.+)")
_TIMEOUT_S = 30


def ledger_of(key):
    """The kind of storage cluster and the id there, or None for an object that is no part of a ledger."""
    return (found[1], int(found[2])) if (found := _LEDGER_KEY.fullmatch(key)) else None


@dataclass(eq=False)
class ArchivedCopy:
    """A ledger whose objects were all there when its index was written."""

    kind: str
    cluster: str | None
    """Whose leader wrote it. None for a backup's."""
    metadata: dict
    entries: list
    keys: list
    """Of its index and its segments."""
    damaged: set = field(default_factory=set)
    """All of its entries, while an object is damaged."""
    is_checked: bool = False
    """Whether Spark has read it whole since it became the live copy."""


class Bucket:
    """It has room for an archive and for backups. The model sees each ledger that is sealed, and each deletion."""

    def __init__(self, world, name):
        self.name, self.url = name, f"s3://{name}"
        self.objects = {}
        self.ledgers = {}
        """By kind and id."""
        self.writers = {}
        """By kind and id, the cluster that began to write each ledger."""
        self.outage = None
        """`fails`, `hangs`, or `flaky`: some requests are lost, and some replies."""
        self.has_failed = False
        self._world = world
        self._undamaged = {}

    def damage(self, copy, key, how):
        """`how` is `missing`, `short` or `flipped`. It lasts until `mend`."""
        data = self.objects.pop(key)
        self._undamaged[key] = copy, data
        if how != "missing":
            self.objects[key] = data[:-1] + (b"" if how == "short" else bytes([data[-1] ^ 1]))
        copy.damaged.update(range(len(copy.entries)))

    def mend(self):
        for key, (copy, data) in self._undamaged.items():
            if self.ledgers.get(ledger_of(key)) is copy:
                self.objects[key] = data
                copy.damaged.clear()
        self._undamaged.clear()

    def written(self, key):
        world, ledger = self._world, ledger_of(key)
        self._note_change("put", key)
        if ledger:
            self.writers.setdefault(ledger, world.cluster_of(PROCESS.get()))
        if key.endswith("/index") and (found := stored.archived_ledger(self.objects, key)):
            self.ledgers[ledger] = copy = ArchivedCopy(ledger[0], self.writers[ledger], *found)
            world.model.archived(copy)
        elif key.startswith(f"{BACKUPS}/manifests/"):
            world.model.backups.finished(self, key.rpartition("/")[2])

    def deleted(self, key):
        self._note_change("delete", key)
        if (copy := self.ledgers.get(ledger := ledger_of(key))) and key in copy.keys:
            del self.ledgers[ledger]
            if copy.kind == ARCHIVE:
                self._world.model.deleted(copy.cluster, self.name, ledger[1], copy, PROCESS.get())
            else:
                self._world.model.backups.ledger_pruned(self, ledger[1], copy)

    def _note_change(self, verb, key):
        self._world.trace(self.name, verb, key)
        if key.startswith(f"{BACKUPS}/"):
            self._world.model.backups.object_changed(f"{self.url}/{key}", PROCESS.get())


class ObjectClient(MemoryObjectStore):
    def __init__(self, world, bucket):
        super().__init__(bucket.url, bucket.objects)
        self._world, self._bucket = world, bucket

    async def request(self, method, key):
        world, bucket = self._world, self._bucket
        if job := world.jobs.get(PROCESS.get()):
            job.count_request()
        await asyncio.sleep(world.network.lag())
        if bucket.outage == "hangs":
            await world.until(lambda: bucket.outage != "hangs", _TIMEOUT_S, 0.5)
        if bucket.outage in ("fails", "hangs") or self._is_unlucky(0.05):
            raise StorageError(f"{self.url} does not answer")

    async def put(self, key, data, *, only_if_absent=False):
        if ledger := ledger_of(key):
            self._world.network.on_call(f"{ledger[0]}/{'index' if key.endswith('/index') else 'upload'}")
        fate = await self._fate("put", key)
        await super().put(key, data, only_if_absent=only_if_absent)
        self._bucket.written(key)
        if only_if_absent and self._is_unlucky(0.15):  # The library has repeated a request whose reply was lost.
            raise ObjectExists(f"{self.url}/{key} exists already")
        await self._reply(fate)

    async def delete(self, keys):
        for key in keys:
            fate = await self._fate("delete", key)
            await super().delete([key])
            self._bucket.deleted(key)
            await self._reply(fate)

    async def _fate(self, verb, key):
        if (fate := self._world.fate_of_object(PROCESS.get(), self._bucket, verb, key)) == "dies before":
            self._world.kill(PROCESS.get())
            await asyncio.sleep(0)
        return fate

    async def _reply(self, fate):
        if fate == "dies after":
            self._world.kill(PROCESS.get())
        await asyncio.sleep(self._world.network.lag())
        if fate == "lost reply" or self._is_unlucky(0.1):
            raise StorageError(f"{self.url} does not answer")

    def _is_unlucky(self, chance):
        return self._bucket.outage == "flaky" and self._world.luck.random() < chance


def watch_reads(world, bucket, storage, process):
    """Tells the model which reads of an archive's damaged ledgers have failed, as `Disks` does."""

    async def read(ledger_id, first, last, max_bytes, real=storage.read):
        copy = bucket.ledgers.get((ARCHIVE, ledger_id))
        try:
            entries = await real(ledger_id, first, last, max_bytes)
        except (Damaged, NoSuchLedger):
            if copy and copy is bucket.ledgers.get((ARCHIVE, ledger_id)):
                world.model.read_failed(copy, first, process)
            raise
        if copy and copy is bucket.ledgers.get((ARCHIVE, ledger_id)):
            world.model.read_succeeded(copy, range(first, first + len(entries)))
        return entries

    storage.read = read
    return storage
