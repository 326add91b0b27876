"""A busy bundle goes to another broker a topic at a time, with deduplication off, and something comes in between."""

import asyncio
import random
from unittest import mock

import pytest

from tests.simulation import stored
from tests.simulation.applications import Subscription, Workload
from tests.simulation.clients import SHARED
from tests.simulation.commands import COMMANDS
from tests.simulation.ending import Ending
from tests.simulation.network import NetworkFault
from tests.simulation.stage import Stage
from tests.simulation.world import Namespace, Topology
from turnout.cluster import paths
from turnout.cluster.ownership.registry import OwnershipRegistry
from turnout.protocol.names import TopicName

SCOPE, WIDE, SPAN = "acme/shop", "acme/shop/wide", "0x00000000_0x80000000"
ACCEPT, ADOPT = "accept-bundle", "adopt-topics"


class BusyBundle(Stage):
    """The bundle has about half of the partitions. It starts on `source`, and a third broker looks on."""

    def __init__(self, seed):
        subscriptions = (Subscription("billing", SHARED), Subscription("audit", cumulative=True))
        workload = Workload("blue", WIDE, subscriptions, ("plain", "plain", "batch"), interval_s=0.05)
        topology = Topology((Namespace(SCOPE, {"wide": 8}),), {"blue": 3, "green": 1}, deduplicates=False)
        super().__init__(seed, topology, [workload])
        self.group_size = 1
        self.source, self.destination, _ = self.world.brokers_of("blue")

    @property
    def ownership(self):
        return stored.document(self.world.trees["blue"], f"{paths.OWNERS}/{SCOPE}/{SPAN}")

    @property
    def owner(self):
        assert self.ownership["state"] == "Owned"
        return self.ownership["owner"]["id"]

    def inside(self, broker):
        return self.world.network.hosts[broker.host][1]._broker

    def loaded_on(self, broker):
        return {name for name in self.inside(broker).topics if name in self.topics_of_bundle}

    def transfer(self, to):
        call = self.admin.call("blue", "PUT", f"/namespaces/{SCOPE}/{SPAN}/unload", destinationBroker=to.id)
        return asyncio.ensure_future(call)

    async def begin(self):
        await asyncio.sleep(1)
        assert (await self.transfer(self.source)).is_done
        await asyncio.sleep(0.5)
        bundles = await self.inside(self.source).ownership.boundaries(TopicName.parse(WIDE).namespace)
        partitions = map(TopicName.parse(WIDE).partition, range(8))
        self.topics_of_bundle = {name for name in partitions if bundles.bundle_of(name).span == SPAN}
        assert self.loaded_on(self.source) == self.topics_of_bundle
        assert len(self.topics_of_bundle) >= 3

    async def halfway(self):
        """Starts the transfer, and returns it as its second group is sent."""
        moving = self.transfer(self.destination)
        await self.next_call(ADOPT)
        await self.next_call(ADOPT)
        assert self.ownership["isAccepted"]
        return moving


def tell(story, seed=0):
    async def whole(stage):
        await stage.begin()
        await story(stage)
        stage.mishaps.clear()
        await Ending(stage).run()
        return "told"

    stage = BusyBundle(seed)
    assert stage.play(whole) == "told", "\n".join(stage.world.timeline)
    assert not stage.world.failure


@pytest.mark.parametrize("seed", range(5))
def test_both_brokers_serve_the_bundle_and_never_the_same_topic(seed):
    async def story(stage):
        moving, were_both_serving = stage.transfer(stage.destination), False
        while not moving.done():
            left, arrived = stage.loaded_on(stage.source), stage.loaded_on(stage.destination)
            assert not left & arrived
            were_both_serving |= bool(left and arrived)
            await asyncio.sleep(0.0005)
        assert were_both_serving
        assert moving.result().is_done
        assert stage.owner == stage.destination.id

    tell(story, seed)


async def ask_destination_early(stage):
    stage.mishaps[ACCEPT] += [NetworkFault("slow", 0.1)]
    moving = stage.transfer(stage.destination)
    await stage.next_call(ACCEPT)
    broker = stage.inside(stage.destination)
    early = [stage.destination.process.spawn(broker.acquire(name)) for name in sorted(stage.topics_of_bundle)]
    while not moving.done():
        assert not stage.loaded_on(stage.source) & stage.loaded_on(stage.destination), "a topic has two writers"
        await asyncio.sleep(0.0005)
    assert {topic.name for topic in await asyncio.gather(*early)} == stage.topics_of_bundle


def test_the_destination_holds_a_request_until_its_topic_has_come():
    tell(ask_destination_early)


def test_a_destination_that_did_not_wait_for_a_topic_would_be_noticed():
    def is_accepted_here(registry, topic, current):
        return current.value.is_accepted and current.value.destination == registry._membership.ref

    removal = mock.patch.object(OwnershipRegistry, "_is_handed_over", is_accepted_here)
    with removal, pytest.raises(AssertionError, match="two writers"):
        tell(ask_destination_early)


