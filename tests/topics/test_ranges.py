"""Sends and acks that come in one read are handled as ranges, and must have the effect that they have one by one."""

import random
from collections import Counter

import pytest

from tests.support.peer import entry, ids, said, send_frame
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire


def path_of(topic):
    return f"/persistent/public/default/{topic}"


def sends(numbers, producer_id=0, **header):
    return b"".join(send_frame(entry(str(each), each, **header), each, producer_id) for each in numbers)


def receipts(peer, count):
    return [peer.expect("send_receipt") for _ in range(count)]


def ack_frame(message_ids, **fields):
    return encode(ack=wire.Ack(consumer_id=0, cumulative=False, ids=message_ids, **fields))


def stats(cluster, topic):
    return cluster.admin.get(f"{path_of(topic)}/stats")["subscriptions"]["sub"]


def test_interleaved_producers_each_keep_their_order(connect, topic):
    peer = connect()
    for number in range(3):
        peer.ask("producer", "producer_success", topic=f"{topic}-{number}", producer_id=number, name="p")
    peer.write(b"".join(sends([each], each % 3) for each in range(300)))
    answered = receipts(peer, 300)
    for number in range(3):
        own = [each for each in answered if each.producer_id == number]
        delivered = connect().subscribe(f"{topic}-{number}").take(100)
        assert [each.sequence_id for each in own] == list(map(int, said(delivered))) == list(range(number, 300, 3))
        assert [each.id for each in own] == ids(delivered)


def test_a_send_does_not_overtake_an_unusual_one_before_it(connect, topic):
    (peer := connect()).produce(topic)
    command = wire.Command(send=wire.Send(producer_id=0, sequence_id=2)).SerializePartialToString() + b"\x08\x06"
    size = (4 + len(command) + len(data := entry("2", 2))).to_bytes(4) + len(command).to_bytes(4)
    peer.write(sends([0, 1]) + size + command + data + sends([3, 4]))
    assert [each.sequence_id for each in receipts(peer, 5)] == [0, 1, 2, 3, 4]
    assert said(connect().subscribe(topic).take(5)) == ["0", "1", "2", "3", "4"]


def test_nothing_is_stored_past_a_damaged_send_in_the_same_read(connect, topic):
    (peer := connect()).produce(topic)
    peer.write(sends([0, 1]) + send_frame(entry("2", 2)[:-1] + b"x", 2) + sends([3, 4]))
    assert [each.sequence_id for each in receipts(peer, 2)] == [0, 1]
    assert peer.expect("send_error").code == wire.CHECKSUM
    peer.expect("close_producer")
    assert said(connect().subscribe(topic).take_all()) == ["0", "1"]


def test_one_send_over_a_limit_is_refused_and_its_neighbours_are_stored(cluster, connect, topic):
    cluster.admin.put(path_of(topic))
    cluster.admin.post(f"{path_of(topic)}/maxMessageSize", 200)
    (peer := connect()).produce(topic)
    peer.write(sends([0]) + send_frame(entry("x" * 200, 1), 1) + sends([2]))
    assert [peer.reply()[0] for _ in range(3)] == ["send_receipt", "send_error", "send_receipt"]
    assert said(connect().subscribe(topic).take_all()) == ["0", "2"]


@pytest.mark.parametrize("second_read", [[3, 4, 5, 6], [5, 6, 6, 2], [6, 5], [0, 1], [5, 6]])
def test_duplicates_are_found_anywhere_in_a_read(cluster, connect, topic, second_read):
    cluster.admin.put(path_of(topic))
    cluster.admin.post(f"{path_of(topic)}/deduplicationEnabled", True)
    (peer := connect()).produce(topic)
    stored = []
    for numbers in (range(5), second_read, range(4, 8)):
        peer.write(sends(numbers))
        for number, receipt in zip(numbers, receipts(peer, len(numbers)), strict=True):
            is_new = number > max(stored, default=-1)
            assert (receipt.sequence_id, receipt.id.entry) == (number, len(stored) if is_new else -1)
            stored += [number] * is_new
    assert said(connect().subscribe(topic).take_all()) == list(map(str, stored))


def test_a_shared_subscription_divides_a_range_evenly(connect, topic):
    consumers = [connect().subscribe(topic, "Shared") for _ in range(4)]
    for consumer in consumers:
        consumer.take_all()
    (peer := connect()).produce(topic)
    peer.write(sends(range(100)))
    receipts(peer, 100)
    assert [len(consumer.take_all()) for consumer in consumers] == [25] * 4


@pytest.mark.parametrize("kind", ["Exclusive", "Shared", "Key_Shared"])
def test_a_range_stops_at_the_permits_and_passes_over_what_is_acked(cluster, connect, topic, kind):
    (peer := connect()).produce(topic)
    peer.write(sends(range(12), batch_size=2))
    sent = [each.id for each in receipts(peer, 12)]
    consumer = connect().subscribe(topic, kind, permits=0)
    half = wire.MessageId(ledger=sent[6].ledger, entry=sent[6].entry, unacked_bits=[2])
    consumer.ack([sent[2], sent[3], half, sent[8]])
    consumer.flow(5)
    assert said(consumer.take_all()) == ["0", "1", "4"]
    consumer.flow(100)
    rest = consumer.take_all()
    assert [(each.text, each.unacked_bits) for each in rest] == [
        (it, [2] * (it == "6")) for it in ["5", "6", "7", "9", "10", "11"]
    ]
    assert stats(cluster, topic)["unackedMessages"] == (0 if kind == "Exclusive" else 17)


