"""The crash sweep: a broker dies just before, or just after, each durable step of each move. Or it hears no reply.

No list of steps is kept. A clean run shows which commits and objects a move makes, so a step that is added is swept
from then on. A run repeats exactly, so each of them comes again in the run that is to strike it.
"""

import asyncio
import random
import re
from dataclasses import dataclass

from tests.simulation import restores, stored
from tests.simulation.applications import Subscription, Workload
from tests.simulation.clients import SHARED
from tests.simulation.ending import Ending
from tests.simulation.jobs import Job
from tests.simulation.stage import Stage
from tests.simulation.world import REGION, Namespace, Topology
from turnout.metadata.store import Check

FATES = ("dies before", "dies after", "lost reply")
SCOPE, TOPIC = "acme/shop", "acme/shop/wide"
_STATE = re.compile(rb'"(?:phase|state|stay|stage)":"(\w+)"|"(isSettled|isOpen|isAccepted)":true|"(digest)":"')
_NUMBER = re.compile(r"0x\w+|\b[0-9a-f]{8,32}\b|(?<=Z-)[0-9a-f]{6}|\d+")
_NO_STEP = ("progress", "/turnout/brokers/")
_STORAGE = "/bookie-clusters"
_PATIENCE_S = 90
_ARCHIVAL = ("offload", "restore")


async def _insist(stage, has_happened, cluster, method, path, body=None, **query):
    """Gives a command again until it has taken effect, as an operator does whose call broke off."""
    deadline = stage.world.loop.now + _PATIENCE_S
    while not (await stage.admin.call(cluster, method, path, body, **query)).is_done and not await has_happened():
        assert stage.world.loop.now < deadline, f"{method} {path} is never taken"
        await asyncio.sleep(0.5)


async def _reach(stage, cluster, path, *phases):
    deadline = stage.world.loop.now + _PATIENCE_S
    while (status := await stage.admin.get(cluster, path) or {}).get("phase") not in phases:
        assert stage.world.loop.now < deadline, f"{phases} is never reached: {status}"
        await asyncio.sleep(0.25)


async def _never():
    return False


async def transfer(stage):
    for broker in stage.world.brokers_of("blue"):
        path = f"/namespaces/{SCOPE}/0x00000000_0x80000000/unload"
        await _insist(stage, _never, "blue", "PUT", path, destinationBroker=broker.id)
        await _insist(
            stage,
            _never,
            "blue",
            "PUT",
            path.replace("0x00000000_0x80000000", "0x80000000_0xffffffff"),
            destinationBroker=broker.id,
        )


async def _change_storage(stage, verb, body, is_taken, *phases):
    async def has_happened():
        return is_taken(await stage.admin.get("blue", f"{_STORAGE}/status") or {})

    await _insist(stage, has_happened, "blue", "POST", f"{_STORAGE}/{verb}", body)
    await _reach(stage, "blue", f"{_STORAGE}/status", *phases or ["ROLLBACK_WINDOW"])


async def switch(stage, **options):
    async def is_registered():
        return await stage.admin.get("blue", f"{_STORAGE}/new")

    await _insist(stage, is_registered, "blue", "POST", f"{_STORAGE}/new", {"metadataServiceUri": "memory://blue-1"})
    body = {"target": "new"} | (options or {"advanceIds": True})
    await _change_storage(stage, "switch", body, lambda status: status.get("activeCluster") == "new")


async def forced_switch(stage):
    stage.world.model.waive("", "acks", "marks")
    stage.world.storages["blue-0"].outage = "hangs"
    await switch(stage, force=True)
    stage.world.storages["blue-0"].recover()


async def evacuation(stage):
    await _change_storage(
        stage, "evacuate", {"source": "default"}, lambda status: status.get("operation") == "evacuation"
    )


async def switch_rollback(stage):
    await _change_storage(stage, "rollback", None, lambda status: status.get("activeCluster") == "default")


async def cleanup(stage):
    async def is_gone():
        return not await stage.admin.get("blue", f"{_STORAGE}/default") and await stage.admin.get("blue", _STORAGE)

    await _change_storage(stage, "cleanup", {"force": True}, lambda status: False, "DONE")
    await _insist(stage, is_gone, "blue", "DELETE", f"{_STORAGE}/default")
    for ledger_id in list((old := stage.world.storages["blue-0"]).ledgers):
        old.delete(ledger_id)


async def _start(stage, mode):
    async def has_started():
        return stage.migrations()

    body = {"targetAdminUrl": stage.world.urls("green")["serviceUrl"], "scope": SCOPE, "mode": mode}
    await _insist(stage, has_started, "blue", "POST", "/migrations", body)
    return f"/migrations/{stage.migrations()[0]['id']}"


async def carry(stage):
    await _reach(stage, "blue", await _start(stage, "carry"), "DONE")


async def drain(stage):
    """One subscription is away, so the drain waits. Its rollback has a backlog and compacted ledgers to merge."""
    await _reach(stage, "blue", await _start(stage, "drain"), "DRAIN")
    await asyncio.sleep(0.5)
    await stage.admin.call("green", "PUT", f"/persistent/{TOPIC}/compaction")


async def whole_drain(stage):
    stage.applications[0].set_away("audit", False)
    await _reach(stage, "blue", await _start(stage, "drain"), "DONE")


async def cancelled_carry(stage):
    path = await _start(stage, "carry")
    await stage.admin.call("blue", "POST", f"{path}/cancel")
    await _reach(stage, "blue", path, "CANCELLED", "DONE")


async def migration_rollback(stage):
    async def has_happened():
        return stage.migrations()[0]["phase"] in ("ROLLBACK", "ROLLED_BACK")

    path = f"/migrations/{stage.migrations()[0]['id']}"
    await _insist(stage, has_happened, "blue", "POST", f"{path}/rollback")
    await _reach(stage, "blue", path, "ROLLED_BACK")


