import dataclasses
import threading
from concurrent.futures import ThreadPoolExecutor

import pulsar
import pulsar.schema as ps
import pytest

from tests.pipeline.sites import BATCHED, FOR_EVER, keyed, numbered
from turnout.errors import TurnoutError
from turnout.pipeline.audit import job as audit
from turnout.pipeline.mirror.job import Mirror
from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.testing import wait_until

pytestmark = pytest.mark.jvm


@pytest.fixture
def mirror(site, other_site, tmp_path):
    return Mirror(
        source=site.endpoint, target=other_site.endpoint, scope=site.namespace, checkpoint=tmp_path / "mirror"
    )


def seen(site, topic="t"):
    return [
        (m.data(), m.partition_key(), m.properties(), m.publish_timestamp(), m.event_timestamp(), m.ordering_key())
        for m in site.messages(topic)
    ]


def faults(spark, mirror):
    report = audit.compare_clusters(lambda: spark, mirror.source, mirror.target, mirror.scope, 60)
    assert sum(result.matched for result in report.topics)
    return [each for result in report.topics for each in result.differences]


def test_history_schemas_and_subscriptions_arrive_and_the_audit_agrees(spark, site, other_site, mirror):
    extra = {"partition_key": "k", "properties": {"a": "b"}, "event_timestamp": 5, "ordering_key": "o"}
    other_site.deduplicate()
    for _ in range(2):  # Both runs number from 0, which the target's deduplication must not take for a repeat.
        site.produce([(value, extra) for value in numbered(25)], producer_name="p")
    site.produce(numbered(30), **BATCHED, compression_type=pulsar.CompressionType.LZ4)
    site.plant([(b"", {"marker_type": 10}), (b"after a marker", {})])
    site.consume("billing", 20, lambda number: number not in (5, 6, 11))
    site.subscribe("untouched", properties={}).close()
    site.admin.put(f"{site.path('wide')}/partitions", 2)
    first = type("R", (ps.Record,), {"a": ps.Integer()})
    second = type("R", (ps.Record,), {"a": ps.Integer(), "b": ps.String(required_default=True)})
    site.produce([first(a=1)], "wide-partition-1", schema=ps.AvroSchema(first))
    site.produce([second(a=2, b="x")], "wide-partition-1", schema=ps.AvroSchema(second))
    # A deleted version makes the target number them otherwise.
    other_site.admin.post(f"/schemas/{site.namespace}/wide/schema", {"type": "STRING"})
    other_site.admin.delete(f"/schemas/{site.namespace}/wide/schema")

    done = mirror.run(lambda: spark)
    assert (done.topics, done.subscriptions) == (2, 2)
    assert seen(other_site) == seen(site)
    assert other_site.table("wide", columns="a,b").to_pylist() == [{"a": 1, "b": None}, {"a": 2, "b": "x"}]
    assert other_site.subscriptions() == {"billing": 37, "untouched": 54}
    assert faults(spark, mirror) == []
    assert other_site.consume("billing", 4, lambda _: False) == [b"m5", b"m6", b"m11", b"m20"]

    site.produce([b"later"])
    site.admin.post(f"{site.path()}/subscription/billing/resetcursor/0")
    site.consume("billing", 2)
    assert {each.kind for each in faults(spark, mirror)} == {"missing", "cursor"}
    assert dataclasses.replace(mirror, release=True).run(lambda: spark).entries == 1
    assert other_site.subscriptions() == {"billing": 53, "untouched": 55}
    assert site.subscriptions().keys() == {"billing", "untouched"}


def mirror_a_compacted_topic(spark, source, mirror, trim):
    """Its first keys are left only in the compacted ledger."""
    source.produce([(b"%d" % n, {"partition_key": key}) for n, key in enumerate("abac")])
    source.admin.put(f"{source.path()}/compaction")
    wait_until(lambda: source.admin.get(f"{source.path()}/compaction")["status"] == "SUCCESS", 120)
    trim()
    source.produce([(b"4", {"partition_key": "b"})])
    assert source.layout().held.entries == 1
    for _ in range(2):
        mirror.run(lambda: spark)
    assert faults(spark, mirror) == []


def test_what_only_compaction_has_kept_is_copied_too(spark, site, other_site, mirror):
    mirror_a_compacted_topic(spark, site, mirror, lambda: (site.admin.put(f"{site.path()}/unload"), site.trim()))
    other_site.admin.put(f"{other_site.path()}/unload")
    other_site.trim()
    assert other_site.values() == [b"1", b"2", b"3", b"4"]