@pytest.mark.parametrize(
    ("mishap", "moves"),
    [
        (NetworkFault("lost"), False),
        (NetworkFault("late", 1), False),
        (NetworkFault("slow", 7), False),
        (NetworkFault("lost reply"), True),
    ],
    ids=str,
)
def test_the_acceptance_decides_whatever_becomes_of_its_call(mishap, moves):
    async def story(stage):
        before = dict(stage.inside(stage.source).topics)
        stage.mishaps[ACCEPT] += [mishap]
        assert (await stage.transfer(stage.destination)).is_done == moves
        await asyncio.sleep(3)
        assert stage.owner == (stage.destination if moves else stage.source).id
        assert moves or stage.inside(stage.source).topics == before
        assert not stage.inside(stage.destination).ownership.handed_over

    tell(story)


@pytest.mark.parametrize("times", [1, 1000])
@pytest.mark.parametrize(
    "mishap",
    [NetworkFault("lost"), NetworkFault("lost reply"), NetworkFault("late", 1), NetworkFault("slow", 7)],
    ids=str,
)
def test_failed_calls_between_live_brokers_delay_the_transfer_with_nothing_stored_twice(mishap, times):
    async def story(stage):
        moving = await stage.halfway()
        stage.mishaps[ADOPT] += [mishap] * times
        if times > 1:
            await asyncio.sleep(15)
            assert not moving.done()
            # Two topics have gone, and a third waits.
            assert len(stage.loaded_on(stage.source)) == len(stage.topics_of_bundle) - 3 > 0
            stage.mishaps.clear()
        assert (await moving).is_done
        assert stage.owner == stage.destination.id
        assert not stage.loaded_on(stage.source)

    tell(story)


def test_a_late_group_does_not_reach_a_broker_that_has_given_the_bundle_back():
    async def story(stage):
        moving = await stage.halfway()
        stage.mishaps[ADOPT] += [NetworkFault("late", 3)]
        assert (await moving).is_done
        assert (await stage.transfer(stage.source)).is_done
        await asyncio.sleep(4)
        assert stage.loaded_on(stage.source) == stage.topics_of_bundle
        assert not stage.loaded_on(stage.destination)

    tell(story)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("fault", ["kill", "pause"])
@pytest.mark.parametrize("role", ["source", "destination"])
def test_the_broker_that_lives_gets_the_whole_bundle(role, fault, seed):
    async def story(stage):
        world, victim = stage.world, getattr(stage, role)
        (survivor,) = {stage.source, stage.destination} - {victim}
        await stage.halfway()
        world.model.has_had_faults = True
        if fault == "kill":
            world.kill(victim.process)
        else:
            await world.pause(victim.process, 2 * world.topology.lease_s)
        assert await world.until(lambda: stage.loaded_on(survivor) == stage.topics_of_bundle, 30)
        assert stage.owner == survivor.id

    tell(story, seed)


def test_a_drain_of_the_destination_waits_for_the_bundle_and_then_moves_it_on():
    async def story(stage):
        moving = await stage.halfway()
        stage.mishaps[ADOPT] += [NetworkFault("slow", 1)]
        await stage.admin.must("blue", "POST", f"/brokers/{stage.destination.id}/drain")
        assert (await moving).is_done
        assert stage.owner != stage.destination.id
        assert not stage.loaded_on(stage.destination)

    tell(story)


@pytest.mark.parametrize("role", ["source", "destination"])
def test_a_graceful_stop_halfway_stores_nothing_twice(role):
    async def story(stage):
        await stage.halfway()
        (leaving := getattr(stage, role)).terminate()
        process = leaving.process
        assert await stage.world.until(lambda: not process.is_alive, 10, 0.01)
        assert stage.owner != leaving.id

    tell(story)


@pytest.mark.parametrize(("spent_s", "in_groups"), [(0, True), (20, False)])
def test_a_shutdown_that_has_used_much_of_its_time_moves_the_bundle_all_at_once(spent_s, in_groups):
    async def story(stage):
        stage.mishaps["prepare-transfer"] += [NetworkFault("slow", spent_s)]
        grouped, process = asyncio.ensure_future(stage.next_call(ADOPT)), stage.source.process
        stage.source.terminate()
        assert await stage.world.until(lambda: not process.is_alive, 29, 0.01)
        assert grouped.done() == in_groups
        assert stage.owner != stage.source.id

    tell(story)


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_any_command_may_come_halfway(command):
    async def story(stage):
        stage.mishaps[ADOPT] += [NetworkFault("slow", 0.09)] * 8
        moving = await stage.halfway()
        await COMMANDS[command](stage, random.Random(command))
        assert (await moving).is_done

    tell(story)
