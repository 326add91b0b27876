"""What a subscription is owed is never trimmed, and what the audit cannot know it does not call a match."""

import dataclasses
import json
import subprocess

import pytest

from tests.pipeline.planted_losses import ack, compact, trim
from tests.pipeline.sites import NOTHING, Site, numbered
from tests.pipeline.test_audit import by_topic, send
from tests.support.spark_processes import pipeline
from turnout.errors import TurnoutError
from turnout.pipeline.audit import job, presentation
from turnout.pipeline.remote.binary_requests import acknowledge
from turnout.protocol.names import TopicName
from turnout.testing import clusters, wait_until

pytestmark = pytest.mark.jvm


def backlog(site, topic="t", count=100, name="billing"):
    site.subscribe(name, topic).close()
    send(site, topic, range(count))


def expire(site, topic="t"):
    site.admin.post(f"{site.path(topic)}/subscription/billing/expireMessages/0")
    trim(site, topic, everything=True)


def said(result):
    return [each.detail for each in (*result.differences, *result.unverified)]


def test_a_backlog_that_expired_at_the_target_is_missing(spark, site, other_site):
    for each in (site, other_site):
        each.retain(NOTHING)
        for topic in ("expired", "consumed", "consumed-meanwhile"):
            backlog(each, topic, 15 if topic != "expired" else 100)
        ack(each, "consumed", range(15))
        send(each, "streamed", range(15))
    site.subscribe("turnout-spark-1", "streamed").close()
    expire(other_site, "expired")
    for topic in ("consumed", "streamed"):
        trim(other_site, topic, everything=True)

    def consume_between_the_look_and_the_reading():
        for each in (site, other_site):
            each.admin.post(f"{each.path('consumed-meanwhile')}/subscription/billing/skip_all")
        trim(other_site, "consumed-meanwhile", everything=True)
        return spark

    ends = site.endpoint, other_site.endpoint
    report = job.compare_clusters(consume_between_the_look_and_the_reading, *ends, site.namespace, 0, strict=True)
    results = by_topic(report)
    assert {topic: (result.counts, result.trimmed) for topic, result in results.items()} == {
        "expired": ({"missing": 100}, 0),
        "streamed": ({"missing": 15}, 0),
        "consumed": ({}, 15),
        "consumed-meanwhile": ({}, 15),
    }
    assert set(said(results["expired"])) == {
        "the target does not have it, and subscription 'billing' has not acked it at the source"
    }
    assert {each.subscription for each in results["streamed"].differences} == {"turnout-spark-1"}


def test_acks_that_no_match_shows_are_compared_or_named_as_unverified(spark, site, other_site):
    chunks = [(b"x", {"chunk_uuid": "u", "chunk_count": 2, "chunk_id": n, "sequence_id": 0}) for n in range(2)]
    for each in (site, other_site):
        backlog(each, "acked-and-trimmed", 15)
        backlog(each, "holes", 2010)
        held = each.layout("holes").held
        every_other = [held.part(number).first for number in range(1, 2010, 2)]
        acknowledge(each.endpoint, TopicName.parse(each.name("holes")), "billing", None, every_other)
        each.subscribe("billing", "chunk").close()
        each.plant(chunks, "chunk")
        send(each, "retained", range(15))
        send(each, "killed-mirror", range(5))
        each.subscribe("turnout-mirror-1", "killed-mirror").close()
    expire(site, "acked-and-trimmed")
    acknowledge(
        other_site.endpoint, TopicName.parse(site.name("chunk")), "billing", other_site.layout("chunk").held.first
    )
    trim(other_site, "retained", everything=True)
    site.subscribe("billing", "killed-mirror").close()

    report = job.compare_clusters(lambda: spark, site.endpoint, other_site.endpoint, site.namespace, 0)
    assert {topic: [text.split(":")[0].split(".")[0] for text in said(r)] for topic, r in by_topic(report).items()} == {
        "acked-and-trimmed": ["subscription 'billing' is rewound"],
        "chunk": ["subscription 'billing' is ahead"],
        "killed-mirror": ["only the source has subscription 'billing'"],
        "holes": ["subscription 'billing' has more ack holes than its broker lists, and the rest were not compared"],
        "retained": ["the target has trimmed 15 messages that retention may have been meant to keep"],
    }
    assert (report.counts, report.unverified) == ({"cursor": 3}, 2)


