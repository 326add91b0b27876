"""A drain finds out whether a silent consumer's last cumulative ack was lost, or its application is only slow."""

import time
from contextlib import closing

import pytest

from tests.moves.migration.test_drain import stats, waits
from tests.support.messaging import numbers, publish, receive, subscribe, texts
from tests.support.peer import Peer
from turnout.testing import operations, wait_until
from turnout.testing.fault_proxy import FaultProxy
from turnout.testing.operations import owners_of

pytestmark = pytest.mark.slow

LARGE = "x" * 6_000_000
LAST_MESSAGES = {
    "unbatched": (list("abc"), {}),
    "batched": (list("abcdef"), {"batch": 3}),
    "chunked": (["a", LARGE], {"chunking_enabled": True}),
}
SLOW_S = 6
"""Twice the silence after which blue asks."""


def backlog(cluster, topic):
    return stats(cluster, topic)["subscriptions"]["sub"]["msgBacklog"]


def lose_ack(blue, topic, consumer, message):
    consumer.acknowledge_cumulative(message)
    wait_until(lambda: not backlog(blue, topic))
    blue.admin.post(f"/{topic.replace('://', '/')}/subscription/sub/resetcursor/0")  # As a crash before it was saved.
    assert backlog(blue, topic)


def stays(blue, migration, topic):
    """Returns after the drain has waited for the same backlog for longer than blue takes to ask."""
    operations.reach(blue, migration, "DRAIN")
    before, until = backlog(blue, topic), time.monotonic() + SLOW_S
    wait_until(lambda: backlog(blue, topic) != before or time.monotonic() > until)
    assert backlog(blue, topic) == before > 0


def goes_on(blue, topic, migration, consumer):
    """With no operator and no traffic. The next thing that the application sees is green's first message."""
    operations.reach(blue, migration, timeout_s=20)
    publish(blue.client(), topic, ["green"])
    assert texts(receive(consumer, 1)) == ["green"]


@pytest.mark.parametrize("last", LAST_MESSAGES)
def test_a_drain_ends_by_itself_after_the_last_cumulative_ack_was_lost(blue, green, topic, last):
    (sent, options), consumer = LAST_MESSAGES[last], subscribe(blue.client(), topic)
    publish(blue.client(), topic, sent, **options)
    lose_ack(blue, topic, consumer, receive(consumer, len(sent))[-1])
    goes_on(blue, topic, operations.start(blue, green, topic, "drain"), consumer)


@pytest.mark.parametrize("queue_size", [1, 1000])
def test_so_does_that_of_a_partitioned_topic(blue, green, topic, queue_size):
    blue.admin.put(f"/{topic.replace('://', '/')}/partitions", 2)
    consumer = subscribe(blue.client(), topic, receiver_queue_size=queue_size)
    publish(blue.client(), partition := f"{topic}-partition-1", "abc")
    lose_ack(blue, partition, consumer, receive(consumer, 3)[-1])
    goes_on(blue, partition, operations.start(blue, green, topic, "drain"), consumer)


def test_a_listener_s_ack_of_many_entries_is_lost_with_its_connection(blue, green, topic):
    got = []
    with closing(FaultProxy(blue)) as link, closing(blue.client(link.service_url)) as client:
        consumer = subscribe(client, topic, "Failover", message_listener=lambda _, message: got.append(message))
        publish(blue.client(), topic, numbers(2500))
        wait_until(lambda: len(got) == 2500)
        link.cut()
        consumer.acknowledge_cumulative(got[-1])
        wait_until(lambda: not consumer.is_connected())
        flushed_at = time.monotonic() + 0.5  # The client tries to send it after 100 ms, and says nothing of that.
        wait_until(lambda: time.monotonic() > flushed_at)
        link.heal()
        operations.reach(blue, operations.start(blue, green, topic, "drain"), timeout_s=20)
        assert texts(got) == numbers(2500)


