"""Dynamic settings whose effect only shows inside a broker, or after a long time."""

import asyncio

from tests.simulation.applications import Subscription, Workload
from tests.simulation.stage import Stage
from tests.simulation.world import Namespace, Topology


def play(story):
    workload = Workload("blue", "acme/shop/orders", (Subscription("billing"),), interval_s=0.05)
    stage = Stage(0, Topology((Namespace("acme/shop", {"orders": 0}),)), [workload])
    stage.play(story)
    assert not stage.world.failure, "\n".join(stage.world.timeline)


def nodes(stage):
    return [stage.world.network.hosts[broker.host][1] for broker in stage.world.brokers_of("blue")]


def test_the_cache_and_the_publish_buffer_are_resized_under_traffic():
    async def story(stage):
        def sizes():
            return {
                (
                    node._broker.cache.capacity_bytes,
                    node.listener._buffer.capacity_bytes,
                    node.listener._limits._free_bytes,
                )
                for node in nodes(stage)
            }

        def cached_bytes():
            return sum(node._broker.cache.used_bytes for node in nodes(stage))

        await stage.world.until(cached_bytes, 10)
        assert cached_bytes()
        before = sizes()
        for setting in ("managedLedgerCacheSizeMB/0", "maxMessagePublishBufferSizeInMB/16"):
            await stage.admin.must("blue", "POST", f"/brokers/configuration/{setting}")
        await asyncio.sleep(2)
        assert (sizes(), cached_bytes()) == ({(0, 16 << 20, 32 << 20)}, 0)
        for key in ("managedLedgerCacheSizeMB", "maxMessagePublishBufferSizeInMB"):
            await stage.admin.must("blue", "DELETE", f"/brokers/configuration/{key}")
        await asyncio.sleep(2)
        assert sizes() == before
        assert cached_bytes()

    play(story)
