"""Who is allowed what when one role speaks for another. The same cases are put to Turnout and to Apache Pulsar."""

import http.client
from contextlib import closing
from typing import NamedTuple
from urllib.parse import urlsplit

from tests.support.credentials import ROOT, found_tenant
from tests.support.jvm.proxy import PROXY_ROLE
from tests.support.secure_peer import code_of, knock
from turnout.auth.proxy_roles import WEBSOCKET_PRINCIPAL
from turnout.protocol.pb import wire_pb2 as wire

SETTINGS = {"proxyRoles": f"{PROXY_ROLE},narrow-proxy,tenant-proxy", "superUserRoles": f"{ROOT},{PROXY_ROLE}"}
TOPIC = "persistent://acme/shop/orders"
TURNED_AWAY = "no connection"
EVERYTHING = "lookup produce consume"


class Connection(NamedTuple):
    """A CONNECT with the token of `login`. The outcomes list the requests that then succeed."""

    login: str
    named: str | None
    outcome: str
    forwarded: str | None = None
    """The role whose token is passed on."""
    gives_version: bool = True
    on_pulsar: str | None = None
    """Only where it differs."""


CONNECTIONS = [
    Connection(PROXY_ROLE, ROOT, EVERYTHING),
    Connection(PROXY_ROLE, "boss", EVERYTHING),
    Connection(PROXY_ROLE, "writer", "lookup produce"),
    Connection(PROXY_ROLE, "reader", "lookup consume"),
    Connection(PROXY_ROLE, "reader", "lookup consume", gives_version=False),
    Connection(PROXY_ROLE, "reader", "lookup consume", forwarded=ROOT),
    Connection(PROXY_ROLE, "nobody", ""),
    Connection("narrow-proxy", ROOT, "lookup produce"),
    Connection("narrow-proxy", "reader", "lookup"),
    Connection("tenant-proxy", "nobody", ""),
    Connection(PROXY_ROLE, None, TURNED_AWAY),
    Connection(PROXY_ROLE, None, TURNED_AWAY, gives_version=False),
    Connection(PROXY_ROLE, " ", TURNED_AWAY),
    Connection(PROXY_ROLE, PROXY_ROLE, TURNED_AWAY),
    Connection(PROXY_ROLE, "narrow-proxy", TURNED_AWAY),
    Connection("writer", None, "lookup produce", gives_version=False),
    Connection("writer", None, TURNED_AWAY),
    Connection("writer", ROOT, TURNED_AWAY, gives_version=False),
    Connection("writer", ROOT, TURNED_AWAY, forwarded=ROOT),
    Connection("writer", "writer", TURNED_AWAY, gives_version=False),
    Connection(ROOT, "writer", TURNED_AWAY, gives_version=False),
    Connection("writer", WEBSOCKET_PRINCIPAL, "lookup produce", gives_version=False),
    Connection(PROXY_ROLE, WEBSOCKET_PRINCIPAL, EVERYTHING, gives_version=False),
    Connection(PROXY_ROLE, WEBSOCKET_PRINCIPAL, "", on_pulsar=EVERYTHING),
]
CHECKED_CONNECTIONS = [
    Connection(PROXY_ROLE, "writer", "lookup produce", forwarded="writer"),
    Connection(PROXY_ROLE, "nobody", "", forwarded="nobody"),
    Connection("narrow-proxy", ROOT, "lookup produce", forwarded=ROOT),
    Connection(PROXY_ROLE, ROOT, TURNED_AWAY),
    Connection(PROXY_ROLE, PROXY_ROLE, TURNED_AWAY, forwarded=PROXY_ROLE),
    Connection("writer", ROOT, TURNED_AWAY, forwarded=ROOT, gives_version=False),
    Connection(PROXY_ROLE, ROOT, TURNED_AWAY, forwarded="writer", on_pulsar="lookup produce"),
    Connection("writer", WEBSOCKET_PRINCIPAL, "lookup produce", gives_version=False),
    Connection(PROXY_ROLE, WEBSOCKET_PRINCIPAL, TURNED_AWAY, gives_version=False, on_pulsar=EVERYTHING),
]
"""For a broker with `authenticateOriginalAuthData`."""


