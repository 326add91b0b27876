"""The routes that create, list, grow, unload, compact, terminate and delete topics, and show their stats."""

import base64
import dataclasses
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from turnout import errors
from turnout.admin import replication, sliced_topic_listing, subscriptions, topic_properties
from turnout.admin.http.fan_out import by_name, on_topic, on_topics, over_partitions, partitions_of
from turnout.admin.http.routing import ADMIN, AdminRequest, Routes, StatusResponse
from turnout.admin.messages import message_id
from turnout.auth.principals import Access
from turnout.broker import peer_lookup
from turnout.cluster import paths
from turnout.cluster.topic_catalog import check_not_partition, inheritable
from turnout.errors import Conflict, NotAllowed, NotFound, PreconditionFailed, TurnoutError
from turnout.log import shadow_topics
from turnout.moves.migration import inventory
from turnout.protocol.names import TopicName, encode_segment
from turnout.replication.topic_stats import check_not_replicated
from turnout.runtime.tasks import for_each
from turnout.topics import stats
from turnout.topics.topic import Topic

routes = Routes(f"{ADMIN}/persistent/{{tenant}}/{{namespace}}")
_COMPACTION_STATUSES = ("RUNNING", "ERROR", "NOT_RUN", "SUCCESS")
"""A partitioned topic's compaction has the first of these that any partition's has."""


class _Partitions(msgspec.Struct):
    partitions: int
    properties: dict[str, str] | None = None


@routes.add("GET", "", Access.TENANT_ADMIN)
async def list_topics(call: AdminRequest) -> object:
    """As in Pulsar, a bundle that the namespace does not have holds no topic."""
    names = await sliced_topic_listing.find(call, call.cluster.catalog.topics, persistent=call.route.is_persistent)
    if span := call.query.get("bundle", "").strip().lower():
        bundles = (await call.broker.ownership.boundaries(call.namespace, fresh=True)).bundles(call.namespace)
        names = [
            name
            for bundle in bundles
            if bundle.span == span
            for name in await sliced_topic_listing.within(bundle, names)
        ]
    return await sliced_topic_listing.as_text(names)


@routes.add("GET", "/partitioned", Access.TENANT_ADMIN)
async def list_partitioned(call: AdminRequest) -> object:
    find = call.cluster.catalog.partitioned_topics
    return await sliced_topic_listing.as_text(
        await sliced_topic_listing.find(call, find, persistent=call.route.is_persistent)
    )


@routes.add("PUT", "/{topic}", Access.TENANT_ADMIN)
async def create(call: AdminRequest) -> None:
    topic_properties.check_settable(call, properties := call.body(dict[str, str], b"{}"))
    await call.cluster.catalog.create(call.topic, properties)
    call.broker.remotes.topics_changed.set()


@routes.add("DELETE", "/{topic}", Access.TENANT_ADMIN)
async def delete(call: AdminRequest) -> None:
    if await partitions_of(call):
        raise Conflict(f"{call.topic} is a partitioned topic. Use `topics delete-partitioned-topic`")
    if not await call.cluster.catalog.exists(call.topic):
        await call.cluster.topic_locations.guard_creation(call.topic)  # Says where it went, if it did.
        raise errors.no_topic(call.topic)
    await call.broker.delete(call.topic, force=call.flag("force"))
    # The grants of a topic that has left may be in a record that is shared.
    if not await call.cluster.topic_locations.has_left(call.topic):
        await call.cluster.authorizer.forget_topic(call.topic)


@routes.add("GET", "/{topic}/partitions", Access.CLIENT)
async def count_partitions(call: AdminRequest) -> object:
    count = await peer_lookup.describe(call.broker, call.topic, may_create=call.flag("checkAllowAutoCreation"))
    properties = await call.cluster.catalog.properties(call.topic)
    return {"partitions": count, "deleted": False} | ({"properties": properties} if properties else {})


@routes.add("PUT", "/{topic}/partitions", Access.TENANT_ADMIN)
async def create_partitioned(call: AdminRequest) -> None:
    given = call.body(_Partitions) if isinstance(call.body(object), dict) else _Partitions(call.body(int))
    topic_properties.check_settable(call, given.properties or {})
    catalog, is_local = call.cluster.catalog, call.flag("createLocalTopicOnly")
    try:
        await catalog.create_partitioned(call.topic, given.partitions, given.properties)
    except Conflict:
        # Clusters that share a configuration store have the record already, and lack only the partitions.
        if not is_local or await catalog.partitions(call.topic) != given.partitions:
            raise
        await catalog.create_partitions(call.topic)
    call.broker.remotes.topics_changed.set()


