"""Gives the target what a topic needs before its first entry: a namespace, partitions, retention and schemas."""

import logging
from typing import Final

from turnout.client.admin import AdminError
from turnout.errors import Conflict
from turnout.model.internal_cursors import COMPACTION
from turnout.pipeline.remote.admin_endpoint import Endpoint, topic_path
from turnout.pipeline.remote.binary_requests import add_schema, schema_versions
from turnout.pipeline.remote.scope import logs_of, partitions_if_any
from turnout.pipeline.remote.topic_layout import TopicHistory, history_of, home_of
from turnout.plurals import counted
from turnout.protocol.names import NamespaceName, TopicName
from turnout.schemas.definition import Schema

log = logging.getLogger(__name__)
_POLICIES: Final = {"retention": "POST", "compactionThreshold": "POST", "schemaCompatibilityStrategy": "PUT"}


def check_room(target: Endpoint, topic: TopicName, partitions: int) -> None:
    """For a topic that this mirror has not written to yet."""
    if (found := partitions_if_any(target, topic).get(topic)) is None:
        return
    if bool(found) != bool(partitions) or found > partitions:
        raise Conflict(
            f"{topic} has {counted(partitions, 'partition') if partitions else 'no partitions'} at the source and "
            f"{found or 'none'} at the target. Delete it at the target, and the mirror creates it"
        )
    if any(history_of(target, each).held for each in logs_of({topic: found})):
        raise Conflict(
            f"{topic} already holds messages at the target. To go on with an earlier mirror, give its checkpoint. "
            "To start over, delete the topic at the target"
        )


def create_namespace(target: Endpoint, namespace: NamespaceName) -> None:
    if (listed := target.find(f"/namespaces/{namespace.tenant}")) is None:
        own = target.get("/brokers/configuration/runtime")["clusterName"]
        target.request("PUT", f"/tenants/{namespace.tenant}", {"adminRoles": [], "allowedClusters": [own]}, unless=409)
    if str(namespace) not in (listed or ()):
        target.request("PUT", f"/namespaces/{namespace}", unless=409)


def create_topic(target: Endpoint, topic: TopicName, partitions: int) -> None:
    if (found := partitions_if_any(target, topic).get(topic)) is None:
        path = topic_path(topic, "partitions") if partitions else topic_path(topic)
        target.request("PUT", path, partitions or None, unless=409)
    elif found < partitions:
        target.request("POST", topic_path(topic, "partitions"), partitions)


def copy_policies(source: Endpoint, target: Endpoint, topic: TopicName) -> None:
    """Only those without which the copy would not stay whole: what is kept, and how a schema may change."""
    source, target = (home_of(end, topic) for end in (source, target))
    for policy, method in _POLICIES.items():
        try:
            wanted, found = (end.get(topic_path(topic.base, policy), applied=True) for end in (source, target))
            if wanted and wanted != found and not (policy == "retention" and _keeps_as_much(found or {}, wanted)):
                target.request(method, topic_path(topic.base, policy), wanted)
        except AdminError as error:
            log.warning("the %s policy of %s was not copied: %s", policy, topic.base, error)


def is_set_to_compact(history: TopicHistory) -> bool:
    return any(COMPACTION in layout.stats["cursors"] for layout in history.layouts)


def begin_compaction(target: Endpoint, topic: TopicName) -> None:
    """After its first compaction, even with no messages, a topic trims nothing that the next one has not seen."""
    if not is_set_to_compact(history_of(target, topic)):
        try:
            home_of(target, topic).request("PUT", topic_path(topic, "compaction"), unless=409)
        except AdminError as error:
            log.warning("%s is compacted at the source, and could not be at the target: %s", topic, error)


def _keeps_as_much(found: dict[str, int], wanted: dict[str, int]) -> bool:
    return all(found.get(limit, 0) < 0 or 0 <= most <= found.get(limit, 0) for limit, most in wanted.items())


def copy_schemas(source: Endpoint, target: Endpoint, first_log: TopicName) -> Schema | None:
    """In order, so that each is judged against the same forerunners. Returns the latest."""
    versions = list(schema_versions(source, first_log).values())
    known = list(schema_versions(target, first_log).values()) if versions else []
    for schema in versions:
        if not any(schema.is_same(each) for each in known):
            add_schema(target, first_log, schema)
    return versions[-1] if versions else None


def create_subscription(target: Endpoint, topic: TopicName, name: str, properties: dict[str, str]) -> None:
    """At the earliest entry."""
    target = home_of(target, topic)
    target.request("PUT", topic_path(topic, "subscription", name), {"ledgerId": -1, "entryId": -1}, unless=409)
    if properties:
        target.request("PUT", topic_path(topic, "subscription", name, "properties"), properties)


def rewind_subscription(target: Endpoint, topic: TopicName, name: str) -> None:
    path = topic_path(topic, "subscription", name, "resetcursor")
    home_of(target, topic).request("POST", path, {"ledgerId": -1, "entryId": -1}, unless=404)
