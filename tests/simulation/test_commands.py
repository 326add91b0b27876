import random

from tests.simulation.applications import Subscription, Workload
from tests.simulation.archive_commands import ARCHIVE_COMMANDS
from tests.simulation.commands import COMMANDS
from tests.simulation.stage import Stage
from tests.simulation.world import Namespace, Topology
from turnout.admin.http.routing import Router
from turnout.admin.routes import ROUTES

_TRIES = {"change_policy": 900, "change_records": 120}
_JOBS = ("back_up", "verify", "prune", "restore", "delete_and_restore", "rehearse", "replace_cluster")
"""These run `turnout pipeline`, which needs real answers."""


def test_the_operator_gives_every_command_that_changes_state():
    """A new route fails this until `commands.py` or `archive_commands.py` plays it."""

    async def story(stage):
        async def note(cluster, method, path, *_, **__):
            given.add(router.find(method, f"/admin/v2{path}".partition("?")[0])[0])
            return await call(cluster, "GET", "/clusters")

        async def note_and_send(cluster, method, path, *rest):
            given.add(router.find(method, f"/admin/v2{path}")[0])
            return await exchange(cluster, method, path, *rest)

        await stage.world.until(lambda: False, 1)
        exchange, stage.admin.exchange = stage.admin.exchange, note_and_send
        await ARCHIVE_COMMANDS["back_up"](stage, random.Random(0), "cluster", share_killed=0)
        await ARCHIVE_COMMANDS["rehearse"](stage, random.Random(0))
        stage.admin.exchange = exchange
        stage.applications[0].is_sending = False
        await COMMANDS["migrate"](stage, random.Random(0), "drain", scope="topic", topic=0)
        call, stage.admin.call = stage.admin.call, note
        for name, give in (COMMANDS | ARCHIVE_COMMANDS).items():
            for number in range(0 if name in _JOBS else _TRIES.get(name, 40)):
                await give(stage, random.Random(number))

    router, given = Router(ROUTES), set()
    workloads = [
        Workload("blue", f"acme/shop/{name}", (Subscription("billing"),), interval_s=0.2 if name == "orders" else 1000)
        for name in ("orders", "wide")
    ]
    stage = Stage(0, Topology((Namespace("acme/shop", {"orders": 0, "wide": 2}),)), workloads)
    stage.play(story)
    assert not stage.world.failure
    changing = [route for route in ROUTES if route.method != "GET" and "/internal/" not in route.path]
    assert [f"{route.method} {route.path}" for route in changing if route not in given] == []
