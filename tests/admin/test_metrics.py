import asyncio
import gzip
import http.client
import operator
import time
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import failpoints
from tests.support.messaging import numbers, path, publish
from tests.support.peer import ids
from turnout.admin.metrics import parts
from turnout.errors import MetadataError
from turnout.testing import standalone, wait_until

SETTINGS = {"managedLedgerStatsPeriodSeconds": 1}
WRITES = "pulsar_storage_write_latency"


def scrape(cluster):
    text = cluster.admin.exchange("GET", "/metrics")[1].decode()
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def values(samples, **labels):
    return {sample.name: sample.value for sample in samples if sample.labels == {"cluster": "standalone", **labels}}


def after_writes(cluster, write, count, **labels):
    """The values of a period in which exactly these entries were stored. Writes that straddle two are repeated."""

    def attempt():
        wait_until(lambda: not values(scrape(cluster), **labels).get(f"{WRITES}_count"))
        write()
        for _ in range(100):
            if (found := values(scrape(cluster), **labels)).get(f"{WRITES}_count") == count:
                return found
            time.sleep(0.02)
        return None

    return wait_until(attempt, 60)


def test_topics_and_subscriptions_have_pulsar_s_names_and_labels(cluster, client, connect):
    topic, name = 'persistent://public/default/a "b" \\ {c}', 'x",y="z'
    peer = connect().subscribe(topic, "Shared", subscription=name)
    publish(client, topic, numbers(5))
    peer.ack(ids(peer.take(5)[:2]))
    samples, labels = scrape(cluster), {"namespace": "public/default", "topic": topic}
    of_topic = {"pulsar_in_messages_total": 5, "pulsar_msg_backlog": 3, "pulsar_consumers_count": 1}
    of_subscription = {
        "pulsar_subscription_back_log": 3,
        "pulsar_subscription_unacked_messages": 3,
        "pulsar_out_messages_total": 5,
    }
    assert values(samples, **labels).items() >= of_topic.items()
    assert values(samples, **labels, subscription=name).items() >= of_subscription.items()
    assert values(samples, namespace="public/default")["pulsar_topics_count"] == 1
    assert values(samples)["pulsar_broker_storage_size"] == values(samples, **labels)["pulsar_storage_size"] > 0


def test_topics_can_be_added_up_by_namespace():
    with standalone(settings=SETTINGS | {"exposeTopicLevelMetricsInPrometheus": False}) as cluster:
        client, labels = cluster.client(), {"namespace": "public/default"}
        before = after_writes(cluster, lambda: [publish(client, topic, "x") for topic in "ab"], 2, **labels)
        for topic in "ab":
            publish(client, topic, numbers(3))
        samples = scrape(cluster)
    assert values(samples, **labels)["pulsar_in_messages_total"] == before["pulsar_in_messages_total"] + 6
    assert not [sample for sample in samples if "topic" in sample.labels]


def test_each_entry_is_timed_once_in_pulsar_s_buckets_and_units(cluster, client, topic):
    labels = {"namespace": "public/default", "topic": f"persistent://public/default/{topic}"}
    cluster.admin.put(path(topic))
    cluster.admin.get(f"{path(topic)}/stats")
    assert f"{WRITES}_count" not in values(scrape(cluster), **labels), "a topic that is only loaded has no buckets"
    found = after_writes(cluster, lambda: publish(client, topic, numbers(40), batch=2), 20, **labels)
    bounds_ms = {f"le_{ms}".replace(".", "_"): ms for ms in (0.5, 1, 5, 10, 20, 50, 100, 200, 1000)} | {"overflow": 1e6}
    for name in (WRITES, "pulsar_storage_ledger_write_latency"):
        counts = [found[f"{name}_{bucket}"] for bucket in bounds_ms]
        assert sum(counts) == found[f"{name}_count"] == found["pulsar_storage_write_rate"] == 20
        least_ms, most_ms = (
            sum(map(operator.mul, counts, it)) for it in ((0, *bounds_ms.values()), bounds_ms.values())
        )
        assert least_ms <= found[f"{name}_sum"] / 1000 <= most_ms


def test_a_failing_disk_is_counted_and_the_wait_for_it_is_part_of_the_publish_latency(tmp_path, monkeypatch):
    failpoints.enable(monkeypatch, switch_faults=tmp_path)
    with standalone() as cluster:
        producer = cluster.client().create_producer("orders")
        before = values(scrape(cluster))
        assert before["turnout_write_failures_total"] == before["turnout_write_wait_seconds"] == 0
        (tmp_path / "fail-ledgers").touch()
        producer.send_async(b"waits", None)
        during = wait_until(lambda: (now := values(scrape(cluster)))["turnout_write_wait_seconds"] > 0.3 and now)
        (tmp_path / "fail-ledgers").unlink()
        producer.send(b"follows")
        after, slowest = values(samples := scrape(cluster)), values(samples, quantile="1.0")
    assert during["turnout_write_failures_total"] > 0
    assert (during["turnout_write_failing_topics"], after["turnout_write_failing_topics"]) == (1, 0)
    assert (after["pulsar_broker_publish_latency_count"], after["turnout_write_wait_seconds"]) == (2, 0)
    assert min(slowest["pulsar_broker_publish_latency"], after["pulsar_broker_publish_latency_sum"]) > 300


@pytest.mark.parametrize(
    ("accepted", "encoding"), [("gzip", "gzip"), ("br, GZIP;q=0.5", "gzip"), ("identity", None), ("gzip;q=0, br", None)]
)
def test_the_answer_is_compressed_only_for_a_caller_that_accepts_gzip(cluster, accepted, encoding):
    with closing(http.client.HTTPConnection(cluster.brokers[0].id)) as connection:
        connection.request("GET", "/metrics", headers={"Accept-Encoding": accepted})
        body = (answer := connection.getresponse()).read()
    assert answer.getheader("Content-Encoding") == encoding
    assert b"\npulsar_version_info{" in (gzip.decompress(body) if encoding else body)


def test_calls_to_the_metadata_store_are_counted_by_type(cluster):
    def counts():
        samples, name = scrape(cluster), "pulsar_metadata_store_ops_latency_ms_count"
        return [values(samples, name="metadata-store", type=it, status="success")[name] for it in ("get", "put", "del")]

    before = counts()
    cluster.admin.put("/tenants/brief", {"allowedClusters": ["standalone"]})
    cluster.admin.delete("/tenants/brief")
    assert all(map(operator.gt, counts(), before))


async def test_a_store_that_hangs_or_fails_costs_a_scrape_only_the_freshness_of_its_part(monkeypatch):
    async def read():
        calls.append(answer := asyncio.get_running_loop().create_future())
        yield await answer

    async def answered_with(outcome):
        calls[-1].set_exception(outcome) if isinstance(outcome, Exception) else calls[-1].set_result(outcome)
        await asyncio.sleep(0)
        return await part.families(read)

    monkeypatch.setattr(parts, "WAIT_S", 0.05)
    part, calls = parts.MetricsPart("storage"), []
    assert [await part.families(read), await part.families(read), len(calls)] == [[], [], 1]
    assert await answered_with("late") == ["late"]
    assert await answered_with(MetadataError("away")) == ["late"]
    monkeypatch.setattr(parts, "KEPT_S", 0)
    assert (await part.families(read), part.readings, len(calls)) == ([], 1, 3)
    calls[-1].cancel()
