import base64
import json

from tests.support.messaging import (
    ledger_sizes,
    numbers,
    path,
    publish,
    receive,
    stored,
    subscribe,
    subscription_stats,
    texts,
)
from tests.support.peer import ids, said
from tests.support.refusals import status_of


def test_a_peek_passes_over_what_is_acked_and_consumes_nothing(cluster, client, connect, topic):
    peer = connect().subscribe(topic, "Shared")
    publish(client, topic, numbers(5))
    taken = peer.take(5)
    peer.ack(ids([taken[0], taken[2], taken[3]]))
    route = f"{path(topic)}/subscription/sub/position"
    assert [cluster.admin.get(f"{route}/{number}") for number in (1, 2)] == ["1", "4"]
    assert status_of(cluster.admin.get, f"{route}/3") == 404
    assert subscription_stats(cluster, topic)["msgBacklog"] == 2


def test_an_entry_is_found_by_id_by_its_place_and_by_time(cluster, connect, topic):
    (peer := connect()).subscribe(topic, permits=0).produce(topic)
    sent = [peer.send(text, publish_time_ms=1000 * int(text)) for text in numbers(1, 4)]
    headers, body = cluster.admin.exchange("GET", f"{path(topic)}/ledger/{sent[1].ledger}/entry/{sent[1].entry}")
    assert (body, headers["x-pulsar-publish-time"]) == (b"2", "1970-01-01T00:00:02.000Z")
    assert status_of(cluster.admin.get, f"{path(topic)}/ledger/{sent[1].ledger}/entry/9") == 404
    assert cluster.admin.get(f"{path(topic)}/examinemessage") == "3"
    assert cluster.admin.get(f"{path(topic)}/examinemessage", initialPosition="earliest", messagePosition=2) == "2"
    assert cluster.admin.get(f"{path(topic)}/messageid/1500")["entryId"] == sent[1].entry


def test_what_a_producer_wrote_cannot_break_out_of_its_header_line(cluster, connect, topic):
    (peer := connect()).subscribe(topic, permits=0).produce(topic)
    text = "é\r\nSet-Cookie: a=b\x7f"
    peer.send(
        "body", producer_name=text, key=text.encode(), properties=[{"key": text, "value": text}], event_time_ms=2**62
    )
    headers, body = cluster.admin.exchange("GET", f"{path(topic)}/examinemessage")
    assert (body, "set-cookie" in headers) == (b"body", False)
    assert json.loads(headers["x-pulsar-property"]) == {text: text}
    assert base64.b64decode(headers["x-pulsar-partition-key"]).decode() == text


def test_a_payload_that_does_not_unpack_as_it_says_is_refused(cluster, connect, topic):
    (peer := connect()).subscribe(topic, permits=0).produce(topic)
    for size in (10, 2**32 - 1):
        peer.send("not zstd", compression=3, uncompressed_size=size)
        assert status_of(cluster.admin.get, f"{path(topic)}/examinemessage") == 412


def test_messages_expire_up_to_one_inside_a_batch(cluster, client, topic):
    subscribe(client, topic).close()
    ledger, entry, index = publish(client, topic, numbers(9), batch=3)[4]
    route, position = f"{path(topic)}/subscription/sub", {"ledgerId": ledger, "entryId": entry, "batchIndex": index}
    assert cluster.admin.post(f"{route}/analyzeBacklog")["messages"] == 9
    cluster.admin.post(f"{route}/expireMessages", position)
    counted = cluster.admin.post(f"{route}/analyzeBacklog")
    assert (counted["entries"], counted["messages"], counted["firstMessageId"]) == (2, 4, f"{ledger}:{entry}")
    assert status_of(cluster.admin.post, f"{route}/expireMessages", position | {"entryId": 99}) == 409
    assert texts(receive(subscribe(client, topic), 4)) == numbers(5, 9)


def test_truncation_outranks_backlogs_retention_and_compaction(cluster, client, connect, topic):
    peer = connect().subscribe(topic, permits=0)
    cluster.admin.post(f"{path(topic)}/retention", {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1})
    cluster.admin.post(f"{path(topic)}/deduplicationEnabled", True)
    cluster.admin.post(f"{path(topic)}/compactionThreshold", 2**40)
    publish(client, topic, numbers(5), key=str)
    cluster.admin.delete(f"{path(topic)}/truncate")
    assert ledger_sizes(cluster, topic) == [0]
    publish(client, topic, ["after"])
    peer.flow(10)
    assert said(peer.take(1)) == stored(client, topic) == ["after"]


def test_stats_say_how_old_a_backlog_is_when_asked(cluster, connect, topic):
    cluster.admin.put(f"{path(topic)}/partitions", 2)
    for partition, time_ms in ((0, 5000), (1, 3000)):
        (peer := connect()).subscribe(name := f"{topic}-partition-{partition}", permits=0).produce(name)
        peer.send("old", publish_time_ms=time_ms)
    stats = cluster.admin.get(f"{path(topic)}/partitioned-stats", getEarliestTimeInBacklog=True, excludePublishers=True)
    assert (
        stats["earliestMsgPublishTimeInBacklogs"]
        == stats["subscriptions"]["sub"]["earliestMsgPublishTimeInBacklog"]
        == 3000
    )
    assert (stats["publishers"], stats["msgInCounter"], stats["backlogQuotaLimitSize"]) == ([], 2, -1)
    assert stats["lastPublishTimeStamp"] == max(each["lastPublishTimeStamp"] for each in stats["partitions"].values())
