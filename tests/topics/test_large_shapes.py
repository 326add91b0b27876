"""Many holes, delays and consumers. These count bytes and messages; `benchmarks/shapes.py` has the times."""

import random
import time

import psutil
import pytest

from tests.support.messaging import (
    INTERRUPTIONS,
    interrupt,
    numbers,
    path,
    publish,
    receive,
    rest,
    subscribe,
    subscription_stats,
    texts,
)
from tests.support.peer import ids, said
from turnout.testing import wait_until

SETTINGS = {"managedLedgerCacheSizeMB": 1}


def io_of(cluster):
    return psutil.Process(cluster.brokers[0].pid).io_counters()


def test_only_the_open_messages_of_a_batch_count_as_unacked(cluster, client, topic):
    cluster.admin.put(path(topic))
    cluster.admin.post(f"{path(topic)}/maxUnackedMessagesOnConsumer", 300)
    consumer = subscribe(client, topic, "Shared", batch_index_ack_enabled=True)
    publish(client, topic, numbers(1000), batch=100)
    for number in range(1000):
        (message,) = receive(consumer, 1)
        if number % 100:
            consumer.acknowledge(message)
    wait_until(lambda: subscription_stats(cluster, topic)["unackedMessages"] == 10)


@pytest.mark.parametrize("how", INTERRUPTIONS)
def test_an_ack_receipt_saves_what_changed_and_every_confirmed_ack_is_kept(cluster, client, connect, topic, how):
    consumer = connect().subscribe(topic, "Shared", permits=2400)
    publish(client, topic, numbers(2400))
    delivered = consumer.take(2400)
    consumer.ack(ids(delivered[1:1800:2]))
    before = io_of(cluster)
    for message in delivered[1801::3]:
        consumer.ack([message.id])
    assert io_of(cluster).write_chars - before.write_chars < 200 * 2000  # All the holes would take 15,000 each.
    interrupt(cluster, topic, how)
    owed = sorted(set(said(delivered)) - set(said(delivered[1:1800:2] + delivered[1801::3])), key=int)
    assert rest(client, topic, subscribe(client, topic, "Shared")) == owed


@pytest.mark.slow
def test_a_cursor_that_a_crash_left_as_changes_is_whole_in_its_record_after_an_unload(cluster, client, connect, topic):
    consumer = connect().subscribe(topic, "Shared")
    publish(client, topic, numbers(200))
    delivered = consumer.take(200)
    consumer.ack(ids(delivered[1:100:2]))
    consumer.ack(ids(delivered[101::2]))
    interrupt(cluster, topic, "kill")
    assert subscription_stats(cluster, topic)["msgBacklog"] == 100
    interrupt(cluster, topic, "unload")
    assert cluster.admin.get(f"{path(topic)}/internalStats")["cursors"]["sub"]["cursorLedger"] == -1
    assert subscription_stats(cluster, topic)["msgBacklog"] == 100


@pytest.mark.slow
def test_delayed_messages_in_shuffled_order_are_read_only_a_few_times(cluster, client, topic):
    consumer, producer = subscribe(client, topic, "Shared"), client.create_producer(topic, block_if_queue_full=True)
    order, due_ms = random.Random(1).sample(range(2000), 2000), int(time.time() * 1000) + 1500
    for number in order:
        producer.send_async(f"{number:<4000}".encode(), lambda *_: None, deliver_at=due_ms + number)
    producer.flush()
    interrupt(cluster, topic, "unload")
    before = io_of(cluster)
    assert sorted(int(text) for text in texts(receive(consumer, 2000))) == sorted(order)
    assert io_of(cluster).read_chars - before.read_chars < 5 * 8_000_000


def test_the_consumers_of_a_shared_subscription_take_turns_whoever_comes_and_goes(connect, topic):
    consumers, producer = [connect().subscribe(topic, "Shared", permits=2) for _ in range(30)], connect()
    for consumer in consumers[:10]:
        consumer.leave()
    for consumer in consumers[10:]:
        consumer.take_all()
    producer.produce(topic)
    for text in numbers(20):
        producer.send(text)
    assert [len(consumer.take_all()) for consumer in consumers[10:]] == [1] * 20
