import pulsar
import pytest

from tests.support.messaging import INTERRUPTIONS, interrupt, numbers, path, publish, receive, stored, subscribe, texts
from tests.support.peer import ids
from turnout.client.admin import AdminError
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire


@pytest.mark.parametrize("how", INTERRUPTIONS)
def test_a_terminated_topic_takes_nothing_more_and_can_still_be_read(cluster, client, topic, how):
    consumer, producer = subscribe(client, topic), client.create_producer(topic)
    last = publish(client, topic, numbers(3))[-1]
    expected = {"ledgerId": last[0], "entryId": last[1], "partitionIndex": -1, "batchIndex": -1, "batchSize": 0}
    assert cluster.admin.post(f"{path(topic)}/terminate") == expected
    with pytest.raises(pulsar.TopicTerminated):
        producer.send(b"too late")
    assert texts(receive(consumer, 3)) == numbers(3)
    interrupt(cluster, topic, how)
    with pytest.raises(pulsar.TopicTerminated):
        cluster.client().create_producer(topic)
    assert stored(cluster.client(), topic) == numbers(3)
    assert cluster.admin.post(f"{path(topic)}/terminate") == expected


def test_a_java_consumer_is_told_of_the_end_once_it_has_acked_everything(cluster, client, connect, topic):
    java = connect(greet=False)
    java.write(encode(connect=wire.Connect(client_version="Pulsar-Java-v4.2.4", protocol_version=21)))
    java.expect("connected")
    java.subscribe(topic)
    publish(client, topic, numbers(2))
    cluster.admin.post(f"{path(topic)}/terminate")
    first, second = ids(java.take(2))
    java.ack([second])
    java.write(encode(ack=wire.Ack(consumer_id=0, cumulative=False, ids=[first])))
    java.expect("end_of_topic")


def test_a_partitioned_topic_has_a_route_of_its_own(cluster, client, topic):
    cluster.admin.put(f"{path(topic)}/partitions", 2)
    with pytest.raises(AdminError, match="partitioned-terminate"):
        cluster.admin.post(f"{path(topic)}/terminate")
    assert list(cluster.admin.post(f"{path(topic)}/terminate/partitions")) == ["0", "1"]
    with pytest.raises(pulsar.TopicTerminated):
        client.create_producer(topic)