@routes.add("POST", "/{topic}/partitions", Access.TENANT_ADMIN)
async def add_partitions(call: AdminRequest) -> None:
    """Each subscription goes onto the new partitions from their start, so that none of their messages is missed."""
    check_not_partition(call.topic)
    await call.cluster.catalog.grow(call.topic, call.body(int), everywhere=not call.flag("updateLocalTopicOnly"))
    call.broker.remotes.topics_changed.set()
    with suppress(NotFound):  # It has grown, even if it is migrating by now.
        if call.topic.persistent:
            await _spread_subscriptions(dataclasses.replace(call, query={"excludeConsumers": "true"}))


async def _spread_subscriptions(call: AdminRequest) -> None:
    """Gives every partition the first one's durable subscriptions, with their properties and replicated state."""
    first, *others = await partitions_of(call)
    found = (await on_topic(call, routes.of(get_stats), first))["subscriptions"]
    stored = await for_each(others, lambda partition: call.cluster.store.children(paths.log(partition)))
    create_route = subscriptions.routes.of(subscriptions.create)
    replicate_route = replication.routes.of(replication.set_subscription_status)
    for name, subscription in found.items():
        encoded = encode_segment(name)
        if subscription["durable"]:
            lacking = [partition for partition, names in zip(others, stored, strict=True) if encoded not in names]
            start = {"ledgerId": -1, "entryId": -1, "properties": inheritable(subscription["subscriptionProperties"])}
            creation = dataclasses.replace(call, data=msgspec.json.encode(start))
            await on_topics(creation, create_route, lacking, Conflict.status, subscription=encoded)
        if subscription["replicated"]:
            enabling = dataclasses.replace(call, data=b"true")
            await on_topics(enabling, replicate_route, others, NotFound.status, subscription=encoded)


@routes.add("POST", "/{topic}/createMissedPartitions", Access.TENANT_ADMIN)
async def create_missed_partitions(call: AdminRequest) -> None:
    await _partitions(call)
    await call.cluster.catalog.create_partitions(call.topic)


@routes.add("DELETE", "/{topic}/partitions", Access.TENANT_ADMIN)
async def delete_partitioned(call: AdminRequest) -> None:
    catalog = call.cluster.catalog
    if not await partitions_of(call) and await catalog.exists(call.topic):
        raise Conflict(f"{call.topic} is a non-partitioned topic. Use `topics delete`")
    partitions, deletion_guard = await _partitions(call), call.moves.migrations.deletion_guard
    await deletion_guard.check_topic_at_rest(call.topic)
    if keep_shared := await deletion_guard.are_needed_elsewhere(call.topic):
        partitions = await inventory.leftovers_of(call.cluster, call.topic)
    if not call.flag("force"):  # Asked first, so that a refusal does not come with half of the partitions gone.
        served = [each for each in partitions if not await shadow_topics.stored_refusal(call.cluster, each)]
        asked = await on_topics(dataclasses.replace(call, query={}), routes.of(get_stats), served, NotFound.status)
        total = await stats.summed(list(asked.values()))
        check_not_replicated(call.topic, total.get("replication", {}))
        if total.get("publishers") or any(each["consumers"] for each in total.get("subscriptions", {}).values()):
            raise PreconditionFailed(
                f"Topic has active producers/subscriptions: cannot delete {call.topic}: "
                "it has producers or consumers. Add --force"
            )
    had_left = await call.cluster.topic_locations.has_left(call.topic)
    if not keep_shared:
        await catalog.mark_deleted(call.topic, True)
    await on_topics(dataclasses.replace(call, query={"force": "true"}), routes.of(delete), partitions, NotFound.status)
    if await call.cluster.topic_locations.has_left(call.topic) and not had_left:
        raise Conflict(f"{call.topic} began to migrate while it was being deleted. Delete it again where it has gone")
    await call.broker.forget_topic_data(call.topic)
    if not keep_shared:
        if not had_left:
            await call.cluster.authorizer.forget_topic(call.topic)
        await catalog.delete_partitioned(call.topic)


@routes.add("GET", "/{topic}/stats", Access.CLIENT)
async def get_stats(call: AdminRequest) -> object:
    topic, owner = await call.broker.acquire(call.topic), call.broker.membership.ref.id
    with_publishers, with_consumers = not call.flag("excludePublishers"), not call.flag("excludeConsumers")
    found = await stats.topic_stats(topic, owner, with_publishers=with_publishers, with_consumers=with_consumers)
    found["topicCreationTimeStamp"] = await call.cluster.catalog.created_ms(topic.name, topic.log.properties)
    if (offload := await call.moves.offloads.last_request(topic.name)) and offload.error:
        found["lastOffloadFailureTimeStamp"] = offload.ended_at_ms
    if call.flag("getEarliestTimeInBacklog"):
        await stats.add_ages(topic, found)
    return found


