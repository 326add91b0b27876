"""The topics that Apache Pulsar kept for itself. No one sees them, so they must not keep a namespace alive."""

import dataclasses

from turnout.admin import topics
from turnout.admin.routing import Call
from turnout.admin.spreading import on_topics
from turnout.model.errors import NotFound


async def delete_if_alone(call: Call) -> None:
    catalog, namespace = call.cluster.catalog, call.namespace
    if await catalog.topics(namespace) or await catalog.partitioned_topics(namespace):
        return
    forced = dataclasses.replace(call, query={"force": "true"})
    for handler, find in ((topics.delete_partitioned, catalog.partitioned_topics), (topics.delete, catalog.topics)):
        await on_topics(forced, topics.routes.of(handler), await find(namespace, system=True), NotFound.status)
