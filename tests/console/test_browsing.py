"""Finding who is behind, and all that a page owes its user: Back, reload, selected text, the keyboard and a phone."""

import re

import pytest
from playwright.sync_api import expect

from tests.cli.test_backups import finished
from tests.console.browser import PHONE
from tests.console.scenes import HOSTILE, leave_backlog
from tests.support.messaging import numbers, path, publish, subscribe
from turnout.testing import standalone, wait_until
from turnout.testing.operations import transfer

pytestmark = pytest.mark.compat

LONG_NAME = "newsletter-subscription-confirmations"
SELECTED = "getSelection().toString()"


@pytest.fixture(scope="module")
def cluster():
    with standalone(brokers=2) as running:
        running.admin.put("/namespaces/public/shop")
        leave_backlog(running, "public/shop/orders", 3000, batch=100)
        running.admin.put("/persistent/public/shop/orders/subscription/audit", {"ledgerId": -1, "entryId": -1})
        running.admin.put("/persistent/public/shop/orders/unload")
        leave_backlog(running, f"public/shop/{LONG_NAME}", 50, "mailer")
        for number in range(60):
            running.admin.put(f"/persistent/public/shop/idle-{number:02}")
        yield running


def test_the_root_opens_on_what_needs_attention_and_who_is_behind(cluster, console_of):
    console = console_of(cluster, "brokers")
    console.page.goto(cluster.admin_url)
    expect(console.main.get_by_role("heading", level=1)).to_contain_text("Nothing needs attention")
    console.shows(console.card("Furthest behind").locator("tbody tr").first, "orders", "3,000", "not loaded", "none")
    expect(console.page).to_have_title("Overview - standalone - Turnout")
    console.tab("Brokers")
    expect(console.cells("State")).to_have_text(["✓Serving"] * 2)
    console.shows(console.main, "leader", "of public/shop")


def test_a_backlog_is_in_messages_and_of_one_subscription_and_everything_sorts(cluster, console_of):
    console = console_of(cluster, "topics?namespace=public/shop")
    expect(console.cells("Backlog").first).to_have_text(re.compile(r"^3,000(audit|billing)$"))
    expect(console.cells("Backlog").first.locator(".backlog")).to_have_attribute("title", re.compile("in 30 entries"))
    console.main.get_by_role("link", name="Topic", exact=True).click()
    console.shows(console.cells("Topic").first, "idle-00")
    console.main.get_by_role("link", name="Topic", exact=True).click()
    console.shows(console.cells("Topic").first, "orders")
    expect(console.main.locator("th[aria-sort=descending]")).to_contain_text("Topic")

    console.tab("Subscriptions")
    expect(console.main.get_by_role("heading", level=1)).to_have_text("Subscriptions")
    console.main.get_by_label("Search").fill("shop MAIL")
    expect(console.cells("Backlog")).to_have_text(["50"])


def test_back_and_reload_return_to_the_same_rows_and_place(cluster, console_of):
    console = console_of(cluster, "topics")
    page, search = console.page, console.main.get_by_label("Search")
    search.press_sequentially("idle")
    console.main.get_by_label("Namespace").select_option("public/shop")
    console.shows(console.main, "1 to 50 of 60")
    console.main.get_by_role("link", name="Next").click()
    console.shows(console.main, "51 to 60 of 60")
    page.reload()
    console.shows(console.main, "51 to 60 of 60")
    expect(search).to_have_value("idle")

    page.go_back()
    (link := console.main.get_by_role("link", name="idle-45")).scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    assert scrolled > 0
    link.click()
    expect(console.main.get_by_role("heading", level=1)).to_have_text("idle-45")
    page.go_back()
    console.shows(console.main, "1 to 50 of 60")
    wait_until(lambda: page.evaluate("scrollY") == scrolled)
    page.go_back()
    expect(console.main.get_by_label("Namespace")).to_have_value("")

    page.goto(f"{console.url}#public/shop")  # A bookmark of the first console.
    console.shows(console.main, "1 to 50 of 62")