@pytest.mark.parametrize("last", LAST_MESSAGES)
def test_a_slow_consumer_keeps_what_it_holds_and_what_is_in_its_queue(blue, green, topic, last):
    sent, options = LAST_MESSAGES[last]
    holding, queueing = subscribe(blue.client(), topic), subscribe(blue.client(), topic, name="queueing")
    publish(blue.client(), topic, sent, **options)
    held = receive(holding, len(sent))
    holding.acknowledge_cumulative(held[-2])
    wait_until(lambda: backlog(blue, topic) == {"unbatched": 1, "batched": 1, "chunked": 2}[last])
    stays(blue, migration := operations.start(blue, green, topic, "drain"), topic)
    assert len(waits(blue, migration)) == 2
    queued = receive(queueing, len(sent))
    assert texts(queued) == sent
    queueing.acknowledge_cumulative(queued[-1])
    holding.acknowledge_cumulative(held[-1])
    goes_on(blue, topic, migration, holding)
    assert texts(receive(queueing, 1)) == ["green"]


def test_a_lost_ack_does_not_count_for_a_later_message(blue, green, topic):
    consumer = subscribe(blue.client(), topic)
    publish(blue.client(), topic, "a")
    lose_ack(blue, topic, consumer, *receive(consumer, 1))
    publish(blue.client(), topic, "b")
    (held,) = receive(consumer, 1)
    stays(blue, migration := operations.start(blue, green, topic, "drain"), topic)
    consumer.acknowledge(held)
    goes_on(blue, topic, migration, consumer)


def test_a_consumer_that_has_sought_into_the_last_batch_keeps_the_rest_of_it(blue, green, topic):
    consumer = subscribe(blue.client(), topic)
    publish(blue.client(), topic, "abc", batch=3)
    consumer.seek(receive(consumer, 3)[0].message_id())
    stays(blue, operations.start(blue, green, topic, "drain"), topic)
    assert texts(receive(consumer, 2)) == ["b", "c"]


def test_a_drain_ends_by_itself_although_the_client_drops_the_message_that_it_has_sought(blue, green, topic):
    consumer = subscribe(blue.client(), topic)
    publish(blue.client(), topic, "abc")
    consumer.seek(receive(consumer, 3)[0].message_id())
    for message in receive(consumer, 2):
        consumer.acknowledge(message)
    goes_on(blue, topic, operations.start(blue, green, topic, "drain"), consumer)


def test_a_shared_consumer_goes_on_without_the_message_that_it_has_sought_and_that_stays_owed(blue, green, topic):
    consumer = subscribe(blue.client(), topic, "Shared")
    publish(blue.client(), topic, "ab")
    consumer.seek(receive(consumer, 2)[0].message_id())
    consumer.acknowledge(receive(consumer, 1)[0])
    operations.reach(blue, migration := operations.start(blue, green, topic, "drain"), "DRAIN")
    publish(blue.client(), topic, ["green"])
    assert consumer.receive(60_000).data() == b"green"
    assert "at which a seek has put it" in str(waits(blue, migration))
    assert texts(receive(subscribe(blue.client(), topic, "Shared"), 1)) == ["a"]


def test_a_consumer_that_was_asked_still_has_its_ack_timeout(blue, green, topic):
    consumer = subscribe(blue.client(), topic, unacked_messages_timeout_ms=10_000)
    publish(blue.client(), topic, "a")
    receive(consumer, 1)
    migration = operations.start(blue, green, topic, "drain")
    consumer.acknowledge(again := consumer.receive(30_000))
    assert again.data() == b"a"
    goes_on(blue, topic, migration, consumer)


def test_another_client_is_sent_no_probe_and_status_names_the_cure(blue, green, topic):
    publish(blue.client(), topic, "a")
    (owner,) = owners_of(blue, topic)
    with closing(Peer(owner.service_url).subscribe(topic)) as consumer:
        consumer.take(1)
        migration = operations.start(blue, green, topic, "drain")
        wait_until(lambda: "restart it or clear that backlog" in str(waits(blue, migration)), 120)
        assert consumer.take_all() == []
        blue.admin.post(f"/{topic.replace('://', '/')}/subscription/sub/skip_all")
        operations.reach(blue, migration)
