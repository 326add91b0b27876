import random

import pulsar
import pytest

from tests.support.messaging import INTERRUPTIONS, interrupt, ledger_sizes, path, position, receive, subscribe
from tests.support.peer import ids, said
from turnout.protocol.pb.wire_pb2 import MessageId

SETTINGS = {
    "managedLedgerMaxEntriesPerLedger": 10,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    "brokerServiceCompactionMonitorIntervalInSeconds": 0.05,
    "maxMessageSize": 20_000,
}


def compact(cluster, topic):
    cluster.admin.put(f"{path(topic)}/compaction")
    ended = cluster.wait_until(
        lambda: (now := cluster.admin.get(f"{path(topic)}/compaction"))["status"] != "RUNNING" and now
    )
    assert ended == {"status": "SUCCESS", "lastError": ""}


def write(client, topic, pairs, **options):
    producer = client.create_producer(topic, **options)
    for key, value in pairs:
        producer.send_async(value.encode(), None, partition_key=key)
    producer.flush()
    producer.close()


def pairs_of(messages):
    return [(message.partition_key(), message.data().decode()) for message in messages]


def read_all(client, topic, start=pulsar.MessageId.earliest, **options):
    reader, found = client.create_reader(topic, start, **{"is_read_compacted": True, **options}), []
    while reader.has_message_available():
        found += receive(reader, 1)
    reader.close()
    return found


def latest(pairs):
    values = {}
    for key, value in pairs:
        values.pop(key, None)
        values[key] = value
    return [(key, value) for key, value in values.items() if value]


def trimmed_topic(cluster, client, topic):
    """Keys a to e, each with its fourth value, and none of them in the log any more."""
    cluster.admin.put(path(topic))
    cluster.admin.post(f"{path(topic)}/compactionThreshold", 2**40)
    write(client, topic, [(key, f"{key}{number}") for number in range(4) for key in "abcde"])
    compact(cluster, topic)
    cluster.wait_until(lambda: ledger_sizes(cluster, topic) == [0])


@pytest.mark.parametrize(
    ("codec", "batch"), [("NONE", 1), ("LZ4", 1), *((codec, 7) for codec in ("NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"))]
)
def test_each_key_keeps_its_last_value_under_its_first_id(cluster, client, topic, codec, batch):
    rng, history, first_ids = random.Random(batch), [], {}
    watcher = subscribe(client, topic)
    options = {"batching_enabled": batch > 1, "batching_max_messages": max(2, batch)}
    for _ in range(3):
        fresh = [(rng.choice("abcdefgh"), "" if rng.random() < 0.2 else f"v{len(history) + n}") for n in range(25)]
        write(client, topic, fresh, compression_type=getattr(pulsar.CompressionType, codec), **options)
        history += fresh
        first_ids |= {message.data(): position(message.message_id()) for message in receive(watcher, 25)}
        compact(cluster, topic)
        found = read_all(client, topic)
        assert pairs_of(found) == latest(history)
        assert [position(each.message_id()) for each in found] == [first_ids[each.data()] for each in found]
    assert pairs_of(read_all(client, topic, is_read_compacted=False)) == history


@pytest.mark.parametrize("how", INTERRUPTIONS)
def test_a_table_view_is_whole_after_the_log_has_been_trimmed(cluster, client, topic, how):
    trimmed_topic(cluster, client, topic)
    write(client, topic, [("a", ""), ("f", "f0")])
    interrupt(cluster, topic, how)
    view = cluster.client().create_table_view(topic)
    assert [view.get(key) for key in "abcdef"] == [None, b"b3", b"c3", b"d3", b"e3", b"f0"]
    view.close()


def test_a_reader_starts_and_seeks_among_entries_that_only_the_compacted_ledger_has(cluster, client, topic):
    trimmed_topic(cluster, client, topic)
    found = read_all(client, topic)
    assert pairs_of(read_all(client, topic, found[2].message_id())) == [("d", "d3"), ("e", "e3")]
    assert pairs_of(read_all(client, topic, pulsar.MessageId.latest, start_message_id_inclusive=True)) == [("e", "e3")]
    assert read_all(client, topic, is_read_compacted=False) == []
    reader = client.create_reader(topic, pulsar.MessageId.latest, is_read_compacted=True)
    reader.seek(found[0].publish_timestamp())
    assert reader.has_message_available()
    assert pairs_of(receive(reader, 5)) == pairs_of(found)


