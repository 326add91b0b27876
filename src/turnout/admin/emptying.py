"""Deletes a namespace, and first whatever it holds."""

import dataclasses

from turnout.admin import topics
from turnout.admin.routing import AdminRequest
from turnout.admin.spreading import on_topics
from turnout.model.errors import NotAllowed, NotFound


async def delete_namespace(call: AdminRequest, *, with_topics: bool) -> None:
    catalog, namespace = call.cluster.catalog, call.namespace
    await call.mover.migrations.shared_records.check_at_rest(namespace)
    if with_topics:
        await _delete_topics(call, persistent=True)
        await _delete_topics(call, persistent=False)
    # No one sees the topics that Apache Pulsar kept for itself, so they must not keep a namespace alive.
    if not (await catalog.topics(namespace) or await catalog.partitioned_topics(namespace)):
        await _delete_topics(call, system=True)
    keep_shared = await call.mover.migrations.shared_records.are_needed_elsewhere(namespace)
    await call.cluster.directory.delete_namespace(namespace, keep_shared=keep_shared)
    await call.broker.schemas.erase_namespace(namespace)


async def check_no_topics(call: AdminRequest) -> None:
    for find in (call.cluster.catalog.partitioned_topics, call.cluster.catalog.topics):
        if await find(call.namespace) or await find(call.namespace, persistent=False):
            raise NotAllowed(
                f"Broker doesn't allow forced deletion of namespaces: {call.namespace} still has topics. "
                "Delete them, or set forceDeleteNamespaceAllowed"
            )


async def _delete_topics(call: AdminRequest, *, persistent: bool = True, system: bool = False) -> None:
    catalog, forced = call.cluster.catalog, dataclasses.replace(call, query={"force": "true"})
    for handler, find in ((topics.delete_partitioned, catalog.partitioned_topics), (topics.delete, catalog.topics)):
        names = await find(call.namespace, persistent=persistent, system=system)
        await on_topics(forced, topics.routes.of(handler), names, NotFound.status)
