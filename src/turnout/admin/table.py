"""Every route."""

from typing import Final

from turnout.admin import (
    backlogs,
    bookie_clusters,
    bookies,
    brokers,
    bundles,
    clusters,
    console,
    lookup,
    messages,
    metrics,
    migrations,
    namespaces,
    permissions,
    policies,
    properties,
    quotas,
    replication,
    schemas,
    subscriptions,
    topic_properties,
    topics,
    transient,
)

_GROUPS: Final = (
    bookie_clusters,
    bookies,
    brokers,
    bundles,
    clusters,
    console,
    lookup,
    metrics,
    migrations,
    namespaces,
    permissions,
    policies,
    replication,
    schemas,
    subscriptions,
    topics,
    backlogs,
    messages,
    properties,
    quotas,
    topic_properties,
    transient,
)
ROUTES: Final = [route for group in _GROUPS for route in group.routes]
