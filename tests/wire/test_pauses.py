"""No connection stays unread for good, and one topic's back-pressure leaves the others on its connection alone."""

import queue
from contextlib import suppress

import pulsar
import pytest

from tests.support.messaging import numbers, path, publish, stored, subscription_stats
from tests.support.peer import Peer, entry, send_frame
from tests.wire.java_stories import told
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import standalone, wait_until
from turnout.testing.operations import metric

WAIT_FOR_EXCLUSIVE = 2


def test_thousands_of_requests_in_one_write_are_all_answered_and_the_connection_goes_on(connect, topic):
    peer = connect()
    peer.produce(topic)
    peer.write(b"".join(peer.request("lookup", topic=topic) for _ in range(3000)))
    assert len({peer.expect("lookup_response").request_id for _ in range(3000)}) == 3000
    assert peer.send("afterwards").entry == 0


def test_requests_that_wait_for_a_later_one_on_their_connection_do_not_keep_it_from_being_read(connect, topic):
    peer, sole = connect(), {"topic": topic, "access_mode": WAIT_FOR_EXCLUSIVE}
    peer.produce(**sole)
    peer.write(b"".join(peer.request("producer", producer_id=n, name=f"p{n}", **sole) for n in range(1, 1101)))
    assert not any(peer.expect("producer_success").ready for _ in range(1100))
    peer.write(peer.request("close_producer", id=0))
    answers = dict([peer.reply(), peer.reply()])
    assert (answers["producer_success"].name, answers["producer_success"].ready) == ("p1", True)


def test_requests_beyond_the_limit_are_refused_and_the_connection_goes_on(connect, topic):
    holder, peer = connect(), connect()
    holder.produce(topic, access_mode=1)
    large = {"topic": topic, "access_mode": WAIT_FOR_EXCLUSIVE, "metadata": [wire.Pair(key="k", value="v" * 4_000_000)]}
    for number in range(9):
        peer.write(peer.request("producer", producer_id=number, name=f"w{number}", **large))
    refusal = dict(peer.reply() for _ in range(9))["error"]  # The others are told that they wait.
    assert (refusal.code, refusal.request_id) == (wire.TOO_MANY_REQUESTS, 9)
    assert "32 MiB" in refusal.reason


def test_an_ack_of_very_many_messages_is_applied_whole_before_what_follows_it(cluster, client, connect, topic):
    consumer = connect().subscribe(topic, "Shared", permits=0)
    sent = [wire.MessageId(ledger=ledger, entry=entry) for ledger, entry, _ in publish(client, topic, numbers(7001))]
    consumer.write(consumer.request("ack", consumer_id=0, cumulative=False, ids=sent[1:]))
    consumer.write(consumer.request("close_consumer", id=0))
    assert sorted(consumer.reply()[0] for _ in range(2)) == ["ack_response", "success"]
    assert subscription_stats(cluster, topic)["msgBacklog"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("access_mode", ["Shared", "Exclusive"])
def test_a_publish_rate_holds_up_only_its_own_topic_and_loses_nothing(cluster, topic, access_mode):
    cluster.admin.put(path(topic))
    cluster.admin.post(f"{path(topic)}/publishRate", {"publishThrottlingRateInMsg": 1})
    client, receipts = cluster.client(), queue.SimpleQueue()
    mode = getattr(pulsar.ProducerAccessMode, access_mode)
    slow = client.create_producer(topic, send_timeout_millis=0, access_mode=mode)
    other = client.create_producer(f"{topic}-other", send_timeout_millis=10_000)
    for number in range(200):
        slow.send_async(f"{number:<100000}".encode(), lambda result, _: receipts.put(result))
    for number in range(20):
        other.send(b"%d" % number)
    assert receipts.qsize() < 100
    cluster.admin.delete(f"{path(topic)}/publishRate")
    assert {receipts.get(timeout=30) for _ in range(200)} == {pulsar.Result.Ok}
    assert [text.strip() for text in stored(client, topic)] == numbers(200)
    client.close()


@pytest.mark.slow
def test_many_topics_under_a_publish_rate_leave_the_connection_to_one_without():
    with standalone(settings={"maxMessagePublishBufferSizeInMB": 8}) as cluster:
        cluster.admin.put("/namespaces/public/slow")
        cluster.admin.post("/namespaces/public/slow/publishRate", {"publishThrottlingRateInByte": 1000})
        client = cluster.client()
        for producer in [client.create_producer(f"public/slow/t{n}", send_timeout_millis=0) for n in range(12)]:
            for _ in range(3):
                producer.send_async(bytes(1_000_000), lambda *_: None)
        assert client.create_producer("free").send(b"passes").entry_id() == 0
        client.shutdown()


@pytest.mark.parametrize("rival", [{"name": "p"}, {"name": "other"}])
def test_a_producer_that_is_closed_for_its_rate_keeps_its_name_and_its_place(cluster, connect, topic, rival):
    cluster.admin.put(path(topic))
    cluster.admin.post(f"{path(topic)}/maxProducers", 1)
    cluster.admin.post(f"{path(topic)}/publishRate", {"publishThrottlingRateInByte": 1000})
    (peer := connect()).produce(topic)
    peer.write(b"".join(send_frame(entry("x" * 3_000_000, number), number) for number in range(5)))
    peer.expect("send_receipt")
    peer.take_all()
    cluster.admin.delete(f"{path(topic)}/publishRate")
    confirmed = 1 + len(list(iter(lambda: peer.reply()[0], "close_producer")))
    assert confirmed < 5
    assert peer.ask("producer", "error", topic=topic, producer_id=1, **rival).code == wire.PRODUCER_BUSY
    peer.produce(topic, attempt=1)
    assert peer.send("resent", confirmed).entry == confirmed


@pytest.mark.soak
def test_a_connection_that_stays_unread_is_logged_and_counted_until_it_is_read_again():
    with standalone() as cluster:
        deaf = Peer(cluster.service_url)
        deaf.socket.settimeout(2)
        with suppress(TimeoutError):
            while True:
                deaf.write(deaf.request("lookup", topic="/" * 70) * 1000)
        wait_until(lambda: metric(cluster, "turnout_stuck_connections", "replies") == 1)
        assert "it does not read what it is sent" in cluster.brokers[0].log()
        deaf.close()
        wait_until(lambda: metric(cluster, "turnout_stuck_connections") == 0)


@pytest.mark.soak
@pytest.mark.jvm
def test_the_java_client_uses_a_topic_of_2000_partitions(tmp_path):
    with standalone() as cluster:
        cluster.admin.put(f"{path('wide')}/partitions", 2000)
        assert len({words[0] for words in told(tmp_path, cluster, "partitions", "wide")}) == 2000
