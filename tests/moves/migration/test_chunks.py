"""A chunked message that is on its way when its topic drains or is terminated."""

import queue
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pulsar
import pytest

from tests.moves.migration.conftest import assert_no_crash
from tests.moves.migration.test_drain import stats
from tests.support.messaging import publish, receive, stored, subscribe, texts
from turnout.testing import clusters, operations, wait_until
from turnout.testing.fault_proxy import FaultProxy

pytestmark = pytest.mark.slow

MB = 10**6
LARGE = random.Random(8).randbytes(30 * MB)


class Uplink(FaultProxy):
    """A client's way to blue. A client that is sent to green goes there directly."""

    def send_large(self, cluster, topic, data=LARGE):
        """Returns a queue that gets the result."""
        results = queue.SimpleQueue()
        self.client = cluster.client(self.service_url)
        self.producer = self.client.create_producer(topic, chunking_enabled=True, send_timeout_millis=0)
        self.producer.send_async(data, lambda result, _: results.put(result))
        return results


@pytest.fixture(scope="module")
def pair():
    with clusters() as running:
        yield running
        assert_no_crash(*running)


@pytest.fixture
def link(blue):
    with closing(Uplink(blue)) as opened:
        yield opened


def route(topic):
    return f"/{topic.replace('://', '/')}"


def entries(cluster, topic):
    return cluster.admin.get(f"{route(topic)}/internalStats")["numberOfEntries"]


def send_two_chunks(link, blue, topic):
    link.stall_at_bytes = 12 * MB
    results = link.send_large(blue, topic)
    wait_until(lambda: stats(blue, topic)["msgInCounter"] == entries(blue, topic) == 2)
    return results


def gets_large(consumer):
    consumer.acknowledge(message := consumer.receive(20_000))
    return message.data() == LARGE


@pytest.mark.parametrize("sent_mb", [1, 8])
def test_a_message_on_a_slow_link_finishes_on_blue_while_other_producers_go_on(blue, green, topic, link, sent_mb):
    consumer, bystander = (
        subscribe(blue.client(), topic),
        blue.client().create_producer(topic, send_timeout_millis=3000),
    )
    link.bytes_per_s = 3 * MB
    results = link.send_large(blue, topic)
    wait_until(lambda: link.sent_bytes > sent_mb * MB)
    migration, small = operations.start(blue, green, topic, "drain"), []
    wait_until(lambda: small.append(bystander.send(b"small")) or not results.empty())
    assert results.get() == pulsar.Result.Ok
    got = receive(consumer, 1)
    while len(got) <= len(small):
        consumer.acknowledge(got[-1])
        got += receive(consumer, 1)
    consumer.acknowledge(got[-1])
    assert sum(each.data() == LARGE for each in got) == 1
    operations.reach(blue, migration)
    assert stats(green, topic)["bytesInCounter"] < MB


def test_one_chunk_may_take_longer_than_a_stall(blue, green, topic, link):
    consumer, link.bytes_per_s = subscribe(blue.client(), topic), 0.7 * MB
    results = link.send_large(blue, topic, LARGE[: 6 * MB])
    wait_until(lambda: link.sent_bytes > 100_000)
    migration = operations.start(blue, green, topic, "drain")
    assert results.get(timeout=25) == pulsar.Result.Ok
    consumer.acknowledge(consumer.receive(20_000))
    operations.reach(blue, migration)
    assert (entries(blue, topic), entries(green, topic)) == (2, 0)


@pytest.mark.parametrize(("fault", "deduplication"), [("stall", False), ("cut", True), ("kill", False), ("kill", True)])
def test_a_message_that_is_cut_off_holds_up_no_one_and_arrives_whole_on_green(
    blue, green, namespace, topic, link, fault, deduplication
):
    blue.admin.post(f"/namespaces/{namespace}/deduplication", deduplication)
    blue.admin.delete(f"/namespaces/{namespace}/retention")
    live = subscribe(blue.client(), topic)
    subscribe(blue.client(), topic, "Shared", "away").close()
    results = send_two_chunks(link, blue, topic)
    if fault != "stall":
        link.cut()
    if fault == "kill":
        blue.brokers[0].kill()
        blue.brokers[0].start()
    operations.reach(blue, operations.start(blue, green, topic, "drain"), timeout_s=20)
    link.heal()
    assert results.get(timeout=20) == pulsar.Result.Ok
    assert gets_large(live)
    assert gets_large(subscribe(green.client(), topic, "Shared", "away"))
    wait_until(lambda: not any(each["msgBacklog"] for each in stats(green, topic)["subscriptions"].values()))


