"""Is anything wrong? Each fault is provoked in a real cluster, and must show without anyone reloading the page."""

import re

import pytest
from playwright.sync_api import expect

from tests.console import scenes
from tests.support import failpoints
from tests.support.freezing import pause_outside_sqlite
from tests.support.messaging import numbers, publish, subscribe
from turnout.testing import clusters, standalone
from turnout.testing.operations import transfer

pytestmark = [pytest.mark.compat, pytest.mark.timeout(400)]

LONG_LEASE = {"metadataStoreSessionTimeoutMillis": 120_000}


@pytest.mark.parametrize("stores", ["embedded", "bookkeeper"])
def test_a_frozen_broker_is_named_and_freezes_no_page(console_of, request, stores):
    settings = request.getfixturevalue("bookkeeper_settings") if stores == "bookkeeper" else {}
    with standalone(brokers=2, settings=settings | LONG_LEASE) as cluster:
        asked, frozen = cluster.brokers
        for topic, owner in (("orders", asked), ("public/far/payments", frozen)):
            if owner is frozen:
                cluster.admin.put("/namespaces/public/far")
            transfer(cluster, topic, to=owner)
            scenes.leave_backlog(cluster, topic, 20)
        console, on_frozen = console_of(asked), console_of(frozen, "topics")
        pause_outside_sqlite(cluster, frozen)

        console.shows(console.finding(f"broker {frozen.id}").first, "Critical")
        console.tab("Topics")
        console.shows(console.main, f"Broker {frozen.id} gave no figures")
        console.shows(console.row("payments"), "state unknown", "≥")
        publish(cluster.client(asked.service_url), "orders", numbers(5))
        expect(console.row("orders").locator(".backlog")).to_have_text("25")
        console.shows(on_frozen.page.locator("#freshness"), "Out of date", "has not answered in 10 seconds")

        frozen.resume()
        expect(on_frozen.page.locator("#freshness")).to_be_empty()
        expect(console.main.locator(".notice")).to_have_count(0)


def test_failing_writes_and_lost_storage_show_until_they_are_mended(console_of, tmp_path, monkeypatch):
    failpoints.enable(monkeypatch, switch_faults=tmp_path)
    with standalone() as cluster:
        scenes.leave_backlog(cluster, "orders", 20)
        scenes.switch_to(cluster, "ssd")
        producer, console = cluster.client().create_producer("orders", send_timeout_millis=0), console_of(cluster)

        (fault := tmp_path / "fail-ssd").touch()
        producer.send_async(b"waits", lambda *_: None)
        console.shows(console.finding("storage ssd").first, "Critical", "cannot be written")
        console.finding("topic persistent://public/default/orders").get_by_role("link").click()
        console.shows(console.card("Subscriptions"), "billing")
        console.shows(console.finding("orders"), "cannot be stored")
        console.shows(console.open("topics").row("orders"), "Writes are failing")
        fault.unlink()
        console.tab("Overview")
        console.shows(console.main, "Nothing needs attention")

        (old := cluster.data_dir / "ledgers").rename(away := cluster.data_dir / "away")
        console.shows(console.finding("storage default"), "Critical", "only copy")
        console.finding("storage default").get_by_role("link").click()
        console.shows(console.card("default"), "Not reachable", "Still needed")
        away.rename(old)
        expect(console.card("default")).not_to_contain_text("Not reachable")


def test_an_unreadable_ledger_shows_at_its_topic_and_subscription(console_of):
    with standalone() as cluster:
        scenes.leave_backlog(cluster, "orders", 200)
        scenes.damage_first_ledger(cluster, "orders")
        subscribe(cluster.client(), "orders", name="billing")
        console = console_of(cluster)
        console.shows(console.finding("public/default/orders").first, "Critical", "cannot be read")
        console.tab("Subscriptions")
        console.shows(console.row("billing"), "Reads are failing", "damaged")


def test_after_a_crash_an_open_ledger_is_not_shown_as_empty(console_of):
    with standalone() as cluster:
        scenes.leave_backlog(cluster, "orders", 20)
        cluster.brokers[0].kill()
        cluster.brokers[0].start()
        console = console_of(cluster, "topics")
        expect(console.cells("Size")).to_have_text("≥ 0 B")
        console.row("orders").get_by_role("link").click()
        console.shows(console.main, "leave out its newest ledger")
        console.card("Messages").get_by_role("link", name="Latest").click()
        expect(console.card("Subscriptions").locator(".backlog")).to_have_text("≥ 20")


def test_dead_bookies_show_as_failing_writes_and_unreadable_messages(console_of, bookkeeper_settings, bookies):
    with standalone(settings=bookkeeper_settings) as cluster:
        scenes.leave_backlog(cluster, "history", 500, batch=50)
        cluster.admin.put("/persistent/public/default/history/unload")
        console = console_of(cluster)
        console.shows(console.row("history"), "500", "not loaded")
        cluster.admin.get("/persistent/public/default/history/stats")
        producer = cluster.client().create_producer("orders", send_timeout_millis=0)

        bookies.kill()
        try:
            producer.send_async(b"waits", lambda *_: None)
            subscribe(cluster.client(), "history", name="billing")
            console.shows(console.finding("storage default").first, "Critical", "bookies")
            console.shows(console.finding("topic persistent://public/default/orders"), "cannot be stored")
            console.shows(console.finding("topic persistent://public/default/history").first, "cannot be read")
        finally:
            bookies.start()
        console.shows(console.main, "Nothing needs attention")


def test_a_cut_link_shows_with_its_backlog(console_of):
    with clusters(linked=True) as both:
        both.replicate("public/global")
        scenes.leave_backlog(both["blue"], "public/global/prices", 3)
        console = console_of(both["blue"], "clusters")
        console.shows(console.card("green"), "1 connected", "Still needed")
        both.link("blue", "green").cut()
        publish(both["blue"].client(), "public/global/prices", numbers(7))
        console.shows(console.card("green"), "1 of 1 down")
        expect(console.card("green").locator('[data-key="Backlog"] dd')).to_have_text(re.compile(r"^([7-9]|10)\D"))
