import random
import time
from datetime import timedelta

import pulsar
import pytest

from tests.support.messaging import numbers, path, publish, receive, rest, subscribe, subscription_stats, texts
from tests.support.peer import entry, ids, said, send_frame
from turnout.protocol.pb import wire_pb2 as wire


def test_a_new_subscription_starts_at_the_end_unless_told_otherwise(client, topic):
    publish(client, topic, ["old"])
    consumer = subscribe(client, topic, initial_position=pulsar.InitialPosition.Latest)
    publish(client, topic, ["new"])
    assert rest(client, topic, consumer) == ["new"]


def test_an_exclusive_subscription_has_one_consumer_and_one_type(client, topic):
    first = subscribe(client, topic)
    for kind in ("Exclusive", "Shared"):
        with pytest.raises(pulsar.ConsumerBusy):
            subscribe(client, topic, kind)
    publish(client, topic, numbers(3))
    first.acknowledge(receive(first, 3)[1])
    first.close()
    assert rest(client, topic, subscribe(client, topic, "Shared")) == ["0", "2"]


def test_a_standby_takes_over_what_the_active_consumer_did_not_ack(client, topic):
    active, standby = (subscribe(client, topic, "Failover") for _ in range(2))
    publish(client, topic, numbers(6))
    active.acknowledge_cumulative(receive(active, 6)[2])
    active.close()
    assert rest(client, topic, standby) == numbers(3, 6)


def test_failover_spreads_partitions_over_consumers_by_name(cluster, connect, topic):
    cluster.admin.put(f"{path(topic)}/partitions", 2)
    for partition, expected in enumerate([[False, True], [True, False]]):
        peers = [connect().subscribe(f"{topic}-partition-{partition}", "Failover", consumer_name=n) for n in "ba"]
        for peer in peers:
            peer.take_all()
        assert [peer.active for peer in peers] == expected


def test_shared_consumers_split_the_work_and_inherit_what_one_leaves(client, topic):
    leaver, stayer = (subscribe(client, topic, "Shared") for _ in range(2))
    publish(client, topic, numbers(20))
    left, kept = receive(leaver, 10), receive(stayer, 10)
    assert sorted(texts(left + kept)) == sorted(numbers(20))
    leaver.acknowledge(left[0])
    leaver.close()
    assert rest(client, topic, stayer) == texts(left[1:])


@pytest.mark.parametrize("seed", range(4))
def test_shared_consumers_get_equal_numbers_however_the_messages_arrive(connect, topic, seed):
    chance = random.Random(seed)
    consumers = [connect().subscribe(topic, "Shared") for _ in range(2 + seed)]
    for consumer in consumers:
        consumer.take_all()
    producer, sent, taken = connect(), 0, [0] * len(consumers)
    producer.produce(topic)
    for _ in range(20):
        burst = range(sent, sent := sent + chance.randint(1, 17))
        producer.write(b"".join(send_frame(entry("text", number), number) for number in burst))
        for _ in burst:
            producer.expect("send_receipt")
        while sum(taken) < sent:
            taken = [before + len(consumer.take_all()) for before, consumer in zip(taken, consumers, strict=True)]
        assert max(taken) - min(taken) <= 1


def test_a_lower_priority_gets_only_what_the_higher_has_no_room_for(client, connect, topic):
    low = connect().subscribe(topic, "Shared", priority=1)
    high = connect().subscribe(topic, "Shared", permits=3, priority=0)
    high.take_all()
    publish(client, topic, numbers(5))
    assert (said(high.take(3)), said(low.take(2))) == (numbers(3), numbers(3, 5))


@pytest.mark.parametrize("kind", ["Exclusive", "Shared", "Key_Shared"])
def test_a_consumer_is_sent_only_what_it_asks_for(client, connect, topic, kind):
    publish(client, topic, numbers(4))
    publish(client, topic, numbers(20), batch=10)
    peer = connect().subscribe(topic, kind, permits=3)
    assert said(peer.take_all()) == numbers(3)
    peer.flow(2)
    assert [each.header.batch_size for each in peer.take_all()] == [1, 10]
    peer.flow(9)
    assert peer.take_all() == []
    peer.flow(1)
    assert [each.header.batch_size for each in peer.take_all()] == [10]


