"""Pulsar's `compareTopicPartitions`: before replication starts, both clusters must agree on the topics' shapes."""

from collections.abc import Iterable
from typing import Any, Final

import msgspec

from turnout.admin.http.routing import ADMIN, AdminRequest
from turnout.errors import Conflict, NotFound, PreconditionFailed
from turnout.model.effective_clusters import ReplicationClusters
from turnout.model.policy_table import AutoCreation, resolve
from turnout.plurals import counted
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import for_each

_TIMEOUT_S: Final = 30.0


async def check_new_remotes(call: AdminRequest, clusters: Iterable[str]) -> None:
    local = call.cluster.settings.cluster_name
    stored = (await call.cluster.resources.fresh_namespace(call.namespace)).value
    if local in (wanted := set(clusters)):
        for remote in sorted(wanted - ReplicationClusters.of(local, stored).by_default - {local}):
            await _Remote(call, remote).compare(resolve(call.cluster.settings, stored).auto_creation)


class _Remote:
    """Another cluster, read through its public admin API, so that it may be Turnout or Apache Pulsar."""

    def __init__(self, call: AdminRequest, name: str) -> None:
        self._namespace = call.namespace
        self._catalog = call.cluster.catalog
        self._remotes = call.broker.remotes
        self._name = name

    async def compare(self, creation: AutoCreation) -> None:
        namespace, catalog = self._namespace, self._catalog
        try:
            policies = await self._get(f"/namespaces/{namespace}")
        except NotFound:
            raise Conflict(
                f"Failed to check auto-topic creation policy for namespace '{namespace}': "
                f"it does not exist on {self._name!r}. Create it there first"
            ) from None
        if not ReplicationClusters.of(self._name, policies).is_served:
            return
        topics = set(await catalog.partitioned_topics(namespace))
        topics |= {name.base for name in await catalog.topics(namespace)}
        await for_each(sorted(topics), self._compare_topic, at_once=8)
        settings, theirs = await self._get("/brokers/configuration/runtime"), policies.get("autoTopicCreationOverride")
        kind = theirs.get("topicType") if theirs else settings.get("allowAutoTopicCreationType")
        count = (theirs or {}).get("defaultNumPartitions") or settings.get("defaultNumPartitions") or 1
        here, there = _partitions(creation.topic_type, creation.partitions or 1), _partitions(kind, int(count))
        if here != there:
            raise Conflict(
                f"Effective auto-topic creation policy mismatch for namespace '{namespace}': a new topic gets "
                f"{counted(here, 'partition')} here, and {there} on {self._name!r}. Make them alike with `namespaces "
                "set-auto-topic-creation`"
            )

    async def _compare_topic(self, topic: TopicName) -> None:
        try:
            there = (await self._get(f"/persistent/{topic.namespace}/{topic.encoded}/partitions"))["partitions"]
        except NotFound:
            return
        if (here := await self._catalog.partitions(topic)) != there:
            raise Conflict(
                f"{'Partition count' if here else 'Topic type'} mismatch for topic '{topic}': it has "
                f"{counted(here, 'partition')} here, and {there} on {self._name!r}. Make them alike first"
            )

    async def _get(self, path: str) -> Any:
        _, admin_url, credentials = await self._remotes.addresses(self._name)
        if not admin_url:
            raise PreconditionFailed(f"cannot compare with {self._name!r}. Give it a URL with `clusters update --url`")
        url = admin_url.partition(",")[0].rstrip("/") + ADMIN + path
        answer = await self._remotes.http.request("GET", url, b"", {}, _TIMEOUT_S, credentials=credentials)
        return msgspec.json.decode(answer)


def _partitions(kind: str | None, count: int) -> int:
    return count if (kind or "").lower() == "partitioned" else 0
