"""Every route."""

from typing import Final

from turnout.admin import brokers, clusters, lookup, namespaces, policies, schemas, subscriptions, topics

_GROUPS: Final = (brokers, clusters, lookup, namespaces, policies, schemas, subscriptions, topics)
ROUTES: Final = [route for group in _GROUPS for route in group.routes]