@pytest.mark.parametrize("queue_size", [0, 1])
def test_the_smallest_receiver_queues_work(client, topic, queue_size):
    publish(client, topic, numbers(5))
    consumer = subscribe(client, topic, "Shared", receiver_queue_size=queue_size)
    assert texts([consumer.receive() for _ in range(5)]) == numbers(5)


def test_a_consumer_with_too_many_unacked_messages_waits(cluster, client, connect, topic):
    publish(client, topic, numbers(10))
    cluster.admin.post(f"{path(topic)}/maxUnackedMessagesOnConsumer", 4)
    peer = connect().subscribe(topic, "Shared")
    held = peer.take_all()
    assert said(held) == numbers(4)
    peer.ack(ids(held[:2]))
    assert said(peer.take_all()) == ["4", "5"]


def test_a_consumer_that_does_not_read_is_not_buffered_for_and_holds_up_no_one(cluster, client, connect, topic):
    stalled = connect().subscribe(topic, subscription="stalled")
    publish(client, topic, ["x" * 500_000] * 60)
    assert len(receive(subscribe(client, topic), 60)) == 60
    assert subscription_stats(cluster, topic, "stalled")["msgOutCounter"] < 60
    assert len(stalled.take(60)) == 60


def test_redeliveries_are_counted_even_after_the_last_consumer_has_left(client, topic):
    publish(client, topic, ["poison"])
    counts = []
    for _ in range(2):
        consumer = subscribe(client, topic, "Shared", negative_ack_redelivery_delay_ms=10)
        (message,) = receive(consumer, 1)
        consumer.negative_acknowledge(message)
        counts += [message.redelivery_count(), receive(consumer, 1)[0].redelivery_count()]
        consumer.close()
    assert counts == [0, 1, 1, 2]


@pytest.mark.parametrize("kind", ["Shared", "KeyShared"])
def test_a_message_that_keeps_failing_goes_to_the_dead_letter_topic(cluster, client, topic, kind):
    policy = pulsar.ConsumerDeadLetterPolicy(2, f"{topic}-dead", "undertaker")
    consumer = subscribe(client, topic, kind, dead_letter_policy=policy, negative_ack_redelivery_delay_ms=10)
    publish(client, topic, ["poison"])
    for _ in range(3):
        consumer.negative_acknowledge(receive(consumer, 1)[0])
    assert texts(receive(subscribe(client, f"{topic}-dead"), 1)) == ["poison"]
    cluster.wait_until(lambda: subscription_stats(cluster, topic)["msgBacklog"] == 0)


def test_an_ordered_subscription_redelivers_from_its_first_unacked_message(client, connect, topic):
    publish(client, topic, numbers(4))
    peer = connect().subscribe(topic, consumer_epoch=0)
    peer.ack([ids(peer.take(4))[1]])
    peer.give_back(consumer_epoch=1)
    assert [(each.text, each.epoch) for each in peer.take_all()] == [("0", 1), ("2", 1), ("3", 1)]


def test_a_delayed_message_waits_and_lets_others_pass(cluster, client, topic):
    consumer, producer = subscribe(client, topic, "Shared"), client.create_producer(topic)
    producer.send(b"tomorrow", deliver_after=timedelta(days=1))
    producer.send(b"now")
    due_ms = int(time.time() * 1000) + 300
    producer.send(b"soon", deliver_at=due_ms)
    assert texts(receive(consumer, 2)) == ["now", "soon"]
    assert time.time() * 1000 >= due_ms
    assert subscription_stats(cluster, topic)["msgDelayed"] == 1
    cluster.admin.post(f"{path(topic)}/subscription/sub/skip_all")
    assert subscription_stats(cluster, topic)["msgDelayed"] == 0


def test_a_cumulative_ack_cannot_take_what_other_shared_consumers_hold(client, connect, topic):
    publish(client, topic, numbers(2))
    peer = connect().subscribe(topic, "Shared")
    response = peer.ask("ack", "ack_response", consumer_id=0, cumulative=True, ids=ids(peer.take(2))[1:])
    assert response.code == wire.NOT_ALLOWED
    peer.give_back()
    assert said(peer.take_all()) == numbers(2)


def test_only_the_last_consumer_can_unsubscribe(cluster, client, topic):
    first, second = (subscribe(client, topic, "Shared") for _ in range(2))
    with pytest.raises(pulsar.ConsumerBusy):
        first.unsubscribe()
    second.close()
    first.unsubscribe()
    assert cluster.admin.get(f"{path(topic)}/subscriptions") == []
