from concurrent.futures import ThreadPoolExecutor

import pulsar
import pytest
from pulsar import ProducerAccessMode as Mode

from tests.support.messaging import INTERRUPTIONS, interrupt, path, receive, stored, subscribe, texts
from tests.support.peer import Peer
from turnout.protocol.pb import wire_pb2 as wire


def waiting(cluster, topic):
    return cluster.admin.get(f"{path(topic)}/stats")["waitingPublishers"]


def test_an_exclusive_producer_has_the_topic_to_itself(client, topic):
    shared = client.create_producer(topic)
    with pytest.raises(pulsar.PulsarException, match="ProducerFenced"):
        client.create_producer(topic, access_mode=Mode.Exclusive)
    shared.close()
    sole = client.create_producer(topic, access_mode=Mode.Exclusive)
    with pytest.raises(pulsar.ProducerBusy):
        client.create_producer(topic)
    sole.close()
    client.create_producer(topic).send(b"free again")


def test_those_who_wait_get_the_topic_in_turn_even_across_an_unload(cluster, client, topic):
    holder = client.create_producer(topic, access_mode=Mode.Exclusive)
    with ThreadPoolExecutor() as pool:
        second = pool.submit(client.create_producer, topic, access_mode=Mode.WaitForExclusive)
        cluster.wait_until(lambda: waiting(cluster, topic) == 1)
        interrupt(cluster, topic, "unload")
        holder.send(b"still mine")
        cluster.wait_until(lambda: waiting(cluster, topic) == 1)
        third = pool.submit(client.create_producer, topic, access_mode=Mode.WaitForExclusive)
        cluster.wait_until(lambda: waiting(cluster, topic) == 2)
        holder.close()
        second.result(30).send(b"mine now")
        assert not third.done()
        second.result().close()
        third.result(30).send(b"and mine")


def test_fencing_shuts_the_former_producer_out_for_good(client, topic):
    consumer = subscribe(client, topic)
    former = client.create_producer(topic, access_mode=Mode.Exclusive)
    former.send(b"before")
    usurper = client.create_producer(topic, access_mode=Mode.ExclusiveWithFencing)
    usurper.send(b"after")
    usurper.close()
    with pytest.raises(pulsar.PulsarException, match="ProducerFenced"):
        former.send(b"too late")
    assert stored(client, topic) == texts(receive(consumer, 2)) == ["before", "after"]


@pytest.mark.parametrize("how", INTERRUPTIONS)
def test_the_epoch_is_kept_so_a_replaced_producer_cannot_come_back(cluster, connect, topic, how):
    for expected in (0, 1):
        peer = connect()
        assert peer.produce(topic, access_mode=1).topic_epoch == expected
        peer.ask("close_producer", "success", id=0)
    interrupt(cluster, topic, how)
    returning = {"topic": topic, "producer_id": 0, "name": "p", "access_mode": 3}
    assert connect().ask("producer", "error", topic_epoch=0, **returning).code == wire.PRODUCER_FENCED
    assert connect().ask("producer", "producer_success", topic_epoch=1, **returning).topic_epoch == 1


def test_one_that_goes_away_while_it_waits_leaves_the_line(cluster, connect, topic):
    connect().produce(topic, access_mode=1)
    leaver = Peer(cluster.service_url)
    assert not leaver.produce(topic, "other", access_mode=2).ready
    leaver.close()
    cluster.wait_until(lambda: waiting(cluster, topic) == 0)
