"""A migration restores no permission that was revoked, and takes no other region's login along."""

import itertools

import pulsar
import pytest

from tests.support.credentials import SampleCredentials, assert_quiet, found_tenant
from tests.support.messaging import publish, receive, subscribe, texts
from tests.support.refusals import refusal, status_of
from tests.support.regions import settle
from tests.takeover.test_shadow_topics import in_store
from turnout.moves.migration.permissions import Permission, merge
from turnout.net.urls import local_url
from turnout.testing import clusters, operations

pytestmark = pytest.mark.slow
_NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def pair(vault, tmp_path_factory):
    storage = {"bookkeeperMetadataServiceUri": local_url(tmp_path_factory.mktemp("storage"), "file")}
    with clusters(settings=vault.tokens | storage) as running:
        yield running
        assert_quiet(*running)


@pytest.fixture
def tenant(pair):
    """On blue, `boss` is its admin. `writer` may produce in `shop`, and `app` to its topic `orders`."""
    found_tenant(blue := pair["blue"], name := f"moving{next(_NUMBERS)}", "boss", writer="produce")
    blue.admin.put(f"/namespaces/{name}/depot")
    for topic in ("shop/orders", "shop/refunds", "depot/stock"):
        publish(blue.client(), f"{name}/{topic}", ["one"])
    blue.admin.post(f"/persistent/{name}/shop/orders/permissions/app", ["produce"])
    return name


def set_admins(cluster, tenant, *roles):
    cluster.admin.post(route := f"/tenants/{tenant}", cluster.admin.get(route) | {"adminRoles": roles})


def admins(cluster, tenant):
    return cluster.admin.get(f"/tenants/{tenant}")["adminRoles"]


def may_produce(vault, cluster, role, topic):
    try:
        cluster.client(credentials=vault.login(role)).create_producer(topic).close()
    except pulsar.AuthorizationError:
        return False
    return True


@pytest.mark.parametrize("is_recorded", [True, False], ids=["recorded", "after a release that kept no record"])
def test_later_migrations_restore_nothing_that_green_has_revoked(pair, vault, tenant, is_recorded):
    blue, green = pair
    operations.migrate(blue, green, orders := f"persistent://{tenant}/shop/orders")
    assert all(may_produce(vault, green, role, orders) for role in ("boss", "writer", "app"))
    if not is_recorded:
        in_store(green, lambda store: store.delete_tree(f"/turnout/exchanged-permissions/{tenant}"))
    set_admins(green, tenant, "successor")
    green.admin.delete(f"/namespaces/{tenant}/shop/permissions/writer")
    green.admin.delete(f"/persistent/{tenant}/shop/orders/permissions/app")
    set_admins(blue, tenant, "boss", "newcomer")
    blue.admin.post(f"/namespaces/{tenant}/shop/permissions/newcomer", ["consume"])

    for scope in (f"{tenant}/depot", f"{tenant}/shop"):
        operations.migrate(blue, green, scope)

    assert not any(may_produce(vault, green, role, orders) for role in ("boss", "writer", "app"))
    assert admins(green, tenant) == ["newcomer"] * is_recorded + ["successor"]
    assert list(green.admin.get(f"/namespaces/{tenant}/shop/permissions")) == ["newcomer"] * is_recorded


def test_a_topic_comes_back_without_what_either_side_has_revoked(pair, vault, tenant):
    blue, green = pair
    migration = operations.migrate(blue, green, orders := f"persistent://{tenant}/shop/orders")
    set_admins(blue, tenant)
    blue.admin.delete(f"/namespaces/{tenant}/shop/permissions/writer")
    green.admin.delete(f"/persistent/{tenant}/shop/orders/permissions/app")
    green.admin.post(f"/persistent/{tenant}/shop/orders/permissions/newcomer", ["produce"])
    operations.roll_back(blue, migration)
    roles = ("boss", "writer", "app", "newcomer")
    assert [role for role in roles if may_produce(vault, blue, role, orders)] == ["newcomer"]


def test_a_whole_tenant_comes_back_without_the_admin_that_green_has_revoked(pair, vault, tenant):
    blue, green = pair
    migration = operations.migrate(blue, green, tenant)
    set_admins(green, tenant, "successor")
    blue.admin.delete(f"/namespaces/{tenant}/shop/permissions/writer")
    operations.roll_back(blue, migration)
    assert status_of(vault.admin(blue, "boss").get, f"/namespaces/{tenant}") == 403
    assert admins(blue, tenant) == ["successor"]
    assert [role for role in ("writer", "app") if may_produce(vault, blue, role, f"{tenant}/shop/orders")] == ["app"]


def test_green_gets_only_the_regions_that_it_needs_and_must_have_its_own_login(pair, tenant, tmp_path):
    (blue, green), foreign, topic = pair, SampleCredentials(tmp_path / "foreign"), f"{tenant}/shop/orders"
    with clusters(names=["eu"], settings=foreign.tokens) as (eu,):
        urls = {"serviceUrl": eu.admin_url, "brokerServiceUrl": eu.service_url}

        def record(role):
            return urls | {"authenticationPlugin": "token", "authenticationParameters": foreign.token(role)}

        found_tenant(eu, tenant, "green-brokers")
        for name, data in (("eu", record("root")), ("unused", record("root")), ("open", urls | {"secret": "s"})):
            blue.admin.put(f"/clusters/{name}", data)
        allowed = {"adminRoles": ["boss"], "allowedClusters": ["blue", "eu", "open", "unused"]}
        blue.admin.post(f"/tenants/{tenant}", allowed)
        blue.admin.post(f"/namespaces/{tenant}/shop/replication", ["blue", "eu"])
        operations.migrate(blue, green, f"{tenant}/depot")
        assert green.admin.get("/clusters") == green.admin.get(f"/tenants/{tenant}")["allowedClusters"] == ["green"]

        assert "replication to 'eu' would stop" in refusal(operations.start, blue, green, tenant).reason
        green.admin.put("/clusters/eu", urls)
        assert "cannot connect without one" in refusal(operations.start, blue, green, tenant).reason
        green.admin.post("/clusters/eu", own := record("green-brokers"))
        consumer = subscribe(eu.client(), topic)
        operations.migrate(blue, green, tenant)

        assert green.admin.get("/clusters") == ["eu", "green", "open"]
        assert (green.admin.get("/clusters/eu"), green.admin.get("/clusters/open")) == (own, urls)
        publish(green.client(), topic, ["two"])
        settle(green, topic)
        assert texts(receive(consumer, 1)) == ["two"]


def test_leaving_out_a_revoked_role_does_not_open_a_subscription_to_all():
    revoked, other = (Permission("subscription_auth_roles", role, "billing") for role in ("revoked", "other"))
    assert merge({other}, {revoked}, {revoked}, lambda _: True) == {other}
