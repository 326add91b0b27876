"""Fixed stories of offload, backup and restore. Each ends with the model calling in every promise."""

import asyncio

import pytest

from tests.simulation import restores
from tests.simulation.commands import discarding
from tests.simulation.jobs import Job
from tests.simulation.model import Discard
from tests.simulation.names import HOME, WEST
from tests.simulation.object_stores import ARCHIVE, BACKUPS
from tests.simulation.scenario import ORDERS, SCOPE, STORAGE, tell

NAMESPACE = f"/namespaces/{SCOPE}"


def ledgers_in(bucket, kind):
    return {stored_id: copy for (each, stored_id), copy in bucket.ledgers.items() if each == kind}


async def register(it, cluster="blue"):
    body = {"metadataServiceUri": it.bucket_focus.url, "status": "ARCHIVE"}
    await it.admin.must(cluster, "POST", f"{STORAGE}/cold", body)


async def offload(it, lag_ms):
    await register(it)
    await it.admin.must("blue", "PUT", f"{NAMESPACE}/offloadDeletionLagMs", lag_ms)
    await it.admin.must("blue", "PUT", f"{NAMESPACE}/offloadThreshold", 0)
    await it.wait(lambda: all(each.copies[0][0] == "cold" for each in it.log().ledgers[:-1]))


async def delete_orders(it):
    it.applications[0].stop()  # It would create the topic anew.
    discard = Discard("blue", ORDERS, deletes=True)
    assert (await discarding(it, discard, "DELETE", f"/persistent/{ORDERS}", force=True)).is_done


@pytest.mark.parametrize("how", ["missing", "short", "flipped"])
def test_an_object_that_is_damaged_during_the_deletion_lag_is_made_anew_from_the_old_copy(how):
    async def story(it):
        sent = await it.send(7)
        await offload(it, lag_ms=-1)
        first = it.log().ledgers[0].copies[0]
        copy = it.bucket_focus.ledgers[ARCHIVE, first[1]]
        assert len(copy.keys) > 2
        it.bucket_focus.damage(copy, copy.keys[-1], how)
        await it.admin.must("blue", "PUT", f"{NAMESPACE}/offloadDeletionLagMs", 0)
        await it.wait(lambda: len(it.log().ledgers[0].copies) == 1, 120)
        assert it.log().ledgers[0].copies[0] not in (first, ("default", it.log().ledgers[0].id))
        consumer = it.consume()
        await it.wait(lambda: consumer.received == sent)

    tell(story)


def test_a_leader_that_wakes_after_its_copies_were_deleted_leaves_nothing_in_the_archive():
    async def story(it):
        async def pause_out_of_reach(process):
            listener = it.world.network.hosts.pop(process.name)
            await it.world.pause(process, 25)
            it.world.network.hosts[process.name] = listener

        def pause_before_labels(process, _, verb, key):
            if key.endswith("/labels") and not paused:
                paused.append(it.world.outside.spawn(pause_out_of_reach(process)))

        await it.send(12)
        paused, it.world.fate_of_object = [], pause_before_labels
        await register(it)
        await it.admin.must("blue", "PUT", f"{NAMESPACE}/offloadThreshold", 0)
        await it.wait(lambda: paused)
        await asyncio.sleep(10)
        await delete_orders(it)
        assert not paused[0].done()
        await paused[0]
        await asyncio.sleep(1)
        assert list(it.bucket_focus.objects) == ["archive/identity"]

    tell(story)


def test_a_carry_between_clusters_that_share_an_archive_leaves_the_offloaded_ledgers_where_they_are():
    async def story(it):
        sent = await it.send(12)
        await offload(it, lag_ms=0)
        await register(it, "green")
        before = [each.copies[0] for each in it.log().ledgers[:-1]]
        await it.migrate("carry")
        assert [each.copies[0] for each in it.log("green").ledgers[: len(before)]] == before
        consumer = it.consume("green")
        await it.wait(lambda: consumer.received == sent)
        await it.wait(lambda: not ledgers_in(it.bucket_focus, ARCHIVE), 90)

    tell(story)


