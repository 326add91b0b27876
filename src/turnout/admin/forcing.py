"""Deletes a namespace's topics with it. It is off unless a setting allows it, as in Pulsar."""

import dataclasses

from turnout.admin import topics
from turnout.admin.routing import Call
from turnout.admin.spreading import on_topics
from turnout.model.errors import NotAllowed, NotFound


async def empty_namespace(call: Call, *, is_allowed: bool) -> None:
    catalog, namespace = call.cluster.catalog, call.namespace
    forced = dataclasses.replace(call, query={"force": "true"})
    for persistent in (True, False):
        for handler, find in ((topics.delete_partitioned, catalog.partitioned_topics), (topics.delete, catalog.topics)):
            if (names := await find(namespace, persistent=persistent)) and not is_allowed:
                raise NotAllowed(f"{namespace} still has topics. Delete them, or set forceDeleteNamespaceAllowed")
            await on_topics(forced, topics.routes.of(handler), names, NotFound.status)
