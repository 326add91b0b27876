"""Which admin calls a broker sends on to Apache Pulsar, while its cluster is joined with one.

Pulsar in turn sends Turnout the calls for the bundles that Turnout holds. So a call about such a bundle must never be
sent back, even if Turnout has no route for it.
"""

from contextlib import suppress
from typing import Final
from urllib.parse import quote, urlencode

from turnout.admin.http.routing import ADMIN, NAMESPACE, AdminRequest, HttpRequest
from turnout.broker.rpc import ROUTE
from turnout.client.admin import ENCODED_ONCE
from turnout.cluster.joining import JoinedPulsar
from turnout.cluster.membership import BrokerInfo
from turnout.cluster.ownership.bundles import Bundle
from turnout.errors import NotFound, PreconditionFailed
from turnout.protocol.names import InvalidName

_OWN_PATHS: Final = (
    *(ROUTE, "/console", "/metrics", "/status.html"),
    *(f"{ADMIN}/{group}" for group in ("takeover", "brokers", "bookie-clusters", "migrations", "backups")),
    *(f"{ADMIN}/{group}" for group in ("health", "overview")),
)
"""What these ask about is Turnout itself."""
_OFFLOAD_POLICIES: Final = (f"{NAMESPACE}/offload", f"{NAMESPACE}/removeOffloadPolicies")
"""Only Pulsar offloads while the cluster is joined. A namespace that asks for it goes back to Pulsar."""
_DOMAINS: Final = ("persistent", "non-persistent")


def named_by(path: str) -> dict[str, str]:
    """For a path that no route has: the topic that it is about, if it has the form of a topic's route."""
    match path.removeprefix(f"{ADMIN}/").split("/"):
        case [domain, tenant, namespace, topic, _, *_] if domain in _DOMAINS:
            return {"tenant": tenant, "namespace": namespace, "topic": topic}
        case ["", "topics", domain, tenant, namespace, topic, *_] if domain in _DOMAINS:  # Pulsar's REST producer.
            return {"tenant": tenant, "namespace": namespace, "topic": topic}
        case _:
            return {}


def came_from_pulsar(request: HttpRequest) -> bool:
    """Pulsar adds this parameter when it redirects a call to a bundle's owner."""
    return "authoritative" in request.url.query


async def pulsar_broker_for(call: AdminRequest, pulsar: JoinedPulsar) -> BrokerInfo | None:
    """None for a call that this broker answers. While no Pulsar broker is live, that is every call."""
    if call.route.path.startswith(_OWN_PATHS) or call.route.path == "/":
        return None
    if call.route.path.startswith(_OFFLOAD_POLICIES):
        return await pulsar.any_broker()
    with suppress(InvalidName, NotFound, PreconditionFailed):  # Pulsar may know the name, or will say what is wrong.
        bundles = await _bundles_of(call)
        is_deletion = (call.route.method, call.route.path) == ("DELETE", NAMESPACE)  # Pulsar has records of its own.
        claimed = [await pulsar.is_claimed(bundle) for bundle in bundles]
        if bundles and not is_deletion and (any(claimed) if "topic" in call.segments else all(claimed)):
            return None
    return await pulsar.any_broker()


def path_for_pulsar(call: AdminRequest) -> str:
    """With the query. Pulsar decodes the name of a topic's subscription twice."""
    segments = dict(call.segments)
    if {"topic", "subscription"} <= segments.keys():
        segments["subscription"] = quote(segments["subscription"], safe="")
    query = urlencode([item for item in call.query.items() if item[0] != ENCODED_ONCE])
    return call.route.path.format_map(segments) + (f"?{query}" if query else "")


async def _bundles_of(call: AdminRequest) -> list[Bundle]:
    """Pulsar sends a call about a partitioned topic to the owner of its name, or of its first partition."""
    if "namespace" not in call.segments:
        return []
    boundaries = await call.broker.ownership.boundaries(call.namespace)
    if "topic" in call.segments:
        is_partitioned = await call.cluster.catalog.partitions(call.topic)
        return list(map(boundaries.bundle_of, [call.topic, *([call.topic.partition(0)] if is_partitioned else ())]))
    bundles = boundaries.bundles(call.namespace)
    return [each for each in bundles if each.span == call["bundle"].lower()] if "bundle" in call.segments else bundles
