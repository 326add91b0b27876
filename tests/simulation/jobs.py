"""A run of `turnout pipeline`, in a process of its own that can be killed. It runs the command's own code."""

import asyncio
import math

import msgspec

from tests.simulation.loop import Process
from tests.simulation.stores import run_copy_tasks
from turnout.client.admin import AdminError
from turnout.config.store_access import PLAIN_STORAGE
from turnout.errors import TurnoutError
from turnout.model.migration_types import Scope
from turnout.pipeline.backup.environment import BackupEnvironment
from turnout.pipeline.backup.job import BackupJob
from turnout.pipeline.backup.prune import prune_backups
from turnout.pipeline.backup.restore import RestoreOptions, restore_backup
from turnout.pipeline.backup.verify import verify_backups

_PATIENCE_S = 40


class Job:
    """Each of its commands returns the result, or None if it failed or was killed. `error` then says which."""

    def __init__(self, stage, dies_at_request=math.inf):
        world = self._world = stage.world
        name = f"pipeline-{len(world.jobs)}"
        self.process = Process(world.loop, name, f"{world.seed} {name}")
        self.verb = self.error = self._backup = None
        self._admin = stage.admin
        self._requests_left = dies_at_request
        self._environment = BackupEnvironment(world.open_objects, self._reach, self._copy, lambda line: None)
        self._is_spark_running = self._has_narrowed_hold = False
        world.jobs[self.process] = self

    @property
    def is_running(self):
        return self.process.is_alive

    def count_request(self):
        self._requests_left -= 1
        if self._requests_left <= 0:
            self.process.kill()

    async def back_up(self, cluster, bucket, scope="", *, rereads=False):
        async def work():
            job = BackupJob(self._environment, self.calls_to(cluster), Scope.parse(scope), rereads=rereads)
            self._backup = self._world.model.backups.begin(job.id, cluster, scope, self, bucket)
            return await job.run(bucket.url)

        done = await self._run("backup", f"{scope or 'all'} of {cluster} to {bucket.name}", work())
        if done:
            self._world.note(f"backup {done.id} has {done.topics} topics, and lacks {done.missing}")
        return done

    async def restore(self, cluster, bucket, scope="", backup=None, **flags):
        options = RestoreOptions(Scope.parse(scope), backup, **flags)
        work = restore_backup(self._environment, self.calls_to(cluster), bucket.url, options)
        done = await self._run("restore", f"{scope or 'all'} of {backup} to {cluster} {flags}", work)
        if done:
            self._world.note(f"restored {done.topics} from {done.backup}, and not {done.existing} {done.failed}")
        return done

    async def verify(self, bucket):
        return await self._run("verify", bucket.name, verify_backups(self._environment, bucket.url))

    async def prune(self, bucket, **options):
        users = [self.calls_to(each) for each in self._world.living_clusters]
        work = prune_backups(self._environment, bucket.url, users=users, **options)
        return await self._run("prune", f"{bucket.name} {options}", work)

    def calls_to(self, cluster):
        async def call(method, path, body, answer):
            if path.startswith("/backups/holds/"):
                self._note_hold(body)
            self._world.network.on_call(path.removeprefix("/backups/"))
            deadline, delay_s = self._world.loop.now + _PATIENCE_S, 0.02
            while True:
                self.count_request()
                found = await self._admin.exchange(cluster, method, path, msgspec.to_builtins(body, str_keys=True), {})
                reason = f"{method} {path}: {found.body.get('reason') if isinstance(found.body, dict) else found}"
                if found.is_done:
                    if path == "/backups/snapshots":
                        self._world.model.backups.snapshots_taken(self._backup, found.body)
                    return msgspec.convert(found.body, answer, str_keys=True)
                if found.status not in (None, 429, 502, 503, 504):
                    raise AdminError(reason, found.status, found.body)
                if self._world.loop.now > deadline:
                    raise TurnoutError(reason)
                await asyncio.sleep(delay_s := min(2, 2 * delay_s))

        return call

    def _note_hold(self, hold):
        """A round is over when the hold is released, or is widened again after it was narrowed."""
        if not hold or (self._has_narrowed_hold and hold.up_to is None):
            self._backup.sources = None
        self._has_narrowed_hold = bool(hold) and hold.up_to is not None

    async def _run(self, verb, what, work):
        async def attempt():
            try:
                return await work
            except TurnoutError as error:
                self.error = str(error)

        self.verb, has_ended = verb, asyncio.Event()
        self._world.note(f"{self.process.name}: {verb} {what}")
        self.process.on_death[self] = has_ended.set
        (task := self.process.spawn(attempt())).add_done_callback(lambda _: has_ended.set())
        await has_ended.wait()
        self.process.kill()
        self.error = self.error if task.done() else "it was killed"
        self._world.note(f"{self.process.name}: {verb} " + (f"has failed: {self.error}" if self.error else "has ended"))
        return task.result() if task.done() else None

    async def _reach(self, uri, identity):
        await (await self._world.open_storage(uri, identity=identity, is_spark=True)).close()
        return PLAIN_STORAGE

    async def _copy(self, source, target, ledgers):
        if not self._is_spark_running:
            await asyncio.sleep(self._world.topology.spark_start_s)
            self._is_spark_running = True
        async for outcomes in run_copy_tasks(self._world, source, target, ledgers):
            yield outcomes
