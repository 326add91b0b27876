import random

from tests.simulation.applications import Subscription, Workload
from tests.simulation.commands import COMMANDS
from tests.simulation.stage import Stage
from tests.simulation.world import Namespace, Topology
from turnout.admin.http.routing import Router
from turnout.admin.routes import ROUTES

_TRIES = {"change_policy": 900, "change_records": 120}


def test_the_operator_gives_every_command_that_changes_state():
    """A new route fails this until `commands.py` plays it."""

    async def story(stage):
        async def note(cluster, method, path, *_, **__):
            given.add(router.find(method, f"/admin/v2{path}".partition("?")[0])[0])
            return await call(cluster, "GET", "/clusters")

        await stage.world.until(lambda: False, 1)
        await COMMANDS["migrate"](stage, random.Random(0), "drain", scope="topic", topic=0)
        call, stage.admin.call = stage.admin.call, note
        for name, give in COMMANDS.items():
            for number in range(_TRIES.get(name, 40)):
                await give(stage, random.Random(number))

    router, given = Router(ROUTES), set()
    workloads = [
        Workload("blue", f"acme/shop/{name}", (Subscription("billing"),), interval_s=1000)
        for name in ("orders", "wide")
    ]
    stage = Stage(0, Topology((Namespace("acme/shop", {"orders": 0, "wide": 2}),)), workloads)
    stage.play(story)
    assert not stage.world.failure
    changing = [route for route in ROUTES if route.method != "GET" and "/internal/" not in route.path]
    assert [f"{route.method} {route.path}" for route in changing if route not in given] == []
