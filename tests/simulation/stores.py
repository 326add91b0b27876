"""The stores in memory, with a network before them that delays and loses, and the copy job without Spark."""

import asyncio
import contextvars

from tests.simulation.loop import PROCESS
from tests.simulation.object_stores import ARCHIVE
from turnout.errors import MetadataError, StorageError
from turnout.metadata.memory import MemoryMetadataStore, MemoryTree
from turnout.metadata.store import OutcomeUnknown
from turnout.model.copy_job import JobFailed
from turnout.pipeline.copy.task import copy_ledgers
from turnout.storage.ledger_storage import Damaged
from turnout.storage.memory import MemoryLedgers, MemoryStorage

_SERVER = contextvars.Context()
"""A request that is on its way arrives, whatever becomes of its sender."""
_LEDGERS_PER_TASK = 4


class Tree(MemoryTree):
    def __init__(self, world, name):
        super().__init__()
        self.name = name
        self._world = world

    def commit(self, operations, by):
        model = self._world.model
        model.before_commit(self, operations)
        restored = model.backups.before_commit(self, operations)
        versions = super().commit(operations, by)
        self._world.trace(self.name, *(each.path for each in operations))
        model.after_commit(self, operations)
        model.backups.after_commit(self, operations, restored)
        return versions


class Session(MemoryMetadataStore):
    """Requests reach the tree in order, and their replies come back in order."""

    def __init__(self, world, tree):
        super().__init__(tree)
        self._world, self.process = world, PROCESS.get()
        self._last_arrival = 0.0

    async def request(self, work, operations=()):
        def arrive():
            result = error = None
            try:
                if fate != "lost":
                    result = work()
            except MetadataError as refusal:
                error = refusal
            if fate == "dies after" and not error:
                world.kill(self.process)
            elif fate in ("lost", "lost reply"):
                error = (OutcomeUnknown if operations else MetadataError)("the metadata store did not answer")
            if not outcome.done():
                outcome.set_result((result, error))

        world, outcome = self._world, self._world.loop.create_future()
        if (fate := world.fate_of_request(self.process, self.tree, operations)) == "dies before":
            world.kill(self.process)
        else:
            self._last_arrival = max(self._last_arrival, world.loop.now + world.network.lag())
            world.loop.call_at(self._last_arrival, arrive, context=_SERVER)
        result, error = await outcome
        if error:
            raise error
        return result

    def tell(self, news, *, is_own):
        if is_own:
            self._world.loop.call_soon(news, context=self.process.context.copy())
        elif self.process.is_alive:
            self.process.call_at(self._world.loop.now + self._world.network.lag(), news)


class Disks(MemoryLedgers):
    """A storage cluster. The model sees what is written to it, and judges each deletion."""

    def __init__(self, world, name, identity=None):
        super().__init__(identity or f"id-of-{name}")
        self.name, self.uri, self.cluster = name, f"memory://{name}", name.partition("-")[0]
        self.outage = None
        """`fails` or `hangs`."""
        self.unanswered = []
        self._world = world
        self._created = set()
        self._caller = None

    def create(self, ledger_id, metadata, quorum):
        super().create(ledger_id, metadata, quorum)
        if ledger_id in self._created:
            self._world.fail("P5", f"ledger {ledger_id} was created on {self.name} for the second time")
        self._created.add(ledger_id)

    def append(self, ledger_id, entries):
        super().append(ledger_id, entries)
        self._world.trace(self.name, ledger_id, len(entries))
        self._world.model.stored(self.cluster, self.ledgers[ledger_id], entries)

    def read(self, ledger_id, first, last, max_bytes):
        try:
            entries = super().read(ledger_id, first, last, max_bytes)
        except Damaged:
            self._world.model.read_failed(self.ledgers[ledger_id], first, self._caller)
            raise
        self._world.model.read_succeeded(self.ledgers[ledger_id], range(first, first + len(entries)))
        return entries

    def delete(self, ledger_id):
        if ledger := self.ledgers.pop(ledger_id, None):
            self._world.trace(self.name, "delete", ledger_id)
            self._world.model.deleted(self.cluster, self.name, ledger_id, ledger, self._caller)

    def serve(self, client, work, reply):
        if self.outage == "hangs":
            self.unanswered.append((client, work, reply))
            return
        self._caller = client.process
        outcome = (None, StorageError(f"{self.uri} does not answer")) if self.outage else client.attempt(work)
        self._caller = None
        self._world.loop.call_soon(reply, *outcome, context=client.process.context.copy())

    def recover(self):
        if self is self._world.dead_storage:
            return
        self.outage, unanswered, self.unanswered = None, self.unanswered, []
        for call in unanswered:
            self.serve(*call)


class StorageClient(MemoryStorage):
    def __init__(self, world, disks, process):
        super().__init__(disks)
        self.process = process
        self._world = world
        self._last_arrival = 0.0

    def send(self, work, reply):
        self._last_arrival = max(self._last_arrival, self._world.loop.now + self._world.network.lag())
        self._world.loop.call_at(self._last_arrival, self.cluster.serve, self, work, reply, context=_SERVER)


class CopyRunner:
    """Runs the code of Spark's executors in the leader's own process."""

    def __init__(self, world):
        self.is_running = False
        self._world = world

    async def why_cannot_start(self, master):
        return None

    async def run(self, job):
        if not self.is_running:
            await asyncio.sleep(self._world.topology.spark_start_s)
            self.is_running = True
        try:
            async for outcomes in run_copy_tasks(self._world, job.source, job.target, job.ledgers):
                yield outcomes
        except JobFailed:
            self.is_running = False
            raise

    async def stop(self, *, is_idle):
        self.is_running = False


async def run_copy_tasks(world, source, target, ledgers):
    """Yields the outcomes of each task, which has a few ledgers."""

    def open_storage(uri, **options):
        return world.open_storage(uri, is_spark=True, **options)

    bucket, cluster = world.buckets.get(target.uri), world.cluster_of(PROCESS.get())
    for first in range(0, len(ledgers), _LEDGERS_PER_TASK):
        task = ledgers[first : first + _LEDGERS_PER_TASK]
        for each in task if bucket and cluster and not source else ():
            if (copy := bucket.ledgers.get((ARCHIVE, each.target_id))) and not copy.damaged:
                world.model.checked(cluster, copy)
        outcomes = await copy_ledgers(source, target, task, None, open_storage)
        if world.copy_jobs_to_kill:
            world.copy_jobs_to_kill -= 1
            raise JobFailed("the Spark job was killed by signal 9")
        yield outcomes