def test_a_topic_that_is_deleted_during_its_backup_is_restored_with_its_ids():
    async def story(it):
        sent, backups = await it.send(12), it.world.model.backups
        backing_up = asyncio.create_task(Job(it).back_up("blue", it.bucket_focus))
        assert await it.world.until(lambda: any(each.sources for each in backups.all.values()), 5, 0.005)
        await delete_orders(it)
        assert not (await backing_up).missing
        await it.wait(lambda: not any(each.entries for each in it.world.storages["blue-0"].ledgers.values()))
        assert (await Job(it).restore("blue", it.bucket_focus, f"persistent://{ORDERS}")).topics
        consumer = it.consume()
        await it.wait(lambda: consumer.received == sent)
        assert (await it.send(1))[0].id > sent[-1].id

    tell(story)


def test_a_killed_backup_leaves_no_manifest_and_the_next_one_copies_only_the_rest():
    async def story(it):
        await it.send(40)
        bucket, job = it.bucket_focus, Job(it)
        backing_up = asyncio.create_task(job.back_up("blue", bucket))
        assert await it.world.until(lambda: ledgers_in(bucket, BACKUPS), 5, 0.001)
        job.process.kill()
        assert await backing_up is None
        assert not it.world.model.backups.existing
        there = len(ledgers_in(bucket, BACKUPS))
        done = await Job(it).back_up("blue", bucket)
        assert 0 < done.copied_ledgers == done.ledgers - there

    tell(story)


def test_verify_names_a_damaged_object_and_a_backup_that_rereads_mends_it():
    async def story(it):
        await it.send(7)
        first = await Job(it).back_up("blue", bucket := it.bucket_focus)
        copy = next(iter(ledgers_in(bucket, BACKUPS).values()))
        bucket.damage(copy, copy.keys[1], "flipped")
        (found,) = (await Job(it).verify(bucket)).faults
        assert (found.backups, copy.keys[1] in found.reason) == ([first.id], True)
        assert not (await Job(it).back_up("blue", bucket, rereads=True)).missing
        assert not (await Job(it).verify(bucket)).faults

    tell(story)


def test_a_restore_reaches_the_other_region_only_when_that_is_asked_for():
    async def story(it):
        await it.send(7)
        await Job(it).back_up("blue", it.bucket_focus)
        await restores.rehearse(it, it.rng, it.world.model.backups.existing[0])
        await delete_orders(it)
        assert await (job := Job(it)).restore("blue", it.bucket_focus, f"persistent://{ORDERS}") is None
        assert f"would replicate the restored topics to {WEST}" in job.error.replace("'", "")
        assert (HOME, ORDERS) not in it.world.model.backups.restored

    tell(story, is_replicated=True)


def test_the_replacement_of_a_lost_cluster_has_its_backlog_and_goes_on_above_its_ids():
    async def story(it):
        backed_up = await it.send(12)
        await offload(it, lag_ms=0)
        await Job(it).back_up("blue", it.bucket_focus)
        lost = await it.send(12)
        await restores.replace_cluster(it, it.rng, it.world.model.backups.existing[0], is_cut_short=True)
        new, consumer = await it.send(3), it.consume()
        await it.wait(lambda: consumer.received == backed_up + new)
        assert new[0].id > lost[-1].id

    tell(story)


@pytest.mark.parametrize("prune_is_done", [False, True])
def test_no_topic_is_restored_from_a_backup_that_a_prune_is_deleting(prune_is_done):
    """The restore has read the backup, and the prune has found that no cluster is restoring it."""

    async def story(it):
        def pause_before_deleting(process, _, verb, key):
            if verb == "delete" and "/manifests/" in key and not paused:
                paused.append(it.world.outside.spawn(it.world.pause(process, 10)))

        def pause_before_beginning(call):
            if call == "restore/begin" and prune_is_done and len(paused) == 1:
                paused.append(it.world.outside.spawn(it.world.pause(restoring.process, 20)))

        await it.send(7)
        backup = await Job(it).back_up("blue", it.bucket_focus)
        await delete_orders(it)
        paused, restoring = [], Job(it)
        it.world.fate_of_object, it.world.network.on_call = pause_before_deleting, pause_before_beginning
        pruning = it.world.outside.spawn(Job(it).prune(it.bucket_focus, keep=None, named=[backup.id]))
        await it.wait(lambda: paused)
        assert not await restoring.restore("blue", it.bucket_focus, f"persistent://{ORDERS}", backup.id)
        assert "has just been pruned" in restoring.error
        assert (await pruning).deleted == [backup.id]
        assert f"persistent://{ORDERS}" not in await it.admin.get("blue", f"/persistent/{SCOPE}")

    tell(story)
