"""The operator looks at health: now and then during a story, and at its end, when nothing may be left unexplained."""

import asyncio
import shlex

from tests.simulation.commands import a_cluster

_PATIENCE_S = 400
"""The leader waits for up to five minutes before it tries an offload or a restore again."""
_OF_BROKERS = ("metadata-unavailable", "broker-unresponsive", "broker-not-ready", "broker-dead", "no-leader")
_ASKED_FOR = ("backlog-quota", "unacked-limit", "replication-down", "backup-old", "backup-incomplete")
"""These follow from what the story has done: its policies, its deletions in other regions, and the day that passes."""


async def look(stage, rng):
    """Any answer will do but a 500, whatever is under way or broken."""
    cluster, admin = a_cluster(stage, rng), stage.admin
    await admin.get(cluster, "/health")
    await admin.get(cluster, f"/overview/{rng.choice(['brokers', 'storage', 'clusters'])}")
    if moves := (await admin.get(cluster, "/overview/moves") or {}).get("moves"):
        await admin.get(cluster, f"/overview/moves/{rng.choice(moves)['id']}")


async def check_nothing_is_left(stage, clusters):
    """The operator retries a failed move, and abandons an interrupted restore. All else must go by itself."""
    world = stage.world
    deadline = world.loop.now + _PATIENCE_S
    for cluster in clusters:
        while left := await _unexplained(stage, cluster):
            if world.loop.now > deadline:
                world.fail("P6", f"health on {cluster} still finds {left[0]['kind']}: {left[0]['cause']}")
            for words in sorted({tuple(shlex.split(each["command"] or "")[2:]) for each in left}):
                if words[:2] == ("bookie-clusters", "retry"):
                    await stage.admin.call(cluster, "POST", "/bookie-clusters/retry")
                elif words[:2] == ("backups", "abandon-restore"):
                    await stage.admin.call(cluster, "DELETE", "/backups/restore", location=words[-1])
            await asyncio.sleep(5)


async def _unexplained(stage, cluster):
    if not (answer := await stage.admin.get(cluster, "/health")):
        return [{"kind": "nothing", "cause": "it does not answer", "command": None}]
    has_losses = stage.world.dead_storage or stage.world.dead_clusters
    found = (each for each in answer["findings"] if each["kind"] not in _ASKED_FOR)
    return [each for each in found if each["kind"] in _OF_BROKERS or not has_losses]
