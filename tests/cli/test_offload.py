"""The verbs and routes for offload and its policies."""

import pytest

from tests.support.messaging import publish, stored
from tests.support.metrics import metric
from tests.support.refusals import refusal
from turnout.model.offload_policies import DELETION_LAG_MS, DRIVER, THRESHOLD_BYTES, THRESHOLD_S
from turnout.testing import standalone, wait_until

SETTINGS = {
    "managedLedgerMaxEntriesPerLedger": 2,
    "managedLedgerMinLedgerRolloverTimeMinutes": 0,
    "defaultRetentionTimeInMinutes": -1,
    "defaultRetentionSizeInMB": -1,
}


def numbers(shown):
    return [shown.get(name) for name in (THRESHOLD_BYTES, THRESHOLD_S, DELETION_LAG_MS)]


def test_a_namespaces_thresholds_and_lag_are_fields_of_its_offload_policies(admin):
    admin("namespaces create public/cold")
    assert admin("namespaces get-offload-threshold public/cold") == [
        "offloadThresholdInBytes: -1",
        "offloadThresholdInSeconds: -1",
    ]
    assert admin.json("namespaces get-offload-policies public/cold") is None
    admin("namespaces set-offload-threshold public/cold -s 1G -t 2h")
    admin("namespaces set-offload-deletion-lag public/cold -l 90s")
    assert admin("namespaces get-offload-deletion-lag public/cold") == ["1.5 minute(s)"]
    assert numbers(admin.json("namespaces get-offload-policies public/cold")) == [2**30, 7200, 90_000]
    admin("namespaces clear-offload-deletion-lag public/cold")
    assert admin.json("namespaces get-offload-deletion-lag public/cold") is None

    admin("namespaces set-offload-policies public/cold -d filesystem -oats 1m -oae -1 -orp tiered-storage-first")
    assert numbers(admin.json("namespaces policies public/cold")["offload_policies"]) == [None, 60, -1]
    admin("namespaces remove-offload-policies public/cold")
    assert list(admin.json("namespaces get-offload-threshold public/cold").values()) == [-1, -1]


def test_a_topics_policies_outrank_those_that_its_namespace_was_created_with(admin, cluster):
    created = {"offload_threshold": 9, "offload_threshold_in_seconds": 8, "offload_policies": {THRESHOLD_S: 7}}
    cluster.admin.put("/namespaces/public/born", created)
    admin("topics create public/born/t")
    assert numbers(admin.json("topicPolicies get-offload-policies public/born/t -ap")) == [9, 7, 4 * 3600 * 1000]
    admin("topicPolicies set-offload-policies public/born/t -d filesystem -t -1 -dl 500")
    assert numbers(admin.json("topicPolicies get-offload-policies public/born/t")) == [-1, None, 500]
    assert numbers(admin.json("topicPolicies get-offload-policies public/born/t -ap")) == [-1, 7, 500]
    admin("topicPolicies remove-offload-policies public/born/t")
    admin("namespaces remove-offload-policies public/born")
    assert numbers(admin.json("topicPolicies get-offload-policies public/born/t -ap"))[:2] == [-1, -1]


def test_credentials_are_refused_wherever_they_are_given_and_never_repeated(admin, cluster):
    policies = {DRIVER: "filesystem", "s3ManagedLedgerOffloadCredentialSecret": "hunter2"}
    reasons = [
        admin.fails("namespaces set-offload-policies public/default -d S3 -b cold -s hunter2", 2),
        refusal(cluster.admin.post, "/namespaces/public/default/offloadPolicies", policies).reason,
        refusal(cluster.admin.put, "/namespaces/public/leaky", {"offload_policies": policies}).reason,
    ]
    assert [each for each in reasons if "hunter2" in each or "brokers' environment" not in each] == []
    assert "hunter2" not in cluster.brokers[0].log()
    assert admin.json("namespaces get-offload-policies public/default") is None


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        ("PUT offloadThreshold", 2**63, "64 bits"),
        ("PUT offloadDeletionLagMs", "soon", "invalid offloadDeletionLagMs"),
        ("POST offloadPolicies", [1], "expected an object"),
        ("POST offloadPolicies", {DRIVER: 5}, f"invalid {DRIVER}"),
        ("POST offloadPolicies", {DRIVER: "filesystem", "managedLedgerOffloadMaxThreads": 2**31}, "32 bits"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(cluster, route, body, words):
    method, last = route.split()
    status, reason = refusal(cluster.admin.request, method, f"/namespaces/public/default/{last}", body)
    assert (status, words in reason) == (400, True), reason


def test_without_an_archive_nothing_can_be_asked_of_one(admin, cluster):
    publish(cluster.client(), "homeless", "a")
    assert admin("topics offload homeless -s 1G") == ["Nothing to offload"]
    assert "has not been run" in admin("topics offload-status homeless -w")[0]
    for line in ("topics offload homeless -s 0", "topicPolicies set-offload-policies homeless -d aws-s3 -b cold"):
        assert "bookie-clusters register --archive" in admin.fails(line)
    admin("topics create-partitioned-topic wide -p 2")
    assert "Name one of its partitions" in admin.fails("topics offload-status wide")


@pytest.mark.jvm
def test_an_offload_shows_in_its_status_the_stats_and_the_metrics(admin_at, tmp_path):
    with standalone(settings=SETTINGS) as cluster:
        admin, archive = admin_at(cluster.admin_url), tmp_path / "cold"
        admin(f"bookie-clusters register --name cold --uri file://{archive} --archive")
        admin(f"namespaces set-offload-policies public/default -d filesystem -b file://{archive}/")
        publish(cluster.client(), "orders", "abcde")
        first, second, last = admin.json("topics stats-internal orders")["ledgers"]

        [said] = admin(f"topics offload orders -s {second['size'] + last['size']}")
        assert said.endswith(f"orders for messages before {second['ledgerId']}:0:-1")
        assert admin("topics offload-status orders -w") == ["Offload was a success"]
        assert admin.json("topics offload-status orders")["firstUnoffloadedMessage"]["ledgerId"] == second["ledgerId"]
        for verb, key in (("stats-internal", "offloaded"), ("info-internal", "isOffloaded")):
            assert [each[key] for each in admin.json(f"topics {verb} orders")["ledgers"]] == [True, False, False]
        stats = admin.json("topics stats orders")
        assert (stats["offloadedStorageSize"], stats["lastOffloadLedgerId"]) == (first["size"], first["ledgerId"])
        assert stats["lastOffloadSuccessTimeStamp"] > stats["lastOffloadFailureTimeStamp"] == 0
        assert metric(cluster, "pulsar_storage_offloaded_size") == [first["size"]]
        assert metric(cluster, "turnout_offload_failed_ledgers") == [0]
        assert stored(cluster.client(), "orders") == list("abcde")

        archive.rename(tmp_path / "away")
        admin("topics offload orders -s 0")
        assert "Error offloading" in admin.fails("topics offload-status orders -w")
        assert admin.json("topics stats orders")["lastOffloadFailureTimeStamp"] >= stats["lastOffloadSuccessTimeStamp"]
        wait_until(lambda: metric(cluster, "turnout_offload_failed_ledgers") == [1])
