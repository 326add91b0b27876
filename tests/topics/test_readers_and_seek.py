import time

import pulsar
import pytest

from tests.support.messaging import interrupt, numbers, path, position, publish, receive, rest, stored, subscribe, texts
from tests.support.peer import ids, said
from turnout.protocol.pb import wire_pb2 as wire

SETTINGS = {
    "managedLedgerMaxEntriesPerLedger": 4,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    "defaultRetentionTimeInMinutes": -1,
    "defaultRetentionSizeInMB": -1,
}


def id_of(client, topic, number):
    reader = client.create_reader(topic, pulsar.MessageId.earliest)
    return receive(reader, number + 1)[-1].message_id()


@pytest.mark.parametrize("batch", [None, 3])
@pytest.mark.parametrize("count", [1, 4, 12, 14])
def test_a_reader_knows_when_it_has_read_everything(client, topic, batch, count):
    assert stored(client, topic) == []
    publish(client, topic, numbers(count), batch)
    assert stored(client, topic) == numbers(count)


@pytest.mark.parametrize("batch", [None, 3])
@pytest.mark.parametrize("inclusive", [False, True])
def test_a_reader_starts_at_or_after_an_id(client, topic, batch, inclusive):
    publish(client, topic, numbers(10), batch)
    reader = client.create_reader(topic, id_of(client, topic, 4), start_message_id_inclusive=inclusive)
    assert rest(client, topic, reader) == numbers(4 if inclusive else 5, 10)


@pytest.mark.parametrize("inclusive", [False, True])
def test_a_reader_starts_at_or_after_the_latest_message(client, topic, inclusive):
    publish(client, topic, numbers(4))
    reader = client.create_reader(topic, pulsar.MessageId.latest, start_message_id_inclusive=inclusive)
    assert reader.has_message_available() == inclusive
    assert rest(client, topic, reader) == (["3"] if inclusive else [])


def test_a_reader_goes_on_where_it_was_after_an_unload_and_leaves_nothing_behind(cluster, client, topic):
    publish(client, topic, numbers(10))
    reader = client.create_reader(topic, pulsar.MessageId.earliest)
    seen = texts(receive(reader, 10))
    interrupt(cluster, topic, "unload")
    publish(client, topic, numbers(10, 15))
    assert seen + rest(client, topic, reader) == numbers(15)
    reader.close()
    assert cluster.admin.get(f"{path(topic)}/subscriptions") == []


def test_the_last_message_id_names_the_end_of_a_batch(client, topic):
    last = publish(client, topic, numbers(12), batch=3)[-1]
    assert position(subscribe(client, topic).get_last_message_id()) == last


@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
def test_a_seek_by_id_brings_acked_messages_back(client, topic, kind):
    publish(client, topic, numbers(10))
    consumer = subscribe(client, topic, kind, start_message_id_inclusive=True)
    messages = receive(consumer, 10)
    for message in messages:
        consumer.acknowledge(message)
    consumer.seek(messages[6].message_id())
    assert texts(receive(consumer, 4)) == numbers(6, 10)
    consumer.seek(pulsar.MessageId.earliest)
    assert texts(receive(consumer, 2)) == numbers(2)
    consumer.seek(pulsar.MessageId.latest)
    assert rest(client, topic, consumer) == []


@pytest.mark.parametrize("durable", [True, False])
def test_a_seek_by_time_finds_the_first_message_from_then(client, connect, topic, durable):
    peer = connect()
    peer.produce(topic)
    for number in range(10):
        peer.send(str(number), publish_time_ms=1000 + 10 * number)
    consumer = subscribe(client, topic) if durable else client.create_reader(topic, pulsar.MessageId.latest)
    for time_ms, first in [(1050, "5"), (1051, "6"), (1, "0")]:
        consumer.seek(time_ms)
        assert texts(receive(consumer, 1)) == [first]
    consumer.seek(int(time.time() * 1000))
    assert rest(client, topic, consumer) == []


def test_a_seek_moves_every_consumer_of_the_subscription_and_is_kept(cluster, client, connect, topic):
    publish(client, topic, numbers(6))
    seeker, other = (connect().subscribe(topic, "Failover") for _ in range(2))
    delivered = seeker.take(6)
    seeker.ack(ids(delivered))
    seeker.ask("seek", "close_consumer", consumer_id=0, id=delivered[2].id)
    seeker.expect("success")
    other.expect("close_consumer")
    interrupt(cluster, topic, "unload")
    assert rest(client, topic, subscribe(client, topic)) == numbers(2, 6)


def test_a_consumer_that_returns_early_gets_nothing_before_its_seek_is_answered(client, connect, topic):
    publish(client, topic, numbers(3))
    peer = connect().subscribe(topic)
    peer.ack(ids(peer.take(3)))
    seek = peer.request("seek", consumer_id=0, id=wire.MessageId(ledger=-1, entry=-1))
    peer.write(seek + peer.subscription_request(topic))
    peer.expect("close_consumer")
    first, second = peer.expect("success"), peer.expect("success")
    assert first.request_id < second.request_id
    peer.flow(10)
    assert said(peer.take(3)) == numbers(3)


def test_a_new_consumer_that_races_a_seek_ends_up_at_the_new_position(client, connect, topic):
    publish(client, topic, numbers(6))
    seeker, newcomer = connect().subscribe(topic, "Shared"), connect()
    seeker.ack(ids(delivered := seeker.take(6)))
    seeker.write(seeker.request("seek", consumer_id=0, id=delivered[3].id))
    seeker.expect("close_consumer")
    newcomer.subscribe(topic, "Shared")
    seeker.expect("success")
    assert said(newcomer.take(3) + newcomer.take_all()) == numbers(3, 6)
