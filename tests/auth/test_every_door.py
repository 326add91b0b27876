"""Walks the tables of routes and of commands themselves, so that a new one is tried without being named here."""

import re
from contextlib import closing, suppress
from http.client import HTTPSConnection

import pytest
from google.protobuf.descriptor import FieldDescriptor

from tests.support.credentials import ROOT
from tests.support.peer import Peer, entry
from tests.support.secure_peer import code_of, knock, log_in, turned_away
from turnout.admin.routes import ROUTES
from turnout.auth.principals import Access
from turnout.protocol.frames import encode
from turnout.protocol.pb import wire_pb2 as wire

OPEN_TO_ALL = {
    *("GET /admin/v2/brokers/version", "GET /admin/v2/brokers/ready", "GET /status.html"),
    *("GET /console", "GET /console/console.css", "GET /console/console.js"),  # Fixed files, which hold no data.
    *("GET /", "GET /console/{file}", "GET /console/pages/{file}"),
}
OPEN_TO_ANY_ROLE = {"GET /admin/v2/clusters", "GET /admin/v2/overview/caller"}
OPEN_TO_TENANT_ADMINS = {
    "GET /admin/v2/health",
    *(f"GET /admin/v2/overview/{page}" for page in ("topics", "subscriptions", "moves", "moves/{id}")),
}
"""Each answers only with what is in the caller's own tenants."""
OPEN_TO_PRODUCERS = re.compile(
    r"GET .*/(topics|partitions|stats|internalStats|partitioned-stats|partitioned-internalStats|lastMessageId"
    r"|schema|schema/\{version\}|schemas|metadata|internal-info|\{topic\}/properties)"
    r"|GET /lookup/.*|POST .*/(compatibility|version)"
)
"""Nothing here shows a message or changes anything."""

COMMANDS = {field.name: field for field in wire.Command.DESCRIPTOR.fields if field.message_type}


def answers(cluster, credentials, namespace, routes=ROUTES):
    """The status of each route, with the namespace's own names in its path."""

    def status(route):
        path = re.sub(r"{(\w+)}", lambda found: names.get(found[1], "1"), route.path)
        connection.request(route.method, path, headers=credentials.headers())
        with connection.getresponse() as answer:
            answer.read()
            return answer.status

    tenant, local = namespace.split("/")
    names = {"tenant": tenant, "namespace": local, "topic": "orders", "subscription": "sub", "cluster": "standalone"}
    names["bundle"] = "0x00000000_0x00000001"
    with closing(HTTPSConnection(cluster.brokers[0].id, timeout=60, context=credentials.context())) as connection:
        return {f"{route.method} {route.path}": status(route) for route in routes}


def passed(statuses):
    return {route for route, status in statuses.items() if status not in (401, 403)}


@pytest.fixture
def stocked(cluster, namespace, topic):
    """Afterwards, the message, its subscription and the namespace's policies must be as they were."""

    def state():
        stats = cluster.admin.get(f"/persistent/{topic}/stats")
        backlogs = {name: each["msgBacklog"] for name, each in stats["subscriptions"].items()}
        return backlogs, cluster.admin.get(f"/namespaces/{namespace}"), cluster.admin.get(f"/persistent/{namespace}")

    cluster.admin.put(f"/persistent/{topic}/subscription/sub")
    with log_in(cluster.brokers[0].service_url, cluster.credentials) as peer:
        owner = peer.ask("lookup", "lookup_response", topic=topic).url_tls
    with log_in(owner, cluster.credentials) as peer:
        peer.produce(topic)
        peer.send("secret")
    before = state()
    assert before[0] == {"sub": 1}
    yield owner
    assert state() == before


@pytest.mark.parametrize("who", ["anonymous", "expired"])
def test_without_a_valid_token_every_route_answers_401(cluster, vault, namespace, stocked, who):
    statuses = answers(cluster, vault.login(ROOT, -5) if who == "expired" else vault.login(), namespace)
    assert {route for route, status in statuses.items() if status != 401} == OPEN_TO_ALL
    assert len(statuses) == len(ROUTES) > 100


def test_another_tenants_admin_is_refused_on_every_route(cluster, vault, namespace, stocked):
    allowed = passed(answers(cluster, vault.login("stranger"), namespace))
    assert allowed == OPEN_TO_ALL | OPEN_TO_ANY_ROLE | OPEN_TO_TENANT_ADMINS


