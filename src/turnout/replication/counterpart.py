"""The topic at the other end: whether entries may go to it, and creating or growing it (PIP-370)."""

from enum import Enum, auto
from typing import Final

from turnout.client.peers import HttpRefused
from turnout.model.errors import Conflict, PreconditionFailed, Unavailable
from turnout.protocol.names import TopicName
from turnout.replication.remotes import RemoteAddresses, RemoteClusters

_JSON: Final = {"Content-Type": "application/json"}
_TIMEOUT_S: Final = 30


class RemoteTopicAction(Enum):
    SEND = auto()
    CREATE = auto()
    GROW = auto()


def decide(
    topic: TopicName, remote: str, here: int, there: int | None, grown_to: int, may_create: bool
) -> RemoteTopicAction:
    """`here` and `there` count partitions: 0 for a topic without, None for no topic. Raises for a mismatch."""
    base, index = topic.base, topic.partition_index
    create = f"`topics create-partitioned-topic -p {here}`" if here else "`topics create`"
    if there is None:
        if may_create:
            return RemoteTopicAction.CREATE
        raise PreconditionFailed(
            f"{base} does not exist on {remote!r}, and createTopicToRemoteClusterForReplication is false. "
            f"Run {create} there"
        )
    if bool(here) != bool(there):
        raise PreconditionFailed(
            f"{base} is {_shape(here)} here, but {_shape(there)} on {remote!r}. Delete it there and run {create}"
        )
    if index < there:
        return RemoteTopicAction.SEND
    if index < grown_to and may_create:
        return RemoteTopicAction.GROW
    raise PreconditionFailed(
        f"{base} is {_shape(here)} here, but {_shape(there)} on {remote!r}, so partition {index} has nowhere to go. "
        f"Run `topics update-partitioned-topic -p {here}` there"
    )


async def prepare(remotes: RemoteClusters, topic: TopicName, remote: str, addresses: RemoteAddresses) -> None:
    """Returns once the remote has a topic that this one's entries belong in."""
    may_create, refusal = remotes.cluster.settings.create_remote_topics, None
    here, grown_to = await remotes.cluster.catalog.growth(topic.base)
    if not here and topic.partition_index >= 0:
        raise PreconditionFailed(f"{topic.base} has been deleted, so this partition is left over. Delete it")
    for is_last_look in (False, True):
        there = await remotes.links.partitions(addresses.service_url, addresses.credentials, topic.base)
        if (step := decide(topic, remote, here, there, grown_to, may_create)) is RemoteTopicAction.SEND:
            return
        if is_last_look:
            break
        try:
            await _ask(remotes, step, topic.base, remote, addresses, here)
        except HttpRefused as error:
            if error.http_status != Conflict.status and step is RemoteTopicAction.CREATE:
                raise Unavailable(f"{remote!r} refuses to create {topic.base}: {error}") from None
            refusal = error  # Another partition's replicator may have been quicker.
    raise Unavailable(f"{remote!r} has not made {topic.base} {_shape(here)}: {refusal or 'its two URLs disagree'}")


async def _ask(
    remotes: RemoteClusters,
    step: RemoteTopicAction,
    topic: TopicName,
    remote: str,
    addresses: RemoteAddresses,
    partitions: int,
) -> None:
    _, admin_url, credentials = addresses
    if not admin_url:
        flag = "--url-secure" if credentials.prefers_tls else "--url"
        raise PreconditionFailed(f"cannot create {topic} on {remote!r}. Give it a URL with `clusters update {flag}`")
    path = f"/admin/v2/persistent/{topic.namespace}/{topic.encoded}"
    if partitions:
        path += (
            "/partitions?"
            + ("createLocalTopicOnly" if step is RemoteTopicAction.CREATE else "updateLocalTopicOnly")
            + "=true"
        )
    method, body = "PUT" if step is RemoteTopicAction.CREATE else "POST", str(partitions or "").encode()
    scheme, _, hosts = admin_url.rstrip("/").partition("://")
    *others, last = (f"{scheme}://{host.strip()}{path}" for host in hosts.split(","))
    for url in others:
        try:
            await remotes.http.request(method, url, body, _JSON, _TIMEOUT_S, credentials=credentials)
            return
        except Unavailable:
            continue
    await remotes.http.request(method, last, body, _JSON, _TIMEOUT_S, credentials=credentials)


def _shape(partitions: int) -> str:
    return f"partitioned in {partitions}" if partitions else "not partitioned"
