"""The end of a run that has used object stores: restores finish, a last backup is whole, and nothing is left over."""

import asyncio

from tests.simulation import stored
from tests.simulation.commands import delete
from tests.simulation.jobs import Job
from tests.simulation.object_stores import ARCHIVE, BACKUPS, ledger_of

_STORAGE = "/bookie-clusters"
_PATIENCE_S = 150
_STUCK_S = 8
_OUTLASTS_LOCKS_S = 2 * 3600


class ArchiveEnding:
    def __init__(self, stage):
        self._stage, self._admin, self._world, self._model = stage, stage.admin, stage.world, stage.world.model

    @property
    def _buckets(self):
        return [each for each in self._world.buckets.values() if each.objects]

    @property
    def _has_lost_something(self):
        """Then a topic may list ledgers that no one can read."""
        return bool(self._world.dead_storage or self._world.dead_clusters)

    async def resume_restores(self):
        """A topic that is partly restored takes no clients, and says what to do about that."""
        for cluster in self._world.living_clusters:
            for topic, backup_id in stored.restoring_topics(self._world.trees[cluster]).items():
                backup, scope = self._model.backups.all[backup_id], f"persistent://{topic}"
                await Job(self._stage).restore(cluster, backup.bucket, scope, backup_id, replicates=True)
                if topic in stored.restoring_topics(self._world.trees[cluster]):
                    is_partitioned = stored.partitions(self._world.configuration_of(cluster), topic)
                    path = f"/persistent/{topic}" + ("/partitions" if is_partitioned else "")
                    await delete(self._stage, cluster, topic, path, force=True)

    async def run(self):
        if not self._buckets:
            return
        self._world.note("two hours pass")
        self._world.loop.calendar_shift_s += _OUTLASTS_LOCKS_S
        if not self._has_lost_something:
            await self._bring_to_rest(self._unfinished, "these do not end")
        for bucket in (each for each in self._buckets if f"{BACKUPS}/identity" in each.objects):
            await self._check_backups(bucket)
        for bucket in (each for each in self._buckets if any(f"{ARCHIVE}/probes/" in key for key in each.objects)):
            body = {"metadataServiceUri": bucket.url, "status": "ARCHIVE"}
            await self._admin.call("blue", "POST", f"{_STORAGE}/last-{bucket.name}", body)
        await self._bring_to_rest(self._leftovers, "these stay in an archive")

    async def _bring_to_rest(self, find, complaint):
        began_at = cured_at = self._world.loop.now
        while found := await find():
            if self._world.loop.now > began_at + _PATIENCE_S:
                self._world.fail("P6", f"{complaint}: {[text for _, text in found[:6]]}")
            if self._world.loop.now > cured_at + _STUCK_S:
                cured_at = self._world.loop.now
                for cluster, text in (each for each in found if each[0]):
                    await self._cure(cluster, text)
            await asyncio.sleep(0.5)

    async def _unfinished(self):
        """The offloads and the restores, each with the cluster where an operator can help it on."""
        found = []
        for cluster in self._world.living_clusters:
            tree = self._world.trees[cluster]
            found += [(None, f"the offload of {each} on {cluster}") for each in stored.running_offloads(tree)]
            for record in (each for each in stored.restores(tree) if not each.get("finishedAtMs")):
                found.append((cluster, f"the restore from {record['location']} on {cluster}: {record}"))
            for log in (each for each in self._model.logs_on(tree) if each.is_served and stored.archives(tree)):
                found += [(None, f"{each} of {log.name} on {cluster}") for each in await self._still_due(cluster, log)]
        return found

    async def _still_due(self, cluster, log):
        """What is left to do under a policy that offloads every sealed ledger, if an archive takes them."""
        tree, topic = self._world.trees[cluster], stored.base_of(log.name)
        policy = await self._admin.get(cluster, f"/persistent/{topic}/offloadPolicies", applied=True) or {}
        urls = [url for name, url in stored.archives(tree).items() if not stored.is_deprecated(tree, name)]
        is_taken = any(policy.get("managedLedgerOffloadBucket") in (None, url.removeprefix("s3://")) for url in urls)
        if policy.get("managedLedgerOffloadThresholdInBytes") != 0 or not is_taken:
            return []
        due, has_lag_ended = [], 0 <= policy["managedLedgerOffloadDeletionLagInMillis"] < _PATIENCE_S * 1000
        for ledger in (each for each in log.ledgers[:-1] if self._model.tokens_listed(tree, [each])):
            if stored.storage(tree, ledger.copies[0][0])[1] != ARCHIVE:
                due.append(f"the offload of ledger {ledger.id}")
            elif has_lag_ended and len(ledger.copies) > 1:
                due.append(f"the deletion of {ledger.copies[1]}")
        return due

    async def _cure(self, cluster, text):
        """As `status` says. The leader would also try a failed evacuation again, but only after some minutes."""
        tree = self._world.trees[cluster]
        if "cleanup" in text:
            await self._admin.call(cluster, "POST", f"{_STORAGE}/cleanup", {"force": True})
        for name in (each for each in stored.storages(tree) if stored.storage(tree, each)[1] == BACKUPS):
            if "cleanup" not in text and stored.storage(tree, name)[0] in text:
                await self._admin.call(cluster, "POST", f"{_STORAGE}/evacuate", {"source": name})

    async def _check_backups(self, bucket):
        """With no fault left, a backup lacks nothing. A prune then leaves exactly what the kept backups need."""
        world, job = self._world, Job(self._stage)
        done = await job.back_up("blue", bucket)
        if not (self._has_lost_something or self._model.is_waived("", "service")):
            lacking = [name for name in done.missing if not self._is_excused(name)] if done else job.error
            if lacking:
                world.fail("P6", f"the last backup has failed: {done.missing if done else job.error}")
        if not await (job := Job(self._stage)).prune(bucket, keep=1) and not world.dead_clusters:
            world.fail("P6", f"the last prune has failed: {job.error}")
        kept = [each for each in self._model.backups.existing if each.bucket is bucket]
        if kept and ((verified := await (job := Job(self._stage)).verify(bucket)) is None or verified.faults):
            world.fail("P7", f"the backups at {bucket.url} are not sound: {job.error or verified.faults}")
        needed = {ledger.stored_id for backup in kept for log in backup.logs.values() for ledger in log.ledgers}
        own = {f"{BACKUPS}/{folder}/{each.id}" for each in kept for folder in ("manifests", "contents")}
        if left := _strays(bucket, BACKUPS, needed, own):
            world.fail("P6", f"a prune has left these at {bucket.url}: {left[:6]}")

    def _is_excused(self, topic):
        return self._model.is_waived(topic.removeprefix("persistent://"), "service")

    async def _leftovers(self):
        world, model, found = self._world, self._model, []
        for bucket in self._buckets:
            listed = {
                address[1]
                for tree in (world.trees[name] for name in world.topology.brokers)
                for log in model.logs_on(tree)
                for ledger in log.ledgers
                for address in ledger.copies
                if model.bucket_at(tree, address) is bucket
            }
            excused = {stored_id for where, stored_id in model.given_up if where is bucket}
            excused |= {
                key[1]
                for key, writer in bucket.writers.items()
                if writer not in world.living_clusters or (world.dead_clusters and writer in world.family)
            }
            left = _strays(bucket, ARCHIVE, listed, ())
            found += [(None, f"{bucket.url}/{key}") for key in left if (ledger_of(key) or (0, -1))[1] not in excused]
        return found


def _strays(bucket, kind, ledger_ids, others):
    """The objects of that kind which are neither among the others, nor a part of one of these ledgers."""
    wanted = {f"{kind}/identity", *others}
    for stored_id in ledger_ids:
        copy = bucket.ledgers.get((kind, stored_id))
        wanted |= {f"{kind}/ledgers/{stored_id}/labels", *(copy.keys if copy else ())}
    return sorted(key for key in bucket.objects if key.startswith(f"{kind}/") and key not in wanted)