def test_the_target_keeps_the_keys_of_a_topic_that_the_source_compacts_only_later(spark, site, other_site, mirror):
    site.produce(keyed("a=1", "b=2", "a=3"))
    mirror.run(lambda: spark)
    site.compact()
    mirror.run(lambda: spark)
    wait_until(lambda: other_site.admin.get(f"{other_site.path()}/compaction")["status"] == "SUCCESS")
    other_site.seal()
    wait_until(lambda: (other_site.trim(), not other_site.layout().held)[1])
    assert other_site.values(is_read_compacted=True) == [b"2", b"3"]


def test_the_compaction_threshold_is_copied(spark, site, other_site, mirror):
    site.admin.put(f"/namespaces/{site.namespace}/compactionThreshold", 2**30)
    site.admin.put(site.path())
    mirror.run(lambda: spark)
    assert other_site.admin.get(f"{other_site.path()}/compactionThreshold") == 2**30


def test_steps_that_the_checkpoint_missed_are_not_copied_twice(spark, site, other_site, mirror):
    site.produce(numbered(5))
    site.subscribe("billing").close()
    mirror.run(lambda: spark)
    stale = (file := mirror.checkpoint / "progress.json").read_bytes()
    site.produce(numbered(45, 5))
    mirror.run(lambda: spark)
    other_site.produce([b"a producer that has moved"])
    site.produce(numbered(5, 50))
    site.consume("billing", 55)
    file.write_bytes(stale)
    dataclasses.replace(mirror, step_bytes=site.layout().held.size_bytes // 2).run(lambda: spark)
    assert other_site.values() == [*numbered(50), b"a producer that has moved", *numbered(5, 50)]
    assert other_site.subscriptions() == {"billing": 1}


@pytest.mark.soak
def test_a_continuous_mirror_follows_a_live_tenant_and_passes_a_live_audit(spark, site, other_site, tmp_path):
    tenant = site.namespace.partition("/")[2]
    site.admin.put(f"/tenants/{tenant}", {"allowedClusters": ["left"]})
    site.admin.put(f"/namespaces/{tenant}/live")
    site.namespace = other_site.namespace = f"{tenant}/live"
    site.retain(FOR_EVER)
    site.produce([b"first"])
    mirror = Mirror(
        source=site.endpoint, target=other_site.endpoint, scope=tenant, checkpoint=tmp_path, continuous=True
    )
    has_stepped, is_audited = threading.Event(), threading.Event()

    def publish():
        producer = site.client.create_producer(site.name())
        while not is_audited.wait(0.02):
            producer.send(b"live")

    with ThreadPoolExecutor() as pool:
        running = pool.submit(mirror.run, lambda: spark, lambda _: has_stepped.set()), pool.submit(publish)
        try:
            wait_until(lambda: has_stepped.is_set() or running[0].done(), 120)
            other_site.admin.put(f"{other_site.path()}/unload")
            assert faults(spark, mirror) == []
            site.produce([b"new"], "latecomer")
        finally:
            is_audited.set()
            running[1].result()
            mirror.stop.set()
        running[0].result()
    assert seen(other_site) == seen(site)
    assert other_site.values("latecomer") == [b"new"]
    assert other_site.admin.get(f"{other_site.path()}/retention", applied=True) == FOR_EVER
    assert other_site.subscriptions() == {}


def test_it_refuses_before_spark_starts_what_would_spoil_the_copy(spark, site, other_site, mirror):
    def refusal(**changes):
        with pytest.raises(TurnoutError) as refused:
            dataclasses.replace(mirror, **changes).run(pytest.fail)
        return str(refused.value)

    site.produce([b"ours"])
    other_site.produce([b"theirs"])
    assert "already holds messages at the target" in refusal()
    other_site.admin.delete(other_site.path())
    other_site.admin.put(f"{other_site.path()}/partitions", 2)
    assert "has no partitions at the source and 2 at the target" in refusal()
    other_site.admin.delete(f"{other_site.path()}/partitions")
    assert "have the same URL" in refusal(target=Endpoint(site.cluster.admin_url + "/"))
    assert "has no topic" in refusal(scope=site.name("typo"))
    assert "has no tenant 'typo'" in refusal(scope="typo")
    mirror.run(lambda: spark)
    assert f"whose --scope was {site.namespace}" in refusal(scope=site.name())
    other_site.admin.delete(other_site.path())
    assert "lacks what this checkpoint has copied" in refusal()
