"""Faults that take a death or a lost reply at one exact write."""

from contextlib import contextmanager

import pytest

from tests.chaos.world import SETTINGS, needs_linux, with_failpoints
from tests.support.freezing import pause_outside_sqlite
from turnout.client.admin import AdminError
from turnout.testing import standalone, wait_until

pytestmark = [pytest.mark.slow, needs_linux]
ORDERS = "/persistent/public/default/orders"


@pytest.fixture(autouse=True)
def _failpoints():
    with with_failpoints():
        yield


@contextmanager
def ordering(cluster, pattern):
    (order := cluster.data_dir / "order").write_text(pattern)
    yield
    assert not order.exists(), f"no write matched {pattern}"


def test_a_subscription_is_gone_after_a_deletion_that_got_no_reply():
    with standalone(settings=SETTINGS) as cluster:
        cluster.admin.put(f"{ORDERS}/subscription/billing")
        with ordering(cluster, "hears no reply to .*: delete /managed-ledgers"), pytest.raises(AdminError):
            cluster.admin.delete(f"{ORDERS}/subscription/billing")
        assert cluster.admin.get(f"{ORDERS}/subscriptions") == []
        cluster.admin.put(f"{ORDERS}/subscription/billing")
        cluster.admin.delete(f"{ORDERS}/subscription/billing")


def test_a_broker_rejoins_although_its_registration_got_no_reply():
    with standalone(brokers=2, settings=SETTINGS | {"metadataStoreSessionTimeoutMillis": 2000}) as cluster:
        other, frozen = cluster.brokers
        pause_outside_sqlite(cluster, frozen)
        wait_until(lambda: cluster.admin.get("/brokers") == [other.id])
        with ordering(cluster, "hears no reply to Membership.join .*"):
            frozen.resume()
            wait_until(lambda: "cannot rejoin the cluster yet: the reply was lost" in frozen.log())
        cluster.admin.put(ORDERS)
        cluster.admin.post(f"/brokers/{other.id}/drain")
        assert cluster.admin.get(f"{ORDERS}/stats")["ownerBroker"] == frozen.id