def test_a_refresh_keeps_selected_text_focus_and_scroll_even_as_rows_change_places(cluster, console_of):
    for topic, count in (("race-a", 2), ("race-b", 1)):
        leave_backlog(cluster, topic, count)
    console = console_of(cluster, "topics?search=race-", viewport={"width": 1280, "height": 250})
    page, client = console.page, cluster.client()
    console.row("race-b").locator("a .name").select_text()
    page.evaluate("scrollTo(0, 60)")
    publish(client, "race-b", numbers(5))
    console.shows(console.cells("Topic").first, "race-b")
    assert (page.evaluate(SELECTED), page.evaluate("scrollY")) == ("race-b", 60)

    page.evaluate("getSelection().empty()")
    (link := console.row("race-a").get_by_role("link")).focus()
    publish(client, "race-a", numbers(50))
    console.shows(console.cells("Topic").first, "race-a")
    expect(link).to_be_focused()


def test_a_topics_page_has_its_clients_schema_messages_ledgers_and_plots(cluster, console_of):
    client, topic = cluster.client(), "watched"
    cluster.admin.post(f"/schemas/public/default/{topic}/schema", {"type": "STRING"})
    subscribe(client, topic, "Shared", "billing", consumer_name="worker-7")
    transfer(cluster, topic, to=cluster.brokers[1])
    publish(client, topic, numbers(30), batch=10, producer_name="first")
    client.create_producer(topic, producer_name="checkout").send(b"the last one", partition_key="k1")

    console = console_of(cluster.brokers[0], f"topics{path(topic)}")
    console.shows(console.card("Subscriptions"), "billing", "Shared", "31")
    console.shows(console.card("Consumers"), "worker-7", "127.0.0.1:")
    console.shows(console.card("Producers"), "checkout")
    console.shows(console.card("Schema"), "Version 0", "STRING")
    console.shows(console.card("Ledgers"), "default", "still open")
    messages = console.card("Messages")
    messages.get_by_role("link", name="Latest").click()
    console.shows(messages.get_by_role("listitem").first, "the last one", "key: k1")
    messages.get_by_role("link", name="Next for billing").click()
    expect(messages.locator("pre")).to_have_text(numbers(10))

    # The plots are the broker's memory and not the page's, and they outlast a transfer.
    expect(console.main.get_by_role("img", name=re.compile("Backlog: .* peaked at 31"))).to_be_visible()
    transfer(cluster, topic, to=cluster.brokers[0])
    console.page.reload()
    expect(console.main.get_by_role("img", name=re.compile(r"In peaked at (?!0,)"))).to_be_visible()


def test_a_partitioned_topic_leads_to_each_partition(cluster, console_of):
    cluster.admin.put(f"{path('split')}/partitions", 3)
    cluster.admin.put(f"{path('split')}/subscription/billing")
    publish(cluster.client(), "split-partition-2", numbers(7))
    console = console_of(cluster, "topics?search=split")
    console.shows(console.row("split"), "3 partitions")
    console.row("split").get_by_role("link").click()
    console.card("Partitions").get_by_role("link", name=re.compile(r"Partition \d")).first.click()
    expect(console.main.get_by_role("heading", level=1)).to_have_text("split-partition-2")
    expect(console.card("Subscriptions").locator(".backlog")).to_have_text("7")


@pytest.mark.parametrize("name", HOSTILE, ids=["markup", "signs", "long"])
def test_a_hostile_name_stays_text_and_still_leads_to_its_page(cluster, console_of, name):
    client, topic = cluster.client(), f"persistent://public/default/{name}"
    subscribe(client, topic, name=name, consumer_name=name)
    client.create_producer(topic, producer_name=name).send(name.encode(), properties={name: name})
    console = console_of(cluster, "subscriptions", viewport=PHONE)
    console.row(name).get_by_role("link").click()
    expect(console.main.get_by_role("heading", level=1)).to_have_text(name)
    console.card("Messages").get_by_role("link", name="Next for").click()
    expect(console.card("Messages").locator("pre")).to_have_text(name)
    for card in ("Subscriptions", "Consumers", "Producers"):
        console.shows(console.card(card), name)
    expect(console.page.locator("img")).to_have_count(0)
    assert console.has_no_sideways_scrolling()