def test_a_producer_can_neither_read_messages_nor_change_anything(cluster, vault, namespace, stocked):
    allowed = passed(answers(cluster, vault.login("writer"), namespace)) - OPEN_TO_ALL - OPEN_TO_ANY_ROLE
    assert [route for route in allowed if not OPEN_TO_PRODUCERS.fullmatch(route)] == []
    assert any(route.endswith("/stats") for route in allowed)


def test_a_consumer_changes_nothing_but_subscriptions(cluster, vault, namespace, topic):
    cluster.admin.put(f"/persistent/{topic}")
    allowed = passed(answers(cluster, vault.login("reader"), namespace))
    changing = {route for route in allowed if not route.startswith("GET") and not OPEN_TO_PRODUCERS.fullmatch(route)}
    assert changing
    assert [route for route in changing if "{subscription}" not in route and "/backlogSize" not in route] == []


def test_a_tenants_admin_gets_nowhere_outside_it(cluster, vault, namespace):
    allowed = passed(answers(cluster, vault.login("boss"), namespace)) - OPEN_TO_ALL - OPEN_TO_ANY_ROLE
    assert [route for route in allowed - OPEN_TO_TENANT_ADMINS if "{tenant}" not in route or "/tenants/" in route] == []
    assert len(allowed) > 50


def test_not_even_a_superuser_may_call_what_brokers_call(cluster):
    internal = [route for route in ROUTES if route.access is Access.BROKER]
    assert set(answers(cluster, cluster.credentials, "public/default", internal).values()) == {401}


def filled(message, topic):
    """With the names of the real topic, and whatever else the command cannot lack."""
    names = {"topic": topic, "namespace": topic.rpartition("/")[0], "subscription": "sub"}
    for field in message.DESCRIPTOR.fields:
        if field.name in names:
            setattr(message, field.name, names[field.name])
        elif field.name == "request_id":
            message.request_id = 7
        elif field.is_required and field.message_type:
            filled(getattr(message, field.name), topic)
        elif field.is_required:
            empty = {FieldDescriptor.TYPE_STRING: "x", FieldDescriptor.TYPE_BYTES: b"x"}
            setattr(message, field.name, empty.get(field.type, field.default_value))
    return message


def frame_of(name, topic):
    body = filled(getattr(wire, COMMANDS[name].message_type.name)(), topic)
    return encode(entry("forged") if name == "send" else b"", **{name: body})


def replies_until_hung_up(peer):
    return [name for name, _ in iter(peer.reply, (None, None))]


def test_without_a_valid_token_no_command_is_served(cluster, vault, topic, stocked):
    assert "needs a token" in turned_away(stocked, vault.login())
    expired = vault.login(ROOT, -5)
    assert "expired" in turned_away(stocked, expired)
    for name in COMMANDS:
        for credentials in (vault.login(), expired):
            with closing(knock(stocked, credentials)) as peer, suppress(OSError):
                peer.write(frame_of(name, topic))
                assert set(replies_until_hung_up(peer)) <= {"error"}, name
        with closing(Peer(stocked, greet=False)) as peer:
            peer.socket = expired.context().wrap_socket(peer.socket, server_hostname="localhost")
            peer.write(frame_of(name, topic))
            assert set(replies_until_hung_up(peer)) <= {"error"}, name


def test_another_tenants_admin_is_refused_every_command_that_names_something(cluster, vault, topic, stocked):
    """At the owner, and at a broker that would pass the command on to the owner."""
    for broker in cluster.brokers:
        refused = set()
        for name, field in COMMANDS.items():
            with log_in(broker.service_url, vault.login("stranger")) as peer:
                peer.write(frame_of(name, topic))
                if {"topic", "namespace"} & set(field.message_type.fields_by_name):
                    answer, body = peer.reply()
                    assert answer is None or body.code == wire.AUTHORIZATION, name
                    refused |= {name} if answer else set()
                else:  # It can act only on what the connection has opened. The fixture looks for any effect.
                    with suppress(OSError):
                        peer.write(encode(ping=wire.Empty()))
                        assert peer.frame()[0] != "delivery"
        assert refused >= {"producer", "subscribe", "lookup", "partitions", "list_topics", "get_schema", "add_schema"}


def test_the_same_commands_pass_for_the_tenants_own_admin(cluster, vault, topic):
    """So the refusals above are about the role, not about the frames."""
    for name in ("producer", "subscribe", "lookup", "partitions", "list_topics"):
        with log_in(cluster.brokers[0].service_url, vault.login("boss")) as peer:
            assert code_of(peer, frame_of(name, topic)) is None