@routes.add("GET", "/{topic}/internalStats", Access.CLIENT)
async def get_internal_stats(call: AdminRequest) -> object:
    schema_ledgers = await call.broker.schemas.references(call.topic)
    found = await stats.internal_stats(await call.broker.acquire(call.topic), schema_ledgers)
    if call.flag("metadata") and call.topic.persistent:
        await for_each([*found["ledgers"], *found["schemaLedgers"]], partial(_add_metadata, call))
    return found


async def _add_metadata(call: AdminRequest, ledger: dict[str, Any]) -> None:
    """As text, which is how Pulsar shows it. A ledger on storage that does not answer shows why."""
    try:
        storage = await call.cluster.storage.router.get(ledger["bookieCluster"])
        found = await storage.describe(ledger["storedLedgerId"])
    except TurnoutError as error:
        ledger["metadata"] = f"unknown: {error}"
        return
    labels = ", ".join(f"{key}=base64:{base64.b64encode(value).decode()}" for key, value in found.metadata.items())
    ledger["metadata"] = (
        f"LedgerMetadata{{ensembleSize={found.quorum.ensemble}, writeQuorumSize={found.quorum.write}, "
        f"ackQuorumSize={found.quorum.ack}, state={'CLOSED' if found.sealed else 'OPEN'}, customMetadata={{{labels}}}}}"
    )


@routes.add("GET", "/{topic}/partitioned-stats", Access.CLIENT)
async def get_partitioned_stats(call: AdminRequest) -> object:
    each = await on_topics(call, routes.of(get_stats), await _partitions(call))
    shown = each if "perPartition" not in call.query or call.flag("perPartition") else {}
    return await stats.summed(list(each.values())) | await _by_partition(len(each), shown)


@routes.add("GET", "/{topic}/partitioned-internalStats", Access.CLIENT)
async def get_partitioned_internal_stats(call: AdminRequest) -> object:
    each = await on_topics(call, routes.of(get_internal_stats), await _partitions(call))
    return await _by_partition(len(each), each)


@routes.add("PUT", "/{topic}/unload", Access.TENANT_ADMIN)
@over_partitions()
async def unload(call: AdminRequest) -> None:
    await call.broker.unload((await call.broker.acquire(call.topic)).name)


@routes.add("PUT", "/{topic}/compaction", Access.TENANT_ADMIN)
@over_partitions(tolerate=Conflict.status)
async def compact(call: AdminRequest) -> None:
    async def start(topic: Topic) -> None:
        await topic.compaction.cursor()
        topic.compaction.start()

    await call.broker.with_topic(call.topic, False, start)


@routes.add("GET", "/{topic}/compaction", Access.TENANT_ADMIN)
@over_partitions(lambda each: min(each, key=lambda one: _COMPACTION_STATUSES.index(one["status"])))
async def get_compaction(call: AdminRequest) -> object:
    compaction = (await call.broker.acquire(call.topic)).compaction
    return {"status": compaction.status, "lastError": compaction.error}


@routes.add("POST", "/{topic}/terminate", Access.TENANT_ADMIN)
async def terminate(call: AdminRequest) -> object:
    if await partitions_of(call):
        raise NotAllowed(
            f"Termination of a partitioned topic is not allowed: {call.topic} is partitioned. Use `topics "
            "partitioned-terminate`"
        )
    return message_id(await call.broker.with_topic(call.topic, False, lambda topic: topic.terminate()))


@routes.add("POST", "/{topic}/terminate/partitions", Access.TENANT_ADMIN)
async def terminate_partitions(call: AdminRequest) -> object:
    if not (partitions := await partitions_of(call)):
        raise NotAllowed(
            f"Termination of a non-partitioned topic is not allowed using partitioned-terminate: {call.topic} is not "
            "partitioned. Use `topics terminate`"
        )
    last_ids = await on_topics(call, routes.of(terminate), partitions)
    return {str(name.partition_index): last for name, last in last_ids.items()}


@routes.add("POST", "/{topic}/trim", Access.TENANT_ADMIN)
@over_partitions(lambda _: StatusResponse(200))
async def trim(call: AdminRequest) -> object:
    await call.broker.with_topic(call.topic, False, lambda topic: topic.log.trim())
    return StatusResponse(200)


async def _partitions(call: AdminRequest) -> list[TopicName]:
    if partitions := await partitions_of(call):
        return partitions
    raise errors.no_topic(call.topic, "it does not exist, or is not partitioned")


async def _by_partition(count: int, answers: dict[TopicName, Any]) -> dict[str, Any]:
    return {"metadata": {"partitions": count, "deleted": False}, "partitions": await by_name(answers)}
