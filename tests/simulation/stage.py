"""A world with its namespaces, its applications and the operator's terminal, ready for a script or a test."""

import asyncio
import logging
from collections import Counter, defaultdict
from contextlib import contextmanager
from unittest import mock

from tests.simulation import stored
from tests.simulation.admin import Admin
from tests.simulation.applications import Application
from tests.simulation.loop import PROCESS, Spinning
from tests.simulation.names import WEST, region_of
from tests.simulation.object_stores import SEGMENT_BYTES
from tests.simulation.world import World
from turnout.log import cursor
from turnout.moves.transfer import grouping
from turnout.storage.archive import layout

_MIGRATIONS = "/turnout/migrations"


class Stage:
    def __init__(self, seed, topology, workloads):
        self.world = World(seed, topology)
        self.admin = Admin(self.world)
        self._few_parts = 0 if seed % 2 else cursor._FEW_PARTS
        """Cursors have few holes here. In every other seed they save only their changes all the same."""
        self.group_size = 1 if seed % 4 else grouping.GROUP_SIZE
        """Bundles have few topics here. In most seeds they are transferred in groups all the same."""
        self.applications = [Application(self.world, workload) for workload in workloads]
        self.stopped = []
        """The applications that the operator has stopped."""
        self.namespaces = [each.name for each in topology.namespaces]
        self.topics = sorted({workload.topic for workload in workloads})
        self.focus, self.storage_focus = self.topics[0], None
        """What the last commands were about."""
        self.bucket_focus = next(iter(self.world.buckets.values()))
        self.under_way = []
        """The tasks of the steps that the ending waits for."""
        self.rehearsals = []
        """The backups whose restore is being rehearsed."""
        self.partitions_asked = Counter()
        self.mishaps = defaultdict(list)
        """By the name of a call, what will happen to the next ones."""
        self._awaited_calls = defaultdict(asyncio.Event)
        self.world.network.mishap_for = lambda name: self.mishaps[name].pop() if self.mishaps[name] else None
        self.world.network.on_call = lambda name: self._awaited_calls.pop(name, asyncio.Event()).set()

    def play(self, story, *, shows_logs=False):
        """Sets everything up and runs `await story(stage)`. Afterwards `world.failure` says how it went."""

        async def main():
            await self._set_up()
            return await story(self)

        async def outside():
            return await self.world.outside.spawn(main())

        with (
            self._watching_logs(shows_logs),
            mock.patch.object(cursor, "_FEW_PARTS", self._few_parts),
            mock.patch.object(grouping, "GROUP_SIZE", self.group_size),
            mock.patch.object(layout, "SEGMENT_BYTES", SEGMENT_BYTES),
        ):
            try:
                return self.world.loop.run(outside())
            except Spinning as error:
                self.world.loop.is_stopped = False
                self.world.fail("P6", f"something spins: {error}")
                self.world.loop.is_stopped = True

    def start(self, work, *, is_awaited=True):
        """Runs a step beside the others. The ending waits for it, unless it is an outage."""
        (task := asyncio.create_task(work)).add_done_callback(lambda done: done.result())
        self.under_way += [task] if is_awaited else []
        return task

    async def next_call(self, name):
        await self._awaited_calls[name].wait()

    def migrations(self):
        """The records of every cluster's, oldest first."""
        trees = [self.world.trees[name] for name in self.world.family]
        found = [
            stored.document(tree, f"{_MIGRATIONS}/{name}") for tree in trees for name in tree.children(_MIGRATIONS)
        ]
        return sorted(found, key=lambda each: each["startedMs"])

    async def force(self, at, migration_id, **body):
        if body.get("cluster") in self.world.family:  # Its new topics are given up, and may be made again elsewhere.
            self.world.model.waive("", "ids", "schemas", "replication")
        return await self.admin.call(at, "POST", f"/migrations/{migration_id}/force", body)

    async def _set_up(self):
        world, admin = self.world, self.admin
        for broker in world.brokers:
            broker.start()
            await world.until(lambda broker=broker: broker.is_listening, 10, 0.02)
        regions = [name for name in (world.family[0], WEST) if name in world.topology.brokers]
        for cluster in regions[:1] if world.topology.shares_configuration else regions:
            for other in regions:
                await admin.call(cluster, "PUT", f"/clusters/{other}", world.urls(other))
            await admin.must(cluster, "PUT", "/tenants/acme", {"allowedClusters": regions})
            for namespace in world.topology.namespaces:
                if cluster != WEST or namespace.is_replicated:
                    await self._create(cluster, namespace, regions if namespace.is_replicated else [cluster])
        for workload in (app.workload for app in self.applications if not app.workload.is_late):
            count = self.partitions_asked[workload.topic]
            for name in (each.name for each in workload.subscriptions):
                await admin.must(workload.cluster, "PUT", f"/persistent/{workload.topic}/subscription/{name}")
                for log in [f"{workload.topic}-partition-{index}" for index in range(count)] or [workload.topic]:
                    world.model.subscribed(region_of(workload.cluster), log, name, world.loop.now)
        world.timeline.clear()
        for application in self.applications:
            application.is_sending = True
            if not application.workload.is_late:
                application.start()

    async def _create(self, cluster, namespace, regions):
        policies = {"replication_clusters": regions, "compaction_threshold": namespace.compaction_bytes or None}
        if namespace.keeps_history:
            policies["retention_policies"] = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}
        await self.admin.must(cluster, "PUT", f"/namespaces/{namespace.name}", policies)
        for name, count in namespace.topics.items():
            self.partitions_asked[topic := f"{namespace.name}/{name}"] = count
            await self.admin.call(
                cluster, "PUT", f"/persistent/{topic}" + ("/partitions" if count else ""), count or None
            )

    @contextmanager
    def _watching_logs(self, shows_logs):
        """A traceback in a broker's log fails the run."""
        world = self.world

        class Handler(logging.Handler):
            def emit(self, record):
                if record.exc_info:
                    world.fail("crash", self.format(record))
                elif shows_logs and not world.loop.is_stopped:
                    world.note(f"    {PROCESS.get().name} logs: {record.getMessage()}")

        logger = logging.getLogger("turnout")
        before = logger.handlers, logger.level, logger.propagate
        logger.handlers, logger.propagate = [Handler()], False
        logger.setLevel(logging.INFO if shows_logs else logging.WARNING)
        try:
            yield
        finally:
            logger.handlers, logger.propagate = before[0], before[2]
            logger.setLevel(before[1])
