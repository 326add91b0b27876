"""The routes that tell an HTTP client which broker owns a topic, and which bundle holds it."""

from turnout.admin.http.routing import AdminRequest, RawResponse, Routes
from turnout.auth.principals import Access
from turnout.broker import peer_lookup
from turnout.broker.broker import LOOKUPS, NotOwner
from turnout.errors import NotAllowed
from turnout.net.urls import split_hosts

routes = Routes("")
_TOPIC = "/lookup/v2/topic/persistent/{tenant}/{namespace}/{topic}"


@routes.add("GET", _TOPIC, Access.CLIENT)
async def lookup(call: AdminRequest) -> object:
    if urls := await peer_lookup.peer_urls(call.broker, call.topic, "serviceUrl"):
        if not (url := urls[1] if call.is_secure else urls[0] or urls[1]):
            raise NotAllowed(f"the peer cluster that serves {call.namespace} has no serviceUrlTls")
        location = split_hosts(url)[0] + call.route.path.format_map(call.segments)
        return RawResponse(b"", headers={"Location": location}, status=307)
    owner = await call.broker.lookup(call.topic)
    if owner.is_pulsar:
        raise NotOwner(call.topic, owner)
    listener = owner.listener(call.query.get("listenerName") or call.headers.get("X-Pulsar-ListenerName", ""))
    LOOKUPS.inc()
    return {
        "brokerUrl": listener.url or listener.url_tls,
        "nativeUrl": listener.url or listener.url_tls,
        "httpUrl": owner.web_url,
        "brokerUrlTls": listener.url_tls or "",
        "httpUrlTls": owner.web_url_tls or "",
        "brokerUrlSsl": listener.url_tls or "",
    }


@routes.add("GET", f"{_TOPIC}/bundle", Access.CLIENT)
async def bundle_range(call: AdminRequest) -> object:
    boundaries = await call.broker.ownership.boundaries(call.namespace)
    return RawResponse(boundaries.bundle_of(call.topic).span.encode())
