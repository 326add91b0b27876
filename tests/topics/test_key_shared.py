import random
from collections import defaultdict

import pulsar
import pytest

from tests.support.messaging import numbers, publish, receive, subscribe, texts
from tests.support.peer import ids, said
from turnout.protocol.entries import slot_of

KEYS = 20


def key_of(text):
    return f"key-{int(text) % KEYS}"


def sticky(*ranges):
    return pulsar.ConsumerKeySharedPolicy(pulsar.KeySharedMode.Sticky, sticky_ranges=list(ranges))


def test_each_key_goes_to_one_consumer_in_order(cluster, client, topic):
    got = defaultdict(list)
    for name in "abc":
        subscribe(client, topic, "KeyShared", message_listener=lambda _, m, n=name: got[n].append(m.data().decode()))
    publish(client, topic, numbers(400), key=key_of)
    cluster.wait_until(lambda: sum(map(len, list(got.values()))) == 400)
    assert len(got) == 3
    for own in got.values():
        keys = set(map(key_of, own))
        assert own == [text for text in numbers(400) if key_of(text) in keys]


def test_sticky_consumers_get_their_ranges_and_unclaimed_keys_wait(client, topic):
    low = subscribe(client, topic, "KeyShared", key_shared_policy=sticky((0, 29_999)))
    publish(client, topic, numbers(60), key=key_of)
    lows = [text for text in numbers(60) if slot_of(key_of(text).encode()) < 30_000]
    assert texts(receive(low, len(lows))) == lows
    with pytest.raises(pulsar.ConsumerAssignError):
        subscribe(client, topic, "KeyShared", key_shared_policy=sticky((29_999, 65_535)))
    with pytest.raises(pulsar.ConsumerBusy):
        subscribe(client, topic, "KeyShared")
    high = subscribe(client, topic, "KeyShared", key_shared_policy=sticky((30_000, 65_535)))
    assert texts(receive(high, 60 - len(lows))) == [text for text in numbers(60) if text not in lows]


def test_a_key_moves_only_once_its_former_consumer_has_acked_it(client, connect, topic):
    former = connect().subscribe(topic, "Key_Shared")
    publish(client, topic, numbers(KEYS), key=key_of)
    held = former.take(KEYS)
    newcomer = connect().subscribe(topic, "Key_Shared")
    publish(client, topic, numbers(KEYS, 2 * KEYS), key=key_of)
    stayed = said(former.take_all())
    assert 0 < len(stayed) < KEYS
    assert newcomer.take_all() == []
    former.ack(ids(held))
    assert said(newcomer.take_all()) == [text for text in numbers(KEYS, 2 * KEYS) if text not in stayed]


@pytest.mark.parametrize("seed", range(3))
def test_keys_keep_their_order_while_consumers_come_and_go(client, connect, topic, seed):
    chance, holding = random.Random(seed), {}
    publish(client, topic, numbers(300), key=key_of)
    unacked = {key: [text for text in numbers(300) if key_of(text) == key] for key in map(key_of, numbers(KEYS))}
    while any(unacked.values()):
        if not holding or (len(holding) < 4 and chance.random() < 0.2):
            holding[connect().subscribe(topic, "Key_Shared", permits=0)] = []
        peer = chance.choice(list(holding))
        if chance.random() < 0.15:
            peer.leave()
            del holding[peer]
            continue
        peer.flow(chance.randrange(20))
        holding[peer] += peer.take_all()
        for key, waiting in unacked.items():
            own = [text for text in said(holding[peer]) if key_of(text) == key]
            assert own == waiting[: len(own)]
            assert sum(key in map(key_of, said(held)) for held in holding.values()) <= 1
        done = holding[peer][: chance.randrange(15)]
        peer.ack(ids(done))
        for each in done:
            holding[peer].remove(each)
            unacked[key_of(each.text)].remove(each.text)
