"""Faults that take a death or a lost reply at one exact write."""

from contextlib import contextmanager

import pytest

from tests.chaos.world import SETTINGS, needs_linux, planted
from turnout.client.admin import AdminError
from turnout.testing import standalone

pytestmark = [pytest.mark.slow, needs_linux]
ORDERS = "/persistent/public/default/orders"


@pytest.fixture(autouse=True)
def _planted():
    with planted():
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
