"""The verbs and routes for offload and its policies."""

import pytest

from tests.support.refusals import refusal
from turnout.model.offload_policies import DELETION_LAG_MS, DRIVER, THRESHOLD_BYTES, THRESHOLD_S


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