def test_acks_in_one_read_count_whatever_else_is_among_them(cluster, connect, topic):
    """Some name an entry that does not exist, and there are more than the broker takes in one step."""
    (peer := connect()).produce(topic)
    peer.write(sends(range(5000)))
    sent = [each.id for each in receipts(peer, 5000)]
    consumer = connect().subscribe(topic, "Shared", permits=5000)
    consumer.take(5000)
    beyond = wire.MessageId(ledger=sent[0].ledger, entry=5000)
    singly = b"".join(ack_frame([each]) for each in [*sent[1:100], beyond])
    consumer.write(singly + ack_frame(sent[101:4999], request_id=7))
    assert consumer.expect("ack_response").request_id == 7
    assert stats(cluster, topic)["unackedMessages"] == 3
    peer.send("last")
    cluster.admin.put(f"{path_of(topic)}/unload")
    assert said(connect().subscribe(topic, "Shared").take(4)) == ["0", "100", "4999", "last"]


def test_a_consumer_may_ack_what_another_holds(cluster, connect, topic):
    holder, other = connect().subscribe(topic, "Shared"), connect().subscribe(topic, "Shared", permits=0)
    (peer := connect()).produce(topic)
    peer.write(sends(range(10), batch_size=3))
    other.ack(ids(holder.take(10))[:6])
    assert [each["unackedMessages"] for each in stats(cluster, topic)["consumers"]] == [12, 0]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["Shared", "Key_Shared"])
def test_under_bursts_a_message_is_with_one_consumer_and_a_key_keeps_its_order(cluster, connect, topic, kind, seed):
    rng, producer = random.Random(seed), connect()
    producer.produce(topic)
    held = {connect().subscribe(topic, kind, permits=30): {}}
    keys, acked = [], set()

    def collect():
        for peer in held:
            for message in peer.take_all():
                number, holders = int(message.text), {it: owner for owner, own in held.items() for it in own}
                assert number not in acked | holders.keys()
                if kind == "Key_Shared":
                    assert {owner for it, owner in holders.items() if keys[it] == keys[number]} <= {peer}
                    assert {it for it in range(number) if keys[it] == keys[number]} <= acked | holders.keys()
                held[peer][number] = message

    def ack(peer, numbers):
        peer.ack([held[peer].pop(number).id for number in numbers])
        acked.update(numbers)

    for _ in range(70):
        peer, step = rng.choice(list(held)), rng.choice(["send", "ack", "flow"] * 3 + ["back", "join", "join", "leave"])
        if step == "send":
            numbers = range(len(keys), len(keys) + rng.randint(1, 40))
            keys += [b"%d" % rng.randrange(12) for _ in numbers]
            rare = [{}] * 20 + [{"deliver_at_ms": 1}, {"batch_size": 4}]
            producer.write(b"".join(sends([it], key=keys[it], **rng.choice(rare)) for it in numbers))
            receipts(producer, len(numbers))
        elif step == "ack":
            ack(peer, [number for number in held[peer] if rng.random() < 0.8])
        elif step == "flow":
            peer.flow(rng.randint(1, 60))
            peer.ack([])
        elif step == "back":
            peer.give_back()
            peer.ack([])
            held[peer] = {}
        elif step == "join" and len(held) < 4:
            held[connect().subscribe(topic, kind, permits=rng.randint(1, 40))] = {}
            list(held)[-1].ack([])
        elif step == "leave" and len(held) > 1:
            peer.leave()
            del held[peer]
        collect()
    counted = Counter({each["address"]: each["unackedMessages"] for each in stats(cluster, topic)["consumers"]})
    assert counted == Counter({peer.address: sum(it.header.batch_size for it in held[peer].values()) for peer in held})
    for peer in held:
        peer.flow(10_000)
    for _ in range(10):
        for peer in held:
            ack(peer, list(held[peer]))
        collect()
    assert acked == set(range(len(keys)))


def test_large_reads_from_many_producers_are_gathered_in_order_and_none_is_left_waiting(connect, topic):
    peer, producers, padding = connect(), 20, "x" * 200
    for number in range(producers):
        peer.ask("producer", "producer_success", topic=f"{topic}-{number}", producer_id=number, name="p")
    numbers = iter(range(10**6))
    for count in (producers, 200, 6000, 200):  # The first makes it gather. The third is more than it gathers.
        sent = [next(numbers) for _ in range(count)]
        peer.write(b"".join(send_frame(entry(f"{each} {padding}", each), each, each % producers) for each in sent))
        assert sorted(each.sequence_id for each in receipts(peer, count)) == sent
    total = next(numbers)
    for number in range(producers):
        delivered = said(connect().subscribe(f"{topic}-{number}").take(total // producers))
        assert [int(text.split()[0]) for text in delivered] == list(range(number, total, producers))
