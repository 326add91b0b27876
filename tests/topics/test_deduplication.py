import pulsar
import pytest

from tests.support.messaging import INTERRUPTIONS, interrupt, numbers, path, publish, send_all, stored, subscribe
from tests.support.peer import entry, said, send_frame

SETTINGS = {"brokerDeduplicationEnabled": True, "defaultRetentionTimeInMinutes": -1, "defaultRetentionSizeInMB": -1}
DUPLICATE = -1


def test_a_sequence_id_is_stored_once_for_each_producer(client, topic):
    ada, bob = (client.create_producer(topic, name) for name in ("ada", "bob"))
    ada.send(b"first", sequence_id=5)
    assert ada.send(b"again", sequence_id=5).ledger_id() == DUPLICATE
    ada.send(b"older", sequence_id=4)
    bob.send(b"another's", sequence_id=5)
    assert stored(client, topic) == ["first", "another's"]


@pytest.mark.parametrize("how", INTERRUPTIONS)
def test_a_producer_resumes_exactly_after_what_is_stored(cluster, client, topic, how):
    # A snapshot is taken every 1,000 entries: one producer is known only from it, and one only from the log.
    counts = {"before": 10, "across": 1500, "after": 10}
    for name, count in counts.items():
        publish(client, topic, numbers(count), producer_name=name, batch=3 if name == "after" else None)
    interrupt(cluster, topic, how)
    for name, count in counts.items():
        producer = client.create_producer(topic, name)
        assert producer.last_sequence_id() == count - 1
        assert producer.send(b"resent", sequence_id=count - 1).ledger_id() == DUPLICATE
        producer.send(b"new", sequence_id=count)
    assert stored(client, topic) == [*numbers(10), *numbers(1500), *numbers(10), "new", "new", "new"]


@pytest.mark.slow
def test_sends_in_flight_at_a_crash_are_stored_once(cluster, client, topic):
    producer = client.create_producer(topic, send_timeout_millis=0, max_pending_messages=20_000)
    receipts = []
    for round_ in range(3):
        for text in numbers(5000 * round_, 5000 * (round_ + 1)):
            producer.send_async(text.encode(), lambda result, _: receipts.append(result))
        cluster.wait_until(lambda least=5000 * round_: len(receipts) > least)
        interrupt(cluster, topic, "kill")
    cluster.wait_until(lambda: len(receipts) == 15_000)
    assert set(receipts) == {pulsar.Result.Ok}
    assert stored(client, topic) == numbers(15_000)


@pytest.mark.slow
def test_a_producer_that_reconnects_before_its_first_receipt_loses_nothing(cluster, client, topic):
    producer, broker = client.create_producer(topic, send_timeout_millis=0), cluster.brokers[0]
    broker.pause()
    for text in numbers(3):
        producer.send_async(text.encode(), lambda *_: None)
    interrupt(cluster, topic, "kill")
    producer.flush()
    send_all(producer, numbers(3, 5))
    assert stored(client, topic) == numbers(5)


@pytest.mark.parametrize("how", INTERRUPTIONS)
@pytest.mark.parametrize(
    ("client_version", "attempt", "later_ms", "is_new"),
    [
        ("Pulsar-CPP-v4.0.1", 2, 1, True),
        ("Pulsar-CPP-v4.0.1", 2, 0, False),
        ("Pulsar-CPP-v4.0.1", 1, 1, False),
        ("Pulsar-Java-v4.2.4", 2, 1, False),
    ],
)
def test_ids_that_restart_on_a_later_connection_are_told_from_a_resend(
    cluster, connect, client, topic, how, client_version, attempt, later_ms, is_new
):
    (before := connect()).produce(topic)
    for number in range(2):
        before.send(f"old {number}", publish_time_ms=1000)
    before.close()
    for _ in range(2):  # The first load reads the log, and the second may read a snapshot.
        interrupt(cluster, topic, how)
        assert len(stored(client, topic)) == 2
    (after := connect(greet=False)).greet(client_version)
    after.produce(topic, attempt=attempt)
    for number in range(2):
        after.send(f"new {number}", publish_time_ms=1000 + later_ms)
    assert stored(client, topic) == ["old 0", "old 1", *(["new 0", "new 1"] if is_new else [])]


def test_a_successor_is_told_where_to_resume_only_once_that_is_stored(connect, topic):
    peer = connect()
    peer.produce(topic)
    successor = peer.request("producer", topic=topic, producer_id=1, name="p")
    peer.write(send_frame(entry("x" * 4_000_000, 7), 7) + peer.request("close_producer", id=0) + successor)
    replies = dict(peer.reply() for _ in range(3))
    assert next(iter(replies)) == "send_receipt"
    assert replies["producer_success"].last_sequence_id == 7


def test_a_batch_with_old_and_new_sequence_ids_is_not_dropped(connect, topic):
    peer = connect()
    peer.produce(topic)
    peer.send("0-4", 0, highest_sequence_id=4, batch_size=5)
    assert peer.send("3-7", 3, highest_sequence_id=7, batch_size=5).ledger != DUPLICATE
    assert peer.send("5-7", 5, highest_sequence_id=7, batch_size=3).ledger == DUPLICATE


@pytest.mark.parametrize("how", INTERRUPTIONS)
def test_a_resent_chunk_is_stored_once_but_a_new_message_may_reuse_an_unfinished_id(cluster, connect, topic, how):
    def send_chunks(chunk_ids, time_ms):
        peer = connect()
        peer.produce(topic)
        for chunk in chunk_ids:
            peer.send(f"{time_ms}/{chunk}", 0, chunk_uuid="p-0", chunk_id=chunk, chunk_count=4, publish_time_ms=time_ms)
        peer.ask("close_producer", "success", id=0)

    send_chunks([0, 1], time_ms=1)
    interrupt(cluster, topic, how)
    send_chunks([0, 1, 2], time_ms=1)
    send_chunks([0, 1, 2, 3], time_ms=2)
    send_chunks([2, 3], time_ms=2)
    reader = connect().subscribe(topic)
    assert said(reader.take(7) + reader.take_all()) == ["1/0", "1/1", "1/2", "2/0", "2/1", "2/2", "2/3"]


def test_deduplication_can_be_turned_off_and_on_under_a_producer(cluster, client, topic):
    producer = client.create_producer(topic, "ada")
    for enabled in (False, True):
        cluster.admin.post(f"{path(topic)}/deduplicationEnabled", enabled)
        for _ in range(2):
            producer.send(str(enabled).encode(), sequence_id=int(enabled))
    assert stored(client, topic) == ["False", "False", "True"]


def test_its_cursor_is_not_a_subscription(client, topic):
    with pytest.raises(pulsar.NotAllowedError):
        subscribe(client, topic, name="pulsar.dedup")
