"""The groups of `turnout admin`, with pulsar-admin's names for groups, verbs and flags.

Each file is a table of verbs. Most are one group. `messages`, `offload`, `permissions`, `policies`, `properties` and
`replication` each hold one subject's verbs, and `GROUPS` says which groups those join. The verbs for policies are made
from `model/policy_table.py`, as the routes are.

A row gives the verb's name, its help, its method and path, and its flags. `on_namespace`, `on_topic` and
`on_subscription` add the front of the path and the arguments that fill it. A flag's value goes into the path by its
name, into the query by `query=`, or into the body by `body=` or by being named `body`.
"""

from typing import Final

from turnout.cli.groups import (
    backups,
    bookie_clusters,
    bookies,
    brokers,
    clusters,
    messages,
    migrations,
    namespaces,
    offload,
    permissions,
    policies,
    properties,
    replication,
    schemas,
    takeover,
    tenants,
    topics,
)
from turnout.cli.verbs import group

GROUPS: Final = (
    group("backups", "The backups of this cluster, and the restores into it.", backups.VERBS),
    group("bookie-clusters", "Storage clusters, and the switch between them.", bookie_clusters.VERBS),
    group("bookies", "The racks of bookies.", bookies.VERBS),
    group("brokers", "The brokers of this cluster.", brokers.VERBS),
    group(
        "clusters",
        "The clusters that this one knows.",
        [*clusters.VERBS, *replication.CLUSTER_VERBS, *migrations.CLUSTER_VERBS],
    ),
    group("migrations", "Moving topics to another cluster.", migrations.VERBS),
    group(
        "namespaces",
        "Namespaces, their bundles and their policies.",
        [
            *namespaces.VERBS,
            *properties.NAMESPACE_VERBS,
            *policies.namespace_verbs(),
            *offload.NAMESPACE_VERBS,
            *replication.NAMESPACE_VERBS,
            *permissions.NAMESPACE_VERBS,
            *migrations.NAMESPACE_VERBS,
        ],
    ),
    group("schemas", "Topics' schemas.", schemas.VERBS),
    group("takeover", "Taking over from Apache Pulsar.", takeover.VERBS),
    group("tenants", "Tenants.", tenants.VERBS),
    group(
        "topicPolicies",
        "Policies of one topic, which override its namespace's.",
        [*policies.topic_verbs(), *offload.POLICY_VERBS, *replication.TOPIC_POLICY_VERBS],
    ),
    group(
        "topics",
        "Topics and their subscriptions.",
        [
            *topics.VERBS,
            *messages.VERBS,
            *offload.TOPIC_VERBS,
            *properties.TOPIC_VERBS,
            *replication.TOPIC_VERBS,
            *permissions.TOPIC_VERBS,
        ],
    ),
)