@pytest.mark.parametrize("deduplication", [False, True])
def test_chunks_whose_receipts_were_lost_are_not_stored_twice(blue, green, namespace, topic, link, deduplication):
    blue.admin.post(f"/namespaces/{namespace}/deduplication", deduplication)
    consumer, link.bytes_per_s, link.stall_at_bytes = subscribe(blue.client(), topic), 8 * MB, 17 * MB
    results = link.send_large(blue, topic)
    wait_until(lambda: link.sent_bytes >= 7 * MB)
    link.stall(only_replies=True)
    wait_until(lambda: entries(blue, topic) == 3)
    link.cut()
    operations.reach(blue, operations.start(blue, green, topic, "drain"), timeout_s=20)
    link.heal()
    assert results.get(timeout=20) == pulsar.Result.Ok
    assert gets_large(consumer)
    assert entries(green, topic) == 6


def test_a_message_whose_first_chunks_are_gone_gets_no_receipt(blue, green, topic, link):
    results = send_two_chunks(link, blue, topic)
    link.cut()
    blue.admin.delete(f"{route(topic)}/truncate")
    operations.migrate(blue, green, topic, "drain")
    link.heal()
    assert results.get(timeout=20) == pulsar.Result.ChecksumError
    link.producer.send(b"next")
    assert (stored(green.client(), topic), entries(green, topic)) == (["next"], 1)


def test_a_message_that_is_cut_off_arrives_after_a_rollback(blue, green, topic, link):
    subscribe(blue.client(), topic).close()
    results = send_two_chunks(link, blue, topic)
    link.cut()
    operations.reach(blue, migration := operations.start(blue, green, topic, "drain"), timeout_s=20)
    operations.roll_back(blue, migration)
    link.heal()
    assert results.get(timeout=20) == pulsar.Result.Ok
    assert gets_large(subscribe(blue.client(), topic))


def test_a_reader_passes_half_a_message_behind_its_last_batch(blue, green, topic, link):
    publish(blue.client(), topic, "abc", batch=3)
    reader, link.stall_at_bytes = blue.client().create_reader(topic, pulsar.MessageId.earliest), 7 * MB
    link.send_large(blue, topic)
    wait_until(lambda: entries(blue, topic) == 2)
    link.cut()
    assert texts(receive(reader, 3)) == list("abc")
    operations.reach(blue, operations.start(blue, green, topic, "drain"), timeout_s=20)
    publish(blue.client(), topic, "d")
    assert texts(receive(reader, 1)) == ["d"]


def test_termination_waits_for_a_message_on_a_slow_link(blue, topic, link):
    consumer, link.bytes_per_s = subscribe(blue.client(), topic), 4 * MB
    results = link.send_large(blue, topic)
    wait_until(lambda: link.sent_bytes > 6 * MB)
    blue.admin.post(f"{route(topic)}/terminate")
    assert results.get(timeout=20) == pulsar.Result.Ok
    assert gets_large(consumer)


def test_termination_leaves_no_backlog_of_a_message_that_has_stalled(blue, topic, link):
    subscribe(blue.client(), topic).close()
    send_two_chunks(link, blue, topic)
    blue.admin.post(f"{route(topic)}/terminate")
    assert stats(blue, topic)["subscriptions"]["sub"]["msgBacklog"] == 0


@pytest.fixture(scope="module")
def regions():
    with clusters(names=("us", "eu", "eu2"), linked=True) as running:
        yield running
        assert_no_crash(*running)


@pytest.mark.parametrize("case", ["slow", "cut", "terminate"])
def test_a_message_from_another_region_arrives_whole(regions, case):
    us, eu, green = regions
    regions.replicate(f"{case}/shop", among=("us", "eu"))
    topic, link = f"persistent://{case}/shop/orders", regions.link("us", "eu")
    consumer = subscribe(eu.client(), topic)
    link.bytes_per_s, link.stall_at_bytes = (0, link.sent_bytes + 12 * MB) if case == "cut" else (4 * MB, None)
    with ThreadPoolExecutor() as background:
        background.submit(us.client().create_producer(topic, chunking_enabled=True).send, LARGE)
        wait_until(lambda: entries(eu, topic) >= 1 + (case == "cut"))
    if case == "cut":
        link.cut()
        operations.reach(eu, operations.start(eu, green, topic, "drain"), timeout_s=20)
        link.heal()
    elif case == "slow":
        operations.start(eu, green, topic, "drain")
    else:
        eu.admin.post(f"{route(topic)}/terminate")
    assert gets_large(consumer)
    assert case == "cut" or entries(eu, topic) == 6
