"""What clients say while their topic is between two brokers, frame by frame."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pulsar
import pytest

from tests.support.breakpoints import enable_breakpoints
from tests.support.messaging import path, publish, receive, stored, texts, topic
from tests.support.peer import Peer, entry, ids, said, send_frame
from turnout.cluster import paths
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire
from turnout.testing import standalone, wait_until
from turnout.testing.operations import metric, transfer

__all__ = ["topic"]


@pytest.fixture(scope="module")
def holds(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        yield enable_breakpoints(tmp_path_factory, patch)


@pytest.fixture(scope="module")
def cluster(holds):
    with standalone(brokers=2, settings={"loadBalancerInFlightServiceUnitStateWaitingTimeInMillis": 4000}) as running:
        yield running
        assert not any("Traceback" in broker.log() for broker in running.brokers)


@pytest.fixture
def old(cluster, topic):
    transfer(cluster, topic, to=cluster.brokers[0])
    return cluster.brokers[0]


@pytest.fixture
def new(cluster):
    return cluster.brokers[1]


@pytest.fixture
def connect():
    peers = []
    yield lambda broker: peers.append(Peer(broker.service_url)) or peers[-1]
    for peer in peers:
        peer.close()


@pytest.fixture
def held_in(cluster, holds, topic, new):
    @contextmanager
    def hold(state):
        holds.hold_after(paths.OWNERS, f'"{state}"')
        with ThreadPoolExecutor() as background:
            moving = background.submit(transfer, cluster, topic, new)
            holds.wait_until_held()
            try:
                yield
            finally:
                holds.release()
            moving.result()

    return hold


def sync(peer):
    """The broker has then read all that came before, and answered nothing else."""
    peer.write(encode(ping=wire.Empty()))
    peer.expect("pong")


def ack_frame(delivered):
    return encode(ack=wire.Ack(consumer_id=0, cumulative=False, ids=ids(delivered)))


def chunk(number, count=3):
    return send_frame(entry(f"part {number}", chunk_uuid="u", chunk_id=number, chunk_count=count))


def test_sends_before_the_seal_get_receipts_before_the_close_and_later_ones_are_ignored(
    cluster, topic, old, new, connect, held_in
):
    producer, ignored = connect(old), metric(cluster, "brk_lb_ignored_send_total")
    producer.produce(topic)
    with held_in("Assigning"):
        producer.write(send_frame(entry("ignored")))
        sync(producer)
    assert producer.expect("close_producer").assigned_url == new.service_url
    assert metric(cluster, "brk_lb_ignored_send_total") == ignored + 1

    producer = connect(new)
    producer.produce(topic)
    connect(new).subscribe(topic).leave()
    producer.write(b"".join(send_frame(entry(str(number), number), number) for number in range(2000)))
    transfer(cluster, topic, to=old)
    receipts = list(itertools.takewhile(lambda reply: reply[0] == "send_receipt", iter(producer.reply, None)))
    assert stored(cluster.client(), topic) == [str(receipt.sequence_id) for _, receipt in receipts] != []


def test_acks_in_between_reach_the_new_owner_before_the_consumer_does(cluster, topic, old, new, connect, held_in):
    consumer = connect(old).subscribe(topic)
    publish(cluster.client(), topic, "abcd")
    delivered = consumer.take(4)
    with held_in("Assigning"):
        consumer.write(
            ack_frame(delivered[:1]) + consumer.request("ack", consumer_id=0, cumulative=False, ids=ids(delivered[2:3]))
        )
        sync(consumer)
    assert not consumer.expect("ack_response").HasField("code")
    assert consumer.expect("close_consumer").assigned_url == new.service_url
    consumer.ack(ids(delivered[3:]))  # It was on its way when the Close was.
    publish(cluster.client(), topic, "e")
    assert said(connect(new).subscribe(topic).take(2)) == ["b", "e"]


def test_an_ack_that_arrives_after_a_seek_is_dropped(cluster, topic, old, new, connect):
    consumer = connect(old).subscribe(topic)
    publish(cluster.client(), topic, "ab")
    delivered = consumer.take(2)
    transfer(cluster, topic, to=new)
    consumer.expect("close_consumer")
    cluster.admin.post(f"{path(topic)}/subscription/sub/resetcursor/0")
    refused = consumer.ask("ack", "ack_response", consumer_id=0, cumulative=False, ids=ids(delivered))
    assert "reset" in refused.reason
    assert said(connect(new).subscribe(topic).take(2)) == ["a", "b"]


def test_a_seek_in_between_takes_effect_and_outranks_the_acks_around_it(cluster, topic, old, new, connect, held_in):
    consumer = connect(old).subscribe(topic)
    publish(cluster.client(), topic, "abc")
    delivered = consumer.take(3)
    with held_in("Assigning"):
        consumer.write(ack_frame(delivered[1:2]) + consumer.request("seek", consumer_id=0, id=delivered[1].id))
        sync(consumer)
        consumer.write(ack_frame(delivered[2:]))
        sync(consumer)
    consumer.expect("success")
    consumer.expect("close_consumer")
    assert said(connect(new).subscribe(topic).take(2)) == ["b", "c"]


def test_a_consumer_can_ask_close_and_unsubscribe_in_between(cluster, topic, old, connect, held_in):
    asker, closer, leaver = (connect(old).subscribe(topic, subscription=name) for name in ("asks", "closes", "leaves"))
    publish(cluster.client(), topic, "a")
    delivered = closer.take(1)
    with held_in("Assigning"):
        asker.write(asker.request("last_id", consumer_id=0))
        closer.write(ack_frame(delivered) + closer.request("close_consumer", id=0))
        leaver.write(leaver.request("unsubscribe", consumer_id=0))
        for peer in (asker, closer, leaver, asker, closer, leaver):
            sync(peer)
    assert asker.expect("last_id_response").last.ledger == delivered[0].id.ledger
    for peer in (closer, leaver):
        peer.expect("success")
        sync(peer)
    subscriptions = cluster.admin.get(f"{path(topic)}/stats")["subscriptions"]
    assert {name: each["msgBacklog"] for name, each in subscriptions.items()} == {"asks": 1, "closes": 0}


def test_requests_that_come_early_are_held(cluster, topic, old, new, connect, held_in):
    early, seeker = connect(new), connect(old)
    with held_in("Releasing"):
        early.write(early.subscription_request(topic))
        seeker.write(seeker.request("lookup", topic=topic))
        sync(early)
        sync(seeker)
    early.expect("success")
    assert seeker.expect("lookup_response").url == new.service_url


@pytest.mark.slow
def test_a_request_is_held_only_so_long(cluster, topic, old, new, connect, held_in):
    with held_in("Releasing"):
        refusal = connect(new).ask("producer", "error", topic=topic, producer_id=0)
    assert refusal.code == wire.SERVICE_NOT_READY
    assert "is being unloaded" in refusal.reason


def test_a_client_at_the_wrong_broker_is_accepted_and_sent_on(cluster, topic, old, new, connect):
    consumer, producer = connect(new), connect(new)
    consumer.subscribe(topic, from_earliest=False)
    assert consumer.expect("close_consumer").assigned_url == old.service_url
    assert producer.produce(topic).name == "p"
    assert producer.expect("close_producer").assigned_url == old.service_url
    publish(cluster.client(), topic, "a")  # The subscription began when it was accepted, not when it arrives.
    holder = connect(old).subscribe(topic, from_earliest=False)
    assert said(holder.take(1)) == ["a"]
    rival = connect(new)
    rival.write(rival.subscription_request(topic))
    holder.answer_ping()
    assert rival.expect("error").code == wire.CONSUMER_BUSY


def test_a_reader_at_the_latest_misses_nothing_sent_while_it_was_away(cluster, topic, old, new, connect):
    latest = {"durable": False, "start_at": wire.MessageId(ledger=2**63 - 1, entry=2**63 - 1)}
    publish(cluster.client(), topic, "a")
    connect(old).subscribe(topic, **latest)
    transfer(cluster, topic, to=new)
    publish(cluster.client(), topic, "b")
    assert said(connect(new).subscribe(topic, **latest).take(1)) == ["b"]


def test_redelivery_counts_move_with_the_topic(cluster, topic, old, new, connect):
    consumer = connect(old).subscribe(topic, "Shared")
    publish(cluster.client(), topic, "a")
    for _ in range(2):
        consumer.give_back(ids(consumer.take(1)))
    consumer.take(1)
    transfer(cluster, topic, to=new)
    assert connect(new).subscribe(topic, "Shared").take(1)[0].redeliveries == 2


@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
def test_the_seal_waits_for_the_last_chunk_at_both_ends(cluster, topic, old, connect, new, kind):
    producer, consumer = connect(old), connect(old).subscribe(topic, kind)
    producer.produce(topic)
    producer.write(chunk(0))
    producer.expect("send_receipt")
    bystander, ignored = connect(old), metric(cluster, "brk_lb_ignored_send_total")
    bystander.produce(topic, "bystander")

    def is_sealing():
        bystander.write(send_frame(entry("", marker_type=20)))
        return metric(cluster, "brk_lb_ignored_send_total") > ignored

    with ThreadPoolExecutor() as background:
        background.submit(transfer, cluster, topic, new)
        wait_until(is_sealing)
        producer.write(chunk(1) + chunk(2) + send_frame(entry("next", 1), 1))
    assert [producer.reply()[0] for _ in range(3)] == ["send_receipt", "send_receipt", "close_producer"]
    consumer.expect("close_consumer")
    assert said(consumer.take_all()) == ["part 0", "part 1", "part 2"]


def test_a_producer_that_stalls_in_a_message_does_not_stop_the_transfer(cluster, topic, old, new, connect):
    producer = connect(old)
    producer.produce(topic)
    producer.write(chunk(0))
    producer.expect("send_receipt")
    transfer(cluster, topic, to=new)
    assert producer.expect("close_producer").assigned_url == new.service_url


@pytest.mark.parametrize("name", [None, "named"])
@pytest.mark.parametrize("batch", [1, 2])
def test_a_producer_moved_before_its_first_receipt_loses_nothing_to_deduplication(
    cluster, topic, old, new, held_in, name, batch
):
    client = cluster.client()
    consumer = client.subscribe(topic, "sub")
    cluster.admin.post(f"{path(topic)}/deduplicationEnabled", True)
    batching = {"batching_enabled": batch > 1, "batching_max_messages": 2, "batching_max_publish_delay_ms": 60_000}
    producer, results = client.create_producer(topic, producer_name=name, **batching), []

    def send(words):
        for word in words:
            producer.send_async(word.encode(), lambda result, _: results.append(result))

    with held_in("Assigning"):
        send("abcd")
    wait_until(lambda: len(results) == 4)
    send("ef")
    wait_until(lambda: len(results) == 6)
    transfer(cluster, topic, to=old)
    send("gh")
    wait_until(lambda: len(results) == 8)
    assert results == [pulsar.Result.Ok] * 8
    assert stored(client, topic) == list("abcdefgh")
    assert texts(receive(consumer, 1)) == ["a"]


def test_a_client_that_ignores_the_assigned_url_finds_the_owner_by_lookup(cluster, topic, old, new, connect):
    peer = connect(old)
    peer.produce(topic)
    transfer(cluster, topic, to=new)
    peer.expect("close_producer")
    assert peer.ask("lookup", "lookup_response", topic=topic).url == new.service_url
    assert old.admin.get(f"/lookup/v2/topic{path(topic)}")["brokerUrl"] == new.service_url
