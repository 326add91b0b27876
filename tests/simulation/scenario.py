"""A small stage for fixed stories, and `tell`, which plays one and then has the model call in every promise."""

import functools
import random

from tests.simulation import stored
from tests.simulation.applications import Subscription, Workload
from tests.simulation.clients import SHARED, Consumer, Producer
from tests.simulation.ending import Ending
from tests.simulation.names import WEST
from tests.simulation.stage import Stage
from tests.simulation.world import Namespace, Topology

SCOPE, ORDERS, WIDE = "acme/shop", "acme/shop/orders", "acme/shop/wide"
STORAGE = "/bookie-clusters"


class Scenario(Stage):
    """Two topics with a subscription `billing`, whose consumer is away. Nothing is sent unless the story sends it."""

    def __init__(self, shares_configuration=False, seed=0, **namespace):
        namespaces = (Namespace(SCOPE, {"orders": 0, "wide": 2}, **namespace),)
        billing, abroad = (Subscription(name, SHARED, is_away=True) for name in ("billing", "abroad"))
        workloads = [Workload("blue", topic, (billing,), interval_s=10**6) for topic in (ORDERS, WIDE)]
        workloads += [Workload(WEST, ORDERS, (abroad,), interval_s=10**6)] if namespace.get("is_replicated") else []
        super().__init__(seed, Topology(namespaces, shares_configuration=shares_configuration), workloads)
        self.rng = random.Random(seed)

    async def wait(self, condition, seconds=30):
        assert await self.world.until(condition, seconds), "\n".join(self.world.timeline)

    async def send(self, count, log=ORDERS, **options):
        producer = Producer(self.world, self.rng, "blue", log).start()
        messages = [message for _ in range(count) for message in producer.publish(**options)]
        await self.wait(lambda: not producer.pending)
        producer.stop()
        return messages

    def consume(self, cluster="blue", name="billing", log=ORDERS, kind=SHARED):
        return Consumer(self.world, self.rng, cluster, log, name, kind).start()

    async def start(self, mode, source="blue", target="green", scope=SCOPE):
        body = {"targetAdminUrl": self.world.urls(target)["serviceUrl"], "scope": scope, "mode": mode}
        return await self.admin.call(source, "POST", "/migrations", body)

    async def migrate(self, mode, source="blue", target="green", scope=SCOPE, until="DONE"):
        answer = await self.start(mode, source, target, scope)
        assert answer.is_done, answer
        await self.reach(answer.body["id"], until)
        return answer.body["id"]

    def record(self, migration):
        return next(each for each in self.migrations() if each["id"] == migration)

    async def reach(self, migration, phase):
        await self.wait(lambda: self.record(migration)["phase"] == phase, 90)

    async def tell(self, migration, verb):
        return await self.admin.call(
            self.record(migration)["source"]["name"], "POST", f"/migrations/{migration}/{verb}"
        )

    async def roll_back(self, migration):
        assert (answer := await self.tell(migration, "rollback")).is_done, answer
        await self.reach(migration, "ROLLED_BACK")

    async def change_storage(self, verb, body=None):
        await self.admin.must("blue", "POST", f"{STORAGE}/{verb}", body)
        switch = functools.partial(stored.document, self.world.trees["blue"], "/admin/bookie-clusters/switch")
        await self.wait(lambda: switch()["phase"] in ("ROLLBACK_WINDOW", "DONE", "DONE_WITH_FAILURES"))

    async def evacuate(self):
        await self.admin.must("blue", "POST", f"{STORAGE}/new", {"metadataServiceUri": "memory://blue-1"})
        await self.change_storage("switch", {"target": "new", "remapIds": True})
        await self.change_storage("evacuate", {"source": "default"})

    def log(self, cluster="blue", topic=ORDERS):
        return stored.logs_of(self.world.trees[cluster], topic)[0]

    def kill_for_good(self, cluster):
        self.world.dead_clusters.add(cluster)
        for broker in self.world.brokers_of(cluster):
            self.world.kill(broker.process)

    def revive(self, cluster):
        self.world.dead_clusters.remove(cluster)
        for broker in self.world.brokers_of(cluster):
            broker.start()


def tell(story, **options):
    async def whole(stage):
        await story(stage)
        await Ending(stage).run()
        return "told"

    stage = Scenario(**options)
    assert stage.play(whole) == "told", "\n".join(stage.world.timeline)
    assert not stage.world.failure