def test_a_subscription_goes_on_where_it_had_acked_in_the_compacted_ledger(cluster, client, connect, topic):
    trimmed_topic(cluster, client, topic)
    write(client, topic, [("f", "f0")])
    peer = connect().subscribe(topic, read_compacted=True)
    taken = peer.take(6)
    peer.ack(ids([taken[0], taken[1], taken[5]]))
    peer.leave()
    interrupt(cluster, topic, "unload")
    taken = peer.subscribe(topic, read_compacted=True).take(3)
    assert said(taken) == ["c3", "d3", "e3"]
    peer.ack(ids(taken[-1:]), cumulative=True)
    peer.leave()
    write(client, topic, [("g", "g0")])
    assert said(peer.subscribe(topic, read_compacted=True).take(1)) == ["g0"]


def test_acking_what_compaction_left_empties_the_backlog(cluster, client, connect, topic):
    subscribe(client, topic).close()
    write(client, topic, [("a", "1"), ("b", "1"), ("a", "2"), ("b", "")])
    compact(cluster, topic)
    peer = connect().subscribe(topic, read_compacted=True)
    taken = peer.take(1)
    assert said(taken) == ["2"]
    peer.ack(ids(taken))
    cluster.wait_until(lambda: not cluster.admin.get(f"{path(topic)}/stats")["subscriptions"]["sub"]["msgBacklog"])


def test_a_slow_reader_is_not_robbed_of_a_tombstone(cluster, client, connect, topic):
    trimmed_topic(cluster, client, topic)
    start = MessageId(ledger=-1, entry=-1)
    peer = connect().subscribe(topic, permits=1, durable=False, start_at=start, read_compacted=True)
    assert said(peer.take(1)) == ["a3"]
    write(client, topic, [("a", "")])
    compact(cluster, topic)
    peer.flow(100)
    assert [(each.header.key, each.text) for each in peer.take(5)][-1] == (b"a", "")


def test_a_chunked_value_is_kept_whole_and_a_message_without_a_key_is_not(cluster, client, topic):
    producer = client.create_producer(topic, chunking_enabled=True)
    subscribe(client, topic).close()
    for value in ("x" * 50_000, "y" * 50_000):
        producer.send(value.encode(), partition_key="big")
    producer.send(b"keyless")
    compact(cluster, topic)
    reader = client.create_reader(topic, pulsar.MessageId.earliest, is_read_compacted=True)
    producer.send(b"after", partition_key="z")
    assert pairs_of(receive(reader, 2)) == [("big", "y" * 50_000), ("z", "after")]


def test_a_threshold_starts_it_and_no_ledger_is_left_behind(cluster, client, topic):
    def compacted_id():
        return cluster.admin.get(f"{path(topic)}/internalStats")["compactedLedger"]["ledgerId"]

    files, seen = cluster.data_dir / "ledgers" / "ledgers", [-1]
    cluster.admin.put(path(topic))
    cluster.admin.post(f"{path(topic)}/compactionThreshold", 500)
    for value in ("1" * 600, "2" * 600):
        write(client, topic, [("a", value)])
        seen.append(cluster.wait_until(lambda: compacted_id() != seen[-1] and [compacted_id()])[0])
    assert pairs_of(read_all(client, topic)) == [("a", "2" * 600)]
    cluster.wait_until(lambda: (files / str(seen[2])).exists() and not (files / str(seen[1])).exists())
    cluster.admin.delete(path(topic))
    cluster.wait_until(lambda: not (files / str(seen[2])).exists())


def test_deleting_its_cursor_drops_the_compacted_ledger(cluster, client, topic):
    trimmed_topic(cluster, client, topic)
    assert cluster.admin.get(f"{path(topic)}/subscriptions") == []
    cluster.admin.delete(f"{path(topic)}/subscription/__compaction")
    assert read_all(client, topic) == []
