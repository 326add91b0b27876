"""Every route."""

from typing import Final

from turnout.admin import (
    bookie_clusters,
    bookies,
    brokers,
    bundles,
    clusters,
    lookup,
    metrics,
    migrations,
    namespaces,
    permissions,
    policies,
    quotas,
    replication,
    schemas,
    subscriptions,
    topics,
    transient,
)

_GROUPS: Final = (
    bookie_clusters,
    bookies,
    brokers,
    bundles,
    clusters,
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
    quotas,
    transient,
)
ROUTES: Final = [route for group in _GROUPS for route in group.routes]
