"""Draws every page of the console, in a healthy and in a broken cluster, for a person to look at.

`python -m tests.console.screenshots FOLDER` writes `healthy|broken-PAGE-desktop|phone.png`, and a few dark ones.
`docs/console.png` is its `for-docs.png`.
"""

import itertools
import math
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from pulsar.schema import Integer, JsonSchema, Record, String

from tests.cli.test_backups import finished
from tests.console import scenes
from tests.console.browser import DESKTOP, PHONE, Console, chromium
from tests.support import switching
from tests.support.faults import wait_for_finding
from tests.support.freezing import pause_outside_sqlite
from tests.support.messaging import subscribe
from turnout.testing import clusters, wait_until
from turnout.testing.operations import transfer

ORDERS = "topics/persistent/public/default/orders"
PAGES = {
    name or "overview": name for name in ("", "topics", "subscriptions", "brokers", "moves", "storage", "clusters")
}
PAGES |= {"topic": f"{ORDERS}?peek=latest", "partitioned-topic": "topics/persistent/acme/web/page-views"}


class Order(Record):
    id = Integer()
    item = String()


@contextmanager
def traffic(cluster):
    """A steady flow, and a consumer that cannot keep up with it."""
    client, stopping = cluster.client(), threading.Event()
    schema = {"schema": JsonSchema(Order)}
    ack = {"message_listener": lambda consumer, message: consumer.acknowledge(message)}
    subscribe(client, "orders", "Shared", "shipping", consumer_name="shipping-1", **ack, **schema)
    subscribe(client, "orders", "Failover", "fraud-check", consumer_name="fraud-1", receiver_queue_size=50, **schema)
    subscribe(client, "acme/web/page-views", "Shared", "analytics", consumer_name="analytics-1", **ack)
    orders = client.create_producer("orders", producer_name="checkout", batching_enabled=True, **schema)
    views = client.create_producer("acme/web/page-views", producer_name="web-front")

    def send():
        for step in itertools.takewhile(lambda _: not stopping.wait(0.2), itertools.count()):
            for number in range(int(12 + 6 * math.sin(step / 40))):
                key = f"customer-{number}"
                orders.send_async(Order(id=step * 20 + number, item="lamp"), lambda *_: None, partition_key=key)
                views.send_async(b"/products/lamp", lambda *_: None, partition_key=key)

    (thread := threading.Thread(target=send)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def draw(browser, folder, state, cluster, pages, widths=(("desktop", DESKTOP), ("phone", PHONE)), **options):
    console = Console(browser, cluster.admin_url, **options)
    for name, address in pages.items():
        console.open(address)
        for width, viewport in widths:
            console.page.set_viewport_size(viewport)
            console.page.screenshot(path=folder / f"{state}-{name}-{width}.png", full_page=True)
    assert console.errors == []
    console.context.close()


def main(folder):
    with chromium() as browser, clusters(brokers=2, linked=True) as both:
        blue, green = both
        blue.admin.put("/tenants/acme", {"allowedClusters": ["blue"]})
        blue.admin.put("/namespaces/acme/web")
        blue.admin.put("/persistent/acme/web/page-views/partitions", 4)
        both.replicate("public/global")
        scenes.leave_backlog(blue, "public/global/prices", 25, "cache")
        scenes.leave_backlog(blue, "audit-trail", 120, "archiver")
        scenes.leave_backlog(blue, "acme/web/newsletter-subscription-confirmations", 4200, "mailer", batch=100)
        damaged = switching.ledgers(blue, "audit-trail")[0]["ledgerId"]
        scenes.switch_to(blue, "ssd")
        blue.admin.put("/persistent/acme/web/newsletter-subscription-confirmations/unload")
        blue.admin.post("/backups/finished", finished("20270101T000000Z-0a0a0a", "", 3))
        transfer(blue, "orders", to=blue.brokers[0])
        with traffic(blue):
            route = "/overview/persistent/public/default/orders"
            wait_until(lambda: len(blue.admin.get(route)["history"]["samples"]) > 2, 60)
            draw(browser, folder, "healthy", blue, PAGES | {"move": "moves/storage"})

            migration = scenes.start_waiting_drain(blue, green)
            transfer(blue, "public/drained/invoices", to=blue.brokers[0])
            wait_for_finding(blue, "move-waiting")
            console = Console(browser, blue.admin_url).open()
            console.page.screenshot(path=folder / "for-docs.png", full_page=True)
            console.context.close()

            blue.admin.post("/backups/finished", finished("20270102T000000Z-0b0b0b", "acme", 1, missing=2))
            transfer(blue, "audit-trail", to=blue.brokers[0])
            blue.admin.put("/persistent/public/default/audit-trail/unload")
            (blue.data_dir / "ledgers" / "ledgers" / str(damaged)).write_bytes(b"damaged")
            subscribe(blue.client(), "audit-trail", name="archiver")
            both.link("blue", "green").cut()
            scenes.leave_backlog(blue, "public/global/prices", 5, "cache")
            wait_for_finding(blue, "replication-down")
            draw(browser, folder, "broken", green, {"move-on-target": f"moves/{migration}"})
            dark = {"overview": "", "topic": PAGES["topic"]}
            draw(browser, folder, "dark", blue, dark, [("desktop", DESKTOP)], color_scheme="dark")

            pause_outside_sqlite(blue, blue.brokers[1])
            draw(browser, folder, "broken", blue, PAGES | {"move": f"moves/{migration}"})


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    main(Path(sys.argv[1]))
