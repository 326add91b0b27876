"""Lists of a namespace's topics, made a slice at a time, since there may be very many."""

from collections.abc import Awaitable, Callable

from turnout.admin.http.routing import AdminRequest
from turnout.cluster.ownership.bundles import Bundle
from turnout.protocol.names import TopicName
from turnout.runtime.tasks import time_sliced


async def find(
    call: AdminRequest, lister: Callable[..., Awaitable[list[TopicName]]], *, persistent: bool
) -> list[TopicName]:
    """With `includeSystemTopic`, the topics that Apache Pulsar kept for itself follow the others."""
    kinds = (False, True) if call.flag("includeSystemTopic") else (False,)
    return [name for system in kinds for name in await lister(call.namespace, persistent=persistent, system=system)]


async def within(bundle: Bundle, names: list[TopicName]) -> list[TopicName]:
    return [name async for name in time_sliced(names) if name in bundle]


async def of_named_bundle(call: AdminRequest, *, persistent: bool = True) -> list[TopicName]:
    """Refuses a bundle that the namespace does not have."""
    await call.broker.ownership.check_exists(bundle := Bundle.of(call.namespace, call["bundle"]))
    return await within(bundle, await call.cluster.catalog.topics(call.namespace, persistent=persistent))


async def as_text(names: list[TopicName]) -> list[str]:
    return [str(name) async for name in time_sliced(names)]
