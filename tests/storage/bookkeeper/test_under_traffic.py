"""Brokers on three bookies with quorums of 2/2/2, and what breaks beneath them, judged by the history checker."""

import asyncio
import struct
from contextlib import contextmanager

import pytest

from tests.storage.bookkeeper.steps import metadata_of
from tests.support.frame_relay import Relay
from tests.support.switching import internals, on_storage
from turnout.testing import standalone, wait_until
from turnout.testing.traffic_run import traffic

pytestmark = [pytest.mark.jvm, pytest.mark.timeout(400)]
SUBSCRIPTIONS = {"billing": "Exclusive", "shipping": "Key_Shared"}
DEDUPLICATED = {"brokerDeduplicationEnabled": True}


@contextmanager
def checked(cluster, **options):
    """Everything that has a receipt must also be there for brokers that start afresh."""
    with traffic(cluster, "orders", subscriptions=SUBSCRIPTIONS, send_timeout_s=120, **options) as history:
        history.wait_for_progress()
        yield history
        history.wait_for_progress(timeout_s=120)
    cluster.restart()
    assert history.reread() == history.receipts
    assert history.anomalies() == []


def open_ledger(cluster, bookies):
    ledger_id = internals(cluster, "orders")["ledgers"][-1]["storedLedgerId"]
    return on_storage(bookies.uri, lambda storage: metadata_of(storage, ledger_id))


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_clients_do_not_notice_a_bookie_that_is_killed_or_paused(bookkeeper_settings, bookies, fault):
    with standalone(settings=bookkeeper_settings) as cluster, checked(cluster) as history:
        victim = open_ledger(cluster, bookies).segments[0].bookies[0]
        getattr(bookies.bookie(victim), fault)()
        history.wait_for_progress()
        before, after = open_ledger(cluster, bookies).segments
        assert victim in before.bookies
        assert victim not in after.bookies
        assert (history.client_errors, history.reconnects) == ([], 0)
        if fault == "pause":
            bookies.bookie(victim).resume()


def test_messages_flow_while_zookeeper_is_down_and_nothing_is_lost_when_it_returns(bookkeeper_settings, zookeeper):
    settings = bookkeeper_settings | {"metadataStoreSessionTimeoutMillis": 90_000}
    with standalone(settings=settings) as cluster, checked(cluster) as history:
        zookeeper.kill()
        history.wait_for_progress(100)
        zookeeper.start()
        history.wait_for_progress()
        assert (history.client_errors, history.reconnects) == ([], 0)
        assert "lost the connection to ZooKeeper" in cluster.brokers[0].log()


async def test_a_broker_whose_session_expires_drops_its_topics_and_takes_them_up_again(bookkeeper_settings, zookeeper):
    sessions = []

    def note_session(reply):
        if reply[16:20] == struct.pack(">i", 16) and reply[:4] == bytes(4) and len(reply) == 37:  # A greeting.
            sessions.append((int.from_bytes(reply[8:16], signed=True), reply[20:36]))
        return reply

    def story(settings):
        with standalone(settings=settings) as cluster, checked(cluster, crashes=True, deduplication=True) as history:
            before = internals(cluster, "orders")["ledgers"][-1]["ledgerId"]
            zookeeper.expire(*sessions[-1])
            wait_until(lambda: "lease on the metadata store has expired" in cluster.brokers[0].log())
            history.wait_for_progress(timeout_s=120)
            assert internals(cluster, "orders")["ledgers"][-1]["ledgerId"] > before

    async with Relay(zookeeper.port) as relay:
        relay.on_reply = note_session
        url = bookkeeper_settings["metadataStoreUrl"].replace(zookeeper.address, relay.address)
        await asyncio.to_thread(story, bookkeeper_settings | DEDUPLICATED | {"metadataStoreUrl": url})


def test_a_former_writer_that_wakes_with_sends_in_hand_gets_none_confirmed(bookkeeper_settings, bookies):
    settings = bookkeeper_settings | DEDUPLICATED | {"metadataStoreSessionTimeoutMillis": 4000}
    with standalone(brokers=2, settings=settings) as cluster, checked(cluster, crashes=True, deduplication=True) as run:
        url = cluster.admin.get("/lookup/v2/topic/persistent/public/default/orders")["brokerUrl"]
        sleeper, heir = sorted(cluster.brokers, key=lambda broker: broker.service_url != url)
        ledger_id = open_ledger(cluster, bookies).id
        sleeper.pause()
        wait_until(lambda: heir.admin.get("/brokers") == [heir.id], 60)
        cluster.client(heir.service_url).create_producer("orders").send(b"from the heir")
        fenced = on_storage(bookies.uri, lambda storage: storage.describe(ledger_id))
        assert fenced.sealed

        sleeper.resume()

        run.wait_for_progress(timeout_s=120)
        ids = [send.id for send in run.events.sends if send.id and send.outcome == "ok"]
        assert max(each.entry for each in ids if each.ledger == ledger_id) < fenced.entries
        assert on_storage(bookies.uri, lambda storage: storage.describe(ledger_id)) == fenced
