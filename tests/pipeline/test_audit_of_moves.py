"""The audit passes real moves, made under traffic."""

import pytest

from tests.support import switching
from turnout.net.urls import local_url
from turnout.pipeline.audit import job
from turnout.pipeline.remote.admin_endpoint import Endpoint
from turnout.testing import clusters, standalone
from turnout.testing.operations import owners_of, transfer
from turnout.testing.traffic_run import traffic

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(600)]
SCOPE = "public/default"


def passed(report):
    assert [each for result in report.topics for each in result.differences] == []
    assert report.passed
    return report.topics[0]


def test_a_transfer_and_a_switch(spark, tmp_path):
    with standalone(brokers=2) as cluster, traffic(cluster, "orders", batching=5, rate=100) as history:
        endpoint = Endpoint(cluster.admin_url)
        saved = passed(job.save_fingerprint(lambda: spark, tmp_path / "saved", endpoint, SCOPE))
        transfer(cluster, "orders", next(each for each in cluster.brokers if each not in owners_of(cluster, "orders")))
        history.wait_for_progress()
        switching.register(cluster, "new", local_url(tmp_path / "new", "file"))
        switching.run(cluster, "switch", target="new", remapIds=True)
        history.wait_for_progress()
        result = passed(job.check_fingerprint(lambda: spark, tmp_path / "saved", endpoint, SCOPE))
    assert (result.matched_by, result.matched) == ("id", saved.source_messages)
    assert result.newer > 0


def test_two_live_regions_and_then_a_broken_link(spark):
    with clusters(names=("us", "eu"), linked=True) as pair:
        pair.replicate("shop/global")
        us, eu = pair
        ends, topic = (Endpoint(us.admin_url), Endpoint(eu.admin_url)), "persistent://shop/global/orders"
        for region in pair:
            region.client().subscribe(topic, f"billing-{region.name}").close()
        producer = us.client().create_producer(topic, producer_name="same name")
        producer.send(b"stays here", disable_replication=True)
        producer.send(b"from us")
        eu.client().create_producer(topic, producer_name="same name").send(b"from eu")
        with traffic(us, topic, rate=100):
            result = passed(job.compare_clusters(lambda: spark, *ends, "shop", 60))
        assert result.relation == "replica"
        assert min(result.matched, result.not_due) > 0
        passed(job.compare_clusters(lambda: spark, *ends, "shop", 60))
        pair.link("us", "eu").cut()
        producer.send(b"stuck")
        (result,) = job.compare_clusters(lambda: spark, *ends, "shop", 0).topics
    assert [(each.kind, each.producer, each.sequence_id) for each in result.differences] == [
        ("missing", "same name", 2)
    ]
    assert "still catching up" in result.notes[0]
