"""The load generator must void a run in which the broker breaks a promise, or its rates would prove nothing."""

import asyncio

import pytest

from benchmarks.racers import Server, turnout_processes
from benchmarks.throughput_loads import Load, generate
from benchmarks.throughput_rows import PLAIN
from tests.support.frame_relay import Relay
from tests.support.jvm.process import free_port
from turnout.testing import standalone

pytestmark = pytest.mark.compat

SECONDS = 0.2
_ENTRY = b"\x0e\x01"


@pytest.fixture(scope="module")
def broker():
    with standalone() as cluster:
        yield Server.of(cluster.brokers[0])


@pytest.mark.parametrize("name", PLAIN)
def test_the_broker_counts_what_the_generator_reports_and_has_every_ack(broker, name):
    load = PLAIN[name].load
    found = generate([broker], load, SECONDS, topic=name)
    stats = [broker.admin.get(f"/persistent/public/default/{name}-{number}/stats") for number in range(load.topics)]
    assert sum(each["msgInCounter"] for each in stats) == found.messages > 0
    subscriptions = [subscription for each in stats for subscription in each["subscriptions"].values()]
    assert sum(each["msgOutCounter"] for each in subscriptions) == found.messages * load.subscriptions
    assert {each["msgBacklog"] for each in subscriptions} == {0}


def test_it_follows_lookups_to_every_broker():
    with turnout_processes(2, {}) as brokers:
        found = generate(brokers, Load(topics=16), SECONDS, topic="t")
        stats = [brokers[0].admin.get(f"/persistent/public/default/t-{number}/stats") for number in range(16)]
    assert sum(each["msgInCounter"] for each in stats) == found.messages


def test_a_run_that_claims_deduplication_is_void_without_it(broker):
    with pytest.raises(RuntimeError, match="deduplication is off"):
        generate([broker], Load(), SECONDS, deduplicated=True)


def damage(frames):
    return frames[-1][:-1] + b"!"


def repeat_the_first(frames):
    return frames[0]


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        ("unbatched-100b", damage, "wrong checksum"),
        ("unbatched-100b", repeat_the_first, "twice or out of order"),
        ("shared", repeat_the_first, "twice or out of order"),
        ("key-shared", repeat_the_first, "twice or out of order"),
    ],
)
async def test_a_faulty_delivery_voids_the_run(name, fault, cause):
    deliveries = []

    def spoil_the_tenth(frame):
        if not frame[4 + int.from_bytes(frame[:4]) :].startswith(_ENTRY):
            return frame
        deliveries.append(frame)
        return fault(deliveries) if len(deliveries) == 10 else frame

    async with Relay(port := free_port()) as relay:
        relay.on_reply = spoil_the_tenth
        settings = {"brokerServicePort": port, "advertisedListeners": f"relay:pulsar://{relay.address}"}
        with standalone(settings=settings) as cluster, pytest.raises(RuntimeError, match=cause):
            await asyncio.to_thread(generate, [Server.of(cluster.brokers[0])], PLAIN[name].load, SECONDS)
