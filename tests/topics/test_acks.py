import pytest

from tests.support.messaging import (
    INTERRUPTIONS,
    interrupt,
    numbers,
    publish,
    receive,
    rest,
    subscribe,
    subscription_stats,
)
from tests.support.peer import ids, said
from turnout.protocol.pb import wire_pb2 as wire

SETTINGS = {"managedLedgerMaxEntriesPerLedger": 1000, "managedLedgerMinLedgerRolloverTimeMinutes": 0}


@pytest.mark.parametrize("how", INTERRUPTIONS)
def test_every_kind_of_ack_is_kept_once_its_consumer_has_closed(cluster, client, topic, how):
    publish(client, topic, numbers(20), batch=5)
    stories = {
        "whole-batches": (False, "acknowledge", [*range(5, 10), 12], [*numbers(5), *numbers(10, 20)]),
        "cumulative": (False, "acknowledge_cumulative", [9], numbers(10, 20)),
        "batch-index": (True, "acknowledge", range(0, 20, 2), numbers(1, 20, 2)),
        "cumulative-batch-index": (True, "acknowledge_cumulative", [12], numbers(13, 20)),
    }
    for name, (by_index, verb, acked, _) in stories.items():
        consumer = subscribe(client, topic, name=name, batch_index_ack_enabled=by_index)
        messages = receive(consumer, 20)
        for number in acked:
            getattr(consumer, verb)(messages[number])
        consumer.close()
    interrupt(cluster, topic, how)
    for name, (by_index, _, _, left) in stories.items():
        assert rest(client, topic, subscribe(client, topic, name=name, batch_index_ack_enabled=by_index)) == left


@pytest.mark.parametrize("how", INTERRUPTIONS)
def test_confirmed_acks_with_thousands_of_holes_are_kept(cluster, client, connect, topic, how):
    peer = connect().subscribe(topic, "Shared", permits=5000)
    publish(client, topic, numbers(5000))
    peer.ack(ids(peer.take(5000))[1::2])
    interrupt(cluster, topic, how)
    peer.close()
    assert subscription_stats(cluster, topic)["msgBacklog"] == 2500
    assert rest(client, topic, subscribe(client, topic, "Shared")) == numbers(0, 5000, 2)


def test_acks_of_ids_that_the_topic_never_had_change_nothing(client, connect, topic):
    (ledger, entry, _), _ = publish(client, topic, numbers(2))
    peer = connect().subscribe(topic, permits=0)
    for cumulative in (False, True):
        for strange in [(ledger, entry + 2), (ledger + 10**9, 0), (-1, -1)]:
            peer.ack([wire.MessageId(ledger=strange[0], entry=strange[1])], cumulative)
    publish(client, topic, ["2"])
    peer.flow(10)
    assert said(peer.take_all()) == numbers(3)
