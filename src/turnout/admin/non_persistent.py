"""Non-persistent topics answer to those routes of persistent ones that need no stored message."""

from typing import Final

from turnout.admin import lookup, sliced_topic_listing, subscriptions, topics
from turnout.admin.http.routing import ADMIN, AdminRequest, Route
from turnout.auth.principals import Access

_SHARED: Final = (
    lookup.routes.of(lookup.lookup),
    lookup.routes.of(lookup.bundle_range),
    subscriptions.routes.of(subscriptions.list_subscriptions),
    subscriptions.routes.of(subscriptions.delete),
    *map(
        topics.routes.of,
        (
            topics.list_topics,
            topics.list_partitioned,
            topics.create,
            topics.delete,
            topics.count_partitions,
            topics.create_partitioned,
            topics.add_partitions,
            topics.delete_partitioned,
            topics.get_stats,
            topics.get_internal_stats,
            topics.get_partitioned_stats,
            topics.unload,
        ),
    ),
)


async def list_in_bundle(call: AdminRequest) -> object:
    return await sliced_topic_listing.as_text(await sliced_topic_listing.of_named_bundle(call, persistent=False))


routes: Final[list[Route]] = [
    *(route.in_domain(persistent=False) for route in _SHARED),
    Route("GET", f"{ADMIN}/non-persistent/{{tenant}}/{{namespace}}/{{bundle}}", Access.TENANT_ADMIN, list_in_bundle),
]
