"""Among 10,000 topics, the console finds the one that is behind, and loads none of them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.console.scenes import leave_backlog
from turnout.cluster import paths
from turnout.metadata.backends import open_metadata
from turnout.metadata.store import ABSENT, Put
from turnout.protocol.names import TopicName
from turnout.protocol.pb.stored_pb2 import CursorRecord
from turnout.testing import standalone

pytestmark = [pytest.mark.compat, pytest.mark.timeout(600)]

TOPICS = 10_000
PER_COMMIT = 250


async def create_topics(url):
    """Writes the records of empty topics with one subscription each. The admin API would take minutes for it."""
    store, cursor = await open_metadata(url, 60), CursorRecord(ledger=-1).SerializeToString()
    try:
        for first in range(0, TOPICS, PER_COMMIT):
            names = [TopicName.parse(f"topic-{number:05}") for number in range(first, first + PER_COMMIT)]
            await store.commit(*(Put(paths.log(name), b"", ABSENT) for name in names))
            await store.commit(*(Put(paths.cursor(name, "billing"), cursor, ABSENT) for name in names))
    finally:
        await store.close()


@pytest.mark.parametrize("stores", ["embedded", "bookkeeper"])
def test_ten_thousand_topics_are_searched_and_sorted_and_none_is_loaded(console_of, request, stores):
    settings = request.getfixturevalue("bookkeeper_settings") if stores == "bookkeeper" else {}
    with standalone(brokers=2, settings=settings) as cluster:
        with ThreadPoolExecutor(1) as pool:  # Playwright has this thread's event loop.
            pool.submit(asyncio.run, create_topics(cluster.settings["metadataStoreUrl"])).result()
        leave_backlog(cluster, "topic-09876", 1200, batch=100)
        cluster.admin.put("/persistent/public/default/topic-09876/unload")

        console = console_of(cluster, "topics")
        console.shows(console.main, "1 to 50 of 10,000")
        console.shows(console.main.locator("tbody tr").first, "topic-09876", "1,200", "billing", "not loaded")
        expect(console.main.locator(".notice")).to_have_count(0)
        console.main.get_by_label("Search").fill("0777")
        expect(console.cells("Topic")).to_have_count(11)
        console.open("topics?sort=topic&page=200")
        console.shows(console.cells("Topic").last, "topic-09999")
        console.tab("Overview")
        console.shows(console.card("Furthest behind"), "topic-09876", "See all 10,000 subscriptions")

        cluster.admin.put("/persistent/public/default/wide/partitions", 200)
        console.open("topics/persistent/public/default/wide")
        console.shows(console.card("Partitions"), "1 to 20 of 200")
        assert [cluster.admin.get(f"/brokers/{each.id}/stats")["topics"] for each in cluster.brokers] == [0, 0]
