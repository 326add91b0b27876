"""Restores into a new cluster: a rehearsal beside the live one, and the replacement of one that is lost."""

import asyncio
import math

from tests.simulation import stored
from tests.simulation.backup_model import covers
from tests.simulation.clients import Consumer, Producer, Reader
from tests.simulation.jobs import Job
from tests.simulation.names import COMPACTED, HISTORY, HOME, WEST
from tests.simulation.stored import base_of

_PATIENCE_S = 60
_ATTEMPTS = 8


async def restore_fully(stage, cluster, backup, scope="", *, first_dies_at=math.inf, **flags):
    """Runs the command until it has gone through, as its messages tell an operator to."""
    world = stage.world
    for attempt in range(_ATTEMPTS):
        await world.until(lambda: backup.bucket.outage in (None, "flaky"), math.inf, 0.5)
        job = Job(stage, math.inf if attempt else first_dies_at)
        done = await job.restore(cluster, backup.bucket, scope, backup.id, **flags)
        if done and not done.is_partial:
            return
        await asyncio.sleep(1)
    world.fail("P6", f"backup {backup.id} cannot be restored on {cluster}: {job.error or done.failed}")


async def rehearse(stage, rng, backup, scope=""):
    """The spare cluster knows the replication peers, and may have the live one's name. It must leave them alone."""
    world = stage.world
    if not (logs := [name for name in backup.logs if covers(scope, name)]):
        return
    stage.rehearsals.append(backup)
    spare = world.add_spare(backup.cluster if rng.random() < 0.5 else None)
    await world.until(lambda: world.brokers_of(spare)[0].is_listening, 10, 0.02)
    for peer in (name for name in ("blue", WEST) if name in world.topology.brokers and name != backup.cluster):
        await stage.admin.call(spare, "PUT", f"/clusters/{peer}", world.urls(peer))
    await restore_fully(stage, spare, backup, scope, first_dies_at=rng.choice([math.inf, rng.randint(4, 9)]))
    await asyncio.sleep(rng.choice([0, 0, 4]))
    producers = [Producer(world, rng, spare, log).start() for log in logs]
    for producer in producers:
        producer.publish()
    clients = {
        (log, name): (
            Reader(world, rng, spare, log, compacted=name == COMPACTED)
            if name in (HISTORY, COMPACTED)
            else Consumer(world, rng, spare, log, name, may_create=False)
        ).start()
        for log, name in sorted({(each.log, name) for each, names in backup.debts.items() for name in names})
        if log in logs
    }

    def problems():
        for producer in producers:
            if producer.pending and not world.model.is_waived(producer.log, "service"):
                yield f"{producer.log} takes no messages: {producer.last_refusal}"
        for message, names in backup.debts.items():
            for name in sorted(names) if message.log in logs else ():
                if not _has_got(world.model, client := clients[message.log, name], name, message, backup):
                    yield f"{name!r} does not get {message}: {client.last_refusal}"

    waited_s = 0
    while any(problems()):
        await asyncio.sleep(0.5)
        if (waited_s := 0 if any(each.outage for each in world.buckets.values()) else waited_s + 0.5) > _PATIENCE_S:
            world.fail("P7", f"in a rehearsal of {backup.id}, {next(problems())}")
    for client in (*producers, *clients.values()):
        client.stop()
    world.remove_spare(spare)
    stage.rehearsals.remove(backup)


def _has_got(model, client, name, message, backup):
    if model.is_waived(message.log, "backlog") or not model.applies(message, (backup.region, name)):
        return True
    if name != COMPACTED:
        return message in client.received
    is_superseded = (backup.region, name) not in model.owed(message)
    return is_superseded or message.is_tombstone or any(each.key == message.key for each in client.received)


async def replace_cluster(stage, rng, backup, *, is_cut_short):
    """Blue is lost with its metadata and storage. Its clients live through that, and reach the new one at its URLs.

    As the runbook says, they are kept away until the topics are there. They would otherwise create them anew.
    """
    world, model, admin = stage.world, stage.world.model, stage.admin
    brokers = world.brokers_of("blue")
    world.note("FAULT blue is lost, with its metadata and storage")
    model.has_had_faults = True
    fate_of_request, world.fate_of_request = world.fate_of_request, lambda *_: None  # Not for a cluster's first start.
    world.dead_clusters.add("blue")
    world.network.closed_hosts |= {each.host for each in brokers}
    for broker in brokers:
        world.kill(broker.process)
    await asyncio.sleep(0.1)
    subscriptions = {log: names for (region, log), names in model.subscriptions.items() if region == HOME}
    world.wipe("blue")
    model.region_lost(HOME)
    world.dead_clusters.remove("blue")
    replicates = any(each.is_replicated for each in world.topology.namespaces)
    if not (replicates := replicates and (world.topology.shares_configuration or rng.random() < 0.7)):
        model.waive("", "replication")
    for topic in sorted({*stage.topics, *backup.topics}):
        if topic not in backup.topics:
            model.waive(topic, "ids", "replication", "deduplication")
    for namespace in (each for each in stage.namespaces if each not in backup.namespaces):
        model.waive(namespace, "history", "compaction", "replication")
    for broker in brokers:
        broker.start()
        await world.until(lambda broker=broker: broker.is_listening, 10, 0.02)
    if WEST in world.topology.brokers:
        await admin.call("blue", "PUT", f"/clusters/{WEST}", world.urls(WEST))
    world.fate_of_request = fate_of_request
    backup.bucket.outage = None
    flags = {"replicates": replicates or world.topology.shares_configuration, "skips_existing": True}
    await restore_fully(stage, "blue", backup, first_dies_at=rng.randint(4, 9) if is_cut_short else math.inf, **flags)
    for log, names in subscriptions.items():
        model.subscriptions[HOME, log] |= names.intersection(backup.logs[log].cursors if log in backup.logs else ())
    for topic in {base_of(log) for log in backup.logs}:
        stage.partitions_asked[topic] = stored.partitions(world.configuration_of("blue"), topic)
    world.network.closed_hosts.clear()