def test_a_fingerprint_does_not_take_a_passed_backlog_for_a_match(spark, connect_url, site, tmp_path):
    for topic in ("consumed", "unsubscribed"):
        backlog(site, topic)
    send(site, "truncated", range(15))
    job.save_fingerprint(lambda: spark, file := tmp_path / "saved", site.endpoint, site.namespace)
    ack(site, "consumed", range(100))
    site.admin.delete(f"{site.path('unsubscribed')}/subscription/billing")
    for topic in ("consumed", "unsubscribed"):
        trim(site, topic, everything=True)
    site.admin.delete(f"{site.path('truncated')}/truncate")

    report = job.check_fingerprint(lambda: spark, file, site.endpoint, None)
    results = by_topic(report)
    assert {topic: (result.counts, result.trimmed) for topic, result in results.items()} == {
        "consumed": ({}, 0),
        "unsubscribed": ({"missing": 100, "cursor": 1}, 0),
        "truncated": ({"missing": 15}, 0),
    }
    assert "subscription 'billing' had not acked it when the fingerprint was saved" in said(results["unsubscribed"])[0]
    assert "though its retention keeps such messages" in said(results["truncated"])[0]
    doubt = (
        "subscription 'billing' has passed 100 messages that it had not acked when the fingerprint was saved. "
        "Nothing records whether they were consumed, or expired or skipped"
    )
    assert "<p>Not verified: subscription &#x27;billing&#x27; has passed 100" in presentation.page(report)
    doubtful = job.check_fingerprint(lambda: spark, file, site.endpoint, site.name("consumed"))
    assert list(presentation.summary(doubtful)) == [
        f"{site.name('consumed')}: no difference found",
        f"  not verified: {doubt}",
        "Inconclusive: 1 thing could not be verified and may be a loss, which --strict would fail. "
        "No difference was found: 0 messages match, 100 consumed or expired, in 1 topic",
    ]
    assert "<title>Turnout audit: inconclusive</title>" in presentation.page(doubtful)
    flags = (
        "--source",
        site.cluster.admin_url,
        "--against",
        file,
        "--scope",
        site.name("consumed"),
        "--strict",
        "--json",
    )
    ended = subprocess.run(pipeline("audit", *flags, master=connect_url), capture_output=True, text=True, check=False)
    (topic,) = json.loads(ended.stdout or pytest.fail(ended.stderr))["topics"]
    assert (ended.returncode, topic["counts"], topic["consumedOrExpired"]) == (1, {"unverified": 1}, 100)
    assert topic["differences"] == [
        {"kind": "unverified", "topic": site.name("consumed"), "detail": doubt, "subscription": "billing"}
    ]


def test_a_cluster_is_not_compared_with_itself_under_another_address(site):
    site.produce([b"one"])
    alias = dataclasses.replace(site.endpoint, admin_url=f"{site.cluster.admin_url},{site.cluster.admin_url}")
    with pytest.raises(TurnoutError, match="would compare a cluster with itself"):
        job.compare_clusters(pytest.fail, site.endpoint, alias, site.namespace, 0)


def test_a_mirror_s_stamps_excuse_only_what_its_own_source_has_trimmed(spark, site, other_site, tmp_path):
    def stamped(numbers):
        stamps = ({"producer_name": "p", "sequence_id": n, "ledger": 0, "entry": n} for n in numbers)
        return [(b"m", {"mirrored": stamp, "publish_time_ms": 1}) for stamp in stamps]

    other_site.produce(numbered(21), "first")  # So that the next ledger's id is above 0.
    site.plant(stamped(range(5)), "from-a-third")
    other_site.plant(stamped(range(1, 5)), "from-a-third")
    report = job.compare_clusters(lambda: spark, site.endpoint, other_site.endpoint, site.name("from-a-third"), 0)
    assert report.counts == {"missing": 1}


def test_a_region_answers_for_the_other_s_backlogs_and_keys(spark):
    with clusters(names=("us", "eu"), linked=True) as pair:
        pair.replicate("shop/global")
        with Site(pair[0], "shop/global") as us, Site(pair[1], "shop/global") as eu:
            for region in (us, eu):
                region.subscribe("billing", "expired").close()
                region.subscribe("billing", "keyed").close()
                region.subscribe("billing", "skipped").close()
            us.admin.post(f"{us.path('skipped')}/subscription/billing/replicatedSubscriptionStatus", True)
            for topic in ("expired", "skipped"):
                send(us, topic, range(10))
                wait_until(lambda topic=topic: len(eu.values(topic)) == 10)
            eu.admin.post(f"{eu.path('expired')}/subscription/billing/skip_all")
            eu.admin.delete(f"{eu.path('expired')}/truncate")
            pair.link("us", "eu").cut()
            pair.link("eu", "us").cut()
            for region in (us, eu):  # Each region stores its own value first, and so ends with the other's.
                region.produce([(region.cluster.name.encode(), {"partition_key": "both"})], "keyed")
            pair.link("us", "eu").heal()
            pair.link("eu", "us").heal()
            us.produce([(b"1", {"partition_key": "one"})], "keyed")
            us.produce([(b"1", {"partition_key": "local", "disable_replication": True})], "keyed")
            wait_until(lambda: (len(us.values("keyed")), len(eu.values("keyed"))) == (4, 3), 60)
            compact(us, "keyed")
            pair.link("us", "eu").cut()  # Or else the subscription's position would follow.
            pair.link("eu", "us").cut()
            eu.admin.post(f"{eu.path('skipped')}/subscription/billing/skip_all")
            results = by_topic(job.compare_clusters(lambda: spark, us.endpoint, eu.endpoint, us.namespace, 0))
        assert (results["keyed"].counts, results["keyed"].matched_keys) == ({}, 1)
        assert said(results["keyed"])[0].startswith("the last value of 1 key differs, and comes from another region")
        assert (results["expired"].relation, results["expired"].counts) == ("replica", {"missing": 10})
        assert "has passed 10 messages at the target that it has not acked at the source" in said(results["skipped"])[0]
