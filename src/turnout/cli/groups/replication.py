"""The verbs of geo-replication, which belong to several groups."""

from typing import Final

from turnout.cli import values
from turnout.cli.groups.joining import JOIN
from turnout.cli.groups.spelling import is_on
from turnout.cli.params import (
    APPLIED,
    CLUSTER,
    NAMESPACE,
    ON_OFF,
    SUBSCRIPTION,
    TOPIC,
    option,
)
from turnout.cli.verbs import Args, Verb

_CLUSTERS: Final = option("-c --clusters", values.NAMES, "Their names.", "us,eu", required=True)

_ALLOWED: Final = "/namespaces/{namespace}/allowedClusters"
_OF_TOPIC: Final = "/persistent/{topic}/replication"
_STATUS: Final = "/persistent/{topic}/subscription/{subscription}/replicatedSubscriptionStatus"


def _clusters(args: Args) -> object:
    return args.clusters


CLUSTER_VERBS: Final = (
    Verb("get-peer-clusters", "List a cluster's peers.", "GET /clusters/{cluster}/peers", [CLUSTER]),
    Verb(
        "update-peer-clusters",
        "Set the clusters to which it sends clients of a namespace that it does not serve.",
        "POST /clusters/{cluster}/peers",
        [CLUSTER, option("--peer-clusters clusters", values.NAMES, "Their names; leave out for none.", "eu-west")],
        body=lambda a: a.clusters or [],
    ),
)

NAMESPACE_VERBS: Final = (
    Verb(
        "get-clusters",
        "List the clusters that it replicates to.",
        "GET /namespaces/{namespace}/replication",
        [NAMESPACE],
    ),
    Verb(
        "set-clusters",
        "Set the clusters that it replicates to.",
        "POST /namespaces/{namespace}/replication",
        [NAMESPACE, _CLUSTERS],
        body=_clusters,
    ),
    Verb("get-allowed-clusters", "List the clusters that may serve it.", f"GET {_ALLOWED}", [NAMESPACE]),
    Verb(
        "set-allowed-clusters",
        "Set the clusters that may serve it.",
        f"POST {_ALLOWED}",
        [NAMESPACE, _CLUSTERS],
        body=_clusters,
    ),
    Verb("remove-allowed-clusters", "Let only its replication clusters serve it.", f"DELETE {_ALLOWED}", [NAMESPACE]),
    JOIN,
)

TOPIC_POLICY_VERBS: Final = (
    Verb(
        "get-replication-clusters",
        "List the clusters that a topic replicates to.",
        f"GET {_OF_TOPIC}",
        [TOPIC, APPLIED],
        query={"applied": "applied"},
    ),
    Verb(
        "set-replication-clusters",
        "Set the clusters that a topic replicates to.",
        f"POST {_OF_TOPIC}",
        [TOPIC, _CLUSTERS],
        body=_clusters,
    ),
    Verb("remove-replication-clusters", "Let a topic follow its namespace.", f"DELETE {_OF_TOPIC}", [TOPIC]),
)

TOPIC_VERBS: Final = (
    *TOPIC_POLICY_VERBS,
    Verb(
        "get-replicated-subscription-status",
        "Show whether a subscription is replicated.",
        f"GET {_STATUS}",
        [TOPIC, SUBSCRIPTION],
    ),
    Verb(
        "set-replicated-subscription-status",
        "Set whether a subscription's position is kept up in other clusters.",
        f"POST {_STATUS}",
        [TOPIC, SUBSCRIPTION, *ON_OFF],
        body=is_on,
    ),
)