def test_a_name_cannot_reverse_the_text_after_it(cluster, console_of):
    subscribe(cluster.client(), "flip\u202esredro", name="flipper")
    console = console_of(cluster, "subscriptions")
    console.row("flipper").get_by_role("link").click()
    expect(console.main.get_by_role("heading", level=1)).to_have_text(r"flip\u202esredro")
    console.shows(console.card("Subscriptions"), "flipper")


def test_on_a_phone_names_keep_their_words_and_no_page_scrolls_sideways(cluster, console_of):
    cluster.admin.post("/backups/finished", finished("20270101T000000Z-0a0a0a", "acme", 3))
    console = console_of(cluster, "topics", viewport=PHONE, is_mobile=True, has_touch=True)
    assert console.row(LONG_NAME).locator("a .name").evaluate("(it) => it.getClientRects().length") <= 2
    console.main.get_by_role("link", name="Size", exact=True).tap()
    expect(console.main.locator("th[aria-sort]")).to_contain_text("Size")
    topic = f"topics/persistent/public/shop/{LONG_NAME}?peek=latest"
    for address in ("", "topics", "subscriptions", topic, "brokers", "moves", "clusters", "storage"):
        assert console.open(address).has_no_sideways_scrolling(), address
    console.shows(console.card("Backups"), "acme", "3 h ago")


def test_the_keyboard_alone_gets_from_the_top_to_a_topic(cluster, console_of):
    console = console_of(cluster, "subscriptions")
    keys = console.page.keyboard
    keys.press("Tab")
    keys.press("Enter")  # On "Skip to the content".
    keys.press("Tab")
    keys.type("mailer")
    expect(console.cells("Subscription")).to_have_count(1)
    link = console.row("mailer").get_by_role("link")
    wait_until(lambda: keys.press("Tab") or link.evaluate("(it) => it === document.activeElement"))
    keys.press("Enter")
    expect(console.main.get_by_role("heading", level=1)).to_have_text(LONG_NAME)
    expect(console.main).to_be_focused()


def test_a_502_gives_a_plain_message_and_marks_the_figures_until_it_passes(cluster, console_of):
    console = console_of(cluster, "topics?search=orders")
    page, warning = console.page, console.page.locator("#freshness")
    bad_gateway = {"status": 502, "content_type": "text/html", "body": "<html><h1>502 Bad Gateway</h1></html>"}
    page.route("**/admin/v2/**", lambda route: route.fulfill(**bad_gateway))
    console.shows(warning, "Out of date", "HTTP status 502", "load balancer")
    console.shows(console.row("orders"), "3,000")
    console.tab("Brokers")
    console.shows(console.main, "HTTP status 502", "keeps trying")
    expect(page.locator("body")).not_to_contain_text(re.compile("JSON|Unexpected|<html>"))
    page.unroute("**/admin/v2/**")
    expect(console.cells("State")).to_have_count(2)
    expect(warning).to_be_empty()


@pytest.mark.parametrize(
    ("address", "text"),
    [
        ("nowhere", "no page at this address"),
        ("topics/persistent/public/default/nowhere", "public/default/nowhere"),
        ("moves/nowhere", "nowhere"),
        ("topics?sort=colour", "Sort must be one of"),
        ("topics?page=99", "There are only"),
    ],
)
def test_a_wrong_address_says_what_is_wrong(cluster, console_of, address, text):
    console = console_of(cluster, address)
    expect(console.main.locator("p, .notice, .pager").filter(has_text=text).first).to_be_visible()