async def _wait_for(stage, condition):
    assert await stage.world.until(condition, _PATIENCE_S), "\n".join(stage.world.timeline)


async def register_archive(stage):
    body = {"metadataServiceUri": "s3://cold", "status": "ARCHIVE"}
    await stage.admin.must("blue", "POST", f"{_STORAGE}/cold", body)
    await stage.admin.must("blue", "PUT", f"/namespaces/{SCOPE}/offloadDeletionLagMs", 0)


async def offload(stage):
    """Of one partition, until its first ledger is in the archive alone."""

    def copies():
        return stored.logs_of(stage.world.trees["blue"], TOPIC)[0].ledgers[0].copies

    async def is_asked():
        return stored.running_offloads(stage.world.trees["blue"])

    stage.applications[0].is_sending = False
    old, path = copies()[0], f"/persistent/{TOPIC}-partition-0"
    await _insist(stage, _never, "blue", "PUT", f"{path}/unload")
    for _ in range(2):  # As in Pulsar, a request that has ended with an error is not tried again unasked.
        if copies()[0] == old:
            await _insist(stage, is_asked, "blue", "PUT", f"{path}/offload", {"ledgerId": old[1] + 1, "entryId": 0})
            await _wait_for(stage, lambda: not stored.running_offloads(stage.world.trees["blue"]))
    await _wait_for(stage, lambda: old[1] not in stage.world.storages["blue-0"].ledgers)
    assert [name for name, _ in copies()] == ["cold"]


async def backup(stage):
    assert not (await Job(stage).back_up("blue", stage.bucket_focus)).missing


async def restore(stage):
    """Into the replacement of a cluster that is lost, until that no longer needs the backup."""
    stage.applications[0].is_sending = False
    await restores.replace_cluster(stage, random.Random(0), stage.world.model.backups.existing[0], is_cut_short=False)
    await _wait_for(stage, lambda: all(each["finishedAtMs"] for each in stored.restores(stage.world.trees["blue"])))


MOVES = {
    "transfer": (transfer,),
    "transfer in groups": (transfer,),
    "switch": (switch,),
    "forced switch": (forced_switch,),
    "evacuation": (switch, evacuation),
    "cleanup": (switch, evacuation, cleanup),
    "switch rollback": (switch, evacuation, switch_rollback),
    "carry": (carry,),
    "carry rollback": (carry, migration_rollback),
    "cancelled carry": (cancelled_carry,),
    "drain": (whole_drain,),
    "drain rollback": (drain, migration_rollback),
    "offload": (register_archive, offload),
    "restore": (backup, restore),
}
"""The last of each is struck."""


@dataclass(frozen=True)
class Fault:
    step: str
    fate: str


def play(move, blow=None):
    """Returns the world, the names of the move's steps, and whether the blow was dealt."""

    def fate_of(process, tree, operations):
        return strike(process, name) if (name := _name(tree, operations)) else None

    def fate_of_object(process, bucket, verb, key):
        return strike(process, f"{bucket.name}: {verb} {_NUMBER.sub('N', key)}")

    def strike(process, name):
        is_first, steps[name] = name not in steps, None
        if blow and is_first and name == blow.step:
            stage.world.note(f"FAULT {process.name} {blow.fate}: {name}")
            return blow.fate
        return None

    async def story(stage):
        await asyncio.sleep(1.2)
        await stage.admin.must("blue", "PUT", f"/persistent/{TOPIC}/compaction")
        await asyncio.sleep(0.3)
        for earlier in MOVES[move][:-1]:
            await earlier(stage)
        stage.world.model.has_had_faults = bool(blow)
        stage.world.fate_of_request, stage.world.fate_of_object = fate_of, fate_of_object
        await MOVES[move][-1](stage)
        stage.world.fate_of_request = stage.world.fate_of_object = lambda *_: None
        await Ending(stage).run()

    is_migration = "carry" in move or "drain" in move
    is_grouped = move == "transfer in groups"
    brokers = {"blue": 1, "green": 1, REGION: 1} if is_migration else {"blue": 2 if "transfer" in move else 1}
    namespace = Namespace(SCOPE, {"wide": 5 if is_grouped else 2}, compaction_bytes=10**8, is_replicated=is_migration)
    subscriptions = (Subscription("billing", SHARED), Subscription("audit", cumulative=True, is_away=True))
    workloads = [Workload("blue", TOPIC, subscriptions, ("plain", "plain", "batch"), has_schema=True, interval_s=0.2)]
    workloads += [Workload(REGION, TOPIC, (Subscription("abroad"),), interval_s=1)] if is_migration else []
    topology = Topology((namespace,), brokers, spark_start_s=0.05, offload_check_s=0.5 if move in _ARCHIVAL else 10)
    stage, steps = Stage(0, topology, workloads), {}
    stage.world.restart_s = 0.3
    stage.group_size = 1 if is_grouped else stage.group_size
    stage.play(story)
    return stage.world, list(steps), bool(blow) and blow.step in steps


def _name(tree, operations):
    """The cluster, the kinds of record that are written, and the states that they are given."""
    writes = [each for each in operations if not isinstance(each, Check)]
    if not writes or any(word in writes[0].path for word in _NO_STEP):
        return None
    records = dict.fromkeys(f"{type(each).__name__.lower()} {_NUMBER.sub('N', each.path)}" for each in writes)
    states = dict.fromkeys(
        b"".join(found).decode() for each in writes for found in _STATE.findall(getattr(each, "value", b""))
    )
    return " ".join([f"{tree.name}:", *records, *states])
