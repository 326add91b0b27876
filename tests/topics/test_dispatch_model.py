"""Consumers come, go, ack and give back at random, and a model says what they may be sent."""

import random

import pytest

from tests.support.peer import ids


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["Shared", "Key_Shared"])
def test_a_message_is_with_one_consumer_at_a_time_and_none_is_lost(connect, topic, kind, seed):
    rng, producer = random.Random(seed), connect()
    producer.produce(topic)
    held = {connect().subscribe(topic, kind, permits=3): []}
    sent, acked = [], set()

    def collect():
        for peer in held:
            for message in peer.take_all():
                holding = {other.text: (owner, other) for owner, others in held.items() for other in others}
                assert message.text not in acked | holding.keys()
                if kind == "Key_Shared":
                    key = message.header.key
                    assert {owner for owner, other in holding.values() if other.header.key == key} <= {peer}
                    earlier = {text for text, its_key in sent[: int(message.text)] if its_key == key}
                    assert earlier <= acked | holding.keys()
                held[peer].append(message)

    def ack(peer, messages):
        peer.ack(ids(messages))
        acked.update(message.text for message in messages)
        held[peer] = [message for message in held[peer] if message not in messages]

    for _ in range(120):
        peer, step = rng.choice(list(held)), rng.choice(["send"] * 4 + ["ack", "flow"] * 2 + ["back", "join", "leave"])
        if step == "send":
            sent.append((str(len(sent)), rng.choice([b"a", b"b", b"c", b"d"])))
            producer.send(sent[-1][0], key=sent[-1][1])
        elif step == "ack":
            ack(peer, [message for message in held[peer] if rng.random() < 0.6])
        elif step == "flow":
            peer.flow(rng.randint(1, 6))
            peer.ack([])
        elif step == "back":
            peer.give_back()
            peer.ack([])
            held[peer] = []
        elif step == "join" and len(held) < 4:
            held[connect().subscribe(topic, kind, permits=rng.randint(1, 3))] = []
            list(held)[-1].ack([])
        elif step == "leave" and len(held) > 1:
            peer.leave()
            del held[peer]
        collect()
    for peer in held:
        peer.flow(10_000)
    for _ in range(10):
        for peer in held:
            ack(peer, held[peer])
        collect()
    assert acked == {text for text, _ in sent}