class Call(NamedTuple):
    """Admin calls with the token of `login`, and one `X-Original-Principal` for each role in `named`."""

    login: str
    named: tuple[str, ...]
    outcome: str
    on_pulsar: str | None = None


_PATHS = {"cluster": "tenants", "tenant": "namespaces/acme", "topic": "persistent/acme/shop/orders/partitions"}
CALLS = [
    Call(ROOT, (ROOT,), "cluster tenant topic"),
    Call("boss", ("boss",), "tenant topic"),
    Call("writer", ("writer",), "topic"),
    Call("writer", ("writer", "writer"), "topic"),
    Call("nobody", ("nobody",), ""),
    Call("writer", (ROOT,), ""),
    Call("writer", (ROOT, "writer"), ""),
    Call(ROOT, ("writer",), ""),
    Call(PROXY_ROLE, (ROOT,), "cluster tenant topic"),
    Call(PROXY_ROLE, ("boss",), "tenant topic"),
    Call(PROXY_ROLE, ("writer",), "topic"),
    Call(PROXY_ROLE, ("nobody",), ""),
    Call(PROXY_ROLE, (), ""),
    Call(PROXY_ROLE, (PROXY_ROLE,), ""),
    Call(PROXY_ROLE, ("narrow-proxy",), ""),
    Call(PROXY_ROLE, (ROOT, "nobody"), "", on_pulsar="cluster tenant topic"),
    Call("narrow-proxy", (ROOT,), "topic"),
    Call("tenant-proxy", (ROOT,), "tenant topic"),
    Call("tenant-proxy", ("nobody",), ""),
]


def set_up(cluster):
    found_tenant(cluster, "acme", "boss", writer="produce", reader="consume", **{"narrow-proxy": "produce"})
    cluster.admin.post("/tenants/acme", cluster.admin.get("/tenants/acme") | {"adminRoles": ["boss", "tenant-proxy"]})
    cluster.admin.put("/persistent/acme/shop/orders")


def as_proxy(named, token=None):
    """The fields that Pulsar's proxy adds to a CONNECT."""
    forwarded = {"original_auth_method": "token", "original_auth_data": token.encode()} if token else {}
    return {"original_principal": named, "proxy_version": "4.0.8", **forwarded}


def outcome_of_connection(url, vault, case):
    fields = as_proxy(case.named, case.forwarded and vault.token(case.forwarded))
    if not case.gives_version:
        del fields["proxy_version"]
    with closing(knock(url, vault.login(case.login), **fields)) as peer:
        name, answer = peer.reply()
        if name != "connected":
            assert answer.code in (wire.AUTHENTICATION, wire.AUTHORIZATION), answer
            return TURNED_AWAY
        requests = {
            "lookup": peer.request("lookup", topic=TOPIC),
            "produce": peer.request("producer", topic=TOPIC, producer_id=0),
            "consume": peer.subscription_request(TOPIC, "Shared"),
        }
        codes = {name: code_of(peer, frame) for name, frame in requests.items()}
    assert set(codes.values()) <= {None, wire.AUTHORIZATION}, (case, codes)
    return " ".join(name for name, code in codes.items() if code is None)


def status_when_naming(url, credentials, path, *named):
    """An ordinary HTTP client would merge the repeated header."""
    host = urlsplit(url).netloc
    is_secure = url.startswith("https")
    connection = (
        http.client.HTTPSConnection(host, timeout=30, context=credentials.context())
        if is_secure
        else http.client.HTTPConnection(host, timeout=30)
    )
    with closing(connection):
        connection.putrequest("GET", f"/admin/v2/{path}")
        for name, value in (*credentials.headers().items(), *(("X-Original-Principal", role) for role in named)):
            connection.putheader(name, value)
        connection.endheaders()
        return connection.getresponse().status


def outcome_of_call(url, vault, case):
    login = vault.login(case.login)
    statuses = {name: status_when_naming(url, login, path, *case.named) for name, path in _PATHS.items()}
    assert set(statuses.values()) <= {200, 401, 403}, (case, statuses)
    return " ".join(name for name, status in statuses.items() if status == 200)
